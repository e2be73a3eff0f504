"""helmfile and a real repo-server, with the stand-in as their helm."""

import os
import shutil

import pytest

from support import (USER, Chart, assert_secret_is_kept, find_program,
                     kustomization, write_tree)
from support.helm_session import LOGIN, OCI_HELMS, Session, umbrella
from support.servers import Registry
from support.tools import link_as_helm

CREDENTIAL = {"username": LOGIN[0], "password": LOGIN[1]}

HELMFILE = {
    "helmfile.yaml": {
        "repositories": [
            {"name": "named", "url": "URL"},
            {"name": "mine", "url": "PRIVATE", **CREDENTIAL},
            {"name": "registry", "url": "HOST/charts", "oci": True,
             **CREDENTIAL}],
        "releases": [
            {"name": "pin", "chart": "named/demo", "version": "1.0.0",
             "values": [{"marker": "set"}]},
            {"name": "range", "chart": "named/demo", "version": "^1"},
            {"name": "private", "chart": "mine/demo"},
            {"name": "oci", "chart": "registry/demo", "version": "1.1.0"},
            {"name": "local", "chart": "./app"}]},
    **umbrella(["other", "1.0.0", "URL"])}


@pytest.mark.parametrize("generation, route", [
    ("helm4", "run"),
    pytest.param("helm4", "link", marks=pytest.mark.soak),
    pytest.param("helm3.19", "run", marks=pytest.mark.soak),
    pytest.param("helm3.19", "link", marks=pytest.mark.soak)])
def test_helmfile(sandbox, new_repo, generation, route):
    session = Session(sandbox, new_repo, generation)
    session.start_registry()
    del sandbox.env["CHARTFS_HELM"]
    sandbox.env["PATH"] = f"{session.real.parent}:{sandbox.env['PATH']}"
    sandbox.env["HELMFILE_UPGRADE_NOTICE_DISABLED"] = "true"
    prefix = (["chartfs", "run", "--stand-in"] if route == "run"
              else ["env", f"PATH={link_as_helm(sandbox)}"])

    def template(*command):
        """In a new home and a new checkout, as in CI."""
        session.reset(HELMFILE)
        return sandbox.run(*command, find_program("helmfile"), "template",
                           cwd=sandbox.work).stdout

    expected = template()
    assert expected.count("kind: ConfigMap") == 5
    of_helm = session.requests_of_helm()
    assert template(*prefix) == expected
    assert session.requests_of_helm() == of_helm

    cold = session.requests()
    assert template(*prefix) == expected
    assert session.requests() == cold

    session.stop_origins()
    sandbox.chartfs("refresh")
    assert template(*prefix) == expected
    assert session.counters()["fallbacks"] == 0
    assert_secret_is_kept(sandbox, LOGIN[1])


class Applications:
    """One Argo CD application of each kind, and what it must render."""

    def __init__(self, session):
        self.session = session
        sandbox = session.sandbox
        session.start_registry()
        self.public = Registry(sandbox, session.authority)
        demo = self.public.add(Chart())
        self.git = sandbox.git(sandbox.directory("gitops"))
        url, registry = session.repo.url, session.registry
        self.repos = [
            {"repo": session.private.url, "name": "mine", **CREDENTIAL},
            {"repo": f"{registry.host}/charts", "enableOCI": True,
             **CREDENTIAL}]

        root = self.git.path
        kustomization(root / "kustomize", demo.entry(url))
        kustomization(root / "kustomize-oci", demo.entry(self.public.url))
        for name, dependency in {
                "locked": demo.dependency(url),
                "range": demo.dependency(url, version="^1"),
                "private": demo.dependency(session.private.url),
                "oci": demo.dependency(registry.url)}.items():
            write_tree(root / name, {"Chart.yaml": {
                **Chart(name).metadata, "dependencies": [dependency]}})
        sandbox.helm("dependency", "update", root / "locked")
        shutil.rmtree(root / "locked/charts")
        write_tree(root, {"values.yaml": {"marker": "git"}})
        write_tree(root / "plugin", session.expand_files(HELMFILE))

    def render(self, server, hard=False):
        """{application: its objects} at a new commit."""
        commit = self.git.commit()

        def from_git(path):
            return server.start_source_render(path, {
                "repoURL": self.git.url, "targetRevision": commit,
                "path": path}, repos=self.repos, noCache=hard)

        def from_chart(name, repo, source=None, **request):
            return server.start_source_render(name, {
                "repoURL": repo["repo"], "targetRevision": "1.0.0",
                "chart": "demo", **(source or {})}, repo=repo, noCache=hard,
                **request)

        renders = {path: from_git(path) for path in [
            "kustomize", "kustomize-oci", "locked", "range", "private", "oci",
            "plugin"]}
        renders["chart-private"] = from_chart("private", self.repos[0])
        renders["chart-oci"] = from_chart("oci", self.repos[1])
        renders["sources"] = from_chart(
            "sources", {"repo": self.session.repo.url},
            {"helm": {"valueFiles": ["$git/values.yaml"]}},
            hasMultipleSources=True, refSources={"$git": {
                "repo": {"repo": self.git.url}, "targetRevision": commit}})
        return {name: server.manifests(render)
                for name, render in renders.items()}

    def requests(self):
        return self.session.requests() + len(self.public.requests(""))


def start_server(sandbox, repo_server, name):
    server = repo_server(sandbox.directory(name))
    server.add_plugin(
        "helmfile", discover={"fileName": "./helmfile.yaml"},
        generate={"command": [str(find_program("helmfile")), "template"]})
    return server


@pytest.mark.soak
@pytest.mark.parametrize("generation", OCI_HELMS)
def test_a_repo_server(sandbox, new_repo, repo_server, generation):
    session = Session(sandbox, new_repo, generation)
    applications = Applications(session)
    del sandbox.env["CHARTFS_HELM"]
    sandbox.env |= {
        "PATH": f"{session.real.parent}:{sandbox.env['PATH']}",
        "HELMFILE_UPGRADE_NOTICE_DISABLED": "true",
        "CHARTFS_CACHE": sandbox.directory("anyones", 0o777)}
    expected = applications.render(start_server(sandbox, repo_server, "stock"))
    assert all(expected.values())
    assert expected["sources"][0]["data"]["chart"] == "demo/1.0.0/git"

    sandbox.env["PATH"] = link_as_helm(sandbox)
    server = start_server(sandbox, repo_server, "first")
    of_helm = session.requests_of_helm()
    assert applications.render(server) == expected
    assert session.requests_of_helm() == of_helm

    cold = applications.requests()
    assert applications.render(server) == expected
    assert applications.requests() == cold

    # A new pod has only chartfs's cache, in which everything is due.
    user = USER if os.geteuid() == 0 else None
    session.stop_origins()
    applications.public.process.kill()
    sandbox.chartfs("refresh", user=user)
    server = start_server(sandbox, repo_server, "second")
    assert applications.render(server, hard=True) == expected
    assert session.counters(user=user)["fallbacks"] == 0

    # The private charts are cached, but not for who lacks the credential.
    for path in "private", "oci":
        refused = server.start_render(applications.git.url, path,
                                      applications.git.commit()).wait(None)
        assert refused.returncode and "connection refused" in refused.stderr
