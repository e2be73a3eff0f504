"""`chartfs doctor --online`. helm or git must fail or succeed as it does."""

import json
import re
import ssl

import pytest

from support import (Chart, Gate, Status, assert_secret_is_kept, kustomization,
                     need_user_namespaces, read_tree, wait_until, write_tree)
from support.gitservers import GitHttp, GitSsh
from support.proxies import Proxy
from support.servers import Authority, Registry

LOGIN = "deploy", "pa55-w0rd"
CHART = Chart()


def sources_in(result):
    report = json.loads(result.stdout)
    statuses = {finding["status"] for finding in report["findings"]}

    assert result.returncode == ("error" in statuses)
    for finding in report["findings"]:
        assert (finding["status"] == "ok") == (finding["fix"] is None)
    return [finding for finding in report["findings"]
            if finding["check"] == "source"]


def doctor(sandbox, *paths, prefix=(), **options):
    return sources_in(sandbox.run(*prefix, "chartfs", "doctor", "--online",
                                  "--json", *paths or [sandbox.work],
                                  status=None, **options))


def assert_fails_at(finding, step, fix):
    assert finding["step"] == step, finding
    assert finding["status"] == ("error" if step else "ok")
    assert fix in (finding["fix"] or "")
    assert not step or f"fails at the {step} step" in finding["message"]


def check(sandbox, url, step, fix="", *flags, version="1.0.0", prefix=(),
          env=None):
    """Compares doctor with helm, which gets the flags. Returns the finding."""
    kustomization(sandbox.work, CHART.entry(url, version=version))
    [finding] = doctor(sandbox, prefix=prefix, env=env)
    assert_fails_at(finding, step, fix)

    chart = [f"{url}/demo"] if "oci:" in url else ["--repo", url, "demo"]
    sandbox.run(*prefix, "helm", "show", "chart", *chart, "--version", version,
                *flags, env=env, status=1 if step else 0)
    return finding


def check_git(sandbox, remote, step, fix="", *, ref="main", prefix=(),
              env=None):
    """The same for a chart in git, which helm cannot fetch by itself."""
    kustomization(sandbox.work, CHART.entry(f"git+{remote}@charts?ref={ref}"))
    [finding] = doctor(sandbox, prefix=prefix, env=env)
    assert_fails_at(finding, step, fix)

    clone = sandbox.git(sandbox.directory(f"clone-{len(sandbox.processes)}"))
    sandbox.run(*prefix, "git", "-C", clone.path, "fetch", remote, ref,
                env=env, status=128 if step else 0)
    return finding


def login_keys(sandbox, password=LOGIN[1]):
    write_tree(sandbox.root, {"password": password})
    path = sandbox.root / "password"
    path.chmod(0o600)
    return f"username = {LOGIN[0]}\npassword-file = {path}\n"


def login_flags(password=LOGIN[1]):
    return "--username", LOGIN[0], "--password", password


@pytest.fixture
def authority(sandbox):
    return Authority(sandbox)


@pytest.fixture
def repo(new_repo):
    return new_repo(CHART)


@pytest.fixture
def origin(sandbox):
    git = sandbox.git(sandbox.directory("served/team/repo.git"))
    CHART.write(git.path / "charts/demo")
    git.commit({"base/kustomization.yaml": {"namePrefix": "x", "resources": []}})
    return git


@pytest.fixture
def git_server(sandbox, origin):
    with GitHttp(sandbox, sandbox.root / "served") as server:
        yield server


def test_a_name_that_does_not_resolve(sandbox):
    """The namespace has no network, and no socket of a resolver in /run."""
    need_user_namespaces()
    prefix = ["unshare", "--map-root-user", "--net", "--mount", "sh", "-ec",
              'mount -t tmpfs none /run; exec "$@"', "sh"]
    check(sandbox, "https://charts.invalid", "name", "DNS", prefix=prefix)
    check(sandbox, "oci://charts.invalid/a", "name", "DNS", prefix=prefix)
    check(sandbox, "https://charts.invalid", "proxy", "HTTPS_PROXY",
          prefix=prefix, env={"HTTPS_PROXY": "http://proxy.invalid:3128"})
    for scheme in "https", "ssh":
        check_git(sandbox, f"{scheme}://git.invalid/a.git", "name", "DNS",
                  prefix=prefix)


class TestRepository:
    def test_connect(self, sandbox, repo):
        repo.stop()
        check(sandbox, repo.url, "connect", "firewall")

    @pytest.mark.parametrize("kind", ["http", "socks5"])
    def test_proxy(self, sandbox, new_repo, authority, kind):
        repo = new_repo(CHART, tls=authority.context())
        url = repo.url.replace("127.0.0.1", "charts.test")
        trust = {"SSL_CERT_FILE": authority.ca}
        with Proxy(kind, login=LOGIN) as proxy:
            right, wrong = ({"HTTPS_PROXY": f"{kind}://{LOGIN[0]}:{password}@"
                                            + proxy.address}
                            for password in [LOGIN[1], f"not-{LOGIN[1]}"])
            finding = check(sandbox, url, None, env=right | trust)
            assert re.fullmatch(f"{kind}h?://{proxy.address}", finding["proxy"])
            check(sandbox, url, "proxy", "HTTPS_PROXY", env=wrong | trust)
            check(sandbox, url, "tls", "ca-file", env=right)
        check(sandbox, url, "proxy", "HTTPS_PROXY", env=right | trust)
        assert not [process for process in sandbox.processes
                    if "doctor" in process.command
                    and LOGIN[1] in process.stdout + process.stderr]

    def test_tls(self, sandbox, new_repo, authority):
        context = authority.context()
        repo = new_repo(CHART, tls=context)
        check(sandbox, repo.url, "tls", f"ca-file in [source {repo.url}]")

        section = f"[source {repo.url}]\nca-file = {authority.ca}\n"
        sandbox.configure(section)
        check(sandbox, repo.url, None, "", "--ca-file", authority.ca)

        context.load_verify_locations(authority.ca)
        context.verify_mode = ssl.CERT_REQUIRED
        context.maximum_version = ssl.TLSVersion.TLSv1_2
        check(sandbox, repo.url, "tls", "cert-file", "--ca-file", authority.ca)

    def test_login(self, sandbox, repo):
        repo.auth = LOGIN
        finding = check(sandbox, repo.url, "login", "password-file")
        assert (finding["credential"], finding["proxy"]) == (None, None)

        for password, step in [("wrong", "login"), (LOGIN[1], None)]:
            sandbox.configure(f"[source {repo.url}]\n"
                              + login_keys(sandbox, password))
            finding = check(sandbox, repo.url, step, "", *login_flags(password))
            assert finding["credential"] == "the [source] section"

        sandbox.configure()
        sandbox.helm("repo", "add", "mine", repo.url, *login_flags())
        [finding] = doctor(sandbox)
        assert finding["credential"] == "helm-repositories"

    def test_index(self, sandbox, repo):
        check(sandbox, repo.url, "index", "version", version="2.0.0")
        check(sandbox, f"{repo.url}/elsewhere", "index", "URL")
        repo.files["/index.yaml"] = b"<html>Sign in: [</html>"
        check(sandbox, repo.url, "index", "publisher")

    def test_archive(self, sandbox, repo):
        repo.files[f"/{CHART.filename}"] = CHART.archive[:40]
        check(sandbox, repo.url, "archive", "publisher")
        repo.fault("*.tgz", Status(404))
        check(sandbox, repo.url, "archive", "URL")


def test_a_registry(sandbox, authority):
    registry = Registry(sandbox, authority, LOGIN)
    registry.add(CHART)
    url, trust = registry.url, ["--ca-file", authority.ca]
    check(sandbox, url, "tls", "ca-file")

    sandbox.configure(registry.section)
    check(sandbox, url, "login", "docker-config", *trust)

    helper = sandbox.directory("helpers") / "docker-credential-own"
    answer = json.dumps({"Username": LOGIN[0], "Secret": LOGIN[1]})
    helper.write_text(f"#!/bin/sh\ncat >/dev/null\necho '{answer}'\n")
    helper.chmod(0o755)
    write_tree(helper.parent, {"config.json": json.dumps(
        {"credHelpers": {registry.host: "own"}})})
    finding = check(sandbox, url, None, "", *trust, env={
        "HELM_REGISTRY_CONFIG": helper.parent / "config.json",
        "PATH": f"{helper.parent}:{sandbox.env['PATH']}"})
    assert finding["credential"] == helper.name

    sandbox.helm("registry", "login", registry.host, *registry.flags)
    finding = check(sandbox, url, None, "", *trust)
    assert finding["credential"] == "helm-registry-config"
    check(sandbox, url, "index", "version", *trust, version="2.x")

    [blob] = sandbox.root.glob(f"registry-*/**/{CHART.digest}/data")
    blob.unlink()
    check(sandbox, url, "archive", "", *trust)


def test_a_registry_without_tls(sandbox, repo):
    url = repo.url.replace("http:", "oci:") + "/charts"
    check(sandbox, url, "tls", "plain-http = true")


class TestGit:
    def test_http(self, sandbox, git_server):
        remote = f"{git_server.url}/team/repo.git"
        assert check_git(sandbox, remote, None)["source"] == remote
        check_git(sandbox, remote, "index", "version", ref="absent")
        git_server.auth = LOGIN
        check_git(sandbox, remote, "login", "password-file")
        git_server.stop()
        check_git(sandbox, remote, "connect", "firewall")

    def test_a_pack_that_cannot_be_made(self, sandbox, origin, git_server):
        blob = origin("rev-parse", "HEAD:charts/demo/values.yaml")
        (origin.path / ".git/objects" / blob[:2] / blob[2:]).unlink()
        check_git(sandbox, f"{git_server.url}/team/repo.git", "archive")

    def test_tls_and_proxy(self, sandbox, origin, authority):
        with GitHttp(sandbox, sandbox.root / "served",
                     tls=authority.context()) as server, \
                Proxy(login=LOGIN) as proxy:
            check_git(sandbox, f"{server.url}/team/repo.git", "tls", "ca-file")
            finding = check_git(
                sandbox, f"https://charts.test:{server.port}/team/repo.git",
                "proxy", "HTTPS_PROXY", env={"HTTPS_PROXY": proxy.url})
            assert finding["proxy"] == proxy.url

    def test_ssh(self, sandbox, origin):
        server = GitSsh(sandbox, sandbox.root / "served")
        key, known_hosts = server.key, server.known_hosts
        unknown = write_tree(sandbox.root, {"unknown": "\n"}) / "unknown"
        for server.key, server.known_hosts, step, fix in [
                (key, unknown, "tls", "known-hosts-file"),
                (server.wrong_key, known_hosts, "login", "ssh-key-file"),
                (key, known_hosts, None, "")]:
            sandbox.configure(f"[source {server.url}]\n"
                              f"ssh-key-file = {server.key}\n"
                              f"known-hosts-file = {server.known_hosts}\n")
            check_git(sandbox, f"{server.url}/team/repo.git", step, fix,
                      env={"GIT_SSH_COMMAND": server.command()})

    def test_a_remote_base(self, sandbox, git_server):
        remote = f"{git_server.url}/team/repo.git"
        kustomization(sandbox.work, resources=[f"{remote}//base?ref=main"])
        [finding] = doctor(sandbox)
        assert finding["status"] == "warning"
        assert "insteadOf" in finding["message"] and not git_server.requests

        sandbox.run("git", "config", "--global",
                    f"url.chartfs::{git_server.url}/.insteadOf",
                    f"{git_server.url}/")
        git_server.auth = LOGIN
        [finding] = doctor(sandbox)
        assert_fails_at(finding, "login", "password-file")
        sandbox.build(sandbox.work, status=1)

        sandbox.run("git", "config", "--global", "credential.helper",
                    "!printf 'username=%s\\npassword=%s\\n' "
                    + " ".join(LOGIN) + " #")
        [finding] = doctor(sandbox)
        assert finding["status"] == "ok" and finding["source"] == remote
        assert finding["credential"] == "git's credential helpers"
        sandbox.run("git", "ls-remote", remote, "main")

        with Proxy() as proxy:
            sandbox.run("git", "config", "--global", "http.proxy", proxy.url)
            [finding] = doctor(sandbox)
            assert_fails_at(finding, None, "")
            assert finding["proxy"] == proxy.url and proxy.requests

    def test_a_password_is_in_no_argument(self, sandbox, git_server):
        git_server.auth = LOGIN
        url = git_server.url.replace("//", f"//{':'.join(LOGIN)}@")
        kustomization(sandbox.work, resources=[f"{url}/team/repo.git//base"])
        sandbox.run("git", "config", "--global",
                    "url.chartfs::http://.insteadOf", "http://")
        trace = sandbox.root / "trace"
        assert_fails_at(*doctor(sandbox, env={"GIT_TRACE": trace}), None, "")
        assert "ls-remote" in trace.read_text()
        assert LOGIN[1] not in trace.read_text()


def test_nothing_but_the_origin_may_answer(sandbox, repo):
    """Neither the cache, a health record nor the shared registry does."""
    shared = Registry(sandbox)
    sandbox.configure(shared.section, shared=shared.url, origin_backoff="10m")
    kustomization(sandbox.work, CHART.entry(repo.url))
    sandbox.chartfs("fetch", sandbox.work)
    wait_until(lambda: any(re.match("PUT .*/manifests/", line)
                           for line in shared.requests()), "the push")
    repo.stop()
    assert_fails_at(*doctor(sandbox), "connect", "firewall")

    other = kustomization(sandbox.directory("other"),
                          Chart("other").entry(repo.url))
    sandbox.chartfs("fetch", other, status=1)
    repo.start()
    assert "skipped" in sandbox.chartfs("fetch", other, status=1).stderr

    repo.requests.clear()
    before = read_tree(sandbox.cache)
    assert_fails_at(*doctor(sandbox), None, "")
    assert (repo.index_requests, repo.downloads) == (1, 1)
    assert read_tree(sandbox.cache) == before


def test_each_source_is_tried_once_and_all_at_once(sandbox, new_repo):
    charts = [Chart(f"c{number}") for number in range(2)]
    repos = [new_repo(*charts) for _ in range(3)]
    gates = [repo.fault("/index.yaml", Gate()) for repo in repos]
    sandbox.configure(deadline="5m")
    kustomization(sandbox.work / "base", *(
        chart.entry(repo.url) for repo in repos[:2] for chart in charts))
    Chart("umbrella", dependencies=[
        charts[1].dependency(f"{repos[0].url}/"),
        charts[0].dependency(repos[2].url)]).write(sandbox.work / "umbrella")

    run = sandbox.spawn("chartfs", "doctor", "--online", "--json",
                        sandbox.work / "base", sandbox.work)
    for gate in gates:
        gate.wait()
    for gate in gates:
        gate.open()
    assert [(finding["source"], finding["status"])
            for finding in sources_in(run.wait())] == [
        (repo.url, "ok") for repo in repos]
    assert [repo.count() for repo in repos] == [2, 2, 2]


def test_a_hang_ends_at_the_deadline(sandbox, repo):
    repo.fault("*", Gate())
    sandbox.configure(deadline="2s")
    kustomization(sandbox.work, CHART.entry(repo.url))
    [finding] = doctor(sandbox)
    assert (finding["status"], finding["cause"]) == ("error", "timeout")


def test_mirrors_and_the_allow_list(sandbox, repo, new_repo):
    broken, mirror = new_repo(), new_repo(CHART)
    kustomization(sandbox.work, CHART.entry(repo.url))
    sandbox.configure(allow=False)
    assert_fails_at(*doctor(sandbox), "config", "allow = true")

    sandbox.configure(f"[source {repo.url}]\n"
                      f"mirror = {broken.url} {mirror.url}\n")
    assert [(finding["status"], finding["mirror"], finding["step"])
            for finding in doctor(sandbox)] == [
        ("warning", broken.url, "index"), ("ok", mirror.url, None)]
    assert not repo.requests


def test_paths_with_nothing_to_try(sandbox):
    empty = sandbox.directory("empty")
    broken = write_tree(sandbox.directory("broken"),
                        {"kustomization.yaml": "helmCharts: ["})
    plugin = kustomization(sandbox.directory("plugin"),
                           CHART.entry("s3://bucket/charts"))
    for path, status, message in [
            (empty, "warning", f"{empty} declares no source"),
            (empty / "absent", "error", "absent"),
            (broken, "error", "kustomization.yaml"),
            (plugin, "warning", "s3://bucket/charts is not tried")]:
        [finding] = doctor(sandbox, path)
        assert finding["status"] == status and message in finding["message"]
    sandbox.chartfs("doctor", empty, status=2)


def test_the_table_has_no_secret(sandbox, repo):
    repo.auth = "deploy", "other"
    url = repo.url.replace("//", f"//{':'.join(LOGIN)}@")
    kustomization(sandbox.work, CHART.entry(url))
    table = sandbox.chartfs("doctor", "--online", sandbox.work, status=1).stdout
    assert re.search(rf"^source +error +{repo.url} fails at the login step "
                     r"\(no proxy, credential from the URL\): .*401", table,
                     re.M)
    assert re.search(r"^To fix:\n  source: set username", table, re.M)
    assert_secret_is_kept(sandbox, LOGIN[1])
