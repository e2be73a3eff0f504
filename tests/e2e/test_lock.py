"""chartfs lock, and the builds that obey what it writes."""

import codecs
import json
import shutil

import pytest

from support import (Chart, assert_secret_is_kept, find_program,
                     kustomization, wait_until, write_tree)
from support.gitservers import GitHttp
from support.servers import Registry

LOGIN = "deploy", "pa55-w0rd"
ROUTES = ["mount", "stand-in"]
MOSTLY_MOUNT = ["mount", pytest.param("stand-in", marks=pytest.mark.soak)]


def lock(sandbox, *arguments, root=None, **options):
    return sandbox.chartfs("lock", *arguments, cwd=root or sandbox.work,
                           **options)


def entries(root):
    return [line for line in (root / "chartfs.lock").read_text().splitlines()
            if line and not line.startswith(("#", "format"))]


def line_of(chart, url, wanted):
    return (f'{chart.name} {url} "{wanted}" {chart.version} '
            f"sha256:{chart.digest}")


def declare(root, url, wanted="^1", name="demo"):
    """A kustomization and an umbrella, which both need the chart."""
    chart = Chart(name)
    kustomization(root / f"{name}-base", chart.entry(url, version=wanted))
    Chart("umbrella", dependencies=[chart.dependency(url, version=wanted)]
          ).write(root / f"{name}-umbrella")


def republish(repo, chart, marker="swapped"):
    """Replaces the archive, and the index's digest with it."""
    repo.remove(chart)
    return repo.add(Chart(chart.name, chart.version, marker))


def asked_by_helm(repo):
    return [request.path for request in repo.requests if request.from_helm]


class Replica:
    """A clone of the work tree with a cache of its own, on either route."""

    def __init__(self, sandbox, name, route):
        self.sandbox = sandbox
        self.route = route
        self.env = {"CHARTFS_CACHE": sandbox.root / f"cache-{name}"}
        place = sandbox.directory(name)
        self.mount = (sandbox.mount(place, env=self.env) if route == "mount"
                      else None)
        self.path = place / "clone"
        sandbox.run("git", "clone", "-q", sandbox.work, self.path)

    def git(self, *arguments):
        return self.sandbox.run("git", "-C", self.path, *arguments).stdout

    def chartfs(self, *arguments, **options):
        return self.sandbox.chartfs(*arguments, cwd=self.path, env=self.env,
                                    **options)

    def render(self, name="demo"):
        """The finished builds of what declare() has written."""
        options = {"env": self.env, "status": None}
        base, umbrella = (self.path / f"{name}-{kind}"
                          for kind in ("base", "umbrella"))
        self.git("clean", "-ffdxq")
        if self.mount:
            return [self.sandbox.build(base, **options),
                    self.sandbox.helm("template", umbrella, **options)]
        return [self.sandbox.build(base, "--helm-command", "chartfs-helm",
                                   **options),
                self.sandbox.run(
                    "sh", "-c", 'chartfs-helm dependency build "$0" >&2 && '
                    'chartfs-helm template "$0"', umbrella, **options)]

    def assert_renders(self, chart):
        results = self.render(chart.name)
        for result in results:
            assert chart.stamp in result.stdout, result.stderr
        return [result.stdout for result in results]

    def assert_refused(self, reason):
        for result in self.render():
            assert (result.returncode, result.stdout) == (1, "")
            assert reason in result.stderr
        assert not self.git("status", "--porcelain", "--ignored")


@pytest.fixture
def locked(sandbox, repo):
    """demo 1.0.0, to which a commit in the work tree has locked ^1."""
    chart = repo.add(Chart())
    declare(sandbox.work, repo.url)
    git = sandbox.git()
    lock(sandbox)
    git.commit()
    return chart


def test_it_locks_every_kind_of_declaration(sandbox, repo):
    registry = Registry(sandbox)
    sandbox.configure(registry.section)
    charts = {name: repo.add(Chart(name, "1.2.0"))
              for name in ("demo", "argo", "flux", "file")}
    in_registry = registry.add(Chart("oci", "2.0.0+b1"))
    sandbox.git()
    declare(sandbox.work, repo.url + "/", ">=1 <2")
    kustomization(sandbox.work / "oci",
                  in_registry.entry(registry.url, version="2.x"))
    write_tree(sandbox.work, {
        "application.yaml": {
            "apiVersion": "argoproj.io/v1alpha1", "kind": "Application",
            "spec": {"source": {"repoURL": repo.url, "chart": "argo",
                                "targetRevision": "1.*"}}},
        "flux/source.yaml": {
            "apiVersion": "source.toolkit.fluxcd.io/v1",
            "kind": "HelmRepository", "metadata": {"name": "charts"},
            "spec": {"url": repo.url}},
        "flux/release.yaml": {
            "apiVersion": "helm.toolkit.fluxcd.io/v2", "kind": "HelmRelease",
            "metadata": {"name": "flux"},
            "spec": {"chart": {"spec": {
                "chart": "flux", "version": "~1.2", "sourceRef": {
                    "kind": "HelmRepository", "name": "charts"}}}}},
        "helmfile.yaml": {
            "repositories": [{"name": "named", "url": repo.url}],
            "releases": [{"name": "file", "chart": "named/file"}]}})

    assert lock(sandbox, root=sandbox.work / "flux").stdout.count("Added") == 5
    assert entries(sandbox.work) == [
        line_of(charts["argo"], repo.url, "1.*"),
        line_of(charts["demo"], repo.url, ">=1 <2"),
        line_of(charts["file"], repo.url, ""),
        line_of(charts["flux"], repo.url, "~1.2"),
        line_of(in_registry, registry.url, "2.x")]

    for name in charts:
        repo.add(Chart(name, "1.2.1"))
    registry.add(Chart("oci", "2.1.0"))
    before = (sandbox.work / "chartfs.lock").stat()
    requests = len(repo.requests), len(registry.requests())
    for arguments in [], ["--check"]:
        assert lock(sandbox, *arguments).stdout == (
            "chartfs.lock is up to date.\n")
    assert (sandbox.work / "chartfs.lock").stat()[1::7] == before[1::7]
    assert (len(repo.requests), len(registry.requests())) == requests

    # Each kind obeys it, from an empty cache.
    report = json.loads(sandbox.chartfs(
        "explain", "--json", sandbox.work,
        env={"CHARTFS_CACHE": sandbox.root / "empty"}).stdout)["charts"]
    assert len(report) == 6
    for chart in report:
        assert chart["resolved"] == chart["locked"] in ("1.2.0", "2.0.0+b1")
        assert chart["digest"] == chart["locked_to"]
    rendered = sandbox.chartfs(
        "run", "--stand-in", find_program("helmfile"), "template",
        cwd=sandbox.work)
    assert charts["file"].stamp in rendered.stdout


def test_update_moves_the_named_entries(sandbox, repo, locked):
    other = repo.add(Chart("other"))
    declare(sandbox.work, repo.url, name="other")
    lock(sandbox)
    newer, newer_other = (repo.add(Chart(name, "1.1.0"))
                          for name in ("demo", "other"))

    assert lock(sandbox, "--update", "demo").stdout == (
        f'Updated demo "^1" from {repo.url}\n'
        f"  old 1.0.0 sha256:{locked.digest}\n"
        f"  new 1.1.0 sha256:{newer.digest}\n")
    expected = [line_of(newer, repo.url, "^1"), line_of(other, repo.url, "^1")]
    assert entries(sandbox.work) == expected
    assert "a chart called dmeo" in lock(sandbox, "--update", "dmeo",
                                         status=1).stderr

    repo.stop()
    assert "is unchanged" in lock(sandbox, "--update", status=1).stderr
    assert entries(sandbox.work) == expected
    repo.start()
    shutil.rmtree(sandbox.cache / "health")
    [change] = json.loads(lock(sandbox, "--update", "--json").stdout)["changes"]
    assert change["new"] == {"locked": "1.1.0",
                             "locked_to": f"sha256:{newer_other.digest}"}


def test_check_tells_where_they_disagree(sandbox, repo, locked):
    repo.add(Chart("demo", "2.0.0"))
    declare(sandbox.work, repo.url, "^2")
    repo.requests.clear()

    errors = lock(sandbox, "--check", status=1).stderr
    assert "demo-base/kustomization.yaml:2: demo ^2 from" in errors
    assert 'chartfs.lock:5: no manifest declares demo "^1"' in errors
    assert not repo.requests and not sandbox.git().status().count(".lock")

    changes = lock(sandbox).stdout
    assert 'Removed demo "^1"' in changes and 'Added demo "^2"' in changes
    lock(sandbox, "--check")
    (sandbox.work / "chartfs.lock").unlink()
    lock(sandbox, "--check", status=1)


def test_a_path_limits_what_is_added(sandbox, repo, locked):
    for name in "other", "third":
        repo.add(Chart(name))
        declare(sandbox.work, repo.url, name=name)
    lock(sandbox, "other-base")
    assert [line.split()[0] for line in entries(sandbox.work)] == [
        "demo", "other"]
    lock(sandbox, "--check", "other-base")
    lock(sandbox, "--check", status=1)


def test_a_second_spelling_cannot_lock_other_bytes(sandbox, repo, locked):
    swapped = republish(repo, locked)
    kustomization(sandbox.work / "second", locked.entry(repo.url, version="~1"))
    assert "lock --update demo" in lock(sandbox, status=1).stderr

    # The very version that a range came to takes its digest.
    kustomization(sandbox.work / "second", locked.entry(repo.url))
    lock(sandbox)
    assert entries(sandbox.work) == [line_of(locked, repo.url, wanted)
                                     for wanted in ("1.0.0", "^1")]
    lock(sandbox, "--update")
    assert entries(sandbox.work) == [line_of(swapped, repo.url, wanted)
                                     for wanted in ("1.0.0", "^1")]


def test_what_cannot_be_locked_is_named(sandbox, repo, locked):
    gone = Chart("gone")
    gone.write(sandbox.work / "vendored/charts/gone-1.0.0/gone")
    kustomization(sandbox.work / "vendored", gone.entry(repo.url))
    kustomization(sandbox.work / "plugin", gone.entry("s3://bucket"))
    kustomization(sandbox.git(sandbox.work / "module").path,
                  locked.entry(repo.url, version="1.x"))

    for arguments in [], ["--check"]:
        warnings = lock(sandbox, *arguments).stderr
        for place in "vendored", "plugin", "module":
            assert f"{place}/kustomization.yaml:2: " in warnings
        assert warnings.count("is not locked") == 3
    assert entries(sandbox.work) == [line_of(locked, repo.url, "^1")]


def test_check_fails_on_what_a_mount_leaves_to_kustomize(sandbox, repo, locked):
    for field, reason in (
            ({"helmGlobals": {"chartHome": "/charts"}}, "outside the work"),
            ({"generators": ["absent.yaml"]}, "absent.yaml")):
        write_tree(sandbox.work / "second", {"kustomization.yaml": {
            "helmCharts": [locked.entry(repo.url, version="^1")], **field}})
        assert reason in lock(sandbox, "--check", status=1).stderr


def test_branches_that_move_neighbours_merge(sandbox, repo, locked):
    repo.add(Chart("other"))
    declare(sandbox.work, repo.url, name="other")
    git = sandbox.git()
    lock(sandbox)
    start = git.commit()
    newer = [repo.add(Chart(name, "1.1.0")) for name in ("demo", "other")]
    for chart in newer:
        git("checkout", "-qb", chart.name, start)
        lock(sandbox, "--update", chart.name)
        git.commit()
    git("merge", "-q", "demo", "-m", "Merge")
    assert entries(sandbox.work) == [line_of(chart, repo.url, "^1")
                                     for chart in newer]


@pytest.mark.parametrize("route", ROUTES)
def test_replicas_agree_while_versions_are_published(sandbox, repo, locked,
                                                     route):
    sandbox.configure(index_ttl="0s", pinned_ttl="0s")
    first = Replica(sandbox, "first", route)
    expected = first.assert_renders(locked)
    repo.add(Chart("demo", "1.1.0"))
    second = Replica(sandbox, "second", route)
    assert second.assert_renders(locked) == expected

    newest = repo.add(Chart("demo", "1.2.0"))
    first.chartfs("refresh", "demo")
    repo.requests.clear()
    assert first.assert_renders(locked) == expected
    assert not repo.requests

    lock(sandbox, "--update")
    sandbox.git().commit()
    first.git("pull", "-q")
    first.assert_renders(newest)
    assert not asked_by_helm(repo)


@pytest.mark.parametrize("route", MOSTLY_MOUNT)
def test_a_swapped_archive_fails_unless_the_right_one_is_cached(
        sandbox, repo, locked, route):
    warm = Replica(sandbox, "warm", route)
    warm.assert_renders(locked)
    swapped = republish(repo, locked)

    cold = Replica(sandbox, "cold", route)
    cold.assert_refused(f"has the digest sha256:{swapped.digest}, but "
                        f"chartfs.lock has sha256:{locked.digest}")
    assert "lock --update demo" in cold.chartfs("explain", status=1).stdout
    cold.chartfs("vendor", status=1)
    assert not cold.git("status", "--porcelain")
    assert not asked_by_helm(repo)

    # A tree without a lock follows the origin, through the same cache.
    unlocked = kustomization(sandbox.directory("unlocked"),
                             locked.entry(repo.url))
    warm.chartfs("refresh", "demo")
    for _ in range(2):
        assert swapped.digest in warm.chartfs("explain", unlocked).stdout
        repo.requests.clear()
        warm.assert_renders(locked)
        assert not repo.requests


@pytest.mark.parametrize("route", MOSTLY_MOUNT)
def test_a_chart_that_the_lock_lacks_builds_with_a_warning(sandbox, repo,
                                                           locked, route):
    other = repo.add(Chart("other"))
    declare(sandbox.work, repo.url, name="other")
    sandbox.git().commit()
    replica = Replica(sandbox, "replica", route)
    warnings = replica.env["CHARTFS_WARNINGS"] = sandbox.root / "warnings"

    replica.assert_renders(other)
    warning = f"other ^1 from {repo.url} is not in chartfs.lock"
    log = replica.mount.log if replica.mount else warnings.read_text()
    assert log.count(warning) == 2
    assert warning in replica.chartfs("fetch").stderr


@pytest.mark.parametrize("route", ROUTES)
def test_a_lock_that_cannot_be_read_fails_builds(sandbox, repo, locked, route):
    replica = Replica(sandbox, "replica", route)
    replica.assert_renders(locked)
    text = (replica.path / "chartfs.lock").read_text()
    write_tree(replica.path, {"chartfs.lock": text + "<<<<<<< HEAD\n"})
    replica.git("commit", "-qam", "Merge badly")
    replica.assert_refused("chartfs.lock:6: a merge conflict")

    write_tree(replica.path, {"chartfs.lock": codecs.BOM_UTF8 + text.replace(
        "\n", "\r\n").encode()})
    repo.add(Chart("demo", "1.1.0"))
    replica.chartfs("refresh", "demo")
    replica.assert_renders(locked)
    replica.chartfs("lock", "--check")


@pytest.mark.parametrize("route", ROUTES)
def test_a_link_to_nothing_is_a_lock_that_cannot_be_read(sandbox, locked,
                                                         route):
    git = sandbox.git()
    git("mv", "chartfs.lock", "shared.lock")
    (sandbox.work / "chartfs.lock").symlink_to("shared.lock")
    git.commit()
    replica = Replica(sandbox, "replica", route)
    replica.assert_renders(locked)

    replica.git("rm", "-q", "shared.lock")
    replica.git("commit", "-qm", "Lose the lock")
    replica.assert_refused("chartfs.lock")
    for command in "lock", "fetch":
        assert "chartfs.lock" in replica.chartfs(command, status=1).stderr


@pytest.mark.parametrize("old, new, fault", [
    ("format 1", "format 2", "3: format 2 needs a later release"),
    ("format 1\n", "", '4: a lock starts with the line "format 1"'),
    ("\ndemo", "\n=======\ndemo", "5: a merge conflict"),
    ('"^1"', '"^1', "5: a quote is not closed"),
    ('"^1"', '"^2"', '5: version "1.0.0" does not satisfy "^2"'),
    ('"^1" ', "", "5: an entry has 5 words, and this line has 4"),
    ("sha256:", "sha256:0", "5: the last word is not sha256:"),
    ("http://", "", "5: the source is not"),
    ("\ndemo", "\n+ demo", '5: a line with "+" must follow a chart from git'),
    ("\ndemo", '\ndemo URL "" 1.0.0 sha256:' + "0" * 64 + "\ndemo",
     "6: demo is locked to 1.0.0 sha256:"),
])
def test_a_fault_in_the_lock_is_named_by_its_line(sandbox, repo, locked, old,
                                                  new, fault):
    path = sandbox.work / "chartfs.lock"
    text = path.read_text().replace(old, new.replace("URL", repo.url))
    path.write_text(text)
    for command in "lock", "fetch":
        assert f"chartfs.lock:{fault}" in sandbox.chartfs(
            command, cwd=sandbox.work, status=1).stderr
    assert path.read_text() == text


def test_a_digest_opens_no_private_chart(sandbox, repo, new_repo):
    secret = Chart(marker="secret")
    private = new_repo(secret, auth=LOGIN)
    url = private.url.replace("//", "//{}:{}@".format(*LOGIN))
    kustomization(sandbox.git().path, secret.entry(url))
    lock(sandbox)
    sandbox.chartfs("fetch", sandbox.work)
    assert entries(sandbox.work) == [line_of(secret, private.url, "1.0.0")]

    # Neither without the login, nor in the name of a public chart.
    repo.add(Chart())
    text = (sandbox.work / "chartfs.lock").read_text()
    for source, reason in (private.url, "401"), (repo.url, "has the digest"):
        other = kustomization(sandbox.directory("other"), secret.entry(source))
        sandbox.chartfs("fetch", other, status=None)
        write_tree(other, {"chartfs.lock": text.replace(private.url, source)})
        assert reason in sandbox.chartfs("fetch", other, status=1).stderr
        (other / "chartfs.lock").unlink()
    assert_secret_is_kept(sandbox, LOGIN[1])


def test_a_chart_from_git_keeps_its_commit_and_dependencies(sandbox, repo):
    part = repo.add(Chart("part"))
    root = sandbox.directory("repositories")
    source = sandbox.git(root / "charts")
    dependencies = [part.dependency(repo.url, version="^1")]
    chart = Chart(dependencies=dependencies)
    chart.write(source.path / "demo")
    commit = source.commit()

    with GitHttp(sandbox, root) as server:
        url = f"git+{server.url}/charts@demo?ref=main"
        declare(sandbox.work, url)
        git = sandbox.git()
        lock(sandbox)
        git.commit()
        assert entries(sandbox.work) == [
            f'demo {url} "^1" 1.0.0 commit:{commit}',
            "  + " + line_of(part, repo.url, "^1")]

        Chart(marker="moved", dependencies=dependencies).write(
            source.path / "demo")
        moved = source.commit()
        newer = repo.add(Chart("part", "1.1.0"))
        sandbox.configure(index_ttl="0s")
        replica = Replica(sandbox, "replica", "mount")
        for _ in range(2):
            server.requests.clear()
            repo.requests.clear()
            for output in replica.assert_renders(chart):
                assert part.stamp in output
        assert not server.requests and not repo.requests

        lock(sandbox, "--update")
        assert entries(sandbox.work) == [
            f'demo {url} "^1" 1.0.0 commit:{moved}',
            "  + " + line_of(newer, repo.url, "^1")]


def test_archives_that_helm_has_downloaded_are_checked(sandbox, repo, locked,
                                                       mount):
    umbrella = mount() / "demo-umbrella"
    sandbox.helm("dependency", "update", umbrella)
    for helm in "helm", "chartfs-helm":
        assert locked.stamp in sandbox.run(helm, "template", umbrella).stdout
    lock(sandbox, "--check")

    republish(repo, locked)
    sandbox.helm("dependency", "update", umbrella)
    reason = "demo-umbrella/charts/demo-1.0.0.tgz has the digest"
    assert reason in sandbox.helm("template", umbrella, status=1).stderr
    sandbox.mounts[0].stop()
    for command in (["chartfs-helm", "template"], ["chartfs", "fetch"],
                    ["chartfs", "lock", "--check"]):
        assert reason in sandbox.run(*command, umbrella, status=1).stderr

    sandbox.run("chartfs-helm", "dependency", "update", umbrella)
    assert locked.stamp in sandbox.run("chartfs-helm", "template",
                                       umbrella).stdout


def test_archives_in_a_local_dependency_are_checked(sandbox, repo, locked,
                                                    mount):
    Chart("top", dependencies=[
        Chart("umbrella").dependency("file://../demo-umbrella")]).write(
            sandbox.work / "top")
    work = mount()
    sandbox.helm("dependency", "update", work / "demo-umbrella")
    assert locked.stamp in sandbox.helm("template", work / "top").stdout

    republish(repo, locked)
    sandbox.helm("dependency", "update", work / "demo-umbrella")
    reason = "demo-umbrella/charts/demo-1.0.0.tgz has the digest"
    assert reason in sandbox.helm("template", work / "top", status=1).stderr
    work.stop()
    sandbox.run("chartfs-helm", "dependency", "build", sandbox.work / "top")
    assert reason in sandbox.run("chartfs-helm", "template",
                                 sandbox.work / "top", status=1).stderr


def test_a_chart_lock_does_not_move_a_locked_range(sandbox, repo, locked,
                                                   mount):
    newer = repo.add(Chart("demo", "1.1.0"))
    umbrella = mount() / "demo-umbrella"
    sandbox.helm("repo", "add", "named", repo.url)
    sandbox.helm("dependency", "build", umbrella)
    reason = 'Chart.lock has demo 1.1.0, but chartfs.lock has 1.0.0 for "^1"'

    def assert_refused(*command):
        result = sandbox.run(*command, umbrella, status=1)
        assert reason in result.stderr.replace("'", '"') and not result.stdout

    assert_refused("helm", "template")
    assert_refused("chartfs-helm", "template")
    (umbrella / "charts" / newer.filename).unlink()
    assert_refused("helm", "template")
    assert_refused("chartfs-helm", "dependency", "build")

    lock(sandbox)
    assert newer.stamp in sandbox.helm("template", umbrella).stdout


def test_a_copy_that_helmfile_patches_is_locked(sandbox, repo, locked):
    sandbox.configure(index_ttl="0s")
    repo.add(Chart("demo", "1.1.0"))
    write_tree(sandbox.work, {"helmfile.yaml": {"releases": [{
        "name": "patched", "chart": "./demo-umbrella",
        "transformers": [{
            "apiVersion": "builtin", "kind": "LabelTransformer",
            "metadata": {"name": "labels"}, "labels": {"patched": "yes"},
            "fieldSpecs": [{"path": "metadata/labels", "create": True}]}]}]}})
    rendered = sandbox.run(find_program("helmfile"), "--helm-binary",
                           "chartfs-helm", "template", cwd=sandbox.work).stdout
    assert locked.stamp in rendered and "patched:" in rendered

    copy = shutil.copytree(sandbox.work / "demo-umbrella", sandbox.tmp / "copy")
    assert "is refused" in sandbox.run(
        "chartfs-helm", "dependency", "update", "--verify", copy,
        cwd=sandbox.work, status=1).stderr


def test_a_mount_below_the_lock_warns(sandbox, locked):
    below = sandbox.mount(sandbox.work / "demo-base")
    assert "chartfs.lock lies outside the mount" in below.log
    below.stop()
    assert "chartfs.lock" not in sandbox.mount(sandbox.work).log


def test_dependency_update_does_not_get_round_a_mount(sandbox, repo, locked,
                                                      mount):
    repo.add(Chart("demo", "1.1.0"))
    umbrella = mount() / "demo-umbrella"
    assert locked.stamp in sandbox.helm("template", "--dependency-update",
                                        umbrella).stdout
    assert not asked_by_helm(repo) and not sandbox.git().status()


@pytest.mark.parametrize("command", [
    "template demo --repo URL --version ^1",
    "template named/demo --version ^1",
    "show values named/demo --version 1.0.0",
    "pull named/demo --version ^1 --untar --untardir TMP",
    "dependency update --skip-refresh demo-umbrella",
    "pull named/demo --version ^1 --verify",
])
def test_each_command_of_the_stand_in_obeys(sandbox, repo, locked, command):
    republish(repo, locked)
    repo.add(Chart("demo", "1.1.0"))
    sandbox.helm("repo", "add", "named", repo.url)
    repo.requests.clear()
    result = sandbox.run(
        "chartfs-helm", *command.replace("URL", repo.url).replace(
            "TMP", str(sandbox.tmp)).split(),
        cwd=sandbox.work, env={"CHARTFS_CACHE": sandbox.root / "empty"},
        status=1)
    assert "is refused" in result.stderr and not result.stdout
    assert not asked_by_helm(repo)


def test_a_mirror_with_other_bytes_is_passed_over(sandbox, repo, new_repo,
                                                  locked):
    mirror = new_repo(Chart(marker="swapped"))
    sandbox.configure(f"[source {repo.url}]\nmirror = {mirror.url}\n")
    result = sandbox.chartfs("explain", sandbox.work / "demo-base",
                             env={"CHARTFS_CACHE": sandbox.root / "empty"})
    assert f"digest      sha256:{locked.digest}" in result.stdout
    assert mirror.downloads == 1 and "chartfs.lock has" in result.stderr


def test_a_tag_that_has_moved_fails(sandbox):
    registry = Registry(sandbox)
    sandbox.configure(registry.section)
    chart = registry.add(Chart())
    declare(sandbox.work, registry.url)
    git = sandbox.git()
    lock(sandbox)
    git.commit()

    registry.add(Chart(marker="swapped"))
    Replica(sandbox, "replica", "mount").assert_refused(
        f"chartfs.lock has sha256:{chart.digest}")
    assert "is refused" in sandbox.run(
        "chartfs-helm", "pull", f"{registry.url}/demo:1.0.0", "--plain-http",
        cwd=sandbox.work, env={"CHARTFS_CACHE": sandbox.root / "empty"},
        status=1).stderr


def test_a_copy_without_git_is_still_locked(sandbox, repo, locked):
    repo.add(Chart("demo", "1.1.0"))
    sandbox.configure(index_ttl="0s")
    shutil.rmtree(sandbox.work / ".git")
    base = sandbox.work / "demo-base"
    lock(sandbox, "--check", root=base)
    for here in sandbox.root, base:
        assert locked.stamp in sandbox.chartfs(
            "run", "kustomize", "build", "--enable-helm", base,
            cwd=here).stdout
    assert locked.stamp in sandbox.build(base, "--helm-command",
                                         "chartfs-helm").stdout


@pytest.mark.soak
def test_a_locked_tree_renders_offline_from_an_export(sandbox, repo, locked):
    repo.add(Chart("demo", "1.1.0"))
    sandbox.chartfs("export", sandbox.root / "charts.tar", sandbox.work)
    sandbox.configure(offline=True)
    replica = Replica(sandbox, "replica", "mount")
    replica.assert_refused("chartfs is offline")
    replica.chartfs("import", sandbox.root / "charts.tar")
    replica.assert_renders(locked)


@pytest.mark.production("blind")
def test_a_lock_and_a_refusal_survive_a_crash(sandbox, repo, mount):
    chart, other = repo.add(Chart()), repo.add(Chart("other"))
    work = mount()
    for name in "demo", "other":
        declare(work.path, repo.url, name=name)
    sandbox.git()
    lock(sandbox, env={"CHARTFS_CACHE": sandbox.root / "elsewhere"})
    republish(repo, other)

    def check():
        assert chart.stamp in sandbox.build(work / "demo-base").stdout
        for result in (
                sandbox.build(work / "other-base", status=1),
                sandbox.helm("template", work / "other-umbrella", status=1)):
            assert "chartfs.lock has" in result.stderr

    check()
    repo.add(Chart("demo", "1.1.0"))
    sandbox.chartfs("refresh", "demo")
    with open(work / "other-base/charts/other-^1/other/Chart.yaml") as held:
        work.crash()
        assert "chartfs.lock has" in held.read()
    check()
    assert not asked_by_helm(repo)


def poison(sandbox, repo, registry, chart):
    """Has the shared registry hold other bytes, while the origin is sound."""
    republish(repo, chart, "poisoned")
    sandbox.chartfs("fetch", f"{repo.url}/{chart.name}@{chart.version}",
                    env={"CHARTFS_CACHE": sandbox.root / "poisoner"})
    wait_until(lambda: any(
        request.startswith("PUT") and f"/{chart.name}/manifests/" in request
        for request in registry.requests()), "the chart to be shared")
    repo.remove(chart)
    repo.add(chart)


def test_a_lock_is_not_made_from_the_shared_registry(sandbox, repo):
    chart = repo.add(Chart())
    registry = Registry(sandbox)
    sandbox.configure(registry.section, shared=registry.url)
    poison(sandbox, repo, registry, chart)
    declare(sandbox.work, repo.url, "1.0.0")
    git = sandbox.git()
    assert chart.digest not in sandbox.chartfs("explain", sandbox.work).stdout

    sandbox.configure()
    lock(sandbox)
    git.commit()
    assert entries(sandbox.work) == [line_of(chart, repo.url, "1.0.0")]

    sandbox.configure(registry.section, shared=registry.url)
    replica = Replica(sandbox, "replica", "stand-in")
    replica.assert_refused('after "chartfs refresh"')
    replica.chartfs("refresh")
    replica.assert_renders(chart)
    Replica(sandbox, "next", "stand-in").assert_renders(chart)


@pytest.mark.production
@pytest.mark.parametrize("sandbox, route", [
    ("blind", "mount"), ("shared", "stand-in"),
    pytest.param("exclusive", "mount", marks=pytest.mark.soak),
], indirect=["sandbox"])
def test_a_repo_server_fails_only_what_was_tampered_with(
        sandbox, repo, repo_server, route):
    git = sandbox.git(sandbox.directory("gitops"))
    charts = {name: repo.add(Chart(name))
              for name in ("sound", "swapped", "poisoned")}
    for name in charts:
        declare(git.path, repo.url, name=name)
    sandbox.run("chartfs", "lock", cwd=git.path,
                env={"CHARTFS_CACHE": sandbox.root / "developer"})
    commit = git.commit()

    registry = Registry(sandbox)
    sandbox.configure(registry.section, shared=registry.url)
    poison(sandbox, repo, registry, charts["poisoned"])
    republish(repo, charts["swapped"])
    for name in charts:
        repo.add(Chart(name, "1.1.0"))

    if route == "mount":
        server = repo_server(sandbox.mount().path)
    else:
        program = shutil.which("chartfs-helm", path=sandbox.env["PATH"])
        (sandbox.directory("link") / "helm").symlink_to(program)
        server = repo_server(sandbox.work, env={
            "PATH": f"{sandbox.root / 'link'}:{sandbox.env['PATH']}"})

    for kind in "base", "umbrella":
        for name, reason in (("swapped", "swapped-1.0.0.tgz has the digest"),
                             ("poisoned", "the copy in the shared registry")):
            failed = server.start_render(git.url, f"{name}-{kind}",
                                         commit).wait(status=None)
            assert failed.returncode != 0 and not failed.stdout
            assert reason in failed.stderr
        assert charts["sound"].stamp in [
            item["data"]["chart"]
            for item in server.render(git.url, f"sound-{kind}", commit)]
    assert not asked_by_helm(repo)
