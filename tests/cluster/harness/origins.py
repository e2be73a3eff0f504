"""Chart and git repositories that pods reach over https."""

import os

from support import Chart, Repository, kustomization, overlays, write_tree
from support.gitservers import GitHttp
from support.servers import Authority

HOST = "charts.test"
LOGIN = "team", "open-sesame"
OVERLAYS = 4


def url_of(server):
    return f"https://{HOST}:{server.port}"


class Origins:
    """sources has the source of each Application that stock Argo CD renders.

    Each kind of Application uses a chart of its own, which is in charts.
    """

    def __init__(self, sandbox, stack):
        authority = Authority(sandbox)
        self._sandbox = sandbox
        self.ca = authority.ca.read_text()
        self.charts = {}

        def serve(server, *arguments, **options):
            return stack.enter_context(server(
                *arguments, ip=os.environ["CHARTFS_TEST_NODE"],
                tls=authority.context(), **options))

        root = sandbox.directory("git")
        self.public = serve(Repository)
        self.private = serve(Repository, auth=LOGIN)
        self._git = serve(GitHttp, sandbox, root)
        private_git = serve(GitHttp, sandbox, sandbox.directory("private-git"),
                            auth=LOGIN)
        self.private_git_url = f"{url_of(private_git)}/secret.git"
        self.git_url, self.git = self.new_git("gitops")
        self.sources = {}
        self._add_public_sources()
        self._add_private_sources()

    def new_git(self, name):
        """A public git repository: its URL and its work tree."""
        return (f"{url_of(self._git)}/{name}.git",
                self._sandbox.git(self._sandbox.directory(f"git/{name}.git")))

    def _publish(self, server, name):
        self.charts[name] = chart = server.add(Chart(name))
        return chart

    def _add_from_git(self, name, path, url=None):
        self.sources[name] = {"repoURL": url or self.git_url, "path": path,
                              "targetRevision": "main"}

    def _add_chart(self, server, name):
        self.sources[name] = {
            "repoURL": url_of(server), "chart": name,
            "targetRevision": self._publish(server, name).version}

    def _write_umbrella(self, server, name, git):
        dependency = self._publish(server, name).dependency(url_of(server))
        Chart("top", dependencies=[dependency]).write(git.path / "umbrella")

    def _add_public_sources(self):
        url, top = url_of(self.public), self.git.path
        overlays(top, OVERLAYS, self._publish(self.public, "base").entry(url))
        for number in range(OVERLAYS):
            self._add_from_git(f"overlay-{number}", f"overlays/o{number}")
        self._write_umbrella(self.public, "umbrella", self.git)
        self._add_from_git("umbrella", "umbrella")
        self._add_chart(self.public, "chart")
        kustomization(top / "plugin",
                      self._publish(self.public, "plugin").entry(url))
        write_tree(top / "plugin", {"use-plugin": ""})
        self._add_from_git("plugin", "plugin")

        # Stock cannot render this: kustomize gives helm no credentials.
        chart = self._publish(self.private, "private-base")
        kustomization(top / "private-base", chart.entry(url_of(self.private)))
        self.git.commit()

    def _add_private_sources(self):
        git = self._sandbox.git(
            self._sandbox.directory("private-git/secret.git"))
        self._write_umbrella(self.private, "private-umbrella", git)
        git.commit()
        self._add_from_git("private-umbrella", "umbrella", self.private_git_url)
        self._add_chart(self.private, "private-chart")

    def forget_requests(self):
        self.public.requests.clear()
        self.private.requests.clear()

    def downloads(self, by_helm):
        """The charts that helm itself, or else chartfs, has downloaded."""
        names = {f"/{chart.filename}": name
                 for name, chart in self.charts.items()}
        return sorted(names[request.path] for request in
                      self.public.requests + self.private.requests
                      if request.path in names and request.status == 200
                      and request.from_helm == by_helm)
