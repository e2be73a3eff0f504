"""A sandbox that is arranged as an Argo CD repo-server's pod is."""

import contextlib
import os
from pathlib import Path

from .host import USER, acting_as, need_root
from .sandbox import Sandbox
from .servers import Authority

# A shared and an exclusive mount see their callers' pids. A blind one is in a
# pid namespace of its own, as the sidecar is, so every caller is pid 0.
SIGHTED = ["shared", "exclusive"]
MODES = [*SIGHTED, "blind"]

# The leak checker needs a /proc that matches its pid namespace.
OWN_PID_NAMESPACE = ["env", "LSAN_OPTIONS=detect_leaks=0",
                     "unshare", "--pid", "--fork", "--kill-child"]


class Production(Sandbox):
    """Root makes the mounts, in the given mode, and USER does the rest.

    USER owns the tree and runs every command that names no other user. Only
    mount() and chartfs() run as root, which owns the cache and has another
    home. Every command trusts the certificate of Repository(tls=tls).

    Without root the current user plays both parts, and blind is Missing.
    """

    def __init__(self, mode):
        assert mode in MODES
        self.mode = mode
        self.blind = mode == "blind"
        if self.blind:
            need_root()
        super().__init__()

        self.user = self._operator = None
        self.authority = Authority(self)
        self.tls = self.authority.context()
        self.env["SSL_CERT_FILE"] = str(self.authority.ca)
        # Go would otherwise parse the system's certificates in every process.
        self.env["SSL_CERT_DIR"] = str(self.directory("no-certificates"))
        if os.geteuid() == 0:
            self.user, self._operator = USER, 0
            for path in self.root, self.home, self.work:
                os.chown(path, USER, USER)

    def as_user(self):
        """A context in which this thread's file operations are USER's."""
        return acting_as(self.user) if self.user else contextlib.nullcontext()

    def home_of(self, user):
        return self.home if user == self.user else super().home_of(user)

    def spawn(self, *command, user=None, **options):
        return super().spawn(*command, **options,
                             user=self.user if user is None else user)

    def chartfs(self, *arguments, user=None, **options):
        return super().chartfs(*arguments, **options,
                               user=self._operator if user is None else user)

    def beneath(self, path=None):
        """Where a mount on path, or on work, keeps the ordinary files."""
        path = Path(path or self.work)
        if not self.blind:
            return path
        with self.as_user():
            return self.directory("backing" / path.relative_to(self.root))

    def mount(self, path=None, *arguments, prefix=(), **options):
        if self.mode != "shared":
            arguments = ["--exclusive", *arguments]
        if self.blind:
            prefix = [*prefix, *OWN_PID_NAMESPACE]
            if "--backing" not in arguments:
                arguments += ["--backing", self.beneath(path)]
        return super().mount(path, *arguments, prefix=prefix,
                             user=self._operator, **options)
