"""After fetch, or export and import, the real tools need no origin."""

import json
import shutil

import pytest

from support import Chart, find_program, kustomization, write_tree
from support.gitservers import GitHttp
from support.servers import Authority, Registry


@pytest.fixture(params=["fetch", "export"])
def warm(request, sandbox):
    """warm(*operands) fills the cache in one of the two ways."""
    def by_export(*operands):
        file = sandbox.root / "export.tar"
        sandbox.chartfs("export", file, *operands)
        shutil.rmtree(sandbox.cache)
        sandbox.chartfs("import", file)
        sandbox.chartfs("verify")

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
