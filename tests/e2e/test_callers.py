"""Each program gets the view that it needs, or on a blind mount a safe one."""

import os
import shutil

import pytest

from support import (Chart, Gate, kustomization, need_program, read_tree,
                     wait_until, write_tree)

PATH = "charts/demo-1.0.0/demo"
EXTRA = """\
apiVersion: v1
kind: ConfigMap
metadata:
  name: only-upstream
"""

pytestmark = pytest.mark.production("shared", "blind")
sighted_only = pytest.mark.production("exclusive")
blind_only = pytest.mark.production("blind")


@pytest.fixture
def work(mount):
    return mount()


@pytest.fixture
def chart(repo):
    return repo.add(Chart(files={"templates/extra.yaml": EXTRA}))


@pytest.fixture
def mine():
    """The same chart as someone vendors it: patched, and a template short."""
    return Chart(marker="mine", files={".helmignore": "*.bak\n"})


@pytest.fixture
def git(sandbox, work, repo, chart):
    git = sandbox.git(work / "tree")
    kustomization(git.path / "base", chart.entry(repo.url))
    Chart("umbrella", dependencies=[chart.dependency(repo.url)],
          files={".helmignore": "*.bak\n"}).write(git.path / "umbrella")
    git.commit()
    return git


def files_of(directory):
    return {name: content for name, content in read_tree(directory).items()
            if content is not None}


def assert_is_mine(sandbox, base, mine):
    assert files_of(base / PATH) == mine.files
    output = sandbox.build(base).stdout
    assert mine.stamp in output and "only-upstream" not in output


def pulled_by_helm(repo):
    return [request for request in repo.requests if request.from_helm]


class TestBesideGit:
    @pytest.mark.parametrize("age", [0, 5])
    def test_a_locked_index(self, sandbox, repo, git, chart, tools, age):
        helm = shutil.copy(tools.helm, sandbox.root / "helm3")
        sandbox.run("touch", "-d", f"{age} seconds ago",
                    git.path / ".git/index.lock")
        assert chart.stamp in sandbox.build(git.path / "base").stdout
        assert chart.stamp in sandbox.run(helm, "template",
                                          git.path / "umbrella").stdout
        assert not pulled_by_helm(repo)
        sandbox.run(helm, "dependency", "build", git.path / "umbrella")
        assert os.listdir(git.path / "umbrella/charts") == [chart.filename]

    @pytest.mark.concurrent
    def test_builds_beside_checkouts(self, sandbox, repo, git, chart, tools):
        """In a plain directory, with its charts in place, none fails."""
        commits = [git.commit({f"other/{n}": f"{side} {n}" for n in range(200)})
                   for side in "ab"]
        checkouts = sandbox.spawn("sh", "-ec", """
            while :; do
                for commit; do git checkout -q $commit; echo; done
            done""", "loop", *commits, cwd=git.path)
        rounds = 0
        while rounds < 8 or len(checkouts.stdout) < 4:
            assert checkouts.running, checkouts.stderr
            rounds += 1
            builds = [sandbox.spawn(*command) for command in 2 * [
                tools.build(git.path / "base"),
                [tools.helm, "template", git.path / "umbrella"]]]
            assert all(chart.stamp in build.wait().stdout for build in builds)
        assert not pulled_by_helm(repo)

    def test_git_during_a_fetch(self, sandbox, repo, git, chart, tools):
        gate = repo.fault("*.tgz", Gate())
        builds = [sandbox.spawn(*tools.build(git.path / "base")),
                  sandbox.spawn(tools.helm, "template", git.path / "umbrella")]
        wait_until(lambda: all(build.waits_for_mount for build in builds),
                   "both builds to wait")
        assert git("clean", "-ffdx", timeout=10) == git.status() == ""
        gate.open()
        assert all(chart.stamp in build.wait().stdout for build in builds)
        assert not pulled_by_helm(repo)

    @blind_only
    def test_git_between_two_uses_of_a_chart(self, sandbox, repo, git, tools):
        """kustomize itself reads the two files that Helm reads last."""
        chart = repo.add(Chart("two", files={"values-prod.yaml": "marker: prod"}))
        kustomization(
            git.path / "twice",
            chart.entry(repo.url) | {
                "releaseName": "a", "namespace": "a",
                "valuesFile": "charts/two-1.0.0/two/values-prod.yaml"},
            chart.entry(repo.url) | {"releaseName": "b", "namespace": "b"})
        helm = sandbox.directory("wrapper") / "helm"
        helm.write_text(f'#!/bin/sh\ngit -C {git.path} status >/dev/null\n'
                        f'exec {tools.helm} "$@"\n')
        helm.chmod(0o755)
        output = sandbox.build(git.path / "twice", f"--helm-command={helm}").stdout
        assert "two/1.0.0/prod" in output and chart.stamp in output
        assert not pulled_by_helm(repo)
        git.status()
        assert not (git.path / "twice/charts").exists()

    @pytest.mark.parametrize("built", [True, False])
    def test_archive_of_a_commit(self, sandbox, git, chart, mine, built):
        mine.write(sandbox.root / "source/base" / PATH)
        source = sandbox.git(sandbox.root / "source")
        source.commit()
        if built:
            assert chart.stamp in sandbox.build(git.path / "base").stdout
            git("clean", "-ffdx")
        sandbox.run("bash", "-eo", "pipefail", "-c",
                    f"git -C {source.path} archive HEAD | tar x", cwd=git.path)
        assert_is_mine(sandbox, git.path / "base", mine)

    def test_stash_pop(self, sandbox, git, chart, mine):
        sandbox.run("rm", "-rf", git.path / "base/charts")
        mine.write(git.path / "base" / PATH)
        write_tree(git.path, {f"umbrella/charts/{mine.filename}": mine.archive})
        git("stash", "--include-untracked")
        assert chart.stamp in sandbox.build(git.path / "base").stdout
        assert chart.stamp in sandbox.helm("template",
                                           git.path / "umbrella").stdout
        git("stash", "pop")
        assert_is_mine(sandbox, git.path / "base", mine)
        assert mine.stamp in sandbox.helm("template",
                                          git.path / "umbrella").stdout

    def test_checkout_after_a_failed_build(self, sandbox, repo, git, mine):
        """A blind mount takes that build to be still in progress."""
        first = git("rev-parse", "HEAD")
        sandbox.run("rm", "-rf", git.path / "base/charts")
        mine.write(git.path / "base" / PATH)
        vendored = git.commit()
        git("checkout", "-q", first)
        sandbox.run("kustomize", "build", git.path / "base", status=1)
        git("checkout", "-q", vendored)
        assert git("status", "--porcelain", "--ignored") == ""
        assert_is_mine(sandbox, git.path / "base", mine)

    @sighted_only
    def test_a_renamed_git(self, sandbox, git, mine):
        first = git("rev-parse", "HEAD")
        sandbox.run("rm", "-rf", git.path / "base/charts")
        mine.write(git.path / "base" / PATH)
        vendored = git.commit()
        git("checkout", "-q", first)
        sandbox.build(git.path / "base")
        renamed = shutil.copy(shutil.which("git"), sandbox.root / "vcs")
        sandbox.run(renamed, "checkout", "-q", vendored, cwd=git.path)
        assert_is_mine(sandbox, git.path / "base", mine)

    @sighted_only
    def test_an_unidentified_helm_of_a_known_kustomize(self, sandbox, git, chart,
                                                       tools):
        helm = shutil.copy(tools.helm, sandbox.root / "unreadable")
        os.chmod(helm, 0o111)
        assert chart.stamp in sandbox.build(git.path / "base",
                                            f"--helm-command={helm}").stdout

    def test_tar_after_a_build(self, sandbox, git):
        git.commit({"umbrella/charts/.gitkeep": ""})
        sandbox.helm("template", git.path / "umbrella")
        listing = sandbox.run("tar", "-cvf", sandbox.root / "all.tar", "umbrella",
                              cwd=git.path).stdout
        assert ".gitkeep" in listing and ".tgz" not in listing

    def test_reading_by_path(self, sandbox, git, chart):
        """Whatever a listing shows can be read."""
        sandbox.build(git.path / "base")
        sandbox.helm("template", git.path / "umbrella")
        assert files_of(git.path / "base" / PATH) == chart.files
        assert read_tree(git.path / "base/charts")["demo-1.0.0/demo"] is None
        assert files_of(git.path / "umbrella/charts") == {
            ".gitignore": b"*\n", chart.filename: chart.archive}

    @sighted_only
    def test_reading_by_path_needs_no_build(self, sandbox, git, chart):
        sandbox.run("touch", git.path / ".git/index.lock")
        (git.path / "index.lock").touch()
        assert files_of(git.path / "base" / PATH) == chart.files


class TestUnpacking:
    @pytest.fixture
    def base(self, sandbox, work, repo, chart):
        base = kustomization(work / "base", chart.entry(repo.url))
        assert chart.stamp in sandbox.build(base).stdout
        return base

    @pytest.mark.parametrize("order", [sorted, lambda names: sorted(names)[::-1]],
                             ids=["new file first", "Chart.yaml late"])
    def test_tar(self, sandbox, base, mine, order):
        source = mine.write(sandbox.root / "source" / PATH)
        sandbox.run("tar", "-cf", sandbox.root / "mine.tar",
                    "-C", sandbox.root / "source",
                    *(f"{PATH}/{name}" for name in order(files_of(source))))
        sandbox.run("tar", "-xf", sandbox.root / "mine.tar", cwd=base)
        assert_is_mine(sandbox, base, mine)

    def test_no_deleted_name_lives_on(self, sandbox, work, repo):
        """A deleted file's inode number goes to the next that is unpacked."""
        published = repo.add(Chart("demo", files={".helmignore": "*.bak\n"}))
        base = kustomization(work / "base", published.entry(repo.url))
        sandbox.build(base)
        mine = Chart(marker="mine", files={f"z{n}": "[\n" for n in range(8)})
        mine.write(sandbox.root / "source" / PATH)
        sandbox.run("tar", "-cf", sandbox.root / "mine.tar", "--sort=name",
                    "-C", sandbox.root / "source", PATH)
        sandbox.run("tar", "-xf", sandbox.root / "mine.tar", cwd=base)
        assert not (base / PATH / ".helmignore").exists()
        assert_is_mine(sandbox, base, mine)

    def test_patching_keeps_the_other_files(self, sandbox, base, chart, mine):
        source = mine.write(sandbox.root / "source")
        for name in "Chart.yaml", "values.yaml":
            sandbox.run("install", "-m", "644", source / name, base / PATH)
        assert files_of(base / PATH) == chart.files | {
            "values.yaml": mine.files["values.yaml"]}

    @sighted_only
    def test_copying_in_a_tree(self, sandbox, work, repo, chart, mine):
        source = kustomization(sandbox.root / "source", chart.entry(repo.url))
        mine.write(source / PATH)
        (work / "base").mkdir()
        sandbox.run("cp", "-a", source / "kustomization.yaml", source / "charts",
                    work / "base")
        assert_is_mine(sandbox, work / "base", mine)
        assert not repo.requests

    @blind_only
    def test_git_apply_keeps_the_other_files(self, sandbox, base, chart):
        patched = {name: b"# patched\n" + chart.files[name]
                   for name in ["Chart.yaml", "templates/extra.yaml"]}
        chart.write(sandbox.root / "a" / PATH)
        write_tree(chart.write(sandbox.root / "b" / PATH), patched)
        patch = sandbox.run("diff", "-ru", "a", "b", status=1).stdout
        sandbox.run("git", "apply", input=patch, cwd=base)
        assert files_of(base / PATH) == chart.files | patched

    @sighted_only
    def test_helm_pull(self, sandbox, new_repo, base, mine):
        sandbox.helm("pull", "--untar", "--untardir", (base / PATH).parent,
                     "--repo", new_repo(mine).url, "demo")
        assert_is_mine(sandbox, base, mine)


class TestHelmsOwnSettings:
    @pytest.fixture
    def named(self, sandbox, new_repo):
        """Homes in which "stable" differs, as it does in the mount's own."""
        homes = {}
        for marker in "own", "first", "second":
            home = sandbox.home if marker == "own" else sandbox.directory(marker)
            sandbox.helm("repo", "add", "stable", new_repo(Chart(marker=marker)).url,
                         env={"HOME": home})
            homes[marker] = home
        sandbox.helm("repo", "add", "stable", new_repo(Chart(marker="root")).url,
                     user=0)
        return homes

    @pytest.fixture
    def umbrella(self, work):
        return Chart("umbrella", dependencies=[
            Chart().dependency("@stable")]).write(work / "umbrella")

    @sighted_only
    @pytest.mark.concurrent
    def test_each_has_its_own_names(self, sandbox, named, umbrella, tools):
        file = ".config/helm/repositories.yaml"
        ways = [("own", [], {}),
                ("first", [], {"HOME": named["first"]}),
                ("second", [], {"HELM_REPOSITORY_CONFIG": named["second"] / file}),
                ("first", ["--repository-config", named["first"] / file], {})]
        renders = [(marker, sandbox.spawn(tools.helm, "template", umbrella,
                                          *flags, env=env))
                   for marker, flags, env in 3 * ways]
        for marker, render in renders:
            assert f"demo/1.0.0/{marker}" in render.wait().stdout
        assert not (umbrella / "charts").exists()

        failed = sandbox.helm("template", umbrella, status=1,
                              env={"HOME": sandbox.directory("empty")})
        assert "missing in charts/" in failed.stderr

    @sighted_only
    def test_the_config_stands_in_for_no_unread_file(self, sandbox, named, mount):
        sandbox.configure("[credentials]\nhelm-repositories = "
                          f"{sandbox.home_of(0)}/.config/helm/repositories.yaml\n")
        umbrella = Chart("umbrella", dependencies=[
            Chart().dependency("@stable")]).write(mount() / "umbrella")
        assert "demo/1.0.0/root" in sandbox.helm("template", umbrella, env={
            "HOME": sandbox.directory("empty")}).stdout
        (sandbox.home / ".config/helm/repositories.yaml").chmod(0)
        assert "missing in charts/" in sandbox.helm("template", umbrella,
                                                    status=1).stderr

    @blind_only
    def test_a_blind_mount_guesses_no_name(self, sandbox, named, umbrella):
        env = {"HOME": named["first"]}
        failed = sandbox.helm("template", umbrella, env=env, status=1)
        assert "missing in charts/" in failed.stderr
        sandbox.helm("dependency", "build", umbrella, env=env)
        assert "demo/1.0.0/first" in sandbox.helm("template", umbrella).stdout

    @sighted_only
    def test_dependency_update_flag(self, sandbox, work, repo, chart):
        plain = Chart("umbrella", dependencies=[
            chart.dependency(repo.url, version="^1")]).write(sandbox.root / "plain")
        sandbox.helm("dependency", "update", plain)
        shutil.rmtree(plain / "charts")
        newer = repo.add(Chart("demo", "1.5.0"))
        shutil.copytree(plain, work / "umbrella")

        assert chart.stamp in sandbox.helm("template", work / "umbrella").stdout
        outputs = [sandbox.helm("template", "--dependency-update", root).stdout
                   for root in (plain, work / "umbrella")]
        assert newer.stamp in outputs[0] and outputs[1] == outputs[0]

    @sighted_only
    def test_two_charts_in_one_command(self, sandbox, work, repo, chart):
        part = Chart("part", dependencies=[chart.dependency(repo.url)])
        whole = Chart("whole", dependencies=[part.dependency("file://../part")])
        sandbox.helm("package", "-d", sandbox.root, whole.write(work / "whole"),
                     part.write(work / "part"))
        listing = sandbox.run("tar", "-tf", sandbox.root / part.filename).stdout
        assert "part/charts/demo/Chart.yaml" in listing


@pytest.mark.production("exclusive", "blind")
@pytest.mark.parametrize("change", [
    "mv umbrella/.helmignore ignore; ln -s ../ignore new; mv new umbrella/.helmignore",
    "cp -al umbrella copy"], ids=["symbolic", "hard"])
def test_helmignore_becomes_a_link(sandbox, git, chart, change):
    sandbox.run("sh", "-ec", change, cwd=git.path)
    assert chart.stamp in sandbox.helm("template", git.path / "umbrella").stdout


@sighted_only
@pytest.mark.soak
def test_a_helm_that_is_starved_before_it_lists(sandbox, git, chart, tools):
    umbrella = git.path / "umbrella"
    render = sandbox.run(need_program("strace"), "-f", "-P", f"{umbrella}/",
                         "--trace=openat", "--inject=openat:delay_enter=6s",
                         tools.helm, "template", umbrella)
    assert "DELAYED" in render.stderr and chart.stamp in render.stdout


@sighted_only
def test_a_program_that_the_config_names(sandbox, repo, chart):
    sandbox.configure("[callers]\nshow-charts-to = find\n")
    umbrella = Chart("umbrella", dependencies=[
        chart.dependency(repo.url)]).write(sandbox.mount() / "umbrella")
    assert "charts" not in sandbox.run("ls", "-R", umbrella).stdout
    assert not repo.requests
    assert sandbox.run("find", "-name", "*.tgz", "-size", "+0",
                       cwd=umbrella).stdout == f"./charts/{chart.filename}\n"
    assert "charts" not in sandbox.run("ls", umbrella).stdout
