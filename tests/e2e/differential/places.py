"""The plain directory, the two mounts and the stand-in, and their origin."""

import contextlib
import io
import itertools
import os
import stat
import subprocess
import tarfile
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit
from zlib import crc32

from support import USER, Repository, Sandbox, need_root, write_tree
from support.host import publish
from support.production import OWN_PID_NAMESPACE
from support.servers import Authority
from support.tools import STAND_IN

from .steps import SHELL_FUNCTIONS, Case
from .trees import Link

STEP_SECONDS = 60


class File(NamedTuple):
    mode: int
    content: object  # bytes, a Link, or None for a directory


class Outcome(NamedTuple):
    """What a step did. errors is shown in a report, and never compared."""

    status: object  # a number, or "a hang"
    output: str
    files: dict
    errors: str


def read_files(root, prefix=""):
    """{path: File} of a work tree, with each directory before its content."""
    files = {}
    for entry in sorted(os.scandir(root), key=lambda entry: entry.name):
        path, mode = prefix + entry.name, entry.stat(follow_symlinks=False).st_mode
        if stat.S_ISLNK(mode):
            files[path] = File(mode, Link(os.readlink(entry)))
        elif stat.S_ISREG(mode):
            files[path] = File(mode, Path(entry).read_bytes())
        elif path != ".git":
            files |= {path: File(mode, None)} | read_files(entry, f"{path}/")
    return files


def list_archive(data):
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        return "".join(
            f"{member.name} {member.mode:o} {member.uid} {member.linkname}"
            f"{crc32(archive.extractfile(member).read()) if member.isreg() else ''}"
            "\n" for member in archive)


class Place:
    """One case's work tree. beneath is where its real files can be read."""

    def __init__(self, sandbox, name, path, beneath, env):
        self._sandbox = sandbox
        self._beneath = beneath
        self._env = env
        self.name = name
        self.path = path
        path.mkdir()
        os.chown(path, USER, USER)

    def files(self):
        return read_files(self._beneath)

    def run(self, step):
        # The shell enters the tree itself: Popen would wait, without a
        # timeout, for a mount that hangs.
        process = self._sandbox.spawn(
            "sh", "-c", f'{SHELL_FUNCTIONS}cd "$0" || exit\n{step.command}',
            self.path, user=USER, env=self._env)
        try:
            status = process.wait(None, STEP_SECONDS).returncode
        except subprocess.TimeoutExpired:
            status = "a hang"
        output = (list_archive(process.stdout_bytes)
                  if step.kind == "tar -c" and status == 0 else process.stdout)
        return Outcome(status, output.replace(str(self.path), "TREE"),
                       self.files(), process.stderr)

    def set_files(self, wanted):
        """Changes the real files, through the mount, where they differ."""
        present = self.files()
        for name, file in reversed(present.items()):
            if wanted.get(name) != file:
                (os.rmdir if file.content is None else os.unlink)(self.path / name)
        for name, file in wanted.items():
            if present.get(name) != file:
                self._create(self.path / name, file)

    def _create(self, path, file):
        if file.content is None:
            path.mkdir(file.mode, exist_ok=True)
        elif isinstance(file.content, Link):
            path.symlink_to(file.content)
        else:
            path.write_bytes(file.content)
            path.chmod(file.mode)
        os.lchown(path, USER, USER)


def import_stream(revisions):
    """Input for git fast-import: main, and branches that start from it."""
    stream = b""
    for branch, files in revisions.items():
        stream += (f"commit refs/heads/{branch}\n"
                   "committer Test <test@example.com> 1700000000 +0000\ndata 0\n"
                   + ("" if branch == "main" else "from refs/heads/main\n")
                   + "deleteall\n").encode()
        for path, content in files.items():
            mode, data = ((120000, content.encode()) if isinstance(content, Link)
                          else (100644, content))
            stream += f"M {mode} inline {path}\ndata {len(data)}\n".encode()
            stream += data + b"\n"
    return stream


class Rig:
    """The mounts and the https server, which cases use one after another."""

    def __enter__(self):
        need_root()
        with contextlib.ExitStack() as stack:
            sandbox = self.sandbox = stack.enter_context(Sandbox())
            authority = Authority(sandbox)
            self._server = stack.enter_context(
                Repository(tls=authority.context()))
            self._runs = itertools.count()
            self._repositories = sandbox.root / "helm/repositories.yaml"
            write_tree(sandbox.root, {self._repositories: {"repositories": []}})
            sandbox.env["SSL_CERT_FILE"] = str(authority.ca)
            # Go would otherwise parse the system's certificates at every start.
            sandbox.env["SSL_CERT_DIR"] = str(sandbox.directory("no-certificates"))
            self._mount(stack)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *exception):
        self._cleanup.close()

    def _mount(self, stack):
        sandbox = self.sandbox
        sandbox.configure(index_ttl="0s")
        plain, sighted, blind, backing, stand_in = map(sandbox.directory, [
            "plain", "sighted", "blind", "backing", "stand-in"])

        covered = os.open(sighted, os.O_PATH)
        stack.callback(os.close, covered)
        sandbox.mount(sighted, env={"CHARTFS_CACHE": f"{sighted}-cache"})

        config = sandbox.root / "blind.conf"
        config.write_text("[cache]\nindex-ttl = 0s\n[credentials]\n"
                          f"helm-repositories = {self._repositories}\n")
        sandbox.mount(
            blind, "--exclusive", "--backing", backing,
            prefix=OWN_PID_NAMESPACE,
            env={"CHARTFS_CACHE": f"{blind}-cache", "CHARTFS_CONFIG": config})
        self._roots = {"plain": (plain, plain), "stand-in": (stand_in, stand_in),
                       "sighted": (sighted, Path(f"/proc/self/fd/{covered}")),
                       "blind": (blind, backing)}

    def serve(self, origin, releases):
        prefix = urlsplit(origin.url).path
        self._server.files |= {f"{prefix}/{path}": content for path, content
                               in origin.files(releases).items()}

    def prepare(self, seed):
        """A Case and {name: Place}, with URLs and paths that are new."""
        run = f"run{next(self._runs)}"
        case = Case(seed, f"{self._server.url}/{run}")
        scratch = self.sandbox.directory(run)
        self._server.files.clear()
        for origin in case.origins:
            self.serve(origin, origin.releases)
            write_tree(scratch / "indexes", {
                f"{origin.name}-index.yaml":
                self._server.files[f"/{run}/{origin.name}/index.yaml"]})
        self._name_repositories(case.origins)

        source = self.sandbox.git(scratch / "source")
        source("fast-import", "--quiet", input=import_stream(case.tree.revisions))
        self.sandbox.give(scratch)
        return case, {
            name: Place(self.sandbox, name, root / run, beneath / run,
                        self._environment(case, name, scratch))
            for name, (root, beneath) in self._roots.items()}

    def _name_repositories(self, origins):
        """The sighted mount's own Helm has the names the other way round."""
        urls = [origin.url for origin in origins]
        own = self.sandbox.home / ".config/helm/repositories.yaml"
        for path, order in (self._repositories, urls), (own, urls[::-1]):
            write_tree(self.sandbox.root, {path: {"repositories": [
                {"name": origin.name, "url": url}
                for origin, url in zip(origins, order)]}})

    def _environment(self, case, name, scratch):
        programs = [case.tools.bin, self.sandbox.env["PATH"]]
        if name == "stand-in":
            programs.insert(0, publish(helm=STAND_IN))
        return {"PATH": os.pathsep.join(map(str, programs)),
                "CHARTFS_CACHE": self.sandbox.root / f"home-{USER}/cache",
                "HELM_CONFIG_HOME": self._repositories.parent,
                "HELM_CACHE_HOME": scratch / f"helm-{name}",
                "FIRST_INDEXES": scratch / "indexes",
                "SOURCE": scratch / "source"}
