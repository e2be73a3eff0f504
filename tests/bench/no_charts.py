"""What the mount costs a repo-server whose applications have no chart."""

from concurrent.futures import ThreadPoolExecutor

from support import RepoServer, Sandbox

from measure import Ratio, Result, median_of, sample, timed

IN_FLIGHT = 8
FILES_EACH = 30


def config_map(name, commit):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name},
            "data": {"commit": str(commit), "filler": "x" * 500}}


def commit_applications(git, applications, number):
    """Half are plain directories, and half kustomizations."""
    files = {}
    for app in range(applications):
        names = [f"part{n // 10}/map{n}.yaml" if app % 2 else f"map{n}.yaml"
                 for n in range(FILES_EACH)]
        for n, name in enumerate(names):
            files[f"app{app}/{name}"] = config_map(f"map{n}",
                                                   number if n == 0 else 0)
        if app % 2:
            files[f"app{app}/kustomization.yaml"] = {"resources": names}
    return git.commit(files)


def render_all(server, url, revision, applications):
    def render(app):
        assert len(server.render(url, f"app{app}", revision)) == FILES_EACH

    with ThreadPoolExecutor(IN_FLIGHT) as pool:
        list(pool.map(render, range(applications)))


def no_charts(options):
    """Each application has 30 files; half are plain directories, and half are
    kustomizations with 10 files to a folder. Each commit changes one file of
    each. After it, each server renders them all, 8 at a time. Median of 5
    commits, after one that clones, with --exclusive."""
    applications, commits = options.scaled(100), options.scaled(5)
    with Sandbox() as box:
        git = box.git(box.directory("gitops"))
        revisions = [commit_applications(git, applications, number)
                     for number in range(commits + 1)]
        mount = box.mount(box.work, "--exclusive")

        def renderer(tmpdir):
            server, left = RepoServer(box, tmpdir), iter(revisions)
            render_all(server, git.url, next(left), applications)
            return lambda: timed(render_all, server, git.url, next(left),
                                 applications)

        servers = {"plain": renderer(box.directory("plain")),
                   "chartfs": renderer(mount.path)}
        before = mount.requests()
        times = sample(commits, **servers)
        requests = (mount.requests() - before) / commits / applications

    ratio = Ratio(times["chartfs"], times["plain"])
    yield Result(
        f"Repo-server, no charts, {applications * FILES_EACH:,} files",
        f"{median_of(times['chartfs'])}, {ratio}, "
        f"{requests:,.0f} FUSE requests a render",
        f"plain {median_of(times['plain'])}", "at most 1.1x",
        ratio.median <= 1.1)
