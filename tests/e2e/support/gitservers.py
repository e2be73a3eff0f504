"""Real git servers on loopback. Each serves the repositories under root."""

import getpass
import os
import subprocess
import urllib.parse
from pathlib import Path

from .files import write_tree
from .host import free_port
from .repository import Repository
from .tools import find_program


class GitHttp(Repository):
    """git's own smart HTTP backend, behind a Repository's faults and login."""

    def __init__(self, sandbox, root, **options):
        super().__init__(**options)
        self._environment = sandbox.env | {
            "GIT_PROJECT_ROOT": str(root), "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "user"}

    def respond(self, exchange):
        headers = exchange.headers
        output = subprocess.run(
            ["git", "http-backend"], input=exchange.read_body(), timeout=60,
            capture_output=True, env=self._environment | {
                "REQUEST_METHOD": exchange.command,
                "PATH_INFO": exchange.record.path,
                "QUERY_STRING": urllib.parse.urlsplit(exchange.path).query,
                "CONTENT_TYPE": headers.get("Content-Type", ""),
                "HTTP_CONTENT_ENCODING": headers.get("Content-Encoding", ""),
                "GIT_PROTOCOL": headers.get("Git-Protocol", "")}).stdout
        head, _, body = output.partition(b"\r\n\r\n")
        fields = dict(line.split(": ", 1)
                      for line in head.decode().splitlines())
        fields.pop("Content-Length", None)
        return exchange.answer(int(fields.pop("Status", "200")[:3]), body,
                               fields)

    @property
    def fetches(self):
        return self.count("*/git-upload-pack")


class GitDaemon:
    def __init__(self, sandbox, root):
        port = free_port()
        self.url = f"git://127.0.0.1:{port}"
        self.process = sandbox.serve(
            "git", "daemon", "--listen=127.0.0.1", f"--port={port}",
            "--export-all", "--enable=receive-pack", f"--base-path={root}",
            port=port)

    def stop(self):
        self.process.kill()


class GitSsh:
    """sshd, which admits key and not wrong_key."""

    def __init__(self, sandbox, root):
        port = free_port()
        directory = sandbox.directory(f"sshd-{port}")
        host_key, self.key, self.wrong_key = (
            directory / name for name in ["host", "key", "wrong"])
        for path, kind in [(host_key, "ed25519"), (self.key, "rsa"),
                           (self.wrong_key, "ed25519")]:
            sandbox.run("ssh-keygen", "-qt", kind, "-N", "", "-f", path)
        self.known_hosts = directory / "known_hosts"
        self.known_hosts.write_text(
            f"[127.0.0.1]:{port} " + Path(f"{host_key}.pub").read_text())
        write_tree(directory, {"config": f"""
            ListenAddress 127.0.0.1:{port}
            HostKey {host_key}
            AuthorizedKeysFile {self.key}.pub
            PasswordAuthentication no
            StrictModes no
            PidFile none
            AcceptEnv GIT_PROTOCOL
            """})
        if os.geteuid() == 0:
            os.makedirs("/run/sshd", exist_ok=True)
        self.url = f"ssh://{getpass.getuser()}@127.0.0.1:{port}{root}"
        self.process = sandbox.serve(find_program("sshd").resolve(), "-Def",
                                     directory / "config", port=port)

    def command(self):
        """For GIT_SSH_COMMAND, as Argo CD spells it."""
        return (f"ssh -i {self.key} -o StrictHostKeyChecking=yes "
                f"-o UserKnownHostsFile={self.known_hosts}")

    def stop(self):
        self.process.kill()
