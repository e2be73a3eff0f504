"""Many waiting callers, cached charts and kustomizations."""

import collections
import contextlib
import itertools
import os
import shutil
import signal
from statistics import median

from support import (Chart, Gate, Repository, Sandbox, find_tools,
                     error_of, kustomization, wait_until, write_tree)
from support.waiters import Waiters

from measure import MIB, Result, duration, interleave, size, timed, turns

# Below this, two medians are called the same.
NOISE = 1.25


def waiters(options):
    """Other work is creating and deleting 200 files; median of 15 runs
    with one caller waiting, and 15 with all."""
    count, chart = options.scaled(1000), Chart()

    def churn():
        shutil.rmtree(write_tree(mount / "other",
                                 dict.fromkeys(map(str, range(200)), b"x")))

    def sample():
        return median(timed(churn) for _ in range(15)), mount.usage().threads

    with Sandbox() as box, Repository(chart) as repo:
        gate = repo.fault("*.tgz", Gate())
        box.configure(deadline="600s")
        kustomization(box.work, chart.entry(repo.url))
        mount = box.mount(box.work, "--exclusive")
        path = mount / find_tools().chart_path(chart.name, chart.version)
        with Waiters(path) as callers:
            try:
                callers.add(1)
                gate.wait()
                quiet, few = sample()
                callers.add(count - 1)
                busy, many = sample()
            finally:
                gate.open()
        assert all(callers.results) and repo.downloads == 1

    yield Result(f"{count:,} callers waiting on one download",
                 f"{many} threads; other work {duration(busy)}",
                 f"one caller: {few} threads; other work {duration(quiet)}",
                 "no added threads; other work within 25%",
                 many <= few and busy <= NOISE * quiet)


def fill_cache(box, repo, count):
    charts = [repo.add(Chart(f"chart{number}")) for number in range(count)]
    manifests = box.directory("manifests")
    for first in range(0, count, 50):
        kustomization(manifests / str(first), *(
            chart.entry(repo.url) for chart in charts[first:first + 50]))
    repo.index()
    box.chartfs("fetch", manifests, timeout=1800)
    assert repo.downloads == count
    kustomization(box.work, charts[-1].entry(repo.url))
    return box.work / find_tools().chart_path(charts[-1].name, "1.0.0")


def cached(options):
    """Median of 15 mounts. The lookup is a new mount's first; memory is the
    proportional set size of all its processes after that."""
    counts = few, many = options.scaled(100), options.scaled(10_000)
    start, lookup, memory = (collections.defaultdict(list) for _ in range(3))
    with contextlib.ExitStack() as stack:
        boxes, paths = {}, {}
        for count in counts:
            repo = stack.enter_context(Repository(etags=False))
            boxes[count] = stack.enter_context(Sandbox())
            paths[count] = fill_cache(boxes[count], repo, count)

        for count in turns(counts, options.scaled(15)):
            box = boxes[count]
            start[count].append(timed(box.chartfs, "mount", box.work))
            box.chartfs("unmount", box.work)
            mount = box.mount()
            lookup[count].append(timed((paths[count] / "Chart.yaml").stat))
            memory[count].append(mount.usage().memory)
            mount.stop()

    def figures(count):
        return (f"start {duration(median(start[count]))}, "
                f"lookup {duration(median(lookup[count]))}, "
                f"idle {size(median(memory[count]))}")

    yield Result(f"{many:,} cached charts", figures(many),
                 f"{few} charts: {figures(few)}",
                 "the same times, within 25%; under 30 MiB",
                 median(memory[many]) < 30 * MIB and all(
                     median(times[many]) <= NOISE * median(times[few])
                     for times in (start, lookup)))


def chart_home(options):
    """The chart has 200 templates. Every kustomization declares it, and has
    been opened before the builds; median of 9."""
    one, many = 1, options.scaled(2000)
    chart = Chart(files={f"templates/{number}.yaml": ""
                         for number in range(199)})

    def builder(box, repo, count):
        for number in range(count):
            app = write_tree(box.work / str(number), {"values.yaml": {"a": 1}})
            kustomization(app, chart.entry(repo.url, valuesFile="values.yaml"),
                          helmGlobals={"chartHome": "../charts"})
        mount = box.mount(box.work, "--exclusive")
        for number in range(count):
            (mount / f"{number}/kustomization.yaml").read_text()
        assert chart.stamp in box.build(mount / "0").stdout
        return lambda: timed(box.build, mount / "0")

    with Sandbox() as alone, Sandbox() as crowded, Repository(chart) as repo:
        times = interleave(9, one=builder(alone, repo, one),
                           many=builder(crowded, repo, many))
        assert not any(request.from_helm for request in repo.requests)

    yield Result(f"One build among {many:,} kustomizations on one `chartHome`",
                 duration(times["many"]), f"alone {duration(times['one'])}",
                 "the same, within 25%; under 2 s",
                 times["many"] <= min(NOISE * times["one"], 2))


def recovery(options):
    """From kill -9 of the filesystem process to the next file created; the
    worst of 20."""
    names = map(str, itertools.count())

    def crash():
        os.kill(mount.server, signal.SIGKILL)
        while error_of((mount / next(names)).touch):
            pass

    with Sandbox() as box:
        mount = box.mount(box.work, "--exclusive")
        mount.wait_for_log("serving")
        times = []
        for number in range(options.scaled(20)):
            times.append(timed(crash))
            wait_until(lambda: mount.log.count(" again") > number, "a restart")
    yield Result("Recovery from a crash", duration(max(times)), "",
                 "within 2 s", max(times) < 2)
