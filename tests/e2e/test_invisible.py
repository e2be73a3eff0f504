"""git and tools that walk a tree neither see projections nor cause fetches."""

import os
import shutil

import pytest

from support import Chart, kustomization, need_root, read_tree, write_tree

VENDORED = "base/charts/demo-1.0.0/demo"


@pytest.fixture(params=["known", "exclusive", "anonymous"])
def work(request, sandbox):
    """To a mount in a pid namespace of its own, every caller is pid 0."""
    if request.param != "anonymous":
        return sandbox.mount(sandbox.work, *(
            ["--exclusive"] if request.param == "exclusive" else []))
    need_root()
    # The leak checker needs a /proc that matches its pid namespace.
    return sandbox.mount(sandbox.work, "--exclusive", prefix=[
        "env", "LSAN_OPTIONS=detect_leaks=0",
        "unshare", "--pid", "--fork", "--kill-child"])


@pytest.fixture
def chart(repo):
    return repo.add(Chart())


@pytest.fixture
def git(sandbox, work, repo, chart):
    """On main nothing is vendored; on the branch vendored, patched copies."""
    source = sandbox.git(sandbox.directory("source"))
    kustomization(source.path / "base", chart.entry(repo.url))
    Chart("umbrella", dependencies=[chart.dependency(repo.url)],
          files={".helmignore": "*.bak\n"}).write(source.path / "umbrella")
    source.commit()
    source("checkout", "-qb", "vendored")
    patched = Chart(marker="patched")
    patched.write(source.path / VENDORED)
    source.commit({"umbrella/charts/demo-1.0.0.tgz": patched.archive})
    source("checkout", "-q", "main")

    sandbox.run("git", "clone", "-q", source.url, work / "clone")
    return sandbox.git(work / "clone")


def markers(sandbox, root):
    outputs = (sandbox.build(root / "base").stdout,
               sandbox.helm("template", root / "umbrella").stdout)
    return [output.split("demo/1.0.0/")[1].split()[0].strip('"')
            for output in outputs]


def test_status_add_stash_and_clean(sandbox, repo, git):
    for built in False, True:
        if built:
            assert markers(sandbox, git.path) == ["original"] * 2
            repo.requests.clear()
        assert git("status", "--porcelain", "--ignored") == ""
        write_tree(git.path, {"base/note": "text"})
        git("add", "-A")
        assert git.status() == "A  base/note"
        git("stash", "--all")
        git("stash", "pop")
        git("reset", "-q")
        assert git("clean", "-ffdx") == "Removing base/note"
        assert not repo.requests


@pytest.mark.parametrize("flags", [[], ["--force"]], ids=["plain", "force"])
def test_checkouts_over_a_commit_that_vendors(sandbox, repo, git, flags):
    for branch, marker in [("vendored", "patched"), ("main", "original")] * 2:
        before = len(repo.requests)
        git("checkout", "-q", *flags, branch)
        assert git("status", "--porcelain", "--ignored") == ""
        assert len(repo.requests) == before
        assert markers(sandbox, git.path) == [marker] * 2
    assert repo.downloads == 1


def test_walks_make_no_request(sandbox, repo, git):
    expected = read_tree(git.path)
    for number, built in enumerate([False, False, True]):
        if built:
            markers(sandbox, git.path)
            repo.requests.clear()
        assert "charts" not in sandbox.run("find", git.path, "-ls").stdout
        sandbox.run("grep", "-r", "no such text", git.path, status=1)
        copy = sandbox.root / f"copy{number}"
        sandbox.run("cp", "-a", git.path, copy)
        assert read_tree(copy) == expected
        assert not repo.requests
    sandbox.run("rm", "-rf", git.path)
    assert not repo.requests and not os.listdir(git.path.parent)


def test_tar(sandbox, work, repo, git):
    sandbox.run("tar", "-cf", sandbox.root / "all.tar", "-C", git.path, ".")
    assert "charts" not in sandbox.run(
        "tar", "-tf", sandbox.root / "all.tar").stdout
    assert not repo.requests


def test_a_build_from_a_commit_hook(sandbox, repo, mount, chart, tools):
    """git holds index.lock for as long as the hook runs."""
    git = sandbox.git(mount() / "repository")
    kustomization(git.path, chart.entry(repo.url))
    git.commit()
    hook = git.path / ".git/hooks/pre-commit"
    hook.write_text("#!/bin/sh\ntest -e .git/index.lock && exec "
                    + " ".join(map(str, tools.build("."))))
    hook.chmod(0o755)
    git("commit", "-qam", "Nothing", "--allow-empty")
    assert not any(request.from_helm for request in repo.requests)
    shutil.rmtree(git.path)


@pytest.mark.parametrize("how", ["linked", "packaged"])
def test_a_part_of_another_chart_is_left_as_it_is(sandbox, work, repo, chart, how):
    Chart("part", dependencies=[chart.dependency(repo.url)],
          files={".helmignore": ""}).write(work / "part")
    whole = work / "whole"
    if how == "linked":
        (Chart("whole").write(whole) / "charts").mkdir()
        (whole / "charts/part").symlink_to("../../part")
    else:
        (work / "link").symlink_to("part")
        Chart("whole", dependencies=[
            Chart("part").dependency("file://../link")]).write(whole)
        sandbox.helm("dependency", "build", whole)
    for _ in range(2):
        output = sandbox.helm("template", whole).stdout
        assert "part/1.0.0" in output and chart.stamp not in output


def test_an_unknown_renderer_beside_a_busy_git(sandbox, work, repo, chart, tools):
    base = kustomization(sandbox.git(work / "tree").path, chart.entry(repo.url))
    (base / ".git/index.lock").touch()
    renamed = sandbox.root / "renamed"
    renamed.symlink_to(tools.bin / "kustomize")
    assert chart.stamp in sandbox.run(renamed, *tools.build(base)[1:]).stdout
