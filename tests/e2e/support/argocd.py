"""A real Argo CD repo-server."""

import json
import os
from pathlib import Path

from .files import write_tree
from .host import USER, as_user, free_port, privileged, wait_until
from .tools import find_program, find_tools

PROTO = Path(__file__).with_name("repo-server.proto")


class RepoServerClient:
    """Calls the repo-server at HOST:PORT, and verifies no certificate."""

    def __init__(self, sandbox, address, tls=False):
        self.sandbox = sandbox
        self._address = address
        self._transport = "-insecure" if tls else "-plaintext"
        self._grpcurl = find_program("grpcurl")
        self._root = 0 if os.geteuid() == 0 else None

    def _call(self, method, url, revision, **request):
        request = {"repo": {"repo": url}, "revision": revision, **request}
        return self.sandbox.spawn(
            self._grpcurl, self._transport, "-import-path", PROTO.parent,
            "-proto", PROTO.name, "-d", json.dumps(request),
            self._address, f"repository.RepoServerService/{method}",
            user=self._root)

    def start_source_render(self, name, source, **request):
        """source is an Application's; request overrides the other fields."""
        return self._call(
            "GenerateManifest", source["repoURL"], source["targetRevision"], **{
                "noCache": True, "appName": name, "namespace": "default",
                "kubeVersion": "1.31.0", "applicationSource": source,
                "kustomizeOptions": {"buildOptions": "--enable-helm"},
                "projectSourceRepos": ["*"], **request})

    def start_render(self, url, path, revision="main", project=""):
        """Asks for an uncached render; give the Process to manifests()."""
        return self.start_source_render(Path(path).name, {
            "repoURL": url, "targetRevision": revision, "path": str(path),
        }, projectName=project)

    def start_chart_render(self, url, chart, version):
        return self.start_source_render(chart, {
            "repoURL": url, "targetRevision": version, "chart": chart})

    def applications(self, url, revision):
        """{path: kind} of what it takes for applications."""
        reply = self._call("ListApps", url, revision).wait().stdout
        return json.loads(reply)["apps"]

    def directories(self, url, revision):
        """What an ApplicationSet's directory generator is given."""
        reply = self._call("GetGitDirectories", url, revision).wait().stdout
        return sorted(json.loads(reply)["paths"])

    @staticmethod
    def manifests(render):
        """Waits for a render, which must succeed; returns its objects."""
        reply = json.loads(render.wait().stdout)
        return [json.loads(text) for text in reply.get("manifests", [])]

    def render(self, url, path, revision="main"):
        return self.manifests(self.start_render(url, path, revision))


class RepoServer(RepoServerClient):
    """Works under tmpdir, never as root, until the sandbox closes."""

    @privileged()
    def __init__(self, sandbox, tmpdir, *arguments, env=None, prefix=()):
        find_tools()
        self.port = free_port()
        super().__init__(sandbox, f"127.0.0.1:{self.port}")
        state = sandbox.directory(f"argocd-{self.port}", 0o777)
        self._user = user = USER if os.geteuid() == 0 else None
        self._sockets = sandbox.directory(state / "plugins", 0o777)
        if user:
            os.chown(tmpdir, user, user)

        redis = free_port()
        sandbox.serve(find_program("redis-server"), "--bind", "127.0.0.1",
                      "--port", redis, "--save", "", port=redis)
        self.process = sandbox.serve(
            *prefix, *(as_user(user) if user else []),
            find_program("argocd"), "--address", "127.0.0.1",
            "--port", self.port, "--metrics-address", "127.0.0.1",
            "--metrics-port", free_port(), "--disable-tls",
            "--redis", f"127.0.0.1:{redis}", *arguments,
            port=self.port, user=self._root, env={
                "HOME": state,
                "TMPDIR": os.fspath(tmpdir),
                "ARGOCD_BINARY_NAME": "argocd-repo-server",
                "ARGOCD_GPG_ENABLED": "false",
                "ARGOCD_PLUGINSOCKFILEPATH": self._sockets,
                "ARGOCD_TLS_DATA_PATH": state / "tls",
                "ARGOCD_SSH_DATA_PATH": state / "ssh",
                "ARGOCD_ASK_PASS_SOCK": state / "askpass.sock",
                **(env or {})})

    def add_plugin(self, name, **spec):
        """Starts a config management plugin, with a TMPDIR of its own."""
        state = self.sandbox.directory(f"plugin-{self.port}-{name}", 0o777)
        write_tree(state, {"plugin.yaml": {
            "apiVersion": "argoproj.io/v1alpha1",
            "kind": "ConfigManagementPlugin",
            "metadata": {"name": name}, "spec": spec}})
        plugin = self.sandbox.spawn(
            find_program("argocd"), "--config-dir-path", state,
            user=self._user, env={
                "TMPDIR": state,
                "ARGOCD_BINARY_NAME": "argocd-cmp-server",
                "ARGOCD_PLUGINSOCKFILEPATH": self._sockets})
        socket = self._sockets / f"{name}.sock"
        wait_until(lambda: socket.exists() or not plugin.running,
                   f"{plugin} to listen", timeout=120)
        assert plugin.running, plugin.stderr
