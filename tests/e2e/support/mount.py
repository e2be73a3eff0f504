"""A running `chartfs mount -f`."""

import contextlib
import glob
import json
import os
import re
import signal
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

from .host import need_fuse, privileged, wait_until


def fuse_mounts(pid="self"):
    """The FUSE mount points that a process sees, oldest first."""
    try:
        table = Path(f"/proc/{pid}/mountinfo").read_bytes()
    except OSError:
        return []
    points = [line.split()[4] for line in table.splitlines()
              if b" - fuse" in line]
    return [Path(os.fsdecode(re.sub(
        rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), point)))
        for point in points]


def is_mounted(path, pid="self"):
    return Path(path) in fuse_mounts(pid)


def detach(path):
    """Removes a mount, dead or alive."""
    command = ["umount", "-lc"] if os.geteuid() == 0 else ["fusermount3",
                                                           "-uz"]
    subprocess.run([*command, path], capture_output=True, timeout=30)


def process_tree(pid):
    """pid and its descendants, each before its children."""
    pids = [pid]
    for children in glob.glob(f"/proc/{pid}/task/*/children"):
        try:
            for child in Path(children).read_text().split():
                pids += process_tree(int(child))
        except (FileNotFoundError, ProcessLookupError):
            pass
    return pids


@privileged()
def waits_for_mount(task):
    """Whether the thread with this /proc folder awaits a FUSE reply."""
    try:
        return (task / "wchan").read_text().startswith(
            ("request_wait_answer", "fuse_", "__fuse_"))
    except OSError:
        return False


def is_parked(task):
    """Whether it goes on waiting, unlike one whose request is in hand."""
    if not waits_for_mount(task):
        return False
    with contextlib.suppress(OSError):
        switches = (task / "status").read_text().splitlines()[-2:]
        time.sleep(0.05)
        return switches == (task / "status").read_text().splitlines()[-2:]
    return False


class Usage(NamedTuple):
    memory: int  # proportional set size, in bytes
    descriptors: int
    threads: int
    private: int  # anonymous memory and the mount's state, in bytes


@privileged()
def usage(pids):
    """What these processes hold together."""
    memory = descriptors = threads = private = 0
    for pid in pids:
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            rollup = Path(f"/proc/{pid}/smaps_rollup").read_text()
            memory += 1024 * int(re.search(r"Pss: +(\d+)", rollup)[1])
            private += 1024 * sum(map(int, re.findall(
                r"(?:Anonymous|Pss_Shmem): +(\d+)", rollup)))
            descriptors += len(os.listdir(f"/proc/{pid}/fd"))
            threads += len(os.listdir(f"/proc/{pid}/task"))
    return Usage(memory, descriptors, threads, private)


class Mount:
    """Usable once constructed; mount / "name" is a path inside it."""

    def __init__(self, sandbox, path, arguments, prefix, **options):
        need_fuse()
        self.path = Path(path)
        self._sandbox = sandbox
        self.process = sandbox.spawn(*prefix, "chartfs", "mount", "-f",
                                     *arguments, path, **options)
        wait_until(self._is_ready, f"a mount on {path}")

    def _is_ready(self):
        assert self.process.running, f"the mount failed:\n{self.log}"
        if not is_mounted(self.path, self.pid):
            return False
        try:
            os.statvfs(f"/proc/{self.pid}/root{self.path}")
        except PermissionError:
            pass  # It serves another user, or another namespace.
        except OSError:
            return False  # A dead mount, which it is about to replace.
        return True

    def __truediv__(self, name):
        return self.path / name

    def __fspath__(self):
        return str(self.path)

    @property
    def pid(self):
        return self.process.pid

    @property
    def pids(self):
        """The supervisor, the filesystem and the worker."""
        return process_tree(self.pid)

    def _named(self, name):
        for pid in self.pids:
            with contextlib.suppress(OSError):
                if Path(f"/proc/{pid}/comm").read_text() == f"{name}\n":
                    return pid
        return None

    @property
    def supervisor(self):
        return self._named("chartfs")

    @property
    def server(self):
        """The filesystem process, or None."""
        return self._named("chartfs-server")

    @property
    def worker(self):
        return self._named("chartfs-worker")

    @property
    def helper_runner(self):
        return self._named("chartfs-helpers")

    def usage(self):
        return usage(self.pids)

    @privileged()
    def scratch(self):
        """The bytes in its processes' nameless files, but for its state."""
        sizes = {}
        for pid in self.pids:
            with contextlib.suppress(OSError):
                for fd in list(Path(f"/proc/{pid}/fd").iterdir()):
                    with contextlib.suppress(OSError):
                        name = os.readlink(fd)
                        if (name.endswith(" (deleted)")
                                and "chartfs-state" not in name):
                            status = fd.stat()
                            sizes[status.st_dev, status.st_ino] = status.st_size
        return sum(sizes.values())

    def status(self):
        """What `chartfs status` says of this mount."""
        report = json.loads(self._sandbox.chartfs("status", "--json").stdout)
        [mine] = [mount for mount in report["mounts"]
                  if mount.get("path") == str(self.path)]
        return mine

    def requests(self):
        """How many requests the kernel has sent so far."""
        return self.status()["counters"]["fuse_requests"]

    @property
    def enter(self):
        """A command prefix that joins a mount made under unshare -Urm."""
        return ["nsenter", f"--target={self.pid}", "--user", "--mount",
                "--preserve-credentials"]

    @property
    def log(self):
        return self.process.stderr

    def wait_for_log(self, pattern):
        return wait_until(lambda: re.search(pattern, self.log),
                          f"{pattern!r} in the log")

    def stop(self):
        """Ends the mount with SIGTERM, and checks that it went cleanly."""
        if self.process.running:
            os.kill(self.supervisor, signal.SIGTERM)
            self.process.wait(timeout=30)

    def crash(self):
        """kill -9 of the filesystem process, and waits for the next."""
        # To lose it before this is to fail to start, and to unmount.
        self.wait_for_log("serving")
        server = wait_until(lambda: self.server, "a filesystem process")
        with privileged():
            os.kill(server, signal.SIGKILL)
        wait_until(lambda: self.server not in (server, None),
                   "another filesystem process")

    def kill(self):
        """kill -9 of all its processes, which leaves a dead mount."""
        self.process.kill()
