"""chartfs run --stand-in, with FUSE and without."""

import os
import shutil
import signal
from pathlib import Path

import pytest

from support import (Chart, cached, kustomization, need_fuse,
                     need_user_namespaces, wait_until)

RUN = ["chartfs", "run", "--stand-in"]
WARNING = "going on with the stand-in and no mount"

SURROUNDINGS = {
    "fuse": [],
    "no device": [
        "unshare", "-Urm", "sh", "-ec", """
        mkdir dev; touch dev/null; mount --bind /dev/null dev/null
        mount --rbind dev /dev; exec "$@" """, "sh"],
    # A container that was given /dev/fuse, and no right to mount.
    "no privilege": [
        "unshare", "-Ur", "sh", "-ec", """
        echo 0 >/proc/sys/user/max_mnt_namespaces; exec "$@" """, "sh"],
}


@pytest.fixture(params=SURROUNDINGS)
def prefix(request):
    need_fuse()
    need_user_namespaces()
    return SURROUNDINGS[request.param]


def test_helm_gets_the_cache_and_config_of_run(sandbox, repo, prefix):
    chart = repo.add(Chart())
    (sandbox.root / "my.conf").write_text(
        f"[source https://127.0.0.1:1]\nmirror = {repo.url}\n")
    script = """cd /; for n in 1 2; do
        helm pull demo --repo https://127.0.0.1:1 --untar -d ~/$n; done"""
    result = sandbox.run(
        *prefix, *RUN, "--cache", "../mine", "--config", "../my.conf",
        "sh", "-ec", script, cwd=sandbox.work)

    assert result.stderr.count(WARNING) == result.stderr.count("\n") == len(
        prefix[:1])
    assert chart.version in (sandbox.home / "2/demo/Chart.yaml").read_text()
    assert repo.downloads == 1
    assert "demo" in sandbox.chartfs("ls", "--cache", "mine").stdout
    assert not sandbox.cache.exists()


def test_nested_runs_find_the_real_helm(sandbox, prefix):
    """One of them is another copy of chartfs."""
    copy = shutil.copy(shutil.which("chartfs", path=sandbox.env["PATH"]),
                       sandbox.home)
    result = sandbox.run(*prefix, *RUN, copy, *RUN[1:], *RUN, "helm", "version",
                         cwd=sandbox.work)
    assert result.stdout == sandbox.helm("version").stdout
    assert result.stderr.count("\n") == len(prefix[:1])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_nothing_is_left(sandbox, prefix, number):
    command = sandbox.spawn(*prefix, *RUN, "sh", "-c",
                            "command -v helm; exec sleep 1000", cwd=sandbox.work)
    wait_until(lambda: command.stdout, "the command")
    helm = Path(command.stdout.strip())
    assert helm.is_symlink() and helm.is_relative_to(sandbox.tmp)
    os.killpg(command.pid, number)
    command.wait(-number)
    wait_until(lambda: not os.listdir(sandbox.tmp), "the link to go")


def test_what_a_container_left_is_removed(sandbox):
    need_user_namespaces()
    run = [*SURROUNDINGS["no privilege"], *RUN]
    container = ["unshare", "-Urpf", "--mount-proc", "--kill-child"]
    killed = sandbox.spawn(*container, *run, "sh", "-c", "echo; sleep 1000",
                           cwd=sandbox.work)
    wait_until(lambda: killed.stdout, "the command")
    [first] = sandbox.tmp.iterdir()
    sandbox.run(*run, "test", "-L", first / "helm", cwd=sandbox.work)

    os.killpg(killed.pid, signal.SIGKILL)
    wait_until(lambda: sandbox.run(*run, "true", cwd=sandbox.work)
               and not first.exists(), "a later run to remove it")


def test_failures(sandbox):
    run = [*SURROUNDINGS["no privilege"], *RUN]
    need_user_namespaces()
    sandbox.run(*run, "sh", "-c", "exit 7", cwd=sandbox.work, status=7)
    sandbox.run(*run, "no-such-program", cwd=sandbox.work, status=127)
    refused = sandbox.run(*run, "--config", "absent", "true", status=1)
    assert "absent: No such file" in refused.stderr
    assert WARNING not in refused.stderr
    wait_until(lambda: not os.listdir(sandbox.tmp), "the links to go")


@pytest.mark.parametrize("user", [[], ["unshare", "--map-user=1234",
                                       "--map-group=1234"]], ids=len)
def test_a_cache_and_tmpdir_in_the_work_tree(sandbox, repo, tools, user):
    need_fuse()
    need_user_namespaces()
    chart = repo.add(Chart())
    kustomization(sandbox.work / "base", chart.entry(repo.url))
    sandbox.env |= {"CHARTFS_CACHE": sandbox.work / "cache",
                    "TMPDIR": sandbox.work, "XDG_RUNTIME_DIR": sandbox.tmp}
    script = f"""command -v helm; stat -fc %T . cache
        helm pull demo --repo {repo.url} -d ~; "$@" """
    helm, tree, cache, output = sandbox.run(
        *user, *RUN, "sh", "-ec", script, "sh", *tools.build("base"),
        cwd=sandbox.work).stdout.split("\n", 3)

    assert not Path(helm).is_relative_to(sandbox.work)
    assert tree.startswith("fuse") and not cache.startswith("fuse")
    assert chart.stamp in output and repo.downloads == 1
    assert len(cached(sandbox)) == 1
