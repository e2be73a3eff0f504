"""A build that worked yesterday works today."""

import time

import pytest

from support import (Chart, Cut, Drip, Gate, Redirect, Reset, Status,
                     WrongLength, cached, gets, kustomization, resolve,
                     wait_until)


@pytest.fixture
def chart(repo):
    return repo.add(Chart())


@pytest.mark.parametrize("path", ["/index.yaml", "*.tgz"])
@pytest.mark.parametrize("fault", [
    Status(408), Status(503), Cut(), Reset(), WrongLength(10),
], ids=str)
def test_passing_faults_are_retried(sandbox, repo, chart, path, fault):
    repo.fault(path, fault, times=2)
    assert gets(resolve(sandbox, repo.url), chart)
    assert repo.count(path) == 3


def test_retry_after_is_honoured(sandbox, repo, chart):
    times = []
    repo.fault("*.tgz", lambda exchange: times.append(time.monotonic()) or (
        len(times) == 1 and Status(429, {"Retry-After": "1"})(exchange)))
    assert gets(resolve(sandbox, repo.url), chart)
    assert times[1] - times[0] >= 1


@pytest.mark.parametrize("fault", [Gate(), Drip(), WrongLength(-100)],
                         ids=["stall", "drip", "short"])
def test_lasting_faults_end_and_leave_nothing(sandbox, repo, chart, fault):
    sandbox.configure(deadline="3s")
    repo.fault("*.tgz", fault)
    assert resolve(sandbox, repo.url)["fault"]
    assert not cached(sandbox)
    repo.heal()
    wait_until(lambda: not resolve(sandbox, repo.url).get("fault"),
               "a probe to find the origin answering")
    assert gets(resolve(sandbox, repo.url), chart)


def test_connections_per_host(sandbox, repo):
    sandbox.configure(connections_per_host=2)
    kustomization(sandbox.work, *(repo.add(Chart(f"c{n}")).entry(repo.url)
                                  for n in range(6)))
    active, peaks = [], []

    def count(exchange):
        active.append(exchange)
        exchange.pause(0.1)
        peaks.append(len(active))
        active.remove(exchange)

    repo.fault("*.tgz", count)
    sandbox.chartfs("fetch", sandbox.work)
    assert max(peaks) == 2


def test_the_origin_stopped_and_the_mount_restarted(sandbox, repo, chart):
    sandbox.configure(index_ttl="0s", pinned_ttl="0s", deadline="3s")
    bases = [kustomization(sandbox.work / str(number),
                           chart.entry(repo.url, version=version))
             for number, version in enumerate(["1.0.0", "1.x", None])]
    umbrella = Chart("umbrella", dependencies=[
        chart.dependency(repo.url, version="^1")]).write(sandbox.work / "u")
    for _ in range(2):
        work = sandbox.mount()
        assert all(chart.stamp in sandbox.build(base).stdout for base in bases)
        assert chart.stamp in sandbox.helm("template", umbrella).stdout
        work.stop()
        repo.stop()
    assert "from the cache" in work.log


def test_a_pinned_version_outlives_its_index_entry(sandbox, repo, chart):
    sandbox.configure(index_ttl="0s", pinned_ttl="0s")
    resolve(sandbox, repo.url)
    repo.remove(chart)
    repo.add(Chart("demo", "2.0.0"))
    reports = [resolve(sandbox, repo.url) for _ in range(2)]
    assert all(gets(report, chart) for report in reports)
    assert "serving demo 1.0.0 from the cache" in reports[0]["log"]


@pytest.mark.parametrize("rule", ["follow", "keep"])
def test_a_republished_version(sandbox, repo, chart, mount, rule):
    sandbox.configure(f"[source {repo.url}]\nrepublished = {rule}\n",
                      index_ttl="0s", pinned_ttl="0s")
    work = mount()
    base = kustomization(work / "base", chart.entry(repo.url))
    sandbox.build(base)
    second = repo.add(Chart(marker="second"))
    sandbox.build(base)
    work.wait_for_log("republished demo 1.0.0")
    wanted = second if rule == "follow" else chart
    wait_until(lambda: wanted.stamp in sandbox.build(base).stdout, "the chart")
    assert work.status()["counters"]["republished"] == 1


def test_200_applications_over_10_commits(sandbox, repo, chart, mount, tools):
    """Each application is looked at as kustomize would; one is built."""
    git = sandbox.git(mount(sandbox.work, "--exclusive") / "gitops")
    apps = [kustomization(git.path / f"app{n}", chart.entry(repo.url))
            for n in range(200)]
    sandbox.build(apps[0])
    repo.requests.clear()
    look = ("for app in app*; do read line <$app/kustomization.yaml; "
            f"test -f $app/{tools.chart_path('demo', '1.0.0')}/Chart.yaml; done")
    for number in range(10):
        git.commit({"unrelated": str(number)})
        git("clean", "-ffdx")
        sandbox.run("sh", "-ec", look, cwd=git.path)
        assert chart.stamp in sandbox.build(apps[number]).stdout
    assert not repo.requests


@pytest.mark.concurrent
def test_one_stalled_origin_delays_no_other(sandbox, new_repo, repo, chart,
                                            mount, tools):
    stalled = new_repo()
    gate = stalled.fault("*", Gate())
    work = mount()
    slow = kustomization(work / "slow", *(
        stalled.add(Chart(f"c{n}")).entry(stalled.url) for n in range(40)))
    waiting = sandbox.spawn(*tools.build(slow))
    gate.wait()
    assert chart.stamp in sandbox.build(
        kustomization(work / "quick", chart.entry(repo.url))).stdout
    assert waiting.running


def test_mirrors_in_order_and_then_the_origin(sandbox, new_repo, repo, chart):
    mirrored = Chart("mirrored")
    empty, mirror = new_repo(), new_repo(mirrored)
    sandbox.configure(f"[source {repo.url}]\nmirror = {empty.url}\n"
                      f"mirror = {mirror.url}\n")
    assert gets(resolve(sandbox, repo.url, "mirrored"), mirrored)
    assert empty.requests and not repo.requests
    assert gets(resolve(sandbox, repo.url), chart)


def test_the_allow_list_covers_redirects(sandbox, new_repo, repo, chart):
    other = new_repo(chart)
    sandbox.configure(f"[source {repo.url}]\nallow = true\n", allow=False)
    assert "allow" in resolve(sandbox, other.url)["reason"]
    repo.fault("*.tgz", Redirect(f"{other.url}/{chart.filename}"))
    assert "allow" in resolve(sandbox, repo.url)["reason"]
    assert not other.requests
    repo.heal()
    assert gets(resolve(sandbox, repo.url), chart)


def test_offline(sandbox, repo, chart):
    resolve(sandbox, repo.url, version="1.x")
    repo.add(Chart("other"))
    repo.requests.clear()
    sandbox.configure(offline=True, index_ttl="0s", pinned_ttl="0s")
    assert gets(resolve(sandbox, repo.url, version="1.x"), chart)
    assert gets(resolve(sandbox, repo.url), chart)
    assert "offline" in resolve(sandbox, repo.url, "other")["reason"]
    assert not repo.requests
