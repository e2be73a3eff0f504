"""Real git servers on loopback. Each serves the repositories under root."""

import contextlib
import getpass
import gzip
import os
import re
import socket
import socketserver
import subprocess
import threading
import urllib.parse
from pathlib import Path

from .files import write_tree
from .host import free_port
from .repository import Repository
from .tools import find_program


class GitHttp(Repository):
    """git's own smart HTTP backend, behind a Repository's faults and login.

    commands  those of protocol version 2 that it has answered
    version   set it to 0 for a server that lacks version 2
    """

    def __init__(self, sandbox, root, **options):
        super().__init__(**options)
        self.commands = []
        self.version = 2
        self._environment = sandbox.env | {
            "GIT_PROJECT_ROOT": str(root), "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "user"}

    def respond(self, exchange):
        headers = exchange.headers
        request = exchange.read_body()
        if headers.get("Content-Encoding") == "gzip":
            request = gzip.decompress(request)
        self.commands += re.findall(r"command=([a-z-]+)",
                                    request.decode("latin-1"))
        output = subprocess.run(
            ["git", "http-backend"], input=request, timeout=60,
            capture_output=True, env=self._environment | {
                "REQUEST_METHOD": exchange.command,
                "PATH_INFO": exchange.record.path,
                "QUERY_STRING": urllib.parse.urlsplit(exchange.path).query,
                "CONTENT_TYPE": headers.get("Content-Type", ""),
                "GIT_PROTOCOL": headers.get("Git-Protocol", "")
                if self.version else ""}).stdout
        head, _, body = output.partition(b"\r\n\r\n")
        fields = dict(line.split(": ", 1)
                      for line in head.decode().splitlines())
        fields.pop("Content-Length", None)
        return exchange.answer(int(fields.pop("Status", "200")[:3]), body,
                               fields)


class GitDaemon:
    def __init__(self, sandbox, root):
        self.port = port = free_port()
        self.url = f"git://127.0.0.1:{port}"
        self.process = sandbox.serve(
            "git", "daemon", "--listen=127.0.0.1", f"--port={port}",
            "--export-all", "--enable=receive-pack", f"--base-path={root}",
            port=port)

    def stop(self):
        self.process.kill()


class GitSsh:
    """sshd, which admits key and not wrong_key.

    wrong_key has signed a certificate for it, as the host "certified".
    """

    def __init__(self, sandbox, root):
        self.port = port = free_port()
        directory = sandbox.directory(f"sshd-{port}")
        host_key, self.key, self.wrong_key = (
            directory / name for name in ["host", "key", "wrong"])
        self.host_key = host_key
        for path, kind in [(host_key, "ed25519"), (self.key, "rsa"),
                           (self.wrong_key, "ed25519")]:
            # Only RSA heeds the size, and its default one is slow to make.
            sandbox.run("ssh-keygen", "-qt", kind, "-b", "2048", "-N", "",
                        "-f", path)
        sandbox.run("ssh-keygen", "-qhs", self.wrong_key, "-I", "host", "-n",
                    "certified", f"{host_key}.pub")
        self.known_hosts = directory / "known_hosts"
        self.known_hosts.write_text(
            "[127.0.0.1]:* " + Path(f"{host_key}.pub").read_text())
        write_tree(directory, {"config": f"""
            ListenAddress 127.0.0.1:{port}
            HostKey {host_key}
            HostCertificate {host_key}-cert.pub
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


class Relay:
    """Stands before a server, at url, and counts the bytes both ways.

    While rate is set, it passes on that many bytes a second of each answer,
    after the first 64 KiB.
    """

    BLOCK = 65536

    def __init__(self, server, rate=None):
        self.rate = rate
        self.sizes = []
        self.is_throttling = threading.Event()
        self._stopping = threading.Event()
        self._port = server.port
        self._listener = socketserver.ThreadingTCPServer(("127.0.0.1", 0),
                                                         self._serve)
        self._listener.daemon_threads = True
        self.url = server.url.replace(f":{server.port}",
                                      f":{self._listener.server_address[1]}", 1)
        threading.Thread(target=self._listener.serve_forever, args=[0.01],
                         daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._stopping.set()
        self._listener.shutdown()
        self._listener.server_close()

    def take_count(self):
        """The bytes since the last call."""
        sizes, self.sizes = self.sizes, []
        return sum(sizes)

    def _serve(self, client, *_):
        with socket.create_connection(("127.0.0.1", self._port)) as server:
            threading.Thread(target=self._copy, args=[client, server],
                             daemon=True).start()
            self._copy(server, client)

    def _copy(self, source, target):
        total = 0
        with contextlib.suppress(OSError):
            while data := source.recv(self.BLOCK):
                self.sizes.append(len(data))
                target.sendall(data)
                total += len(data)
                if (rate := self.rate) and total > self.BLOCK:
                    self.is_throttling.set()
                    self._stopping.wait(len(data) / rate)
            target.shutdown(socket.SHUT_WR)
