"""A real Argo CD repo-server rendering many applications."""

import collections
from concurrent.futures import ThreadPoolExecutor

from support import (Chart, RepoServer, Repository, Sandbox, find_tools,
                     kustomization, write_tree)

from measure import Result, duration, timed, turns

IN_FLIGHT = 8

# The usual workaround: one pull at a time, and none if the chart is there.
WRAPPER = """\
#!/bin/sh
test "$1" = pull || exec {helm} "$@"
exec 9>{lock}
flock 9
test -d "$4" || exec {helm} "$@"
"""


def start_flock_server(box):
    wrapper = write_tree(box.directory("wrapper"), {"helm": WRAPPER.format(
        helm=find_tools().helm, lock=box.tmp / "lock")})
    (wrapper / "helm").chmod(0o755)
    return RepoServer(box, box.directory("flock"),
                      env={"PATH": f"{wrapper}:{box.env['PATH']}"})


def start_servers(box):
    return {
        "chartfs": RepoServer(box, box.mount(box.work, "--exclusive").path),
        "plain": RepoServer(box, box.directory("plain"),
                            "--parallelismlimit=1"),
        "flock": start_flock_server(box),
    }


def commit(git, repo, applications, number, bumped):
    charts = [Chart(f"chart{n}", "2.0.0" if bumped and n == 0 else "1.0.0")
              for n in range(10)]
    for chart in charts:
        kustomization(git.path / chart.name, repo.add(chart).entry(repo.url))
    for n in range(applications):
        kustomization(git.path / f"app{n}", nameSuffix=f"-{number}",
                      resources=[f"../{charts[n % 10].name}"])
    return git.commit(), [charts[n % 10].stamp for n in range(applications)]


def render_all(server, url, revision, stamps):
    """Returns how many renders failed or held the wrong chart."""
    def fails(number):
        render = server.start_render(url, f"app{number}", revision)
        return stamps[number] not in render.wait(None).stdout

    with ThreadPoolExecutor(IN_FLIGHT) as pool:
        return sum(pool.map(fails, range(len(stamps))))


def repo_server(options):
    """The applications share 10 generated charts of one template. Each commit
    changes them all, and one bumps a chart. After each commit every server
    renders all of them, 8 at a time; the plain one runs with parallelism 1.
    The origin takes 50 ms a request. Times are totals."""
    applications, commits = options.scaled(100), options.commits
    seconds, requests, failed = (collections.Counter() for _ in range(3))
    with Sandbox() as box, Repository(latency=0.05) as repo:
        git = box.git(box.directory("gitops"))
        revisions = [commit(git, repo, applications, n, 2 * n >= commits)
                     for n in range(commits)]
        servers = start_servers(box)
        for turn, name in enumerate(turns(servers, commits)):
            revision = revisions[turn // len(servers)]
            repo.requests.clear()
            seconds[name] += timed(lambda: failed.update(
                {name: render_all(servers[name], git.url, *revision)}))
            requests[name] += repo.count()

    def figures(name):
        return (f"{duration(seconds[name])}, {requests[name]} requests, "
                f"{failed[name]} failed")

    for peer, label in ("plain", "plain"), ("flock", "flock round helm"):
        speedup = seconds[peer] / seconds["chartfs"]
        share = requests["chartfs"] / requests[peer]
        yield Result(
            f"Repo-server, {applications} applications, {commits} commits",
            f"{figures('chartfs')} ({speedup:.1f}x faster, {share:.1%})",
            f"{label} {figures(peer)}", "2x faster, 1% of the requests",
            speedup >= 2 and share <= 0.01 and not failed["chartfs"])
