"""Argo CD's Secrets: which one is chosen, and which project it serves."""

import base64
import hashlib
import json
import shutil
import tempfile
from pathlib import Path

import pytest

from support import (Chart, Gate, Repository, assert_secret_is_kept,
                     find_tools, gets, kustomization, privileged, resolve,
                     write_tree)
from support.commands import agree
from support.gitservers import GitHttp
from support.proxies import Proxy
from support.servers import Registry

pytestmark = pytest.mark.production("exclusive")

PROJECT = "ARGOCD_APP_PROJECT_NAME"


def login(name):
    """The keys of a Secret that holds this user's login."""
    return {"username": name, "password": f"pa55-{name}"}


def auth(name):
    return tuple(login(name).values())


def helm_flags(name):
    return [f"--{key}={value}" for key, value in login(name).items()]


def mount_secrets(sandbox, secrets):
    """Lays out {directory: keys} as the kubelet does a Secret's volume."""
    top = sandbox.root / "secrets"
    for name, keys in secrets.items():
        volume = top / name
        write_tree(volume / "..2026_01_01", keys)
        (volume / "..data").symlink_to("..2026_01_01")
        for key in keys:
            (volume / key).symlink_to(f"..data/{key}")
    sandbox.configure(f"[credentials]\nargocd-secrets = {top}\n")


def pulled_by_helm(sandbox, url, *flags, **options):
    """The digest of what the real helm gets, as `explain` spells it."""
    directory = Path(tempfile.mkdtemp(dir=sandbox.tmp))
    sandbox.helm("pull", "demo", "--repo", url, "--version", "1.0.0",
                 "--destination", directory, *flags, **options)
    archive = (directory / "demo-1.0.0.tgz").read_bytes()
    return f"sha256:{hashlib.sha256(archive).hexdigest()}"


class Tenants(Repository):
    """Gives each user another chart under one name, at any path."""

    def __init__(self, *names, **options):
        self.charts = {name: Chart(marker=f"of-{name}") for name in names}
        self._by_header = {
            "Basic " + base64.b64encode(":".join(auth(name)).encode()).decode():
            chart for name, chart in self.charts.items()}
        super().__init__(**options)

    def admits(self, authorization):
        return authorization in self._by_header

    def respond(self, exchange):
        chart = self._by_header[exchange.headers["Authorization"]]
        index = {"apiVersion": "v1", "entries": {chart.name: [
            {**chart.metadata, "urls": [chart.filename]}]}}
        return exchange.answer(200, chart.archive
                               if exchange.record.path.endswith(".tgz")
                               else json.dumps(index).encode())


@pytest.fixture
def tenants(sandbox):
    with Tenants("a", "b", tls=sandbox.tls) as server:
        yield server


def scope_to_projects(sandbox, url, *names):
    """Gives each of these projects a Secret with the login of its name."""
    mount_secrets(sandbox, {
        name: {"url": url, "project": name, **login(name)} for name in names})


def umbrella(directory, url):
    return Chart("umbrella", dependencies=[Chart().dependency(url)]).write(
        directory)


# For /team-x/charts and project b, Argo CD chooses b's login in each case.
CHOICES = {
    "inherited": {
        "repository": {"url": "/team-x/charts"},
        "template": {"url": "/team-x", **login("b")}},
    "another case": {
        "short": {"url": "/", **login("a")},
        "template": {"url": "/TEAM-x", **login("b")}},
    "mid-segment": {
        "short": {"url": "/", **login("a")},
        "template": {"url": "/team-", **login("b")}},
    "a repository is no prefix": {
        "repository/team": {"url": "/team-x", **login("a")},
        "repo-creds/all": {"url": "/", **login("b")}},
    "another project first": {
        "1": {"url": "/team-x/charts", "project": "a", **login("a")},
        "2": {"url": "/team-x/charts", **login("a")},
        "3": {"url": "/team-x/charts", "project": "b", **login("b")}},
    "no project as the fallback": {
        "1": {"url": "/team-x/charts", "project": "a", **login("a")},
        "2": {"url": "/team-x/charts", **login("b")}},
}


@pytest.mark.parametrize("case", CHOICES)
def test_the_choice_is_argo_cds(sandbox, tenants, case):
    mount_secrets(sandbox, {
        name: {**keys, "type": "helm", "url": tenants.url + keys["url"]}
        for name, keys in CHOICES[case].items()})
    url = f"{tenants.url}/team-x/charts"

    report = resolve(sandbox, url, env={PROJECT: "b"})
    assert report["digest"] == pulled_by_helm(sandbox, url, *helm_flags("b"))


def test_a_secrets_proxy(sandbox, new_repo):
    repo = new_repo(Chart())
    url = repo.url.replace("127.0.0.1", "charts.test")
    with Proxy(login=auth("proxy")) as proxy:
        address = "http://{}:{}@{}".format(*auth("proxy"), proxy.address)
        mount_secrets(sandbox, {"a": {
            "url": url, "project": "a", "proxy": address,
            "noProxy": "example.test"}})
        report = resolve(sandbox, url, env={PROJECT: "a"})
        assert report["digest"] == pulled_by_helm(sandbox, url, env={
            "https_proxy": address, "no_proxy": "example.test"})

    # What came through one project's proxy is not in another's cache.
    for project, state in ("a", "cached"), ("b", "not_cached"):
        assert resolve(sandbox, url, env={PROJECT: project},
                       flags=["--offline"])["state"] == state
    assert_secret_is_kept(sandbox, "pa55")


# The choices for /charts and project b. The registry admits only b's login.
REGISTRY_CHOICES = [
    ({"repository/own": {"url": "/charts", **login("b")},
      "repo-creds/all": {"url": "", **login("a")}}, "b"),
    ({"repository/bare": {"url": "/charts"},
      "repo-creds/all": {"url": "", **login("b")}}, "b"),
    ({"repository/above": {"url": "", **login("b")}}, "b"),
    ({"repository/below": {"url": "/charts/team", **login("b")}}, "b"),
    ({"repository/anothers": {"url": "/charts", "project": "a", **login("b")},
      "repo-creds/all": {"url": "", **login("a")}}, "a"),
]


def test_a_registrys_secrets(sandbox):
    """helm gets the login that Argo CD would choose for each layout."""
    registry = Registry(sandbox, sandbox.authority, auth("b"))
    chart = registry.add(Chart())

    for secrets, chosen in REGISTRY_CHOICES:
        shutil.rmtree(sandbox.root / "secrets", ignore_errors=True)
        mount_secrets(sandbox, {
            name: {**keys, "type": "helm", "enableOCI": "true",
                   "url": registry.host + keys["url"]}
            for name, keys in secrets.items()})
        agree(sandbox, registry.url, chart, chosen == "b", *helm_flags(chosen),
              env={PROJECT: "b"})


def test_the_shared_registry_mixes_no_projects(sandbox, tenants):
    scope_to_projects(sandbox, tenants.url, "a", "b")
    registry = Registry(sandbox)
    sandbox.configure(
        f"[credentials]\nargocd-secrets = {sandbox.root / 'secrets'}\n"
        f"{registry.section}[source {tenants.url}]\nshare = true\n",
        shared=registry.url)

    for project in "ab":
        assert gets(resolve(sandbox, tenants.url, env={PROJECT: project}),
                    tenants.charts[project])
    assert not any("/private/" in line for line in registry.requests())


@pytest.mark.production("exclusive", "blind")
def test_a_secret_names_a_repository(sandbox, tenants, mount, repo_server):
    mount_secrets(sandbox, {"team": {
        "url": tenants.url, "type": "helm", "name": "team", **login("a")}})
    git = sandbox.git(sandbox.directory("gitops"))
    Chart("umbrella", dependencies=[
        Chart().dependency("@team"),
        Chart().dependency("alias:team", alias="second")]).write(
            git.path / "app")
    git.commit()

    server = repo_server(mount().path)
    stamps = [item["data"]["chart"] for item in server.render(git.url, "app")]
    assert not any(request.from_helm for request in tenants.requests)

    sandbox.helm("repo", "add", "team", tenants.url, *helm_flags("a"))
    sandbox.helm("dependency", "build", git.path / "app")
    expected = sandbox.helm("template", git.path / "app").stdout
    assert len(stamps) == expected.count("kind: ConfigMap") == 3
    assert all(stamp in expected for stamp in stamps)


def test_a_projects_name_for_a_repository(sandbox, tenants, mount):
    mount_secrets(sandbox, {"team": {
        "url": tenants.url, "type": "helm", "name": "team", "project": "a",
        **login("a")}})
    chart = umbrella(mount() / "app", "@team")

    own = sandbox.helm("template", chart, env={PROJECT: "a"})
    assert tenants.charts["a"].stamp in own.stdout
    other = sandbox.helm("template", chart, env={PROJECT: "b"}, status=1)
    assert "missing in charts/" in other.stderr


def test_projects_build_one_path_at_once(sandbox, tenants, mount, tools):
    scope_to_projects(sandbox, tenants.url, "a", "b")
    work = mount()
    base = kustomization(work / "base", Chart().entry(tenants.url))
    chart = umbrella(work / "app", tenants.url)
    values = base / tools.chart_path("demo", "1.0.0") / "values.yaml"
    archive = chart / "charts/demo-1.0.0.tgz"

    # The second round meets what the kernel has kept from the first.
    for commands in ([tools.build(base), [tools.helm, "template", chart]],
                     [tools.build(base), ["cat", values], ["zcat", archive]]):
        builds = [(project, sandbox.spawn(*command, env={PROJECT: project}))
                  for command in commands for project in ["a", "c", "b", None]]
        for project, build in builds:
            output = build.wait(None).stdout
            seen = [name for name in "ab" if f"of-{name}" in output]
            assert seen == ([project] if project in tenants.charts else [])
            assert (build.returncode == 0) == bool(seen), build.stderr
    assert tenants.downloads == 2
    assert "belongs to project a, and this build is for project c" in work.log


# Reads a file over and over; prints each distinct text or error.
REREAD = """
import sys
outcomes = set()
for _ in range(int(sys.argv[2])):
    try:
        outcomes.add(open(sys.argv[1]).read().strip())
    except OSError as error:
        outcomes.add(error.strerror)
print(*outcomes, sep=",")
"""


def test_the_kernel_mixes_no_projects(sandbox, tenants, mount, tools):
    scope_to_projects(sandbox, tenants.url, "a", "b")
    base = kustomization(mount() / "base", Chart().entry(tenants.url))
    values = base / tools.chart_path("demo", "1.0.0") / "values.yaml"
    sandbox.build(base, env={PROJECT: "a"})

    readers = [(project, sandbox.spawn("/usr/bin/python3", "-c", REREAD, values,
                                       300, env={PROJECT: project}))
               for project in "aabbcc"]
    for project, reader in readers:
        assert reader.wait().stdout.strip() == (
            "No such file or directory" if project == "c"
            else f"marker: of-{project}")


def test_anothers_failing_pull_takes_no_chart_away(sandbox, tenants, mount,
                                                   tools):
    scope_to_projects(sandbox, tenants.url, "a")
    base = kustomization(mount() / "base", Chart().entry(tenants.url))
    gate = Gate()
    tenants.fault("*", lambda exchange:
                  exchange.record.from_helm and gate(exchange))

    failing = sandbox.spawn(*tools.build(base), env={PROJECT: "b"})
    gate.wait()
    assert tenants.charts["a"].stamp in sandbox.build(
        base, env={PROJECT: "a"}).stdout
    gate.open()
    assert "401" in failing.wait(1).stderr


def test_for_project(sandbox, tenants, mount):
    write_tree(sandbox.root, {"password": login("a")["password"]})
    sandbox.configure(f"[source {tenants.url}]\nusername = a\n"
                      "password-file = password\nfor-project = team-*\n")
    work = mount()
    base = kustomization(work / "base", Chart().entry(tenants.url))

    assert tenants.charts["a"].stamp in sandbox.build(
        base, env={PROJECT: "team-x"}).stdout
    assert "401" in sandbox.build(base, env={PROJECT: "b"}, status=1).stderr
    work.wait_for_log(r"chartfs.conf:1 has for-project = team-\*")


@pytest.mark.production("blind")
def test_a_blind_mount_serves_no_project_and_says_why(sandbox, tenants, mount):
    scope_to_projects(sandbox, tenants.url, "a")
    assert gets(resolve(sandbox, tenants.url, env={PROJECT: "a"}),
                tenants.charts["a"])
    work = mount()
    base = kustomization(work / "base", Chart().entry(tenants.url))

    assert "401" in sandbox.build(base, env={PROJECT: "a"}, status=1).stderr
    why = "belongs to project a, and this build's project is unknown"
    work.wait_for_log(f"{why}.*To fix: .*shareProcessNamespace")
    assert why in resolve(sandbox, tenants.url)["reason"]
    assert "a Secret that has a project" in sandbox.chartfs(
        "doctor", status=None).stdout


@pytest.mark.production("shared")
def test_the_catalog_serves_no_project(sandbox, tenants, mount):
    mount_secrets(sandbox, {
        "own": {"url": f"{tenants.url}/own", "project": "a", **login("a")},
        "shared": {"url": f"{tenants.url}/shared", **login("b")}})
    assert gets(resolve(sandbox, f"{tenants.url}/own", env={PROJECT: "a"}),
                tenants.charts["a"])
    with privileged():
        top = sandbox.directory("catalog")
    host = mount(top, "--catalog") / f"helm/127.0.0.1:{tenants.port}"

    def read(path, status):
        return sandbox.run("cat", host / path / "demo@1.0.0/values.yaml",
                           env={PROJECT: "a"}, status=status)

    assert "of-b" in read("shared", 0).stdout
    assert "Permission denied" in read("own", 1).stderr


def test_commands_act_for_a_project(sandbox, tenants):
    scope_to_projects(sandbox, tenants.url, "a")
    base = kustomization(sandbox.work, Chart().entry(tenants.url))
    export = sandbox.root / "charts.tar"

    for command in ["fetch"], ["export", export], ["vendor"]:
        for project, status in ("b", 1), (None, 1), ("a", 0):
            result = sandbox.chartfs(*command, base, env={PROJECT: project},
                                     status=status)
            assert ("belongs to project a" in result.stderr) == bool(status)
    assert tenants.charts["a"].stamp in sandbox.build(base).stdout
    assert tenants.downloads == 1
    assert_secret_is_kept(sandbox, "pa55")


def test_the_stand_in_in_a_shared_checkout(sandbox, tenants, tools):
    mount_secrets(sandbox, {
        project: {"url": tenants.url, "project": project, **login(name)}
        for project, name in {"a": "a", "also-a": "a", "b": "b"}.items()})
    base = kustomization(sandbox.work, Chart().entry(tenants.url))

    def build(project, status):
        return sandbox.build(
            base, "--helm-command=chartfs-helm", status=status, env={
                PROJECT: project, "CHARTFS_HELM": tools.helm,
                "CHARTFS_CACHE": sandbox.home / "cache"})

    assert "401" in build("c", 1).stderr
    for project in "a", "also-a":
        assert tenants.charts["a"].stamp in build(project, 0).stdout
    for project in "b", "c", None:
        assert "with a credential of project a" in build(project, 1).stderr


def test_the_git_helper(sandbox):
    origin = sandbox.git(sandbox.directory("served/repo.git"))
    commit = origin.commit({"file": "text"})
    with GitHttp(sandbox, origin.path.parent, auth=auth("a"),
                 tls=sandbox.tls) as server:
        scope_to_projects(sandbox, f"{server.url}/repo", "a")
        for project, served in ("a", True), ("b", False), (None, False):
            result = sandbox.run(
                "git", "ls-remote", f"chartfs::{server.url}/repo.git",
                status=None, env={
                    PROJECT: project, "GIT_SSL_CAINFO": sandbox.authority.ca,
                    "CHARTFS_CACHE": sandbox.home / "cache"})
            assert (commit in result.stdout) == served, result.stderr


# Runs the real program, after noting its project and its first argument.
REPORTER = """\
#!/bin/sh
echo "${{0##*/}} $1 ${{ARGOCD_APP_PROJECT_NAME:-none}}" >> {log}
exec {program} "$@"
"""


def test_projects_under_the_repo_server(sandbox, tenants, mount, repo_server):
    scope_to_projects(sandbox, tenants.url, "a", "b")
    git = sandbox.git(sandbox.directory("gitops"))
    kustomization(git.path / "base", Chart().entry(tenants.url))
    umbrella(git.path / "umbrella", tenants.url)
    git.commit({"plugin/marker": ""})

    log = sandbox.root / "children"
    reporters = write_tree(sandbox.root / "reporters", {
        name: REPORTER.format(log=log, program=program)
        for name, program in [("helm", find_tools().helm),
                              ("git", "/usr/bin/git")]})
    for script in reporters.iterdir():
        script.chmod(0o755)
    work = mount()
    server = repo_server(work.path, env={
        "PATH": f"{reporters}:{sandbox.env['PATH']}"})

    renders = {project: server.start_render(git.url, "base", project=project)
               for project in ["a", "c", "b"]}
    assert "401" in renders.pop("c").wait(None).stderr
    for project, render in renders.items():
        assert [item["data"]["chart"] for item in server.manifests(render)] == [
            tenants.charts[project].stamp]
    children = set(log.read_text().splitlines())
    assert {"helm template a", "helm template b", "git fetch none"} <= children
    assert "helm template none" not in children

    # The helm that Argo CD runs itself is not told the project.
    assert "401" in server.start_render(
        git.url, "umbrella", project="a").wait(None).stderr
    assert "helm template none" in log.read_text()
    work.wait_for_log("this build's project is unknown")

    server.add_plugin("env", discover={"fileName": "./marker"}, generate={
        "command": ["sh", "-c", "echo '{apiVersion: v1, kind: ConfigMap, "
                    f"metadata: {{name: '${PROJECT}'}}}}'"]})
    [item] = server.manifests(
        server.start_render(git.url, "plugin", project="a"))
    assert item["metadata"]["name"] == "a"
