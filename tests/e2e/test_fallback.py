"""A failed or slow fetch leaves the user no worse off than without chartfs."""

import os
import re
import shutil
import signal

import pytest

from support import (Chart, Cut, Gate, Status, kustomization, overlays,
                     read_tree, wait_until)
from support.waiters import Waiters

# libfuse starts a thread whenever none is idle, up to a fixed number.
SPARE_THREADS = 10


def not_found(repo, chart):
    repo.fault("*.tgz", Status(404))


def unknown_chart(repo, chart):
    repo.remove(chart)
    repo.add(Chart("other"))


def unknown_version(repo, chart):
    repo.remove(chart)
    repo.add(Chart(chart.name, "0.1.0"))


def refused_connection(repo, chart):
    repo.stop()


def cut_download(repo, chart):
    repo.fault("*.tgz", Cut())


def corrupt_archive(repo, chart):
    damaged = Chart()
    damaged.archive = chart.archive[:-60]
    repo.add(damaged)


# Each way to fail, and what the log must say about it.
FAILURES = [
    (not_found, r"404"),
    (unknown_chart, r"no chart|not (in|found)"),
    (unknown_version, r"no version|not (in|found)"),
    (refused_connection, r"connect"),
    (cut_download, r"remaining|cut|short|closed"),
    (corrupt_archive, r"archive|gzip"),
]


def complaint(build, root):
    """A failed build's message, less the names that vary."""
    text = build.stderr.replace(str(root), "ROOT")
    return re.sub(r"(kustomize-)?helm-?\d+", "TEMPORARY", text)


@pytest.mark.parametrize("fail, cause", FAILURES,
                         ids=[fail.__name__ for fail, _ in FAILURES])
def test_failure_is_helms_own_and_passes(sandbox, repo, mount, tools, fail,
                                         cause):
    chart = repo.add(Chart())
    fail(repo, chart)
    plain = kustomization(sandbox.directory("plain"), chart.entry(repo.url))
    expected = sandbox.build(plain, status=1)

    work = mount()
    base = kustomization(work / "base", chart.entry(repo.url))
    failed = sandbox.build(base, status=1)
    assert complaint(failed, base) == complaint(expected, plain)
    work.wait_for_log(rf"(?i)(?=.*demo).*({cause})")
    assert read_tree(base) == read_tree(plain)
    assert not [path for path in sandbox.cache.rglob("*") if path.is_file()
                and path.read_bytes().startswith(chart.archive[:32])]

    repo.stop()
    repo.start()
    repo.heal()
    repo.add(chart)
    shutil.rmtree(base / "charts", ignore_errors=True)
    (base / "kustomization.yaml").read_text()
    wait_until((base / tools.chart_path(chart.name, chart.version)).exists,
               "the failure to be forgotten", timeout=20)
    repo.requests.clear()
    assert chart.stamp in sandbox.build(base).stdout
    assert not repo.requests


def test_an_origin_slower_than_the_deadline(sandbox, repo, mount, tools):
    """The chart is cached in the middle of helm's pull, and must not show."""
    chart = repo.add(Chart())
    ours, helms = Gate(), Gate()
    repo.fault("*.tgz", lambda exchange: (
        helms if exchange.record.from_helm else ours)(exchange))
    sandbox.configure(deadline="3s")
    work = mount()
    base = kustomization(work / "base", chart.entry(repo.url))

    build = sandbox.spawn(*tools.build(base))
    helms.wait()
    ours.open()
    other = kustomization(work / "other", chart.entry(repo.url))
    wait_until(lambda: sandbox.chartfs("fetch", other, status=None).returncode == 0,
               "a probe to find the origin answering")
    assert chart.stamp in sandbox.build(other).stdout
    helms.open()
    assert chart.stamp in build.wait().stdout
    work.wait_for_log("deadline")
    work.stop()
    assert (base / tools.chart_path(chart.name, chart.version)).is_dir()


@pytest.mark.concurrent
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_waiting_builds_can_be_killed(sandbox, repo, mount, tools, number):
    chart = repo.add(Chart())
    gate = repo.fault("*.tgz", Gate())
    builds = [sandbox.spawn(*tools.build(overlay))
              for overlay in overlays(mount().path, 3, chart.entry(repo.url))]
    gate.wait()
    wait_until(lambda: all(build.waits_for_mount for build in builds),
               "every build to wait for the chart")

    survivor = builds.pop()
    for build in builds:
        os.kill(build.pid, number)
        build.wait(-number, timeout=20)
    gate.open()
    assert chart.stamp in survivor.wait().stdout
    assert repo.downloads == 1


@pytest.mark.concurrent
def test_a_waiting_build_blocks_nothing_else(sandbox, new_repo, mount, tools):
    slow, quick = Chart("slow"), Chart("quick")
    stalled, healthy = new_repo(slow), new_repo(quick)
    gate = stalled.fault("*.tgz", Gate())
    base = kustomization(mount() / "base", slow.entry(stalled.url),
                         quick.entry(healthy.url))
    build = sandbox.spawn(*tools.build(base))
    gate.wait()
    wait_until(lambda: build.waits_for_mount, "the build to wait")

    sibling = base / tools.chart_path(quick.name, quick.version)
    sandbox.run("sh", "-ec", f"""
        cat {sibling}/Chart.yaml; ls . charts
        echo note >note; mv note renamed; rm renamed; test ! -e charts/absent
        """, cwd=base, timeout=20)
    assert build.running
    gate.open()
    assert slow.stamp in build.wait().stdout


@pytest.mark.concurrent
def test_1000_waiters_add_no_thread(sandbox, repo, mount, tools):
    chart = repo.add(Chart())
    gate = repo.fault("*.tgz", Gate())
    sandbox.configure(deadline="200s")
    work = mount()
    base = kustomization(work / "base", chart.entry(repo.url))
    path = base / tools.chart_path(chart.name, chart.version)

    with Waiters(path) as waiters:
        try:
            waiters.add(1)
            gate.wait()
            before = work.usage().threads
            waiters.add(999)
            assert work.usage().threads <= before + SPARE_THREADS
            sandbox.run("touch", base / "unaffected", timeout=20)
            assert not waiters.results
        finally:
            gate.open()
    assert waiters.results == [True] * 1000
    assert repo.downloads == 1
