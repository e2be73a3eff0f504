"""mount, unmount, run and the supervisor."""

import contextlib
import os
import signal
from pathlib import Path

import pytest

from support import (USER, Chart, Gate, is_mounted,
                     kustomization, need_fuse, need_root, need_user_namespaces,
                     overlays, wait_until, write_tree)

FUSE_MAGIC = "65735546\n"


@pytest.fixture(autouse=True)
def fuse():
    need_fuse()


@pytest.fixture
def chart(repo):
    return repo.add(Chart())


def test_in_the_background(sandbox, repo, chart):
    path = sandbox.root / "not/yet/there"
    sandbox.chartfs("mount", path)
    try:
        base = kustomization(path / "base", chart.entry(repo.url))
        assert chart.stamp in sandbox.build(base).stdout
        assert "already mounted" in sandbox.chartfs("mount", path).stderr
    finally:
        sandbox.chartfs("unmount", path)
    assert not is_mounted(path)
    assert os.listdir(base) == ["kustomization.yaml"]
    assert "not mounted" in sandbox.chartfs("unmount", path).stderr


def test_obstacles_are_named(sandbox):
    need_root()
    write_tree(sandbox.root, {"file": ""})
    assert "Not a directory" in sandbox.chartfs(
        "mount", sandbox.root / "file", status=1).stderr
    assert "cache" in sandbox.chartfs("mount", "--cache", sandbox.work / "c",
                                      sandbox.work, status=1).stderr

    no_device = ["unshare", "--mount", "sh", "-c",
                 'mount -t tmpfs none /dev; exec "$@"', "sh", "chartfs"]
    for command in ["mount", sandbox.work], ["run", "true"]:
        refused = sandbox.run(*no_device, *command, status=1, cwd=sandbox.work)
        assert "/dev/fuse" in refused.stderr
    assert "chartfs-helm" in refused.stderr
    assert not is_mounted(sandbox.work)


def test_a_caller_inside_is_warned(sandbox):
    assert 'cd "$PWD"' in sandbox.chartfs("mount", ".", cwd=sandbox.work).stderr
    sandbox.chartfs("unmount", sandbox.work)


def test_sigterm_while_busy(sandbox, repo, chart, mount, tools):
    work = mount()
    gate = repo.fault("*.tgz", Gate())
    build = sandbox.spawn(*tools.build(
        kustomization(work / "base", chart.entry(repo.url))))
    sandbox.spawn("sh", "-c", "echo kept >file; exec sleep 100", cwd=work.path)
    gate.wait()
    work.stop()
    gate.open()
    build.wait(None)
    assert not is_mounted(work)
    assert (sandbox.work / "file").read_text() == "kept\n"


def test_a_handed_descriptor_needs_no_privilege(sandbox, repo, chart):
    need_root()
    backing = kustomization(sandbox.directory("backing"), chart.entry(repo.url))
    sandbox.give(backing)
    sandbox.give(sandbox.directory("cache"))
    fd = os.open("/dev/fuse", os.O_RDWR)
    sandbox.run("mount", "-i", "-t", "fuse", "-o", f"fd={fd},rootmode=40000,"
                f"user_id={USER},group_id={USER},default_permissions",
                "csi", sandbox.work, pass_fds=[fd])
    server = sandbox.spawn("chartfs", "mount", "-f", f"/dev/fd/{fd}",
                           "--backing", backing, user=USER, pass_fds=[fd])
    os.close(fd)
    assert chart.stamp in sandbox.build(sandbox.work, user=USER).stdout
    assert os.listdir(backing) == ["kustomization.yaml"]
    sandbox.run("umount", "-c", sandbox.work)
    server.wait()


class TestRun:
    @pytest.fixture(params=["root", "namespace"])
    def run(self, request, sandbox):
        """Mapped to another uid, the caller has no capability."""
        need_user_namespaces()
        prefix = (["unshare", "--map-user=1234", "--map-group=1234"]
                  if request.param == "namespace" else [])
        return [*prefix, "chartfs", "run", "--"]

    def test_the_command_keeps_its_surroundings(self, sandbox, run):
        here = sandbox.git().path / "sub"
        here.mkdir()
        script = ('id -u; id -g; pwd; echo "$VALUE"; cat; echo problem >&2; '
                  'grep ^CapEff /proc/self/status; exit 7')
        plain, covered = (sandbox.run(
            *prefix, "sh", "-c", script, cwd=here, env={"VALUE": "a b"},
            input="typed\n", status=7) for prefix in (run[:-3], run))
        assert (covered.stdout, covered.stderr) == (plain.stdout, plain.stderr)
        assert sandbox.run(*run, "stat", "-fc", "%t", "..",
                           cwd=here).stdout == FUSE_MAGIC
        sandbox.run(*run, "no-such-program", cwd=here, status=127)

    def test_a_build_with_the_cache_inside(self, sandbox, run, repo, chart,
                                           tools):
        kustomization(sandbox.work, chart.entry(repo.url))
        assert chart.stamp in sandbox.run(
            *run, *tools.build("."), cwd=sandbox.work,
            env={"CHARTFS_CACHE": sandbox.work / "cache"}).stdout
        assert sorted(os.listdir(sandbox.work)) == [
            "cache", "kustomization.yaml"]

    @pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
    def test_nothing_is_left(self, sandbox, run, number):
        def survivors():
            found = []
            for process in Path("/proc").glob("[0-9]*"):
                with contextlib.suppress(OSError):
                    if bytes(sandbox.cache) in (process / "environ").read_bytes():
                        found.append(process)
            return found

        command = sandbox.spawn(*run, "sh", "-c", "echo; exec sleep 100",
                                cwd=sandbox.work)
        wait_until(lambda: command.stdout, "the command")
        assert not is_mounted(sandbox.work) and len(survivors()) > 1
        os.kill(command.pid, number)
        command.wait(-number)
        wait_until(lambda: not survivors(), "its mount to end")

    def test_without_namespaces(self, sandbox):
        need_user_namespaces()
        script = """
            echo 0 >/proc/sys/user/max_mnt_namespaces
            chartfs run -- stat -fc %t .
            while grep -q "$PWD" /proc/self/mounts; do sleep 0.05; done"""
        assert sandbox.run("unshare", "-Urm", "sh", "-ec", script,
                           cwd=sandbox.work).stdout == FUSE_MAGIC


@pytest.mark.parametrize("entrances", [
    pytest.param(["run"], marks=pytest.mark.soak),
    pytest.param(["stand-in"], marks=pytest.mark.soak),
    ["mount", "run", "stand-in"]], ids=str)
def test_64_cold_builds(sandbox, repo, chart, tools, entrances):
    builds = []
    for entrance in entrances:
        root = sandbox.git(sandbox.directory(entrance)).path
        directories = overlays(root, -(-64 // len(entrances)),
                               chart.entry(repo.url))
        prefix = ["chartfs", "run", "--"] if entrance == "run" else []
        flags = ["--helm-command=chartfs-helm"] * (entrance == "stand-in")
        if entrance == "mount":
            sandbox.mount(root)
        builds += [(prefix + tools.build(path, *flags), root)
                   for path in directories]
    for build in [sandbox.spawn(*command, cwd=root) for command, root in builds]:
        assert chart.stamp in build.wait(timeout=200).stdout
    assert (repo.index_requests, repo.downloads) == (1, 1)


def test_the_sidecar_arrangement(sandbox, repo, chart, repo_server):
    """Each container is a mount and a pid namespace, sharing one volume."""
    need_root()
    volume = sandbox.directory("volume")
    backing = sandbox.give(sandbox.directory("backing"))
    container = ["unshare", "--mount", "--pid", "--fork", "--mount-proc",
                 "--kill-child", "--propagation"]
    git = sandbox.git(sandbox.directory("gitops"))
    overlays(git.path, 4, chart.entry(repo.url))
    Chart("umbrella", dependencies=[chart.dependency(repo.url)],
          ).write(git.path / "overlays/o4")
    commit = git.commit()

    sandbox.run("mount", "--bind", "--make-shared", volume, volume)
    try:
        server = None
        for _ in range(2):
            sidecar = sandbox.mount(
                volume / "tmp", "--exclusive", "--backing", backing,
                prefix=[*container, "unchanged"])
            server = server or repo_server(volume / "tmp",
                                           prefix=[*container, "slave"])
            for render in [server.start_render(git.url, f"overlays/o{n}", commit)
                           for n in range(5)]:
                assert chart.stamp in str(server.manifests(render))
            sidecar.kill()
            assert server.start_render(git.url, "overlays/o0",
                                       commit).wait(None).returncode != 0
        assert repo.downloads == 1
    finally:
        sandbox.run("umount", "-lc", volume)
