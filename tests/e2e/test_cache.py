"""The quota, the cache's commands, exports and the shared registry."""

import hashlib
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import (ROOT, Chart, Gate, assert_secret_is_kept, cached, gets,
                     kustomization, read_tree, resolve, wait_until, write_tree)
from support.gitservers import GitHttp
from support.servers import Registry

LOGIN = "deploy", "pa55-w0rd"


def heavy(name, size=100_000):
    return Chart(name, files={"blob": os.urandom(size)})


def report(sandbox, *arguments, **options):
    return json.loads(sandbox.chartfs(*arguments, "--json", **options).stdout)


@pytest.fixture
def charts(sandbox, repo):
    """Three cached charts, the least recently used first."""
    charts = [repo.add(heavy(name)) for name in "abc"]
    for age, chart in enumerate(charts):
        resolve(sandbox, repo.url, chart.name)
        os.utime(sandbox.cache / "blobs" / chart.digest, (1e9 + age,) * 2)
    return charts


def test_nothing_to_do_is_a_success(sandbox):
    for command in ["ls"], ["gc"], ["verify", "--repair"]:
        assert not sandbox.chartfs(*command).stderr
        assert report(sandbox, *command)
    assert report(sandbox, "evict", "absent")


def test_ls(sandbox, repo, charts):
    assert report(sandbox, "ls")["entries"][0] == {
        "kind": "chart", "source": repo.url, "chart": "a", "version": "1.0.0",
        "digest": f"sha256:{charts[0].digest}", "size": len(charts[0].archive),
        "last_use": "2001-09-09T01:46:40Z", "private": False}
    heading, *rows = sandbox.chartfs("ls").stdout.splitlines()
    assert [row.index("1.0.0") for row in rows] == [
        heading.index("VERSION")] * 3


def test_gc_takes_the_least_recently_used(sandbox, repo, charts):
    resolve(sandbox, repo.url, "a")
    sandbox.configure(max_size="270K")
    for flags, left in (["--dry-run"], 3), ([], 2):
        [evicted] = report(sandbox, "gc", *flags)["evicted"]
        assert (evicted["chart"], len(cached(sandbox))) == ("b", left)


def test_what_is_in_use_is_spared(sandbox, repo, charts, mount):
    base = kustomization(mount() / "base", charts[0].entry(repo.url))
    holder = sandbox.spawn("sh", "-c", "exec <charts/a/blob; echo; sleep 100",
                           cwd=base)
    wait_until(lambda: holder.stdout, "the file to be open")
    sandbox.configure(max_size="1K")
    assert "in use" in sandbox.chartfs("gc").stdout
    refused = sandbox.chartfs("evict", "a", status=1)
    assert "in use" in refused.stderr and refused.stderr.count("\n") == 1
    assert refused.stdout == "0 evicted, 1 failed\n"
    assert cached(sandbox) == ["a@1.0.0"]
    holder.kill()
    wait_until(lambda: sandbox.chartfs("gc") and not cached(sandbox), "its end")


def test_evict(sandbox, repo, charts):
    sandbox.chartfs("evict", status=2)
    sandbox.chartfs("evict", "a@2.0.0", repo.url + "0")
    assert len(cached(sandbox)) == 3
    sandbox.chartfs("evict", "a@1.0.0", charts[1].digest[:12])
    assert cached(sandbox) == ["c@1.0.0"]
    sandbox.chartfs("evict", repo.url)
    assert not report(sandbox, "ls", "--all")["entries"]


@pytest.mark.parametrize("area", ["blobs", "indexes", "catalog"])
def test_verify(sandbox, repo, charts, area):
    path = min((sandbox.cache / area).iterdir())
    path.write_bytes(path.read_bytes()[:100] + b"x" * 9000)
    before = read_tree(sandbox.cache)
    assert len(report(sandbox, "verify", status=1)["problems"]) == 1
    assert read_tree(sandbox.cache) == before
    sandbox.chartfs("verify", "--repair")
    assert not report(sandbox, "verify")["problems"]
    assert all(gets(resolve(sandbox, repo.url, c.name), c) for c in charts)


@pytest.mark.parametrize("builds", [
    pytest.param(64, marks=pytest.mark.concurrent),
    pytest.param(500, marks=pytest.mark.soak)])
def test_a_quota_a_tenth_of_the_working_set(sandbox, repo, mount, builds):
    charts = [repo.add(heavy(f"chart{n}")) for n in range(40)]
    sandbox.configure(max_size=400_000)
    work = mount(sandbox.work, "--exclusive")

    def build(number):
        chart = charts[number * 7 % len(charts)]
        base = kustomization(work / str(number), chart.entry(repo.url))
        return chart.stamp in sandbox.build(base).stdout

    with ThreadPoolExecutor(16) as pool:
        assert all(pool.map(build, range(builds)))
    assert not any(request.from_helm for request in repo.requests)
    wait_until(lambda: report(sandbox, "ls")["size"] <= 400_000,
               "the cache to fit its quota")
    work.stop()
    assert sum(path.stat().st_size
               for path in sandbox.cache.glob("*/*")) <= 400_000


class TestExport:
    @pytest.fixture
    def file(self, sandbox):
        return sandbox.root / "out/charts.tar"

    def move_to_an_empty_cache(self, sandbox, file):
        shutil.rmtree(sandbox.cache)
        sandbox.configure(offline=True)
        sandbox.chartfs("import", file)

    def edit(self, file, old, new):
        """Replaces bytes in an export, and mends its trailer."""
        tar = file.read_bytes()[:-87].replace(old, new)
        file.write_bytes(tar + b"chartfs-export sha256:%s\n"
                         % hashlib.sha256(tar).hexdigest().encode())

    @pytest.mark.parametrize("whole", [False, True])
    def test_an_offline_build_is_identical(self, sandbox, repo, charts, file,
                                           whole):
        served = sandbox.git(sandbox.directory("served/repo.git"))
        Chart("ingit", dependencies=[charts[1].dependency(repo.url)],
              ).write(served.path / "chart")
        served.commit()
        with GitHttp(sandbox, served.path.parent) as http:
            base = kustomization(
                sandbox.work, charts[0].entry(repo.url, version="1.x"),
                Chart("ingit").entry(f"git+{http.url}/repo.git@chart"))
            work = sandbox.mount()
            expected = sandbox.build(base).stdout
            work.stop()
            sandbox.chartfs("export", file, *([] if whole else [base]))
        repo.stop()

        self.move_to_an_empty_cache(sandbox, file)
        assert len(cached(sandbox)) == (3 if whole else 2)
        sandbox.chartfs("import", file)
        sandbox.chartfs("verify")
        sandbox.mount()
        assert sandbox.build(base).stdout == expected

    def test_private_charts_only_when_asked_for(self, sandbox, new_repo, file):
        repo = new_repo(Chart(), auth=LOGIN)
        url = repo.url.replace("//", "//{}:{}@".format(*LOGIN))
        resolve(sandbox, url)
        assert "--private" in sandbox.chartfs("export", file).stderr
        assert Chart().archive not in file.read_bytes()
        assert Chart().digest.encode() not in file.read_bytes()  # the index

        sandbox.chartfs("export", "--private", file)
        assert LOGIN[1].encode() not in file.read_bytes()
        self.move_to_an_empty_cache(sandbox, file)
        assert gets(resolve(sandbox, url), Chart())
        assert not resolve(sandbox, repo.url)["digest"]

    def test_damage_is_refused(self, sandbox, charts, file):
        sandbox.chartfs("export", file)
        sound = file.read_bytes()
        sandbox.chartfs("evict", "a")
        before = read_tree(sandbox.cache)
        damaged = [b"", sound[:-1], sound[:len(sound) // 2], sound + b"\n"]
        damaged += [sound[:at] + bytes([sound[at] ^ 1]) + sound[at + 1:]
                    for at in [0, 600, 50_000, len(sound) - 200, len(sound) - 9]]
        for content in damaged:
            file.write_bytes(content)
            assert "damaged" in sandbox.chartfs("import", file,
                                                status=1).stderr
        assert read_tree(sandbox.cache) == before

    def test_a_later_format_is_refused(self, sandbox, charts, file):
        sandbox.chartfs("export", file)
        self.edit(file, b'"format":1', b'"format":2')
        assert "format 2" in sandbox.chartfs("import", file, status=1).stderr

    def test_indexes_of_a_later_format_are_passed_over(self, sandbox, charts,
                                                       file):
        sandbox.chartfs("export", file)
        before = cached(sandbox)
        self.move_to_an_empty_cache(sandbox, file)
        assert any(sandbox.cache.glob("indexes/*"))

        self.edit(file, b'"format":1}', b'"format":2}')
        self.move_to_an_empty_cache(sandbox, file)
        assert not any(sandbox.cache.glob("indexes/*"))
        assert cached(sandbox) == before

    def test_no_other_file_is_overwritten(self, sandbox):
        path = kustomization(sandbox.work, resources=[]) / "kustomization.yaml"
        sandbox.chartfs("export", path, status=1)
        assert path.read_text() == "resources: []\n"


def test_format_1_opens(sandbox):
    """These were written once by chartfs, and must never be written again."""
    data = ROOT / "tests/data/format-1"
    for command in (["tar", "-xzf", data / "cache.tgz"],
                    ["chartfs", "import", data / "export.tar"]):
        shutil.rmtree(sandbox.cache, ignore_errors=True)
        sandbox.run(*command)
        sandbox.chartfs("verify")
        for url, version in [("http://127.0.0.1:18001", "1.x"),
                             ("http://a:b@127.0.0.1:18002", "1.0.0"),
                             ("git+http://127.0.0.1:18003/repo.git", None)]:
            assert resolve(sandbox, url, version=version,
                           flags=["--offline"])["state"] == "cached"


class TestSharedRegistry:
    @pytest.fixture
    def registry(self, sandbox):
        registry = Registry(sandbox)
        sandbox.configure(registry.section, shared=registry.url)
        return registry

    def replica(self, sandbox, number, url):
        return resolve(sandbox, url,
                       env={"CHARTFS_CACHE": sandbox.root / f"cache{number}"})

    def test_eight_replicas_ask_the_origin_once(self, sandbox, repo, registry):
        chart = repo.add(Chart())
        reports = [self.replica(sandbox, n, repo.url) for n in range(8)]
        assert all(gets(report, chart) for report in reports)
        assert [r["state"] for r in reports] == ["fetched"] + ["shared"] * 7
        assert (repo.index_requests, repo.downloads) == (1, 1)

        [pushed] = [line for line in registry.requests()
                    if line.startswith("PUT") and "/manifests/" in line]
        name = pushed.removeprefix("PUT /v2/").split("/manifests/")[0]
        sandbox.helm("pull", f"oci://{registry.host}/{name}", "--plain-http")
        assert (sandbox.root / chart.filename).read_bytes() == chart.archive

    def test_damaged_content_is_not_used(self, sandbox, repo, registry):
        chart = repo.add(Chart())
        self.replica(sandbox, 0, repo.url)
        [blob] = sandbox.root.glob(f"registry-*/**/{chart.digest}/data")
        blob.write_bytes(chart.archive[:9] + b"\1" + chart.archive[10:])
        report = self.replica(sandbox, 1, repo.url)
        assert gets(report, chart) and report["state"] == "fetched"

    @pytest.mark.parametrize("share", [False, True])
    def test_private_charts_must_opt_in(self, sandbox, new_repo, registry,
                                        share):
        repo = new_repo(Chart(), auth=LOGIN)
        write_tree(sandbox.root, {"password": LOGIN[1]})
        sandbox.configure(
            f"{registry.section}[source {repo.url}]\nusername = {LOGIN[0]}\n"
            f"password-file = password\nshare = {str(share).lower()}\n",
            shared=registry.url)
        for number in range(2):
            assert gets(self.replica(sandbox, number, repo.url), Chart())
        assert repo.downloads == (1 if share else 2)
        sandbox.configure(registry.section, shared=registry.url)
        assert self.replica(sandbox, 2, repo.url)["fault"]
        assert_secret_is_kept(sandbox, LOGIN[1])

    def test_a_dead_registry_costs_one_timeout(self, sandbox, repo, new_repo):
        dead = new_repo()
        dead.fault("*", Gate())
        url = dead.url.replace("http", "oci")
        sandbox.configure(f"[source {url}]\nplain-http = true\n",
                          shared=f"{url}/shared", shared_timeout="300ms")
        for name in "abc":
            assert gets(resolve(sandbox, repo.url,
                                repo.add(Chart(name)).name), Chart(name))
        assert len(dead.requests) == 1
