"""A real Argo CD repo-server rendering cached applications in an outage."""

import time

from support import Chart, Gate, RepoServer, Repository, Sandbox, kustomization

from measure import Result, duration, timed
from renders import render_all

TTL = 1


def commit(git, repo, charts, applications, version, number):
    for chart in charts:
        kustomization(git.path / chart.name,
                      chart.entry(repo.url, version=version))
    used = [charts[n % len(charts)] for n in range(applications)]
    for n, chart in enumerate(used):
        kustomization(git.path / f"app{n}", nameSuffix=f"-{number}",
                      resources=[f"../{chart.name}"])
    return git.commit(), [chart.stamp for chart in used]


def compare(applications, version):
    """The seconds with the origin up and hanging, and the latter's requests."""
    with Sandbox() as box, Repository(latency=0.05) as repo:
        box.configure(index_ttl=f"{TTL}s", pinned_ttl=f"{TTL}s")
        charts = [repo.add(Chart(f"chart{n}")) for n in range(10)]
        git = box.git(box.directory("gitops"))
        revisions = [commit(git, repo, charts, applications, version, number)
                     for number in range(3)]
        server = RepoServer(box, box.mount(box.work, "--exclusive").path)

        def render(revision):
            assert not render_all(server, git.url, *revision), "a render failed"

        def measure(revision):
            time.sleep(2 * TTL)
            repo.requests.clear()
            seconds = timed(render, revision)
            assert repo.requests, "the origin was not wanted"
            return seconds

        render(revisions[0])
        up = measure(revisions[1])
        repo.fault("*", Gate())
        return up, measure(revisions[2]), repo.count()


def hanging_origin(options):
    """The applications share 10 cached charts, and both TTLs, of 1 s, have
    expired. One commit is rendered, 8 at a time, with the origin answering in
    50 ms. The next is rendered with the origin accepting requests and never
    answering. That time includes the wait that discovers the outage."""
    applications = options.scaled(100)
    for label, version in ("pinned", "1.0.0"), ("ranges", "1.x"):
        up, hanging, requests = compare(applications, version)
        yield Result(
            f"Repo-server, {applications} applications, origin hanging, {label}",
            f"{duration(hanging)} ({hanging / up:.2f}x), {requests} requests",
            f"origin up {duration(up)}", "1.2x", hanging <= 1.2 * up)
