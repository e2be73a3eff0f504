"""A running `chartfs mount -f`."""

import os
import re
import signal
import subprocess
from pathlib import Path

from .host import need_fuse, wait_until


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
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        try:
            for child in children.read_text().split():
                pids += process_tree(int(child))
        except (FileNotFoundError, ProcessLookupError):
            pass
    return pids


class Mount:
    """Usable once constructed; mount / "name" is a path inside it."""

    def __init__(self, sandbox, path, arguments, prefix, **options):
        need_fuse()
        self.path = Path(path)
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
            os.kill(self.pid, signal.SIGTERM)
            self.process.wait(timeout=30)

    def kill(self):
        """kill -9 of all its processes, which leaves a dead mount."""
        self.process.kill()
