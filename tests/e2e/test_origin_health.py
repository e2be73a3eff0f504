"""A failing origin is waited for once, and then left alone."""

import json
import time
import urllib.request

import pytest

from support import (Chart, Gate, Status, assert_secret_is_kept, find_tools,
                     gets, kustomization, resolve, wait_until)
from support.gitservers import GitHttp

# Reached only through a proxy of the test's, which never looks the name up.
PROXIED = "http://charts.invalid"


@pytest.fixture(autouse=True)
def long_pauses(sandbox):
    """No pause ends in mid-test, however loaded the machine."""
    sandbox.configure(origin_backoff="1m")


@pytest.fixture
def charts(repo):
    return [repo.add(Chart(f"c{n}")) for n in range(5)]


def ours(server):
    """The requests that chartfs has sent."""
    return [request for request in server.requests
            if request.headers["User-Agent"].startswith("chartfs/")]


def origins(sandbox):
    return json.loads(sandbox.chartfs("status", "--json").stdout)["origins"]


def states(sandbox):
    return [(item["state"], item["scope"]) for item in origins(sandbox)]


def pull(sandbox, url, name, version="1.0.0", env=None, **options):
    """helm pull, through the stand-in."""
    return sandbox.run(
        "chartfs-helm", "pull", name, "--repo", url, "--version", version,
        cwd=sandbox.work,
        env={"CHARTFS_HELM": find_tools().helm, **(env or {})}, **options)


def hang_for_chartfs(server):
    """As if only the tool had a route to the server. Returns the Gate."""
    gate = Gate()
    server.fault("*", lambda exchange: (
        not exchange.record.from_helm and gate(exchange)))
    return gate


@pytest.mark.parametrize("headers, pause", [
    ({"Retry-After": "3600"}, 3600), ({"Retry-After": "20"}, 20), ({}, 60),
], ids=["an hour", "20 s", "bare"])
def test_a_throttled_origin_gets_one_request_beside_helms(
        sandbox, repo, charts, mount, headers, pause):
    if headers:
        sandbox.configure()
    repo.fault("*", Status(429, headers))
    work = mount()
    bases = [kustomization(work / chart.name, chart.entry(repo.url))
             for chart in charts]
    assert "429" in sandbox.build(bases[0], status=1).stderr
    [origin] = origins(sandbox)
    assert (origin["origin"], origin["state"]) == (repo.url, "throttled")
    assert pause - 19 < origin["retry_in_seconds"] <= pause

    for base in bases[1:3]:
        sandbox.build(base, status=1)
    for chart in charts[3:]:
        pull(sandbox, repo.url, chart.name, status=1)
    assert (len(ours(repo)), repo.count()) == (1, 6)


def test_status_explain_and_the_metrics_show_it(sandbox, repo, charts, mount):
    repo.fault("*", Status(503, {"Retry-After": "3600"}))
    report = resolve(sandbox, repo.url, "c0")
    assert [item["reason"] for item in report["health"]] == ["HTTP 503"]

    work = mount(sandbox.work, "--metrics", "127.0.0.1:0")
    base = kustomization(work / "base", charts[1].entry(repo.url))
    sandbox.build(base, status=1)
    assert "origin      throttled for" in sandbox.chartfs(
        "explain", "--offline", base).stdout
    assert [repo.url, "throttled", "credential"] in [
        line.split()[:3] for line in sandbox.chartfs("status").stdout.split("\n")]

    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://{work.status()['metrics']}/metrics",
                     timeout=60) as page:
        text = page.read().decode()
    assert "\nchartfs_unhealthy_origins 1\n" in text
    assert "\nchartfs_skipped_requests_total 1\n" in text
    assert "127.0.0.1" not in text


def test_only_the_first_build_waits_for_a_hang(sandbox, repo, charts, mount):
    sandbox.configure(deadline="2s", origin_backoff="1m")
    hang_for_chartfs(repo)
    work = mount()
    for chart in charts[:4]:
        base = kustomization(work / chart.name, chart.entry(repo.url))
        assert chart.stamp in sandbox.build(base).stdout
    errors = work.status()["errors"]
    assert (errors["timeout"], errors["unavailable"]) == (1, 3)
    assert len(ours(repo)) <= 2, "one request, and one probe"
    assert states(sandbox) == [("silent", "origin")]


def test_a_probe_outlives_the_stand_in(sandbox, repo, charts):
    sandbox.configure(deadline="1s")
    gate = hang_for_chartfs(repo)
    pull(sandbox, repo.url, "c0")

    # As after a hang for the whole of this longer deadline.
    sandbox.configure(deadline="5m")
    for path in (sandbox.cache / "health").iterdir():
        path.write_text(json.dumps(json.loads(path.read_text())
                                   | {"waited": 300_000_000}))
    repo.requests.clear()
    for chart in charts[1:3]:
        pull(sandbox, repo.url, chart.name)
    wait_until(lambda: ours(repo), "the probe")
    gate.open()
    wait_until(lambda: not origins(sandbox), "the probe to clear the record")
    assert len(ours(repo)) == 1

    repo.requests.clear()
    pull(sandbox, repo.url, "c3")
    assert len(ours(repo)) == repo.count() == 2


def test_cached_charts_build_through_a_hang(sandbox, repo, charts, mount):
    for chart in charts:
        resolve(sandbox, repo.url, chart.name, "1.x")
    sandbox.configure(deadline="3s", index_ttl="0s", origin_backoff="1m")
    repo.fault("*", Gate())
    repo.requests.clear()
    work = mount(sandbox.work, "--log-level=debug")
    for chart in charts:
        base = kustomization(work / chart.name,
                             chart.entry(repo.url, version="1.x"))
        assert chart.stamp in sandbox.build(base).stdout
    waited = [line for line in work.log.splitlines()
              if "from the cache" in line and "skipped" not in line]
    assert "skipped" in work.log and all(" c0 " in line for line in waited)
    assert len(ours(repo)) == repo.count() <= 3


def test_a_route_that_fails_shuts_out_no_other(sandbox, new_repo):
    chart = Chart()
    broken, working = new_repo(), new_repo(chart)
    broken.stop()
    secret = broken.url.replace("//", "//user:pr0xy-secret@")
    for _ in range(2):
        report = resolve(sandbox, PROXIED, env={"HTTP_PROXY": secret})
    assert "skipped" in report["reason"] and report["health"][0]["proxied"]
    assert gets(resolve(sandbox, PROXIED, env={"HTTP_PROXY": working.url}),
                chart)
    assert states(sandbox) == [("unreachable", "origin")]
    assert_secret_is_kept(sandbox, "pr0xy-secret")


@pytest.mark.parametrize("status", [401, 403, 404, 500])
def test_one_archive_shuts_out_no_other(sandbox, repo, charts, status):
    repo.fault("/c0-*", Status(status))
    for _ in range(4):
        assert str(status) in resolve(sandbox, repo.url, "c0")["reason"]
    assert gets(resolve(sandbox, repo.url, "c1"), charts[1])
    assert repo.count("/c0-*") == {404: 1, 500: 3}.get(status, 7)


@pytest.mark.parametrize("status", [401, 403, 429])
def test_one_user_shuts_out_no_other(sandbox, repo, charts, status):
    repo.auth = "good", "pa55-w0rd"
    repo.fault("*", lambda exchange: (
        not repo.admits(exchange.headers.get("Authorization"))
        and exchange.answer(status, headers={"Retry-After": "3600"})))
    bad, good = (repo.url.replace("//", f"//{user}:pa55-w0rd@")
                 for user in ["bad", "good"])
    assert str(status) in resolve(sandbox, bad, "c0")["reason"]
    assert gets(resolve(sandbox, good, "c0"), charts[0])
    assert states(sandbox) == [("throttled", "credential")] * (status == 429)
    assert_secret_is_kept(sandbox, "pa55-w0rd")


def test_a_registry_that_fails_for_every_chart(sandbox, repo):
    url = repo.url.replace("http", "oci")
    sandbox.configure(f"[source {url}]\nplain-http = true\n",
                      origin_backoff="1m")
    repo.fault("*", Status(502))
    reports = [resolve(sandbox, url, f"c{n}") for n in range(6)]
    assert ["skipped" in report["reason"] for report in reports] == (
        [False] * 3 + [True] * 3)
    assert repo.count() == 3 + 1 + 1
    assert states(sandbox) == [("failing", "credential")]


def test_the_origin_is_used_again_after_the_pause(sandbox, repo, charts):
    sandbox.configure(origin_backoff="200ms")
    repo.fault("*", Status(429), times=2)
    wait_until(lambda: not resolve(sandbox, repo.url, "c0")["fault"], "c0")
    assert [request.status for request in repo.requests] == [429, 429, 200, 200]
    assert not origins(sandbox)


def test_a_backoff_of_zero_makes_no_pause(sandbox, repo, charts):
    sandbox.configure(origin_backoff="0s")
    repo.fault("*", Status(429), times=2)
    assert [resolve(sandbox, repo.url, "c0")["fault"]
            for _ in range(3)] == [True, True, False]


def test_a_failing_mirror_is_passed_over(sandbox, new_repo, repo, charts):
    mirror = new_repo()
    mirror.fault("*", Status(429))
    sandbox.configure(f"[source {repo.url}]\nmirror = {mirror.url}\n",
                      origin_backoff="1m")
    assert all(gets(resolve(sandbox, repo.url, chart.name), chart)
               for chart in charts[:3])
    assert mirror.count() == 1


def test_git_over_http(sandbox):
    git = sandbox.git(sandbox.directory("served/repo.git"))
    Chart().write(git.path / "charts/demo")
    git.commit()
    with GitHttp(sandbox, sandbox.root / "served") as server:
        def chart_at(ref):
            return resolve(sandbox,
                           f"git+{server.url}/repo.git@charts?ref={ref}")

        assert not chart_at("main")["fault"]
        assert chart_at("absent")["fault"]
        server.requests.clear()
        assert chart_at("absent")["health"][0]["state"] == "missing"
        assert not server.requests

        sandbox.configure(index_ttl="0s", origin_backoff="1m")
        server.fault("*", Status(429))
        assert [chart_at("main")["state"] for _ in range(3)] == ["stale"] * 3
        assert server.count() == 1


@pytest.mark.parametrize("route", ["mount", "stand-in"])
def test_ten_builds_of_a_missing_version(sandbox, repo, mount, route):
    sandbox.configure()
    repo.add(Chart("demo", "0.1.0"))
    work = mount() if route == "mount" else None
    started = time.monotonic()
    for number in range(10):
        if work:
            sandbox.build(kustomization(work / f"app{number}",
                                        Chart().entry(repo.url)), status=1)
        else:
            pull(sandbox, repo.url, "demo", status=1)
    # A missing version is remembered for 10 s.
    assert 1 <= len(ours(repo)) <= 1 + (time.monotonic() - started) // 10
    assert repo.count() - len(ours(repo)) == 10


def test_a_new_version_is_soon_found(sandbox, repo):
    repo.add(Chart("demo", "0.1.0"))
    assert resolve(sandbox, repo.url)["health"][0]["state"] == "missing"
    chart, other = repo.add(Chart()), repo.add(Chart("other"))
    assert gets(resolve(sandbox, repo.url, "other"), other)
    assert gets(resolve(sandbox, repo.url), chart)

    sandbox.configure(index_ttl="500ms")
    assert resolve(sandbox, repo.url, version="2.0.0")["fault"]
    repo.add(Chart("demo", "2.0.0"))
    wait_until(lambda: not resolve(sandbox, repo.url, version="2.0.0")["fault"],
               "the miss to be forgotten")


def test_refresh_ends_the_pauses(sandbox, repo, new_repo):
    throttled = new_repo(Chart())
    throttled.fault("*", Status(429, {"Retry-After": "3600"}), times=1)
    assert all(resolve(sandbox, each.url)["fault"] for each in [repo, throttled])
    chart = repo.add(Chart())
    sandbox.chartfs("refresh")
    assert all(gets(resolve(sandbox, each.url), chart)
               for each in [repo, throttled])
