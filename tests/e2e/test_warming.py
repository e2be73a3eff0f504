"""After fetch, or export and import, the real tools need no origin."""

import json
import os
import shutil

import pytest

from support import USER, Chart, find_program, kustomization, write_tree
from support.gitservers import GitHttp
from support.servers import Authority, Registry

LOGIN = "deploy", "pa55-w0rd"
CREDENTIAL = {"username": LOGIN[0], "password": LOGIN[1]}


@pytest.fixture(params=[pytest.param("fetch", marks=pytest.mark.soak),
                        "export"])
def warm(request, sandbox):
    """warm(*operands) fills the cache. After an import, it is offline."""
    def by_export(*operands):
        file = sandbox.root / "export.tar"
        sandbox.chartfs("export", "--private", file, *operands)
        shutil.rmtree(sandbox.cache)
        sandbox.chartfs("import", file)
        sandbox.chartfs("verify")
        sandbox.configure(offline=True)

    return by_export if request.param == "export" else (
        lambda *operands: sandbox.chartfs("fetch", *operands))


@pytest.fixture
def authority(sandbox):
    authority = Authority(sandbox)
    sandbox.env["SSL_CERT_FILE"] = authority.ca
    # Nothing is fresh, so each use finds out that the origin is down.
    sandbox.configure(index_ttl="0s")
    return authority


@pytest.fixture
def git_server(sandbox, authority):
    sandbox.env["GIT_SSL_CAINFO"] = authority.ca
    with GitHttp(sandbox, sandbox.directory("git"),
                 tls=authority.context()) as server:
        sandbox.run("git", "config", "--global", "protocol.chartfs.allow",
                    "always")
        sandbox.run("git", "config", "--global",
                    f"url.chartfs::{server.url}/.insteadOf", f"{server.url}/")
        yield server


def test_helmfile(sandbox, authority, new_repo, warm):
    """It adds each repository and logs in, before it asks for any chart."""
    tls = authority.context()
    repo = new_repo(Chart(), Chart("demo", "1.1.0"), Chart("part"), tls=tls)
    private = new_repo(Chart(marker="private"), tls=tls, auth=LOGIN)
    unused = new_repo(Chart(), tls=tls)
    registry = Registry(sandbox, authority, LOGIN)
    registry.add(Chart(marker="oci"))
    Chart("app", dependencies=[Chart("part").dependency(repo.url)]).write(
        sandbox.work / "app")
    write_tree(sandbox.work, {
        "helmfile.yaml": {
            "repositories": [
                {"name": "main", "url": repo.url},
                {"name": "mine", "url": private.url, **CREDENTIAL},
                {"name": "unused", "url": unused.url},
                {"name": "oci", "url": f"{registry.host}/charts", "oci": True,
                 **CREDENTIAL}],
            "templates": {"pin": {"chart": "main/demo", "version": "1.0.0"}},
            "releases": [
                {"name": "a", "inherit": [{"template": "pin"}]},
                {"name": "b", "chart": "main/demo", "version": "^1"},
                {"name": "c", "chart": "mine/demo"},
                {"name": "d", "chart": "oci/demo", "version": "1.0.0"},
                {"name": "e", "chart": "./app"}]}})

    def template(name, *prefix):
        """In a new home and a new checkout."""
        return sandbox.run(
            *prefix, find_program("helmfile"), "template",
            cwd=shutil.copytree(sandbox.work, sandbox.root / name),
            env={"HOME": sandbox.directory(f"{name}-home"),
                 "HELMFILE_UPGRADE_NOTICE_DISABLED": "true"}).stdout

    expected = template("plain")
    assert expected.count("kind: ConfigMap") == 6
    warm(sandbox.work)
    for server in repo, private, unused:
        server.stop()
    registry.process.kill()
    assert template("cached", "chartfs", "run", "--stand-in") == expected


def test_a_helmfiles_repository_that_is_down(sandbox, repo):
    repo.stop()
    write_tree(sandbox.work, {"helmfile.yaml": {
        "repositories": [{"name": "old", "url": repo.url}], "releases": []}})
    result = sandbox.chartfs("fetch", sandbox.work)
    assert "old: skipped: helmfile will need" in result.stderr
    assert result.stderr.count("\n") == 1


def test_helm_after_flux_and_a_reference(sandbox, authority, new_repo, warm):
    repo = new_repo(Chart(), Chart("demo", "2.0.0"), Chart("other"),
                    tls=authority.context())
    registry = Registry(sandbox, authority)
    in_registry = registry.add(Chart("demo", "3.0.0"))
    write_tree(sandbox.work, {"all.yaml": f"""\
apiVersion: source.toolkit.fluxcd.io/v1
kind: HelmRepository
metadata: {{name: main}}
spec: {{url: "{repo.url}"}}
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {{name: a}}
spec: {{chart: {{spec: {{chart: demo, version: 1.x, sourceRef: {{name: main}}}}}}}}
---
apiVersion: source.toolkit.fluxcd.io/v1
kind: OCIRepository
metadata: {{name: b}}
spec: {{url: "{registry.url}/demo", ref: {{tag: 3.0.0}}}}
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {{name: b}}
spec: {{chartRef: {{kind: OCIRepository, name: b}}}}
"""})
    warm(sandbox.work, f"{repo.url}/other")
    repo.stop()
    registry.process.kill()

    sandbox.run("chartfs-helm", "repo", "add", "main", repo.url)
    for chart, line in [(Chart(), "main/demo --version 1.x"),
                        (in_registry, f"{registry.url}/demo --version 3.0.0"),
                        (Chart("other"), f"other --repo {repo.url}")]:
        assert chart.stamp in sandbox.run("chartfs-helm", "template",
                                          *line.split()).stdout


@pytest.mark.soak
def test_a_repo_server(sandbox, authority, new_repo, repo_server, warm):
    repo = new_repo(Chart(), Chart("other"), tls=authority.context())
    registry = Registry(sandbox, authority)
    registry.add(Chart(marker="oci"))
    sources = [{"repoURL": url, "chart": name, "targetRevision": "1.0.0"}
               for url, name in [(repo.url, "demo"), (repo.url, "other"),
                                 (f"{registry.host}/charts", "demo")]]
    write_tree(sandbox.work, {f"{name}.yaml": {
        "apiVersion": "argoproj.io/v1alpha1", "kind": "Application",
        "spec": spec} for name, spec in [("one", {"source": sources[0]}),
                                         ("two", {"sources": sources[1:]})]})
    warm(sandbox.work)
    repo.stop()
    registry.process.kill()

    if os.geteuid() == 0:
        sandbox.give(sandbox.cache, USER)
    link = sandbox.directory("link")
    (link / "helm").symlink_to(shutil.which("chartfs",
                                            path=sandbox.env["PATH"]))
    server = repo_server(sandbox.directory("clones"),
                         env={"PATH": f"{link}:{sandbox.env['PATH']}"})
    renders = [server.start_source_render("app", source, repo={
        "repo": source["repoURL"], "enableOCI": "://" not in source["repoURL"]})
        for source in sources]
    assert [item["data"]["chart"] for render in renders
            for item in server.manifests(render)] == [
        "demo/1.0.0/original", "other/1.0.0/original", "demo/1.0.0/oci"]


def test_remote_bases(sandbox, authority, git_server, new_repo, tools, warm):
    """One names another, which has a submodule that declares a chart."""
    repo = new_repo(Chart(), tls=authority.context())
    outer, inner, module = (sandbox.git(sandbox.directory(f"git/team/{name}"))
                            for name in ["outer", "inner", "module"])
    team = f"{git_server.url}/team"
    kustomization(module.path, Chart().entry(repo.url))
    pinned = module.commit()
    inner.commit({"kustomization.yaml": {"resources": ["module"]},
                  ".gitmodules": '[submodule "m"]\npath = module\n'
                                 'url = ../module\n'})
    inner("update-index", "--add", "--cacheinfo", f"160000,{pinned},module")
    inner("commit", "-qm", "Add the submodule")
    outer.commit({"base/kustomization.yaml": {"resources": [
        f"{team}/inner?ref={inner('rev-parse', 'HEAD')}&timeout=200"]}})
    outer("tag", "-am", "Release", "v1")
    kustomization(sandbox.work,
                  resources=[f"{team}/outer//base?ref=v1&timeout=200"])

    warm(sandbox.work)
    git_server.stop()
    repo.stop()
    assert Chart().stamp in sandbox.build(
        sandbox.work, "--helm-command", "chartfs-helm").stdout

    report = json.loads(sandbox.chartfs("explain", "--json", "--offline",
                                        sandbox.work).stdout)
    assert [base["resolved"] for base in report["remote_bases"]] == [
        outer("rev-parse", "HEAD"), inner("rev-parse", "HEAD")]
    assert report["charts"][0]["file"].startswith(
        f"{team}/inner//module/kustomization.yaml?ref=")


def test_remote_bases_that_cannot_be_had(sandbox, git_server):
    sandbox.git(sandbox.directory("git/team/repo")).commit({"file": ""})
    url = f"{git_server.url}/team/repo"
    kustomization(sandbox.work, resources=[
        f"{url}//absent", f"{url}?ref=absent", f"{url}/raw/install.yaml"])
    result = sandbox.chartfs("fetch", sandbox.work, status=1)
    assert result.stdout.endswith("2 failed, 1 skipped\n")
    assert 'no kustomization in "absent"' in result.stderr
    assert not list((sandbox.cache / "tmp").iterdir())


def test_a_remote_base_on_the_command_line(sandbox, git_server):
    sandbox.git(sandbox.directory("git/team/repo")).commit(
        {"base/kustomization.yaml": {"resources": []}})
    url = f"{git_server.url}/team/repo//base?ref=main"
    assert sandbox.chartfs("fetch", url).stdout.startswith("1 fetched")

    (sandbox.home / ".gitconfig").unlink()
    kustomization(sandbox.work, resources=[url])
    result = sandbox.chartfs("fetch", sandbox.work)
    assert result.stdout == "0 fetched, 1 already cached\n"
    assert "no insteadOf rule" in result.stderr


def test_a_flux_chart_in_git(sandbox, authority, git_server, new_repo):
    repo = new_repo(Chart(), tls=authority.context())
    git = sandbox.git(sandbox.directory("git/team/repo"))
    Chart("app", dependencies=[Chart().dependency(repo.url)]).write(
        git.path / "charts/app")
    commit = git.commit()
    write_tree(sandbox.work, {"all.yaml": f"""\
apiVersion: source.toolkit.fluxcd.io/v1
kind: GitRepository
metadata: {{name: team}}
spec: {{url: "{git_server.url}/team/repo", ref: {{branch: main}}}}
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {{name: app}}
spec:
  chart:
    spec: {{chart: ./charts/app, sourceRef: {{kind: GitRepository, name: team}}}}
"""})
    report = json.loads(sandbox.chartfs("fetch", "--json", sandbox.work).stdout)
    assert report["remote_bases"][0]["resolved"] == commit
    assert report["charts"][0]["digest"] == f"sha256:{Chart().digest}"


def test_a_registrys_missing_tag(sandbox, authority):
    registry = Registry(sandbox, authority)
    registry.add(Chart("demo", "1.0.0"))
    assert "the nearest is 1.0.0" in sandbox.chartfs(
        "fetch", f"{registry.url}/demo:1.0.1", status=1).stderr


def test_an_artifact_that_is_no_chart(sandbox):
    """Argo CD also takes plain manifests from a registry."""
    registry = Registry(sandbox)
    sandbox.configure(registry.section)
    write_tree(sandbox.work, {"app.yaml": {
        "apiVersion": "argoproj.io/v1alpha1", "kind": "Application",
        "spec": {"source": {"repoURL": f"{registry.url}/plain",
                            "targetRevision": "latest"}}}})
    sandbox.run(find_program("oras"), "push", "--plain-http",
                f"{registry.host}/charts/plain:latest", "app.yaml",
                cwd=sandbox.work)
    assert "skipped: the artifact is not a Helm chart" in sandbox.chartfs(
        "fetch", sandbox.work).stderr
