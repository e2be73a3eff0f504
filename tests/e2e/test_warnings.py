"""The one warning for a source that keeps failing."""

import json
import time

import pytest
import yaml

from support import (ROOT, USER, Chart, assert_secret_is_kept, kustomization,
                     need_root, need_user_namespaces)
from support.gitservers import GitHttp

LOGIN = "deploy", "pa55-w0rd"


def warnings_in(text):
    return [line for line in text.splitlines() if "warning: " in line]


def recorded(sandbox):
    """What doctor has to say of the fallbacks."""
    report = json.loads(sandbox.chartfs("doctor", "--json", status=None).stdout)
    return [finding for finding in report["findings"]
            if finding["check"] == "fallbacks" and finding["status"] != "ok"]


def ask(work, repo, chart):
    """Whether the mount serves chart to a new manifest."""
    directory = work / f"base-{time.monotonic_ns()}"
    kustomization(directory, chart.entry(repo.url))
    return (directory / f"charts/{chart.name}-1.0.0/{chart.name}").exists()


@pytest.mark.production("blind")
def test_a_mount_warns_once_for_each_source(sandbox, new_repo, mount):
    """The builds trust the private CA, and the mount does not."""
    charts = [Chart(f"c{number}") for number in range(2)]
    repos = [new_repo(*charts) for _ in range(2)]
    trust = {name: sandbox.env.pop(name)
             for name in ["SSL_CERT_FILE", "SSL_CERT_DIR"]}
    work = mount()
    for number, repo in enumerate(repos):
        base = kustomization(work / f"base{number}",
                             *(chart.entry(repo.url) for chart in charts))
        assert charts[1].stamp in sandbox.build(base, env=trust).stdout

    warnings = warnings_in(work.log)
    assert len(warnings) == 2
    for repo, warning in zip(repos, warnings):
        assert f"{repo.url} fails at the tls step" in warning
        assert f"set ca-file in [source {repo.url}]" in warning


def test_a_mount_warns_again_of_what_is_news(sandbox, repo, mount):
    sandbox.configure(index_ttl="0s")
    cached, *charts = [repo.add(Chart(f"c{number}")) for number in range(6)]
    work = mount()
    assert ask(work, repo, cached)

    repo.auth = LOGIN
    assert not ask(work, repo, charts[0])
    assert ask(work, repo, cached)
    assert not ask(work, repo, charts[1])
    [warning] = warnings_in(work.log)
    assert "login step" in warning and "password-file" in warning

    # The cause changes. Other charts' downloads do not end the new one.
    repo.auth = None
    assert not ask(work, repo, Chart("absent"))
    assert ask(work, repo, charts[2])
    assert not ask(work, repo, Chart("missing"))
    assert len(warnings_in(work.log)) == 2
    assert "index step" in warnings_in(work.log)[1]

    # That download did show that the login works.
    repo.auth = LOGIN
    assert not ask(work, repo, charts[3])
    assert len(warnings_in(work.log)) == 3
    assert "login step" in warnings_in(work.log)[2]


def test_an_outage_is_one_cause(sandbox, repo, mount):
    """Later requests are skipped, and their errors are worded otherwise."""
    sandbox.configure(origin_backoff="10m")
    repo.stop()
    work = mount()
    for number in range(3):
        assert not ask(work, repo, Chart(f"c{number}"))
    [warning] = warnings_in(work.log)
    assert "connect step" in warning

    [status] = json.loads(sandbox.chartfs("status", "--json").stdout)["mounts"]
    errors = status["recent_errors"]
    assert "skipped" in errors[-1]["message"]
    assert {error["step"] for error in errors} == {"connect"}


def test_a_mirror_that_fails_is_one_warning(sandbox, repo, new_repo, mount):
    """Each chart has its own URL there, as the index gives whole ones."""
    locked, empty, files = new_repo(auth=LOGIN), new_repo(), new_repo()
    charts = [files.add(Chart(f"c{number}")) for number in range(3)]
    for chart in charts:
        repo.add(chart, urls=[f"{files.url}/{chart.filename}"])
    sandbox.configure(f"[source {files.url}]\n"
                      f"mirror = {locked.url} {empty.url}\n")
    work = mount()
    assert all(ask(work, repo, chart) for chart in charts)
    assert locked.count() == empty.count() == len(charts)

    login, content = warnings_in(work.log)
    assert "passing over a mirror" in login and "401" in login
    assert f"password-file in [source {locked.url}]" in login
    assert "404" in content and f"have {empty.url} serve" in content


def test_what_is_got_round_is_one_warning(sandbox, repo, new_repo, mount):
    """Neither a shared registry that is down nor a stale chart fails a build."""
    charts = [repo.add(Chart(f"c{number}")) for number in range(3)]
    down = new_repo()
    down.stop()
    sandbox.configure(index_ttl="0s", pinned_ttl="0s",
                      shared=f"oci://127.0.0.1:{down.port}/shared")
    work = mount()
    assert all(ask(work, repo, chart) for chart in charts)
    [warning] = warnings_in(work.log)
    assert "shared registry" in warning and "To fix" in warning

    work.stop()
    repo.stop()
    work = mount()
    assert all(ask(work, repo, chart) for chart in charts)
    [warning] = warnings_in(work.log)
    assert "serving c0 1.0.0 from the cache" in warning


def test_the_catalog_warns_once_for_a_git_repository(sandbox, repo, mount):
    repo.auth = LOGIN
    work = mount(sandbox.work, "--catalog")
    for revision in "main", "v1", "v2":
        with pytest.raises(PermissionError):
            (work / f"git+http/127.0.0.1:{repo.port}/repo.git@{revision}").stat()
    [warning] = warnings_in(work.log)
    assert (f"cannot fetch main, since {repo.url}/repo.git fails at the login "
            "step") in warning


class TestStandIn:
    @pytest.fixture
    def repo(self, sandbox, new_repo):
        """helm can read it, and chartfs may not."""
        repo = new_repo(Chart(), auth=LOGIN)
        sandbox.configure(allow=False)
        return repo

    def pull(self, sandbox, repo, program="chartfs-helm"):
        url = repo.url.replace("//", f"//{':'.join(LOGIN)}@")
        return sandbox.spawn(program, "pull", "--repo", url, "demo", "-d",
                             sandbox.directory(f"{time.monotonic_ns()}"))

    def test_one_of_many_processes_warns(self, sandbox, repo, tools):
        helm = self.pull(sandbox, repo, tools.helm).wait()
        for _ in range(2):
            assert self.pull(sandbox, repo).wait().stderr == helm.stderr
        assert not recorded(sandbox)

        pulls = [self.pull(sandbox, repo) for _ in range(4)]
        assert {pull.wait().stdout for pull in pulls} == {helm.stdout}
        [warning] = warnings_in("".join(pull.stderr for pull in pulls))
        assert "config step" in warning and "allow = true" in warning
        [finding] = recorded(sandbox)
        assert "chartfs-helm" in finding["message"]
        assert "allow = true" in finding["fix"]
        assert_secret_is_kept(sandbox, LOGIN[1])

        sandbox.configure()
        assert not self.pull(sandbox, repo).wait().stderr
        assert not recorded(sandbox)
        sandbox.configure(allow=False)
        assert [len(warnings_in(self.pull(sandbox, repo).wait().stderr))
                for _ in range(3)] == [0, 0, 1]

    def test_it_reaches_the_log_of_a_pod(self, sandbox, repo):
        """kustomize, which hides helm's warnings, is the pod's process 1."""
        need_user_namespaces()
        values = yaml.safe_load(
            (ROOT / "contrib/kubernetes/helm/stand-in.yaml").read_text())
        env = {item["name"]: item["value"]
               for item in values["repoServer"]["env"]
               if item["name"] == "CHARTFS_WARNINGS"}
        repo.auth = None
        charts = [repo.add(Chart(f"c{number}")) for number in range(4)]
        base = kustomization(sandbox.work,
                             *(chart.entry(repo.url) for chart in charts))

        # A container's standard error is a pipe.
        pod = sandbox.run(
            "sh", "-c", '"$@" 2>&1 >output | cat', "sh",
            "unshare", "--map-root-user", "--pid", "--fork", "--mount-proc",
            "kustomize", "build", "--enable-helm", "--helm-command",
            "chartfs-helm", base, env=env)
        assert charts[-1].stamp in (sandbox.root / "output").read_text()
        [warning] = pod.stdout.splitlines()
        assert f"{repo.url} fails at the config step" in warning


def test_the_git_helper(sandbox):
    sandbox.git(sandbox.directory("served/repo.git")).commit()

    def clone():
        return warnings_in(sandbox.run(
            "git", "clone", f"chartfs::{server.url}/repo.git",
            f"{time.monotonic_ns()}").stderr)

    with GitHttp(sandbox, sandbox.root / "served") as server:
        sandbox.configure(allow=False)
        [warning] = clone()
        assert "going to the origin" in warning and "allow = true" in warning
        assert not clone()
        [finding] = recorded(sandbox)
        assert f"{server.url}/repo.git" in finding["message"]

        sandbox.configure()
        assert not clone() and not recorded(sandbox)
        sandbox.configure(allow=False)
        assert len(clone()) == 1


@pytest.mark.parametrize("mode, message", [(0o777, "nothing is cached"),
                                           (0o700, "without the cache")])
def test_the_stand_in_says_that_the_cache_is_roots(sandbox, repo, mode,
                                                   message):
    need_root()
    chart = repo.add(Chart())
    sandbox.chartfs("gc")
    sandbox.cache.chmod(mode)
    warnings = sandbox.tmp / "warnings"

    sandbox.run("chartfs-helm", "pull", "--repo", repo.url, chart.name,
                cwd=sandbox.tmp, user=USER, env={"CHARTFS_WARNINGS": warnings})
    assert (sandbox.tmp / chart.filename).read_bytes() == chart.archive
    assert message in warnings.read_text()
