"""The stand-in's start-up, and its render cache."""

import os
import shutil
import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

from support import (RepoServer, Repository, Sandbox, find_tools, kustomization,
                     write_tree)
from support.host import publish
from support.renders import TRIAL_GAP
from support.tools import STAND_IN

from measure import (Ratio, Result, duration, median_of, quartiles, sample,
                     timed)
from renders import IN_FLIGHT, start_flock_server
from workloads import ten_charts


def start_standin_server(box, name, tmpdir):
    return RepoServer(box, tmpdir, env={
        "PATH": f"{publish(helm=STAND_IN)}:{box.env['PATH']}",
        "CHARTFS_CACHE": box.directory(f"cache-{name}", 0o777)})


def commit(git, url, applications, number):
    charts = ten_charts()
    for n, chart in enumerate(charts):
        values = {"podAnnotations": {"changed": str(n <= number)}}
        kustomization(git.path / chart.name,
                      chart.entry(url, valuesInline=values))
    for n in range(applications):
        kustomization(git.path / f"app{n}", nameSuffix=f"-{number}",
                      resources=[f"../{charts[n % len(charts)].name}"])
    return git.commit()


def render_cache(options):
    """The applications are overlays of 10 bases, each with one chart. Of the
    real charts, two can never be kept, and the rest but one use tpl. Each
    commit changes every application, and the values of one base. After it,
    each server renders them all, 8 at a time, and must give the same
    manifests. The caches start empty, and one hit in 100 is checked. The
    origin takes 50 ms a request. Times are totals, and the spread is over the
    commits."""
    applications, commits = options.scaled(100), options.commits
    with Sandbox() as box, Repository(*ten_charts(), latency=0.05) as repo:
        box.configure(renders=True)
        git = box.git(box.directory("gitops"))
        revisions = [commit(git, repo.url, applications, number)
                     for number in range(commits)]
        replies = {}

        def renderer(server):
            left = iter(revisions)

            def render(revision, app):
                reply = server.start_render(git.url, f"app{app}", revision)
                found = server.manifests(reply)
                assert found and replies.setdefault((revision, app),
                                                    found) == found

            def render_all():
                with ThreadPoolExecutor(IN_FLIGHT) as pool:
                    list(pool.map(render, [next(left)] * applications,
                                  range(applications)))

            return lambda: timed(render_all)

        mount = box.mount(box.work, "--exclusive")
        times = sample(
            commits, flock=renderer(start_flock_server(box)),
            mount=renderer(start_standin_server(box, "mount", mount.path)),
            alone=renderer(start_standin_server(box, "alone",
                                                box.directory("alone"))))

    for name, label, goal in [("mount", "on the mount", 2),
                              ("alone", "alone", 2.5)]:
        speedup = sum(times["flock"]) / sum(times[name])
        yield Result(
            f"Repo-server, {applications} applications, {commits} commits: "
            f"the stand-in with renders, {label}",
            f"{duration(sum(times[name]))}, {speedup:.2f}x faster; by commit "
            f"{Ratio(times['flock'], times[name])}",
            f"flock round helm {duration(sum(times['flock']))}",
            f"{goal}x faster", speedup >= goal)


def runner(box, *command, **variables):
    """Times a command with none of a Process's own costs."""
    env = {name: os.fspath(value)
           for name, value in (box.env | variables).items()}
    return lambda: timed(subprocess.run, command, env=env, check=True,
                         stdout=subprocess.DEVNULL)


def repeated(options):
    """The chart is the first of the ten, unpacked. Median of 101 runs, after
    those that fill the cache, with no checks."""
    chart = ten_charts()[0]
    with Sandbox() as box:
        box.configure(renders=True, render_check=0)
        write_tree(box.work, {chart.filename: chart.archive})
        shutil.unpack_archive(box.work / chart.filename, box.work, "gztar")
        line = ["template", "web", box.work / chart.name]
        standin = runner(box, STAND_IN, *line)
        standin()
        time.sleep(TRIAL_GAP)
        standin()
        assert box.run(STAND_IN, *line).stdout == box.helm(*line).stdout
        times = sample(options.scaled(101), chartfs=standin,
                       helm=runner(box, find_tools().helm, *line))

    ratio = Ratio(times["helm"], times["chartfs"])
    yield Result(f"A repeated `helm template` of {chart.name}",
                 f"{median_of(times['chartfs'])}, {ratio} faster",
                 f"helm {median_of(times['helm'])}", "10x faster",
                 ratio.median >= 10)


def passing_on(options):
    """The command is `helm template` of a chart on disk, with renders off.
    `true` plays helm, whose own time varies by more than is measured here.
    Median of 301 differences."""
    with Sandbox() as box:
        true = shutil.which("true")
        line = ["template", "web", box.work]
        times = sample(options.scaled(301), alone=runner(box, true, *line),
                       chartfs=runner(box, STAND_IN, *line, CHARTFS_HELM=true))

    extra = [one - other for one, other in zip(times["chartfs"], times["alone"])]
    low, _, high = quartiles(extra)
    yield Result("The stand-in passing a command on",
                 f"{median_of(extra)} more ({duration(low)} to {duration(high)})",
                 f"directly {median_of(times['alone'])}", "at most 3 ms more",
                 statistics.median(extra) <= 0.003)
