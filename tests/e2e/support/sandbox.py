"""A private home, cache and environment, and the processes run in them."""

import configparser
import contextlib
import os
import re
import select
import shlex
import signal
import subprocess
import tempfile
from pathlib import Path

from .files import to_bytes, write_tree
from .git import GitTree
from .host import (SYSTEM_PATH, USER, Missing, as_user, is_listening,
                   need_root, privileged, public_directory, wait_until)
from .mount import Mount, detach, fuse_mounts, is_parked, process_tree
from .tools import chartfs_bin, find_tools

SANITIZER_REPORT = re.compile(
    r"(ERROR|WARNING|SUMMARY|FATAL): \w+Sanitizer|Sanitizer has encountered"
    r"|\.[ch]:\d+:\d+: runtime error:|ERROR: Can't open file: \S+/report\.")

GIT_CONFIG = """\
[user]
name = Test
email = test@example.com
[safe]
directory = *
[gc]
auto = 0
[maintenance]
auto = false
"""


def exits_within(pid, timeout):
    """Popen.wait() polls, which adds up to 50 ms to every command."""
    with open(os.pidfd_open(pid), "rb", buffering=0) as handle:
        poll = select.poll()
        poll.register(handle, select.POLLIN)
        return bool(poll.poll(timeout and 1000 * timeout))


class Process:
    """A command in a process group of its own, with its output in files."""

    def __init__(self, command, logs, input=None, **options):
        self.command = [os.fspath(word) if isinstance(word, os.PathLike)
                        else str(word) for word in command]
        self._logs = Path(tempfile.mkdtemp(dir=logs))
        self._logs.chmod(0o755)
        (self._logs / "in").write_bytes(to_bytes(input or b""))
        with open(self._logs / "in", "rb") as stdin, \
                open(self._logs / "out", "ab") as stdout, \
                open(self._logs / "err", "ab") as stderr:
            streams = {"stdin": stdin, "stdout": stdout, "stderr": stderr}
            self.popen = subprocess.Popen(
                self.command, start_new_session=True, **streams | options)
        self.pid = self.popen.pid

    def __str__(self):
        return shlex.join(self.command)

    @property
    def returncode(self):
        return self.popen.poll()

    @property
    def running(self):
        return self.returncode is None

    @property
    def waits_for_mount(self):
        """Whether one of its threads stays blocked on a FUSE request."""
        return any(is_parked(task)
                   for task in Path(f"/proc/{self.pid}/task").iterdir())

    @property
    def stdout_bytes(self):
        return (self._logs / "out").read_bytes()

    @property
    def stdout(self):
        return self.stdout_bytes.decode(errors="replace")

    @property
    def stderr(self):
        return (self._logs / "err").read_bytes().decode(errors="replace")

    def wait(self, status=0, timeout=120):
        """Asserts the exit status, unless status is None. Returns self."""
        if self.running and not exits_within(self.pid, timeout):
            self.kill()
            raise subprocess.TimeoutExpired(self.command, timeout)
        assert status in (None, self.returncode), (
            f"{self} exited with {self.returncode}, not {status}:\n"
            f"{self.stdout[-2000:]}{self.stderr[-4000:]}")
        return self

    def kill(self):
        """kill -9 of the process and all its descendants."""
        if not self.running:
            return
        descendants = process_tree(self.pid)[1:]
        os.killpg(self.pid, signal.SIGKILL)
        for pid in descendants:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self.popen.wait(30)


class Sandbox:
    """Everything lies under root, which any user can enter.

    home, tmp and work exist; cache does not until chartfs makes it. env is
    the whole environment of each command, and may be changed. Its PATH
    starts with chartfs and the default helm and kustomize.

    Closing ends every process and mount, and fails on a sanitizer's report.
    """

    def __init__(self):
        programs = [chartfs_bin()]
        with contextlib.suppress(Missing):
            programs.append(find_tools().bin)

        self.root = public_directory()
        self.cache = self.root / "cache"
        self.home = self.directory("home")
        self.work = self.directory("work")
        self.tmp = self.directory("tmp", 0o1777)
        self._logs = self.directory(".logs", 0o1777)
        self.processes = []
        self.mounts = []
        write_tree(self.root, {".gitconfig": GIT_CONFIG})
        self.env = {
            "PATH": os.pathsep.join([*map(str, programs), SYSTEM_PATH]),
            "HOME": str(self.home),
            "TMPDIR": str(self.tmp),
            "LC_ALL": "C.UTF-8",
            "CHARTFS_CACHE": str(self.cache),
            "CHARTFS_CONFIG": "",  # none of this machine's files
            "GIT_CONFIG_SYSTEM": str(self.root / ".gitconfig"),
            "GIT_TERMINAL_PROMPT": "0",
            "G_DEBUG": "fatal-criticals",
            "G_SLICE": "always-malloc",
            "GOGC": os.getenv("GOGC", "100"),
            **self._sanitizer_options(),
        }

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()

    def _sanitizer_options(self):
        # Reports go to files, since a daemon has no standard error. The
        # worker may not write there; %b, a program's name, singles it out.
        write_tree(self._logs, {"chartfs-worker.options": "log_path=stderr"})
        common = (f"log_path={self._logs}/report:print_stacktrace=1:"
                  f"include_if_exists={self._logs}/%b.options:")
        return {name: common + os.environ.get(name, "") for name in
                ["ASAN_OPTIONS", "UBSAN_OPTIONS", "TSAN_OPTIONS"]}

    def directory(self, name, mode=0o755):
        path = self.root / name
        path.mkdir(parents=True, exist_ok=True)
        path.chmod(mode)
        return path

    @privileged()
    def home_of(self, user):
        """HOME for the commands of this uid."""
        home = self.directory(f"home-{user}")
        os.chown(home, user, user)
        return home

    def give(self, path, user=USER):
        """Makes user the owner of a tree, and returns it."""
        need_root()
        self.run("chown", "-R", f"{user}:{user}", path, user=0)
        return path

    @privileged()
    def configure(self, text="", **cache):
        """Writes the config file: [cache] keys (_ for -), and then text."""
        path = self.root / "chartfs.conf"
        parser = configparser.ConfigParser(interpolation=None)
        if cache:
            parser["cache"] = {
                key.replace("_", "-"):
                str(value).lower() if isinstance(value, bool) else value
                for key, value in cache.items()}
        with open(path, "w") as file:
            parser.write(file)
            file.write(text)
        self.env["CHARTFS_CONFIG"] = str(path)
        return path

    def spawn(self, *command, env=None, user=None, cwd=None, **options):
        """Starts a Process. env is added to ours; None unsets a variable.

        user is a uid. input is standard input; other options are Popen's.
        """
        variables = dict(self.env)
        if user is not None:
            command = [*as_user(user), *command]
            variables["HOME"] = self.home_of(user)
        variables.update(env or {})
        process = Process(
            command, self._logs, cwd=cwd or self.root, **options,
            env={name: str(value) for name, value in variables.items()
                 if value is not None})
        self.processes.append(process)
        return process

    def run(self, *command, status=0, timeout=120, **options):
        """spawn() and Process.wait(): the status must be 0 by default."""
        return self.spawn(*command, **options).wait(status, timeout)

    def serve(self, *command, port, **options):
        """spawn(), returning once the port on loopback is open."""
        process = self.spawn(*command, **options)
        wait_until(lambda: is_listening(port) or not process.running,
                   f"{process} to listen", timeout=120)
        assert process.running, f"{process}:\n{process.stdout}{process.stderr}"
        return process

    def chartfs(self, *arguments, **options):
        return self.run("chartfs", *arguments, **options)

    def helm(self, *arguments, tools=None, **options):
        return self.run((tools or find_tools()).helm, *arguments, **options)

    def build(self, directory, *flags, tools=None, **options):
        """kustomize build --enable-helm."""
        return self.run(*(tools or find_tools()).build(directory, *flags),
                        **options)

    def git(self, path=None, user=None):
        return GitTree(self, Path(path or self.work), user)

    def mount(self, path=None, *arguments, prefix=(), **options):
        """Mounts path, or work. prefix is a command such as unshare."""
        mount = Mount(self, path or self.work, arguments, prefix, **options)
        self.mounts.append(mount)
        return mount

    def sanitizer_reports(self):
        reports = [path.read_text(errors="replace")
                   for path in self._logs.glob("report.*")]
        reports += [process.stderr for process in self.processes]
        return [text for text in reports if SANITIZER_REPORT.search(text)]

    @privileged()
    def close(self):
        # Callbacks run last first, and all of them even if one fails.
        with contextlib.ExitStack() as steps:
            steps.callback(self._remove)
            steps.callback(self._check_sanitizers)
            steps.callback(self._detach_leftovers)
            for mount in self.mounts:
                steps.callback(mount.kill)
                steps.callback(mount.stop)
            serving = [mount.process for mount in self.mounts]
            for process in self.processes:
                if process not in serving:
                    steps.callback(process.kill)

    def _detach_leftovers(self):
        for path in reversed(fuse_mounts()):
            if path.is_relative_to(self.root):
                detach(path)

    def _check_sanitizers(self):
        reports = self.sanitizer_reports()
        assert not reports, "\n".join(reports)

    def _remove(self):
        if os.geteuid() != 0:
            subprocess.run(["chmod", "-Rf", "u+rwX", self.root])
        subprocess.run(["rm", "-rf", "--one-file-system", self.root])
