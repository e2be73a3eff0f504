"""A real Argo CD repo-server."""

import json
import os
from pathlib import Path

from .host import USER, free_port
from .tools import find_program, find_tools

PROTO = Path(__file__).with_name("repo-server.proto")


class RepoServer:
    """Works under tmpdir, never as root, until the sandbox closes."""

    def __init__(self, sandbox, tmpdir, *arguments, env=None):
        find_tools()
        self.sandbox = sandbox
        self.port = free_port()
        self._grpcurl = find_program("grpcurl")
        state = sandbox.directory(f"argocd-{self.port}", 0o777)
        user = USER if os.geteuid() == 0 else None
        if user:
            os.chown(tmpdir, user, user)

        redis = free_port()
        sandbox.serve(find_program("redis-server"), "--bind", "127.0.0.1",
                      "--port", redis, "--save", "", port=redis)
        self.process = sandbox.serve(
            find_program("argocd"), "--address", "127.0.0.1",
            "--port", self.port, "--metrics-address", "127.0.0.1",
            "--metrics-port", free_port(), "--disable-tls",
            "--redis", f"127.0.0.1:{redis}", *arguments,
            port=self.port, user=user, env={
                "TMPDIR": os.fspath(tmpdir),
                "ARGOCD_BINARY_NAME": "argocd-repo-server",
                "ARGOCD_GPG_ENABLED": "false",
                "ARGOCD_PLUGINSOCKFILEPATH": state / "plugins",
                "ARGOCD_TLS_DATA_PATH": state / "tls",
                "ARGOCD_SSH_DATA_PATH": state / "ssh",
                "ARGOCD_ASK_PASS_SOCK": state / "askpass.sock",
                **(env or {})})

    def start_render(self, url, path, revision="main"):
        """Asks for an uncached render; give the Process to manifests()."""
        request = {
            "repo": {"repo": url}, "revision": revision, "noCache": True,
            "appName": Path(path).name, "namespace": "default",
            "applicationSource": {"repoURL": url, "path": str(path),
                                  "targetRevision": revision},
            "kustomizeOptions": {"buildOptions": "--enable-helm"},
            "kubeVersion": "1.31.0", "projectSourceRepos": ["*"]}
        return self.sandbox.spawn(
            self._grpcurl, "-plaintext", "-import-path", PROTO.parent,
            "-proto", PROTO.name, "-d", json.dumps(request),
            f"127.0.0.1:{self.port}",
            "repository.RepoServerService/GenerateManifest")

    @staticmethod
    def manifests(render):
        """Waits for a render, which must succeed; returns its objects."""
        reply = json.loads(render.wait().stdout)
        return [json.loads(text) for text in reply.get("manifests", [])]

    def render(self, url, path, revision="main"):
        return self.manifests(self.start_render(url, path, revision))
