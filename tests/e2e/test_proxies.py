"""chartfs takes the route that helm takes, and keeps a proxy's password.

The names under .test exist only at the proxies.
"""

import base64
import contextlib
import json
import ssl
from urllib.parse import quote

import pytest

from support import (Chart, Gate, Redirect, assert_secret_is_kept, gets,
                     kustomization, need_root, privileged, resolve, wait_until,
                     write_tree)
from support.commands import agree
from support.proxies import Proxy
from support.servers import Authority, Registry, TokenService
from support.syscalls import own_network

CHART = Chart()
LOGIN = "me@corp", "pr0xy@s3cret:!"
RAW = ":".join(LOGIN)
ESCAPED = ":".join(quote(part, safe="") for part in LOGIN)
SECRETS = "pr0xy", "s3cret", base64.b64encode(RAW.encode()).decode()


@pytest.fixture(autouse=True)
def network():
    """The default ports are free here, and no name server can be reached."""
    need_root()
    with own_network():
        yield


@pytest.fixture
def authority(sandbox):
    with privileged():
        authority = Authority(sandbox)
    sandbox.env["SSL_CERT_FILE"] = str(authority.ca)
    sandbox.env["SSL_CERT_DIR"] = "/absent"
    return authority


@pytest.fixture
def new_proxy(authority):
    with contextlib.ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(
            Proxy(*arguments, tls=authority.context(), **options))


@pytest.fixture
def origin(new_repo, authority):
    return new_repo(CHART, tls=authority.context())


def named(server, host="charts.test"):
    return server.url.replace("127.0.0.1", host)


@pytest.mark.parametrize("spelling, kind, port, login", [
    (f"http://{RAW}@127.0.0.1:3128", "http", 3128, LOGIN),
    (f"{ESCAPED}@127.0.0.1:3128", "http", 3128, LOGIN),
    ("HTTP://t0ken@127.0.0.1/", "http", 80, ("t0ken", "")),
    ("http://u:%2540%2F@127.0.0.1", "http", 80, ("u", "%40/")),
    ("127.0.0.1", "http", 80, None),
    (":3128", "http", 3128, None),
    ("tcp://127.0.0.1:3128", "http", 3128, None),
    (f"https://{RAW}@127.0.0.1", "https", 443, LOGIN),
    ("socks5://127.0.0.1", "socks5", 1080, None),
    (f"socks5h://{RAW}@127.0.0.1:9050", "socks5", 9050, LOGIN),
])
def test_the_spellings_of_a_proxy(sandbox, origin, new_proxy, spelling, kind,
                                  port, login):
    new_proxy(kind, login, port=port)
    agree(sandbox, named(origin), CHART, True, env={"HTTPS_PROXY": spelling})


@pytest.mark.parametrize("kind", ["http", "https", "socks5"])
def test_an_origin_without_tls(sandbox, new_repo, new_proxy, kind):
    repo, proxy = new_repo(CHART), new_proxy(kind, LOGIN)
    agree(sandbox, named(repo), CHART, True,
          env={"http_proxy": f"{kind}://{RAW}@{proxy.address}"})


@pytest.mark.parametrize("env, proxied", [
    ({"HTTPS_PROXY": "", "https_proxy": "{}"}, True),
    ({"HTTPS_PROXY": "{}", "https_proxy": "127.0.0.1:1"}, True),
    ({"HTTP_PROXY": "{}", "ALL_PROXY": "{}", "all_proxy": "{}"}, False),
    ({"HTTPS_PROXY": "{}", "no_proxy": "x, CHARTS.test:443"}, False),
    ({"HTTPS_PROXY": "{}", "NO_PROXY": "*.test"}, False),
    ({"HTTPS_PROXY": "{}", "no_proxy": "*",
      "NO_PROXY": ".charts.test,charts.test:80,arts.test,0.0.0.0/0"}, True),
], ids=["lower", "upper", "others", "port", "wildcard", "near misses"])
def test_which_variables_count(sandbox, origin, new_proxy, env, proxied):
    proxy = new_proxy()
    proxy.ports[443] = origin.port
    agree(sandbox, "https://charts.test", CHART, proxied, env={
        name: value.format(proxy.url) for name, value in env.items()})
    assert bool(proxy.requests) == proxied


def test_an_https_proxy_is_verified(sandbox, new_repo, authority, new_proxy):
    url = named(new_repo(CHART))
    env = {"HTTP_PROXY": new_proxy("https").url, "SSL_CERT_FILE": "/absent"}
    agree(sandbox, url, CHART, False, env=env)
    sandbox.configure(f"[source {url}]\nca-file = {authority.ca}\n")
    agree(sandbox, url, CHART, True, "--ca-file", authority.ca, env=env)
    sandbox.configure(f"[source {url}]\ninsecure = true\n")
    agree(sandbox, url, CHART, True, "--insecure-skip-tls-verify", env=env)


def test_an_https_proxy_gets_the_client_certificate(sandbox, origin, authority):
    context = authority.context()
    context.load_verify_locations(authority.ca)
    context.verify_mode = ssl.CERT_REQUIRED
    cert, key = authority.client_cert, authority.client_key
    sandbox.configure(
        f"[source {named(origin)}]\ncert-file = {cert}\nkey-file = {key}\n")
    with Proxy("https", tls=context) as proxy:
        agree(sandbox, named(origin), CHART, True, "--cert-file", cert,
              "--key-file", key, env={"HTTPS_PROXY": proxy.url})


def test_a_ca_file_binds_the_origin_but_not_its_proxy(sandbox, origin,
                                                      authority, new_proxy):
    proxy = new_proxy("https")
    sandbox.configure(f"[source {named(origin)}]\nproxy = {proxy.url}\n"
                      f"ca-file = {authority.client_cert}\n")
    assert "certificate" in resolve(sandbox, named(origin))["reason"]
    assert proxy.requests and not origin.requests


def test_a_failure_does_not_print_the_password(sandbox, origin, new_proxy):
    proxies = [new_proxy(kind, ("me", "other"), port=port)
               for kind, port in [("http", 3128), ("socks5", 1080)]]
    for spelling in [
            f"http://{RAW}@127.0.0.1:3128", f"socks5://{RAW}@127.0.0.1",
            f"http://{RAW}@127.0.0.1:1", f"http://{RAW}@absent.test",
            "http://me:4711/pr0xy@127.0.0.1", "me:pr0xy%zz@127.0.0.1"]:
        reason = resolve(sandbox, named(origin),
                         env={"HTTPS_PROXY": spelling})["reason"]
        assert "proxy" in reason.lower() and "port 4711" not in reason
    assert [proxy.refusals for proxy in proxies] == [1, 1]
    assert_secret_is_kept(sandbox, *SECRETS)


def redirect_archive(origin, store, *hosts):
    """Sends the download by way of store, under each name in turn."""
    first, *later = [f"{named(store, host)}/{number}/{CHART.filename}"
                     for number, host in enumerate(hosts)]
    origin.fault("*.tgz", Redirect(first))
    for number, url in enumerate(later):
        store.fault(f"/{number}/*", Redirect(url))
    store.files[f"/{len(later)}/{CHART.filename}"] = CHART.archive


@pytest.mark.parametrize("hosts, sent", [
    (["a.b.charts.test"], True), (["charts.test"], True),
    (["othercharts.test"], False), (["other.test", "a.charts.test"], False),
], ids=["subdomain", "port", "suffix", "detour"])
def test_pass_credentials_and_a_redirect(sandbox, new_repo, new_proxy, hosts,
                                         sent):
    private, store = new_repo(CHART, auth=("u", "p")), new_repo()
    redirect_archive(private, store, *hosts)
    write_tree(sandbox.root, {"password": "p"})
    sandbox.configure(f"[source {named(private)}]\nusername = u\n"
                      "password-file = password\npass-credentials = true\n")
    agree(sandbox, named(private), CHART, True, "--username=u", "--password=p",
          "--pass-credentials", env={"HTTP_PROXY": new_proxy().url})
    assert {(request.from_helm, "Authorization" in request.headers)
            for request in store.requests} == {(True, sent), (False, sent)}


@pytest.mark.production("blind")
def test_a_sources_proxy_serves_a_mount(sandbox, repo, new_repo, new_proxy,
                                        mount):
    """It replaces the environment's, and covers the redirect too."""
    proxy, unused = new_proxy("https", LOGIN), new_proxy()
    repo.add(CHART)
    store = new_repo()
    redirect_archive(repo, store, "store.charts.test")
    sandbox.configure(f"[source {named(repo)}]\n"
                      f"proxy = https://{RAW}@{proxy.address}\n")
    work = mount(sandbox.work, "--log-level", "debug",
                 env={"HTTPS_PROXY": unused.url, "NO_PROXY": "charts.test"})
    assert CHART.stamp in sandbox.build(
        kustomization(work / "base", CHART.entry(named(repo)))).stdout
    assert f"store.charts.test:{store.port}" in proxy.requests
    assert not unused.requests
    assert not any(secret in work.log + json.dumps(work.status())
                   for secret in SECRETS)


def test_a_registry_and_its_token_service(sandbox, repo, authority, new_proxy):
    proxy, login = new_proxy("socks5", LOGIN), ("robot", "t0ken")
    address = f"socks5://{RAW}@{proxy.address}"
    with TokenService(authority, login, None) as tokens:
        registry = Registry(sandbox, authority, login, tokens)
        registry.add(CHART)
        url = named(registry)
        write_tree(sandbox.root, {"password": login[1],
                                  "roots/x": authority.ca.read_text()})
        sandbox.env |= {"SSL_CERT_DIR": "roots", "SSL_CERT_FILE": "/absent"}
        section = (f"[source {url}]\nusername = {login[0]}\n"
                   "password-file = password\n")
        sandbox.configure(section)
        agree(sandbox, url, CHART, True, "--username", login[0],
              "--password", login[1], env={"HTTPS_PROXY": address})
        # The environment's proxy is not for loopback, but a section's is.
        assert f"127.0.0.1:{tokens.port}" not in proxy.requests

        # The registry has no proxy here but that of the index that names it.
        repo.add(CHART, urls=[f"{url}/demo:1.0.0"])
        sandbox.configure(f"{section}[source {repo.url}]\nproxy = {address}\n")
        sandbox.chartfs("evict", "--all")
        assert gets(resolve(sandbox, repo.url), CHART)
        assert f"127.0.0.1:{tokens.port}" in proxy.requests


def test_the_probe_takes_the_sources_proxy(sandbox, origin, new_proxy):
    def records():
        return list((sandbox.cache / "health").glob("[0-9a-f]*"))

    section = (f"[source {named(origin)}]\n"
               f"proxy = {RAW}@{new_proxy(login=LOGIN).address}\n")
    sandbox.configure(section, deadline="2s")
    gate = origin.fault("*", Gate())
    wait_until(lambda: resolve(sandbox, named(origin)) and records(),
               "a record of the silence", timeout=120)
    assert_secret_is_kept(sandbox, *SECRETS)

    # After so long a silence, only a probe asks the origin.
    for path in records():
        path.write_text(json.dumps(json.loads(path.read_text())
                                   | {"waited": 300_000_000}))
    sandbox.configure(section, deadline="5m")
    gate.open()
    resolve(sandbox, named(origin))
    wait_until(lambda: not records(), "the probe to clear them", timeout=120)


@pytest.mark.parametrize("exempt, proxied", [
    ("other.test, charts.test", False), (".charts.test", True)])
def test_a_secrets_no_proxy(sandbox, origin, new_proxy, exempt, proxied):
    """It replaces NO_PROXY. helm is given what Argo CD makes of the Secret."""
    proxy, url = new_proxy(), named(origin)
    write_tree(sandbox.root / "secret",
               {"url": url, "proxy": proxy.url, "noProxy": exempt})
    sandbox.configure("[credentials]\nargocd-secrets = secret\n")

    sandbox.helm("pull", "demo", "--repo", url, cwd=sandbox.work,
                 env=as_argo_cd_sets(proxy) | {"no_proxy": exempt},
                 status=0 if proxied else 1)
    report = resolve(sandbox, url, env={"NO_PROXY": "*" if proxied else ""})
    assert report["fault"] != proxied
    assert {request.from_helm for request in origin.requests} == (
        {True, False} if proxied else set())


def as_argo_cd_sets(proxy):
    """The variables that kustomize gets for a Secret that has this proxy."""
    return {"ARGOCD_APP_NAME": "app", "http_proxy": proxy.url,
            "https_proxy": proxy.url, "no_proxy": ""}


def pull_with_the_stand_in(sandbox, url, *flags, env):
    sandbox.run("chartfs-helm", "pull", "demo", "--version", "1.0.0",
                "--repo", url, *flags, cwd=sandbox.work,
                env={**env, "CHARTFS_HELM": "false"})


@pytest.mark.parametrize("route", ["http", "insecure flag", "insecure entry"])
def test_a_secrets_proxy_forges_for_nobody_else(sandbox, authority, new_repo,
                                                new_proxy, route):
    tls = None if route == "http" else authority.context()
    origin = new_repo(CHART, tls=tls)
    impostor = new_repo(Chart(marker="impostor"), tls=tls)
    proxy = new_proxy()
    proxy.ports[origin.port] = impostor.port
    env = as_argo_cd_sets(proxy)
    flags = ["--insecure-skip-tls-verify"] if tls else []
    if route == "insecure entry":
        # Argo CD tells its own helm no application, but gives it a home.
        home = sandbox.root / "helm123"
        env |= {"ARGOCD_APP_NAME": "", "HELM_CONFIG_HOME": home / "config",
                "XDG_CONFIG_HOME": home / "config",
                "XDG_CACHE_HOME": home / "cache",
                "CHARTFS_CACHE": sandbox.cache}
        sandbox.helm("repo", "add", "x", named(origin), flags.pop(), env=env)

    for _ in range(2):
        pull_with_the_stand_in(sandbox, named(origin), *flags, env=env)
    assert impostor.downloads == 1
    assert gets(resolve(sandbox, named(origin),
                        env=as_argo_cd_sets(new_proxy())), CHART)


@pytest.mark.parametrize("secure, changes", [
    (True, {}), (False, {"ARGOCD_APP_NAME": ""}), (False, {"NO_PROXY": "x"}),
], ids=["verified", "outside Argo CD", "the pod's own"])
def test_other_proxies_fill_the_common_cache(sandbox, authority, new_repo,
                                             new_proxy, secure, changes):
    url = named(new_repo(CHART, tls=authority.context() if secure else None))
    pull_with_the_stand_in(sandbox, url,
                           env=as_argo_cd_sets(new_proxy()) | changes)
    assert gets(resolve(sandbox, url, flags=["--offline"]), CHART)
