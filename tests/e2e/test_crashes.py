"""Nobody sees a kill -9 of the filesystem process."""

import contextlib
import errno
import itertools
import mmap
import os
import random
import re
import signal
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import (Chart, Gate, kustomization, need_program, need_root,
                     privileged, read_tree, wait_until, write_tree)
from support.builds import Builds
from support.old_kernel import old_kernel
from support.syscalls import RENAME_EXCHANGE, renameat2

SEED = int(os.getenv("CHARTFS_SEED", "1"))


def uncached(fd):
    """The file's bytes, as the mount and not the page cache has them."""
    os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
    return os.pread(fd, 1 << 20, 0)


def read_in(directory, name):
    fd = os.open(name, os.O_RDONLY, dir_fd=directory)
    try:
        return uncached(fd)
    finally:
        os.close(fd)


def files_in(path):
    return {name: content for name, content in read_tree(path).items()
            if (path / name).is_file()}


@pytest.fixture
def opened():
    """os.open(), closed at the end."""
    with contextlib.ExitStack() as stack:
        def open_file(path, flags=os.O_RDONLY, mode=0o644):
            fd = os.open(path, flags, mode)
            stack.callback(os.close, fd)
            return fd

        yield open_file


@pytest.mark.concurrent
@pytest.mark.production
def test_open_files_carry_on(sandbox, mount, opened):
    work = mount()
    write_tree(work, {"moved/file": "moved", "deleted": "deleted",
                      "replaced": "old", "new": "new", "mapped": "x" * 4096,
                      **{f"many/{n:0200}": "" for n in range(400)}})
    written = opened(work / "written", os.O_CREAT | os.O_RDWR, 0o444)
    appended = opened(work / "log", os.O_CREAT | os.O_WRONLY | os.O_APPEND)
    held = {name: opened(work / name)
            for name in ["moved", "moved/file", "deleted", "replaced"]}
    os.rename(work / "moved", work / "elsewhere")
    os.unlink(work / "deleted")
    os.rename(work / "new", work / "replaced")

    with mmap.mmap(opened(work / "mapped", os.O_RDWR), 0) as mapped, \
            os.scandir(work / "many") as listing:
        names = [entry.name for entry in itertools.islice(listing, 10)]
        for digit in b"012":
            mapped[digit] = digit
            os.write(written, bytes([digit]))
            os.write(appended, bytes([digit]))
            work.crash()
            assert uncached(held["moved/file"]) == b"moved"
            assert uncached(held["deleted"]) == b"deleted"
            assert uncached(held["replaced"]) == b"old"
            assert read_in(held["moved"], "file") == b"moved"
            names += [entry.name for entry in itertools.islice(listing, 100)]
        names += [entry.name for entry in listing]
        mapped.flush()

    assert sorted(names) == [f"{n:0200}" for n in range(400)]
    with privileged():
        assert work.status()["server_restarts"] == 3
    work.stop()
    found = read_tree(sandbox.beneath())
    assert found["written"] == found["log"] == b"012"
    assert found["mapped"][ord("0"):ord("3")] == b"012"


def times_open(pid, name):
    count = 0
    for path in os.scandir(f"/proc/{pid}/fd"):
        with contextlib.suppress(FileNotFoundError):
            count += f"/{name}" in os.readlink(path)
    return count


def test_the_supervisor_lets_go_of_closed_files(sandbox, mount):
    work = mount()
    with open(work / "gone", "w"):
        os.unlink(work / "gone")
        work.crash()
        assert times_open(work.supervisor, "gone") == 1
    wait_until(lambda: not times_open(work.supervisor, "gone"),
               "the file to be closed")


def test_the_config_in_force_carries_on(sandbox, mount):
    """Its file is read on SIGHUP, and not after a crash."""
    sandbox.configure(max_size="1M")
    work = mount(sandbox.work, "--metrics", "127.0.0.1:0")
    url = work.wait_for_log(r"http://\S+/metrics")[0]

    def quota_after_a_crash():
        work.crash()
        os.statvfs(work)
        page = urllib.request.urlopen(url, timeout=60).read().decode()
        return int(re.search(r"^chartfs_cache_quota_bytes (.*)", page, re.M)[1])

    sandbox.configure(max_size="2M")
    assert quota_after_a_crash() == 1 << 20
    os.kill(work.supervisor, signal.SIGHUP)
    work.wait_for_log("reloaded")
    sandbox.configure(no_such_key=1)
    os.kill(work.supervisor, signal.SIGHUP)
    work.wait_for_log("keeping the old configuration")
    assert quota_after_a_crash() == 2 << 20


@pytest.mark.production("exclusive", "blind")
def test_a_reader_keeps_its_version(sandbox, repo, mount, opened):
    """The origin has moved on, and could not give the old one again."""
    sandbox.configure(index_ttl=0)
    old = repo.add(Chart("demo", "1.0.0"))
    work = mount()
    base = kustomization(work / "base", old.entry(repo.url, version="1.x"))
    assert old.stamp in sandbox.build(base).stdout
    path = base / "charts/demo-1.x/demo"
    before = files_in(path)
    inode = (path / "Chart.yaml").stat().st_ino
    directory, file = opened(path), opened(path / "Chart.yaml")

    repo.remove(old)
    repo.add(Chart("demo", "1.1.0"))
    with privileged():
        sandbox.chartfs("evict", "--all", status=None)
    work.crash()
    assert uncached(file) == before["Chart.yaml"]
    assert {name: read_in(directory, name) for name in before} == before
    assert (path / "Chart.yaml").stat().st_ino == inode


def test_a_deleted_projection_stays_deleted(sandbox, repo, mount):
    chart = repo.add(Chart("demo", "1.0.0"))
    work = mount()
    base = kustomization(work / "base", chart.entry(repo.url))
    sandbox.build(base)
    sandbox.run("rm", "-r", base / "charts")
    work.crash()
    assert not (base / "charts").exists()
    assert chart.stamp in sandbox.build(base).stdout


@pytest.mark.production("shared")
def test_the_catalog_carries_on(sandbox, repo, mount, opened):
    repo.add(Chart("demo", "1.0.0"))
    catalog = mount(sandbox.work, "--catalog")
    path = catalog / "helm" / repo.url.replace("https://", "") / "demo@1.0.0"
    before = files_in(path)
    directory, file = opened(path), opened(path / "Chart.yaml")
    catalog.crash()
    assert uncached(file) == before["Chart.yaml"]
    assert {name: read_in(directory, name) for name in before} == before
    assert files_in(path) == before and repo.downloads == 1


@pytest.mark.production("shared", "blind")
def test_waiting_builds_carry_on(sandbox, repo, mount, tools):
    chart = repo.add(Chart("demo", "1.0.0"))
    gate = repo.fault("*.tgz", Gate())
    work = mount()
    base = kustomization(work / "base", chart.entry(repo.url))
    umbrella = Chart("umbrella", dependencies=[
        chart.dependency(repo.url)]).write(work / "umbrella")
    builds = [sandbox.spawn(*tools.build(base)),
              sandbox.spawn(tools.helm, "template", umbrella)]
    doomed = sandbox.spawn(*tools.build(base))

    # More than it takes for a running request to be blamed for them.
    for _ in range(7):
        wait_until(lambda: work.status()["parked_requests"] == 3, "three waits")
        work.crash()
    doomed.kill()
    gate.open()
    for build in builds:
        assert chart.stamp in build.wait().stdout
    work.stop()
    assert not [path for path in read_tree(sandbox.beneath())
                if "charts/" in path], "a build has pulled for itself"


def append(path):
    with open(path, "ab", buffering=0) as file:
        file.write(b" and more")


def create(path):
    os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o444))


# The system call that makes each change in the backing, and the change.
CHANGES = [
    ("mkdirat", lambda top: os.mkdir(top / "made")),
    ("symlinkat", lambda top: os.symlink("a", top / "symlink")),
    ("linkat", lambda top: os.link(top / "a", top / "link")),
    ("openat", lambda top: create(top / "created")),
    ("unlinkat", lambda top: os.unlink(top / "link")),
    ("unlinkat", lambda top: os.rmdir(top / "made")),
    ("renameat,renameat2", lambda top: os.rename(top / "from", top / "to")),
    ("renameat2", lambda top: renameat2(top / "a", top / "b",
                                        RENAME_EXCHANGE)),
    ("pwritev2", lambda top: append(top / "a")),
    ("setxattr", lambda top: os.setxattr(top / "b", "user.a", b"1",
                                         os.XATTR_CREATE)),
    ("removexattr", lambda top: os.removexattr(top / "b", "user.a")),
]


def describe(top):
    return {path.relative_to(top): (
        path.lstat().st_mode, path.is_file() and path.read_bytes(),
        os.listxattr(path, follow_symlinks=False)) for path in top.rglob("*")}


def has_become(top, wanted):
    with contextlib.suppress(OSError):  # it has changed during the walk
        return describe(top) == describe(wanted)


@contextlib.contextmanager
def traced(sandbox, work, *options):
    work.wait_for_log("serving")
    tracer = sandbox.spawn(need_program("strace"), "-f", "-p", work.server,
                           *options)
    wait_until(lambda: "attached" in tracer.stderr, "strace to attach")
    try:
        yield tracer
    finally:
        tracer.kill()
        tracer.wait(None)


@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_change_is_made_once(sandbox, mount, opened, moment):
    """The crash comes right before or after the change's system call."""
    need_root()
    backing, plain = sandbox.directory("backing"), sandbox.directory("plain")
    for top in backing, plain:
        write_tree(top, {"a": "first", "b": "second", "from/file": "inside"})
    work = mount(sandbox.work, "--backing", backing)
    directory, file = opened(work / "from"), opened(work / "from/file")

    for number, (call, change) in enumerate(CHANGES, 1):
        change(plain)
        only = ["-P", "created"] if call == "openat" else []
        action = "signal=KILL" if moment == "before" else "delay_exit=600s"
        with ThreadPoolExecutor() as pool, \
                traced(sandbox, work, *only, f"--trace={call}",
                       f"--inject={call}:{action}") as tracer:
            done = pool.submit(change, work.path)
            if moment == "after":
                wait_until(lambda: has_become(backing, plain),
                           f"{call} to take effect")
                assert not done.done()
                os.kill(work.server, signal.SIGKILL)
                tracer.kill()
            done.result(60)

        assert describe(work.path) == describe(plain), call
        assert describe(backing) == describe(plain), call
        assert work.status()["server_restarts"] == number
        assert uncached(file) == read_in(directory, "file") == b"inside"


def test_a_change_that_must_fail_still_does(sandbox, mount):
    need_root()
    work = mount()
    write_tree(work, {"file": ""})
    os.setxattr(work / "file", "user.a", b"old")

    with traced(sandbox, work, "--inject=setxattr:signal=KILL"), \
            pytest.raises(FileExistsError):
        os.setxattr(work / "file", "user.a", b"new", os.XATTR_CREATE)
    with traced(sandbox, work, "--inject=removexattr:signal=KILL"), \
            pytest.raises(OSError, match=os.strerror(errno.ENODATA)):
        os.removexattr(work / "file", "user.b")
    assert work.status()["server_restarts"] == 2


# The opening of a manifest is parked, and answered by another thread.
@pytest.mark.parametrize("name", ["plain", "kustomization.yaml"])
def test_an_open_that_is_repeated_is_closed(sandbox, mount, opened, name):
    """The crash comes when the file is open, and the kernel not yet told."""
    need_root()
    backing = sandbox.directory("backing")
    write_tree(backing, {name: "text"})
    (backing / name).chmod(0o200)  # so that the supervisor holds it too
    work = mount(sandbox.work, "--exclusive", "--backing", backing)
    path = f"/proc/{os.getpid()}/fd/{opened(work / name, os.O_PATH)}"
    assert os.access(path, os.R_OK) and os.stat(path)

    with traced(sandbox, work, "--inject=writev:signal=KILL"):
        reader = sandbox.spawn("sh", "-ec", 'exec <"$0"; echo open; sleep 600',
                               path)
        wait_until(lambda: reader.stdout, "the file to be opened")
    assert work.status()["server_restarts"] == 1
    os.statvfs(work)
    wait_until(lambda: times_open(work.supervisor, name) == 1, "one copy")
    reader.kill()
    wait_until(lambda: not times_open(work.server, name) and
               not times_open(work.supervisor, name), "the file to be closed")


@pytest.mark.soak
def test_a_wait_that_keeps_crashing_it_ends(sandbox, repo, mount, tools):
    """As if the end of the fetch were what crashed it."""
    chart = repo.add(Chart("demo", "1.0.0"))
    repo.fault("*.tgz", Gate())
    work = mount()
    umbrella = Chart("umbrella", dependencies=[
        chart.dependency(repo.url)]).write(work / "umbrella")
    render = sandbox.spawn(tools.helm, "template", umbrella)
    for _ in range(51):
        wait_until(lambda: work.status()["parked_requests"] == 1, "the wait")
        work.crash()
    assert "input/output error" in render.wait(1).stderr


def test_a_request_that_keeps_crashing_it_is_refused(sandbox, mount):
    need_root()
    work = mount(prefix=[need_program("strace"), "-f", "--trace=symlinkat",
                         "--inject=symlinkat:signal=KILL"],
                 env={"LSAN_OPTIONS": "detect_leaks=0"})
    work.wait_for_log("serving")
    failed = sandbox.run("ln", "-s", "a", work / "link", status=1)
    assert "Input/output error" in failed.stderr
    work.wait_for_log("keeps crashing")
    write_tree(work, {"file": "still served"})


@pytest.mark.production("exclusive", "blind")
def test_helm_keeps_to_its_helmignore(sandbox, repo, mount, tools):
    """Helm takes any error there to mean that there is no such file."""
    need_root()
    chart = repo.add(Chart("demo", "1.0.0"))
    work = mount()
    umbrella = Chart("umbrella", dependencies=[chart.dependency(repo.url)],
                     files={".helmignore": "ignored.yaml\n",
                            "templates/ignored.yaml": "kind: Ignored\n"}
                     ).write(work / "umbrella")
    with privileged():
        tracer = sandbox.spawn(
            need_program("strace"), "-f", "-p", work.server, "-P",
            ".helmignore", "--inject=all:signal=KILL", user=0)
    wait_until(lambda: "attached" in tracer.stderr, "strace to attach")
    output = sandbox.helm("template", umbrella).stdout
    assert chart.stamp in output and "Ignored" not in output
    assert work.status()["server_restarts"] == 1


def soak(*values):
    return pytest.param(*values, 16, 100, marks=pytest.mark.soak)


@pytest.mark.parametrize("sandbox, kernel, builders, kills", [
    pytest.param("exclusive", "old", 3, 12, marks=pytest.mark.concurrent),
    ("blind", "new", 3, 12),
    *(soak(mode, kernel) for mode in ["shared", "exclusive", "blind"]
      for kernel in ["new", "old"]),
], indirect=["sandbox"])
def test_kills_under_builds(sandbox, repo, kernel, builders, kills):
    chance = random.Random(SEED)
    work = sandbox.mount(env=old_kernel(sandbox) if kernel == "old" else {})
    builds = Builds(sandbox, repo, work, builders)

    with ThreadPoolExecutor(builders) as pool:
        counts = pool.map(builds.run, builds.trees)
        try:
            for _ in range(kills):
                if builds.stop.wait(chance.uniform(0, 0.3)):
                    break
                work.crash()
                os.statvfs(work)
        finally:
            builds.stop.set()
        print(f"\n{kills} kills under {sum(counts)} builds", end="")

    assert work.status()["server_restarts"] == kills
    assert work.status()["counters"]["fallbacks"] == 0
    work.stop()
    assert not list(sandbox.beneath().glob("*/*/charts"))
