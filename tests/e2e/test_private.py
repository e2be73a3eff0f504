"""Credentials: where they come from, where they go, and what they keep."""

import base64
import os
import re
import signal
import urllib.request

import pytest

from support import (USER, Chart, Redirect, assert_secret_is_kept, free_port,
                     gets, kustomization, need_root, resolve, write_tree)
from support.servers import Authority, nginx

LOGIN = "deploy", "pa55:w0rd"
BASIC = base64.b64encode(":".join(LOGIN).encode()).decode()


@pytest.fixture
def chart():
    return Chart()


@pytest.fixture
def private(new_repo, chart):
    return new_repo(chart, auth=LOGIN)


def section(sandbox, url, more="", password=LOGIN[1]):
    write_tree(sandbox.root, {"password": f"\ufeff{password}\r\n"})
    sandbox.configure(f"\ufeff[source {url}]\r\nusername = {LOGIN[0]}\r\n"
                      f"password-file = {sandbox.root}/password\r\n{more}")
    return url


def userinfo(sandbox, url):
    return url.replace("//", "//deploy:pa55%3Aw0rd@")


def helm_repositories(sandbox, url):
    sandbox.helm("repo", "add", "private", url, "--username", LOGIN[0],
                 "--password", LOGIN[1])
    return url


def netrc(sandbox, url):
    write_tree(sandbox.home, {
        ".netrc": "machine 127.0.0.1 login {} password {}\n".format(*LOGIN)})
    return url


def argocd_secret(sandbox, url):
    secrets = write_tree(sandbox.root / "secrets", {
        "other/url": "https://example.com", "other/password": "wrong",
        "team/url": url, "team/username": LOGIN[0], "team/password": LOGIN[1]})
    sandbox.configure(f"[credentials]\nargocd-secrets = {secrets}\n")
    return url


@pytest.mark.parametrize("source", [section, userinfo, helm_repositories,
                                    netrc, argocd_secret])
def test_only_the_credential_opens_the_cache(sandbox, private, chart, source):
    assert gets(resolve(sandbox, source(sandbox, private.url)), chart)
    assert_secret_is_kept(sandbox, "w0rd", BASIC)

    sandbox.configure()
    stranger = {"HOME": sandbox.tmp}
    for url in private.url, private.url.replace("//", "//deploy:guess@"):
        assert "401" in resolve(sandbox, url, env=stranger)["reason"]
        assert not resolve(sandbox, url, env=stranger,
                           flags=["--offline"])["digest"]


def test_a_gitlab_shaped_repository(sandbox, private, chart):
    path = "/api/v4/projects/group%2Fname/packages/helm/stable"
    private.add(chart, urls=[f"charts/{chart.filename}"])
    decoded = path.replace("%2F", "/")
    private.files = {f"{decoded}/index.yaml": private.index(),
                     f"{decoded}/charts/{chart.filename}": chart.archive}
    assert gets(resolve(sandbox, section(sandbox, private.url + path)), chart)
    assert all(request.target.startswith(path) for request in private.requests)


def test_a_bearer_token(sandbox, repo, chart):
    repo.add(chart)
    write_tree(sandbox.root, {"token": "t0ken\n"})
    sandbox.configure(f"[source {repo.url}]\ntoken-file = token\n")
    assert gets(resolve(sandbox, repo.url), chart)
    assert {request.headers["Authorization"] for request in repo.requests} == {
        "Bearer t0ken"}


def test_tls_with_a_client_certificate(sandbox, repo, chart):
    repo.add(chart)
    authority = Authority(sandbox)
    url = nginx(sandbox, authority, write_tree(sandbox.root / "site", {
        "index.yaml": repo.index(), chart.filename: chart.archive}))
    keys = (f"[source {url}]\ncert-file = {authority.client_cert}\n"
            f"key-file = {authority.client_key}\n")
    sandbox.configure(keys)
    assert "certificate" in resolve(sandbox, url)["reason"]
    for trust in f"ca-file = {authority.ca}", "insecure = true":
        sandbox.configure(keys + trust)
        sandbox.chartfs("evict", "--all")
        assert gets(resolve(sandbox, url), chart)
    sandbox.configure(f"[source {url}]\nca-file = {authority.ca}\n")
    assert resolve(sandbox, url)["fault"]


@pytest.mark.parametrize("how", ["index", "redirect"])
@pytest.mark.parametrize("passed", [False, True])
def test_credentials_stay_with_their_origin(sandbox, private, repo, chart, how,
                                            passed):
    elsewhere = f"{repo.url}/{repo.add(chart).filename}"
    if how == "index":
        private.add(chart, urls=[elsewhere])
    else:
        private.fault("*.tgz", Redirect(elsewhere))
    section(sandbox, private.url, f"pass-credentials = {str(passed).lower()}")
    assert gets(resolve(sandbox, private.url), chart)
    assert ("Authorization" in repo.requests[0].headers) == passed


def test_changed_files_need_no_restart(sandbox, private, chart, mount):
    section(sandbox, private.url, password="outdated")
    port = free_port()
    work = mount(sandbox.work, "--metrics", f"127.0.0.1:{port}")
    sandbox.build(kustomization(work / "a", chart.entry(private.url)),
                  status=1)
    section(sandbox, private.url)
    assert chart.stamp in sandbox.build(
        kustomization(work / "b", chart.entry(private.url))).stdout

    sandbox.configure()
    os.kill(work.pid, signal.SIGHUP)
    work.wait_for_log("reloaded")
    sandbox.build(work / "b", status=1)
    with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as page:
        assert b"w0rd" not in page.read()
    assert_secret_is_kept(sandbox, "w0rd", "outdated", BASIC)


def test_for_limits_a_credential_to_some_remotes(sandbox, private, chart,
                                                 mount):
    section(sandbox, private.url, "for = https://git.example.com/team/*")
    work = mount()
    for number, (remote, status) in enumerate([
            ("https://git.example.com/team/apps.git", 0),
            ("https://git.example.com/other/apps.git", 1), (None, 1)]):
        git = sandbox.git(work / str(number))
        if remote:
            git("remote", "add", "origin", remote)
        base = kustomization(git.path / "base", chart.entry(private.url))
        sandbox.build(base, status=status)
        sandbox.chartfs("fetch", base, status=status)


def test_a_shared_mount_leaves_roots_credentials_alone(sandbox, private, chart,
                                                       mount):
    need_root()
    netrc(sandbox, helm_repositories(sandbox, private.url))
    private.requests.clear()
    base = kustomization(mount() / "base", chart.entry(private.url))
    sandbox.build(sandbox.give(base), user=USER, status=1)
    assert not any("Authorization" in request.headers
                   for request in private.requests)


def test_a_repo_server_needs_no_secret_in_git(sandbox, private, chart, mount,
                                              repo_server):
    git = sandbox.git(sandbox.directory("gitops"))
    kustomization(git.path / "app", chart.entry(private.url))
    git.commit()
    plain = repo_server(sandbox.directory("plain"))
    assert "401" in plain.start_render(git.url, "app").wait(66).stderr

    section(sandbox, private.url, f"for = {git.url}")
    [rendered] = repo_server(mount().path).render(git.url, "app")
    assert rendered["data"]["chart"] == chart.stamp


def test_proxies_follow_helms_rules(sandbox, repo, chart):
    """The proxy answers by itself, so the name is never looked up."""
    repo.add(chart)
    url = "http://charts.invalid"
    assert gets(resolve(sandbox, url, env={"HTTP_PROXY": repo.url}), chart)
    assert repo.requests[0].target == f"{url}/index.yaml"
    assert gets(resolve(sandbox, repo.url, env={"HTTP_PROXY": repo.url}),
                chart)
    assert repo.requests[-1].target == f"/{chart.filename}"


@pytest.mark.parametrize("text, cause", [
    ("[cache]\n\nmax-sise = 1G", ":3: .*max-sise"),
    ("[cache]\ndeadline = soon", ":2: .*deadline"),
    ("[source https://a.example]\nusername = a\npassword-file = /",
     ":3: .*Is a directory"),
])
def test_a_bad_config_names_file_and_line(sandbox, text, cause):
    path = sandbox.configure(text)
    for command in "fetch", "mount":
        message = sandbox.chartfs(command, sandbox.work, status=1).stderr
        assert re.search(f"{path}{cause}", message)


def test_a_mount_and_the_stand_in_wait_for_a_missing_secret(sandbox, new_repo,
                                                            mount):
    chart = Chart()
    public, private = new_repo(chart), new_repo(chart, auth=("user", "late"))
    secret = sandbox.root / "secret"
    path = sandbox.configure(f"[source {private.url}]\nusername = user\n"
                             f"password-file = {secret}\n")
    assert re.search(f"{path}:3: .*No such file",
                     sandbox.chartfs("fetch", sandbox.work, status=1).stderr)

    work = mount()
    assert f"{path}:3: password-file: {secret} does not exist" in work.log
    sandbox.run("chartfs-helm", "pull", "--repo", public.url, chart.name,
                cwd=sandbox.tmp)
    sandbox.build(kustomization(work / "public", chart.entry(public.url)))
    assert public.downloads == 1
    sandbox.build(kustomization(work / "early", chart.entry(private.url)),
                  status=1)

    secret.write_text("late")
    base = kustomization(work / "late", chart.entry(private.url))
    assert chart.stamp in sandbox.build(base).stdout


def test_the_callers_password_needs_no_password_file(sandbox, private, chart):
    """As for a stand-in that shares the sidecar's config, but not its Secret."""
    section(sandbox, private.url)
    (sandbox.root / "password").unlink()

    sandbox.run("chartfs-helm", "pull", "--repo", private.url, chart.name,
                "--username", LOGIN[0], "--password", LOGIN[1], cwd=sandbox.tmp)
    assert (sandbox.tmp / chart.filename).read_bytes() == chart.archive
    assert not any(request.from_helm for request in private.requests)
