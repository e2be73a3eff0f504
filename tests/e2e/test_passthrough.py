"""Ordinary files behave on the mount as they do beneath it."""

import errno
import fcntl
import mmap
import os
import socket
import stat
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import (USER, error_of, need_program, need_root,
                     need_user_namespaces, read_tree, wait_until, write_tree)
from support.syscalls import (FALLOC_KEEP_SIZE, FALLOC_PUNCH_HOLE,
                              RENAME_EXCHANGE, RENAME_NOREPLACE, fallocate,
                              renameat2)

MIB = 1 << 20


@pytest.fixture
def backing(sandbox):
    return sandbox.directory("backing")


@pytest.fixture
def work(sandbox, backing, each_mode):
    """A mount of backing. Read backing at will, but write only here."""
    return sandbox.mount(sandbox.work, "--backing", backing, *each_mode).path


def identity(path):
    info = os.lstat(path)
    return (info.st_ino, info.st_mode, info.st_nlink, info.st_uid, info.st_gid,
            info.st_size, info.st_mtime_ns, info.st_ctime_ns)


def test_files_are_written_through(work, backing):
    files = {"empty": b"", "large": os.urandom(3 * MIB + 1), "a/b/c": b"deep",
             "x" * 255: b"long", os.fsdecode(b"\xff\n"): b"odd"}
    write_tree(work, files)
    with open(work / "a/b/c", "ab") as file:
        file.write(b"er")
    expected = files | {"a": None, "a/b": None, "a/b/c": b"deeper"}
    assert read_tree(work) == read_tree(backing) == expected
    assert error_of(os.mkdir, work / ("x" * 256)) == errno.ENAMETOOLONG


def test_hard_links(work):
    write_tree(work, {"one/a": "first", "two/other": ""})
    a, b = work / "one/a", work / "two/b"
    os.link(a, b)
    assert identity(a) == identity(b) and a.stat().st_nlink == 2
    b.write_text("second")
    assert a.read_text() == "second"

    # Either name must keep working when the other goes.
    for gone, kept in (b, a), (a, b):
        gone.unlink()
        assert (kept.stat().st_nlink, kept.read_text()) == (1, "second")
        kept.chmod(0o600)
        os.link(kept, gone)


def test_symbolic_links(work, backing):
    write_tree(work, {"target": "text"})
    for target in "target", "../dangling", "y" * 4095:
        (work / "link").symlink_to(target)
        assert os.readlink(work / "link") == target
        os.utime(work / "link", ns=(1, 2), follow_symlinks=False)
        assert (backing / "link").lstat().st_mtime_ns == 2
        (work / "link").unlink()
    assert (backing / "target").stat().st_mtime_ns != 2


def test_rename_flags(work, backing):
    write_tree(work, {"file": "1", "other": "2", "dir/inner": "3"})
    assert error_of(renameat2, work / "file", work / "other",
                    RENAME_NOREPLACE) == errno.EEXIST
    renameat2(work / "file", work / "dir", RENAME_EXCHANGE)
    renameat2(work / "other", work / "file/moved", RENAME_NOREPLACE)
    os.rename(work / "dir", work / "file/inner")
    assert read_tree(work) == read_tree(backing) == {
        "file": None, "file/inner": b"1", "file/moved": b"2"}


def test_an_open_directory_follows_its_rename(work):
    write_tree(work, {"old/sub/file": "text"})
    directory = os.open(work / "old/sub", os.O_RDONLY)
    os.rename(work / "old", work / "new")
    write_tree(work, {"old/sub/impostor": ""})
    os.mkdir("made", dir_fd=directory)
    assert sorted(os.listdir(directory)) == ["file", "made"]
    os.close(directory)
    assert (work / "new/sub/made").is_dir()


def test_mmap(work, backing):
    write_tree(work, {"file": bytes(3 * 4096)})
    with open(work / "file", "r+b", buffering=0) as file:
        with mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE) as private:
            private[:7] = b"private"
        shared = mmap.mmap(file.fileno(), 0)
        os.pwrite(file.fileno(), b"written", 8192)
    with shared:  # outlives its descriptor
        assert shared[8192:8199] == b"written"
        shared[4093:4099] = b"shared"
        assert (work / "file").read_bytes()[4093:4099] == b"shared"
        shared.flush()
    assert (backing / "file").read_bytes().replace(b"\0", b"") == (
        b"sharedwritten")


def test_programs_run(sandbox, work):
    sandbox.run("cp", need_program("echo"), work / "echo")
    assert sandbox.run(work / "echo", "hello").stdout == "hello\n"


@pytest.mark.parametrize("lock", [fcntl.flock, fcntl.lockf])
def test_locks(sandbox, work, lock):
    def contend(flags):
        return sandbox.spawn(
            sys.executable, "-c", f"import fcntl; fcntl.{lock.__name__}("
            f"open('{work}/file', 'r+'), {flags})")

    with open(work / "file", "w+") as file:
        lock(file, fcntl.LOCK_SH)
        contend(fcntl.LOCK_SH | fcntl.LOCK_NB).wait()
        refused = contend(fcntl.LOCK_EX | fcntl.LOCK_NB).wait(1)
        assert "BlockingIOError" in refused.stderr
        patient = contend(fcntl.LOCK_EX)
    patient.wait()


def test_extended_attributes(work, backing):
    write_tree(work, {"dir/file": ""})
    for name in "dir", "dir/file":
        path = work / name
        os.setxattr(path, "user.key", b"\0value")
        assert os.getxattr(path, "user.key") == b"\0value"
        assert os.getxattr(backing / name, "user.key") == b"\0value"
        assert os.listxattr(path) == os.listxattr(backing / name)
        assert error_of(os.setxattr, path, "user.key", b"",
                        os.XATTR_CREATE) == errno.EEXIST
        os.removexattr(path, "user.key")
        assert error_of(os.getxattr, path, "user.key") == errno.ENODATA


def test_sockets_and_pipes(work, backing):
    with socket.socket(socket.AF_UNIX) as server, \
            socket.socket(socket.AF_UNIX) as client:
        server.bind(str(work / "socket"))
        server.listen()
        client.connect(str(work / "socket"))
        client.send(b"ping")
        with server.accept()[0] as connection:
            assert connection.recv(4) == b"ping"
    assert (backing / "socket").is_socket()

    os.mkfifo(work / "pipe")
    (work / "pipe").chmod(0o600)
    with open(work / "pipe", "r+b", buffering=0) as pipe:
        pipe.write(b"pong")
        assert pipe.read(4) == b"pong"


def test_fallocate_and_holes(work):
    with open(work / "file", "w+b", buffering=0) as file:
        fd = file.fileno()
        fallocate(fd, FALLOC_KEEP_SIZE, 0, MIB)
        assert os.fstat(fd).st_size == 0
        fallocate(fd, 0, 0, 3 * MIB)
        assert os.fstat(fd).st_size == 3 * MIB
        file.write(b"x" * 3 * MIB)
        fallocate(fd, FALLOC_PUNCH_HOLE, MIB, MIB)
        assert os.pread(fd, 4, 2 * MIB - 2) == b"\0\0xx"
        assert os.lseek(fd, 0, os.SEEK_HOLE) == MIB
        assert os.lseek(fd, MIB, os.SEEK_DATA) == 2 * MIB


def test_offsets_beyond_32_bits(work):
    with open(work / "sparse", "w+b", buffering=0) as file:
        os.pwrite(file.fileno(), b"end", 5 << 30)
        assert os.pread(file.fileno(), 9, (5 << 30) - 1) == b"\0end"
    assert (work / "sparse").stat().st_size == (5 << 30) + 3


def test_direct_io(sandbox, work):
    data = os.urandom(MIB)
    write_tree(work, {"in": data})
    sandbox.run("dd", "if=in", "of=out", "bs=64k", "iflag=direct",
                "oflag=direct", cwd=work)
    assert (work / "out").read_bytes() == data


def test_statfs(work, backing):
    def fixed(info):
        return info.f_bsize, info.f_blocks, info.f_files, info.f_namemax

    assert fixed(os.statvfs(work)) == fixed(os.statvfs(backing))


@pytest.mark.parametrize("how", ["unlinked", "replaced"])
def test_an_open_file_outlives_its_name(work, backing, how):
    write_tree(work, {"dir/file": "old", "new": "new"})
    with open(work / "dir/file", "r+b", buffering=0) as file:
        fd = file.fileno()
        if how == "replaced":
            os.rename(work / "new", work / "dir/file")
        else:
            (work / "dir/file").unlink()
            (work / "dir").rmdir()
        os.pwrite(fd, b"er still", 3)
        os.ftruncate(fd, 5)
        os.fchmod(fd, 0o600)
        os.utime(fd, ns=(1, 2))
        os.setxattr(fd, "user.key", b"value")
        info = os.fstat(fd)
        assert (info.st_nlink, stat.S_IMODE(info.st_mode),
                info.st_mtime_ns) == (0, 0o600, 2)
        with open(f"/proc/self/fd/{fd}", "rb") as reopened:
            assert reopened.read() == b"older"
        assert set(read_tree(backing).values()) - {None} == {b"new"}


def test_inode_numbers_and_times_are_stable(sandbox, each_mode):
    names = ["dir", "dir/file", "top"]
    write_tree(sandbox.work, dict.fromkeys(names[1:], "text"))
    os.utime(sandbox.work / "top", ns=(1, 1234567890123456789))
    before = [identity(sandbox.work / name) for name in names]
    for _ in range(2):
        work = sandbox.mount(sandbox.work, *each_mode)
        read_tree(work)
        assert [identity(work / name) for name in names] == before
        assert {entry.inode() for entry in os.scandir(work)} == {
            before[0][0], before[2][0]}
        work.stop()


def test_times_follow_changes(work, backing):
    write_tree(work, {"dir/file": "text"})
    for name in "dir", "dir/file":
        os.utime(work / name, ns=(1, 1))
    (work / "dir/file").write_text("more")
    (work / "dir/new").touch()
    for name in "dir", "dir/file":
        assert identity(work / name) == identity(backing / name)
        assert (work / name).stat().st_mtime_ns != 1


def test_a_long_listing_while_deleting(work):
    names = {f"{number}-{'n' * (number % 200)}" for number in range(1500)}
    for name in names:
        (work / name).touch()
    assert sorted(os.listdir(work)) == sorted(names)
    for entry in os.scandir(work):
        os.unlink(entry)
    assert not os.listdir(work)


def test_new_files_belong_to_the_caller(sandbox, work, backing):
    need_root()
    work.chmod(0o777)
    (work / "team").mkdir()
    os.chown(work / "team", 0, 3000)
    (work / "team").chmod(0o2777)
    sandbox.run("sh", "-ec", """
        umask 027; touch file team/file; mkdir dir team/dir
        ln -s file link; mkfifo pipe""", cwd=work, user=USER)
    listing = ["stat", "-c", "%n %u:%g %a", "file", "dir", "link", "pipe",
               "team/file", "team/dir"]
    for root in work, backing:
        assert sandbox.run(*listing, cwd=root).stdout.splitlines() == [
            "file 999:999 640", "dir 999:999 750", "link 999:999 777",
            "pipe 999:999 640", "team/file 999:3000 640",
            "team/dir 999:3000 2750"]


def test_modes_are_enforced(sandbox, work):
    """Argo CD keeps its root at 0300, and idle clones at 0000."""
    def allowed(script):
        return sandbox.run("sh", "-ec", script, cwd=work, user=USER,
                           status=None).returncode == 0

    need_root()
    write_tree(work, {"secret": "text"})
    (work / "secret").chmod(0o600)
    work.chmod(0o1777)
    for script in "cat secret", "rm -f secret", "chmod 644 secret":
        assert not allowed(script)

    assert allowed("mkdir -m 300 root; mkdir root/clone; echo >root/clone/f")
    assert not allowed("ls root")
    assert allowed("cat root/clone/f; chmod 0 root/clone")
    assert not allowed("cat root/clone/f")
    assert allowed("chmod 700 root/clone; cat root/clone/f")


def test_writing_drops_set_id_bits(sandbox, work, backing):
    work.chmod(0o777)
    sandbox.run("sh", "-ec", """
        exec 3>new; chmod 6755 new; echo >&3
        cp new old; chmod 6755 old; echo >>old""", cwd=work, user=USER)
    assert {stat.S_IMODE((root / name).stat().st_mode)
            for root in (work, backing) for name in ["new", "old"]} == {0o755}


def test_access_control_lists(sandbox, work):
    need_root()
    setfacl = need_program("setfacl")
    write_tree(work, {"denied": "", "granted": "", "dir/file": ""})
    (work / "granted").chmod(0o600)
    sandbox.run(setfacl, "-m", f"u:{USER}:-", work / "denied")
    sandbox.run(setfacl, "-m", f"u:{USER}:r", work / "granted")
    sandbox.run("cat", work / "denied", user=USER, status=1)
    sandbox.run("cat", work / "granted", user=USER)

    # A default list takes the place of the umask.
    sandbox.run(setfacl, "-dm", f"u:{USER}:rw", work / "dir")
    (work / "dir/inherits").touch()
    sandbox.run("tee", work / "dir/inherits", user=USER)


@pytest.mark.concurrent
def test_more_files_than_descriptors(sandbox, each_mode):
    files = {f"{n % 20}/{n}/file": str(n) for n in range(600)}
    expected = read_tree(write_tree(sandbox.work, files))
    work = sandbox.mount(sandbox.work, *each_mode,
                         prefix=["prlimit", "--nofile=256:256"])
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(read_tree, [work] * 4)) == [expected] * 4
    sandbox.run("sh", "-ec", "mkdir old; mv [0-9]* old; cp -a old new",
                cwd=work.path)
    assert read_tree(work / "new") == expected
    sandbox.run("rm", "-r", work / "old", work / "new")
    assert not os.listdir(work)


def test_a_tree_deeper_than_path_max(sandbox, each_mode):
    work = sandbox.mount(sandbox.work, *each_mode,
                         prefix=["prlimit", "--nofile=256:256"])
    sandbox.run("mkdir", "-p", "/".join(["d" * 20] * 400), cwd=work.path)
    assert len(sandbox.run("find", work.path).stdout.splitlines()) == 401
    sandbox.run("rm", "-r", work / ("d" * 20))
    assert not os.listdir(work)


def test_in_a_user_namespace(sandbox, each_mode):
    need_user_namespaces()
    work = sandbox.mount(sandbox.work, *each_mode,
                         prefix=["unshare", "--map-root-user", "--mount"])
    sandbox.run(*work.enter, "sh", "-ec", f"""
        cd {work.path}; test "$(stat -f -c %t .)" = 65735546 # FUSE's magic
        mkdir -p a/b; echo text >a/b/c; ln a/b/c d; chmod 0 a; mv a e
        chmod 700 e; rm e/b/c""")
    assert read_tree(sandbox.work) == {"d": b"text\n", "e": None, "e/b": None}


@pytest.mark.concurrent
def test_concurrent_appends_are_whole(work):
    def append(letter):
        with open(work / "log", "ab", buffering=0) as file:
            for _ in range(200):
                file.write(letter * 99 + b"\n")

    letters = [b"a", b"b", b"c", b"d"]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(append, letters))
    assert sorted((work / "log").read_bytes().split()) == [
        letter * 99 for letter in letters for _ in range(200)]


@pytest.mark.concurrent
def test_renames_never_hide_a_file_from_its_users(work):
    write_tree(work, {"a/sub/file": "text"})
    directory = os.open(work / "a/sub", os.O_RDONLY)

    def rename():
        for _ in range(300):
            os.rename(work / "a", work / "b")
            os.rename(work / "b", work / "a")

    def replace():
        for _ in range(300):
            os.close(os.open("new", os.O_CREAT, dir_fd=directory))
            os.rename("new", "file", src_dir_fd=directory,
                      dst_dir_fd=directory)

    def read():
        for _ in range(600):
            os.close(os.open("file", os.O_RDONLY, dir_fd=directory))

    with ThreadPoolExecutor(3) as pool:
        for job in [pool.submit(task) for task in (rename, replace, read)]:
            job.result()
    os.close(directory)
    assert os.listdir(work / "a/sub") == ["file"]


def test_git_sees_an_ordinary_tree(sandbox, work):
    git = sandbox.git(work / "origin")
    git.commit({f"dir{n % 5}/file{n}": f"{n}\n" for n in range(50)})
    git("gc", "-q")
    git("clone", "-q", ".", "../clone")
    git("-C", "../clone", "fsck", "--strict")
    # Unlike status, this trusts the times and inode numbers in the index.
    assert git("diff-files", "--name-only") == ""


class TestWritesUnderneath:
    """Without --exclusive, others may change the backing directory."""

    @pytest.fixture
    def work(self, sandbox, backing):
        write_tree(backing, {"file": "before", "dir/inner": "inner"})
        work = sandbox.mount(sandbox.work, "--backing", backing).path
        read_tree(work)
        return work

    @pytest.mark.parametrize("text", ["BEFORE", "", "longer than before"])
    def test_the_next_open_sees_a_rewrite(self, work, backing, text):
        (backing / "file").write_text(text)
        assert (work / "file").read_text() == text

    def test_the_next_open_sees_a_replacement(self, work, backing):
        with open(work / "file") as old:
            write_tree(backing, {"new": "after!"})
            os.rename(backing / "new", backing / "file")
            assert (work / "file").read_text() == "after!"
            assert old.read() == "before"

    def test_the_next_open_sees_a_removal(self, work, backing):
        (backing / "file").unlink()
        assert error_of(open, work / "file") == errno.ENOENT
        (work / "file").write_text("again")
        assert (backing / "file").read_text() == "again"

    def test_an_append_loses_nothing(self, work, backing):
        with open(work / "file", "ab", buffering=0) as above, \
                open(backing / "file", "ab", buffering=0) as below:
            for file in above, below, above:
                file.write(b"+")
        assert (backing / "file").read_text() == "before+++"

    def test_a_cached_listing_is_right_at_once(self, work, backing):
        wait_until(lambda: time.time() - (backing / "dir").stat().st_ctime > 3,
                   "the directory to be old enough for its times to be trusted")
        before = os.listdir(work / "dir")
        assert os.listdir(work / "dir") == before
        write_tree(backing, {"dir/new": ""})
        assert set(os.listdir(work / "dir")) == {*before, "new"}
        (backing / "dir/new").unlink()
        assert os.listdir(work / "dir") == before

    def test_names_catch_up(self, work, backing):
        assert not (work / "moved").exists()
        os.rename(backing / "dir", backing / "moved")
        os.rename(backing / "file", backing / "dir")
        write_tree(backing, {"file/now": "a directory"})

        def agrees():
            try:
                return read_tree(work) == read_tree(backing)
            except OSError:
                return False

        wait_until(agrees, "cached entries to expire", timeout=10)


@pytest.mark.skipif("CHARTFS_TEST_KERNEL_PASSTHROUGH" not in os.environ,
                    reason="for a build with libfuse 3.17 or later")
def test_the_kernel_reads_and_writes_by_itself(sandbox):
    need_root()
    work = sandbox.mount(sandbox.work, "--exclusive")
    data = os.urandom(4096)
    before = work.requests()
    with open(work / "file", "w+b", buffering=0) as file:
        for number in range(1000):
            os.pwrite(file.fileno(), data, 4096 * number)
        assert all(file.read(4096) == data for _ in range(1000))
    # Before each write the kernel still asks about file capabilities.
    assert work.requests() - before < 1100
