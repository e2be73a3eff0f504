"""Memory and descriptors over a long run, and on a very large tree."""

import itertools
import os
import shutil
import time

import pytest

from support import Chart, kustomization, overlays, read_tree, write_tree

pytestmark = pytest.mark.soak

SECONDS = int(os.getenv("CHARTFS_SOAK_SECONDS", 1800))
FILES = int(os.getenv("CHARTFS_SOAK_FILES", 500_000))
PAUSE_SECONDS = 2
LEASE_SECONDS = 120
MIB = 1 << 20


def show(label, usage):
    print(f"\n{label}: {usage.memory / MIB:.1f} MiB, "
          f"{usage.descriptors} descriptors, {usage.threads} threads", end="")


def assert_flat(early, late):
    assert late.memory <= early.memory * 1.1 + 4 * MIB
    assert late.descriptors <= early.descriptors + 16


def own_usage(mount, charts_held=0):
    """Less shared libraries, and the descriptors of charts still leased."""
    usage = mount.usage()
    return usage._replace(memory=usage.private,
                          descriptors=usage.descriptors - 2 * charts_held)


def peak(samples):
    return type(samples[0])(*map(max, zip(*samples)))


def one_round(sandbox, tools, repo, source, root, number):
    """A clone's whole life, with a chart that nobody has asked for before."""
    chart = repo.add(Chart("demo", f"1.{number}.0",
                           files={"blob": os.urandom(20_000)}))
    sandbox.run("git", "clone", "-q", source.url, root)
    umbrella = Chart("umbrella", dependencies=[chart.dependency(repo.url)])
    builds = [sandbox.spawn(*tools.build(overlay))
              for overlay in overlays(root, 2, chart.entry(repo.url))]
    builds.append(sandbox.spawn(tools.helm, "template",
                                umbrella.write(root / "umbrella")))
    for build in builds:
        assert chart.stamp in build.wait(timeout=600).stdout

    missing = kustomization(root / "missing", Chart("absent").entry(repo.url))
    assert not (missing / tools.chart_path("absent", "1.0.0")).exists()
    sandbox.run("git", "-C", root, "clean", "-qffdx")
    assert read_tree(root / "files") == read_tree(source.path / "files")
    shutil.rmtree(root)
    repo.remove(chart)
    repo.requests.clear()


def test_memory_and_descriptors_stay_flat(sandbox, repo, mount, tools):
    source = sandbox.git(sandbox.directory("source"))
    source.commit({f"files/{n % 20}/{n}": f"{n}\n" * n for n in range(300)})
    repo.add(Chart("other"))
    sandbox.configure(index_ttl="0s", max_size="2M")
    work = mount(sandbox.work, "--exclusive")

    fifths = [[] for _ in range(5)]
    start = time.monotonic()
    ends = []
    for number in itertools.count():
        fifth = int(5 * (time.monotonic() - start) / SECONDS)
        if fifth >= 5:
            break
        one_round(sandbox, tools, repo, source, work / str(number), number)
        time.sleep(PAUSE_SECONDS)
        ends.append(time.monotonic())
        fifths[fifth].append(own_usage(
            work, sum(end > ends[-1] - LEASE_SECONDS for end in ends)))

    status = work.status()
    print(f"\n{number} rounds in {SECONDS} s, "
          f"{status['counters']['fuse_requests']} FUSE requests", end="")
    for index, samples in enumerate(fifths):
        show(f"peak in fifth {index + 1}", peak(samples))
    assert status["server_restarts"] == 0
    assert status["counters"]["worker_restarts"] == 0
    # The first fifth fills the caches.
    assert_flat(peak(fifths[1]), peak(fifths[4]))


def test_a_very_large_tree(sandbox, mount, each_mode):
    def fill(root):
        for first in range(0, FILES, 250):
            write_tree(root / f"{first // 25_000}/{first}",
                       dict.fromkeys(map(str, range(250)), b""))

    def walk(name):
        found = sandbox.run("find", work / name, "-type", "f", "-size", "0",
                            "-printf", ".", timeout=3600)
        assert len(found.stdout) == FILES
        show(f"after a walk of {FILES} files", usage := work.usage())
        return usage

    fill(sandbox.work / "first")
    work = mount(sandbox.work, *each_mode,
                 prefix=["prlimit", "--nofile=1024:1024"])
    show("idle", work.usage())
    first = walk("first")
    assert_flat(first, walk("first"))

    sandbox.run("rm", "-r", work / "first", timeout=3600)
    show("after deleting them", work.usage())
    fill(work / "second")
    assert_flat(first, walk("second"))
