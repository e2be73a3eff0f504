"""Which entry of an odd index is taken. Real helm is the oracle."""

import json
import random
import re

import pytest

from support import Chart, gets, kustomization, resolve, wait_until

WAYS = ["pull", "update", "locked"]


def ascending(count):
    return [f"1.{minor}.0" for minor in range(count)]


def publish(repo, versions, without_url=()):
    """Lists a different archive for each of versions, and returns them."""
    charts = [Chart("demo", version, f"entry{place}")
              for place, version in enumerate(versions)]
    entries = []
    for place, chart in enumerate(charts):
        path = f"{place}/{chart.filename}"
        repo.files[f"/{path}"] = chart.archive
        entries.append(chart.metadata | {
            "digest": chart.digest,
            "urls": [] if place in without_url else [path]})
    repo.files["/index.yaml"] = json.dumps(
        {"apiVersion": "v1", "entries": {"demo": entries}}).encode()
    return charts


def entry_in(output):
    [place] = re.findall(r"/entry(\d+)", output)
    return int(place)


def declare(directory, repo, way, version):
    """Writes a kustomization or an umbrella chart that asks for version."""
    if way == "pull":
        return kustomization(directory, Chart().entry(repo.url,
                                                      version=version))
    return Chart("umbrella", dependencies=[
        Chart().dependency(repo.url, version=version)]).write(directory)


def helm_takes(sandbox, repo, way, version):
    """The entry's place in the index. "locked" leaves a lock in plain/."""
    plain = declare(sandbox.root / "plain", repo, way, version)
    if way == "pull":
        return entry_in(sandbox.build(plain).stdout)
    sandbox.helm("repo", "add", "origin", repo.url)
    sandbox.helm("dependency", "update", plain)
    return entry_in(sandbox.helm("template", plain).stdout)


def chartfs_takes(sandbox, repo, way, version):
    """The same on a mount, where helm must download nothing."""
    directory = declare(sandbox.mount() / "app", repo, way, version)
    if way == "locked":
        lock = (sandbox.root / "plain/Chart.lock").read_text()
        (directory / "Chart.lock").write_text(lock)
    repo.requests.clear()
    output = (sandbox.build(directory) if way == "pull"
              else sandbox.helm("template", directory)).stdout
    assert not any(request.from_helm for request in repo.requests)
    return entry_in(output)


class TestEqualVersions:
    @pytest.mark.parametrize("way", WAYS)
    def test_listed_twice_among_21(self, sandbox, repo, way):
        publish(repo, [*ascending(20), "1.19.0"])
        assert helm_takes(sandbox, repo, way, "1.19.0") == 20
        assert chartfs_takes(sandbox, repo, way, "1.19.0") == 20

    @pytest.mark.parametrize("way, version, versions, taken", [
        ("pull", "1.x", [*ascending(60), "1.59.0+b"], 60),
        ("pull", "1.19.0", [*ascending(20), "v1.19.0"], 19),
        ("update", "1.19.0", [*ascending(20), "v1.19.0"], 20),
        ("update", "3.0.0+b", [*ascending(19), "3.0.0+b", "v3.0.0+b"], 20),
    ])
    def test_other_spellings(self, sandbox, repo, way, version, versions,
                             taken):
        publish(repo, versions)
        assert helm_takes(sandbox, repo, way, version) == taken
        assert chartfs_takes(sandbox, repo, way, version) == taken

    def test_generated_indexes(self, sandbox, repo):
        """Sizes and orders that reach each step of Go's sort."""
        choice, entries = random.Random(1), {}
        for size in 10, 30, 49, 120:
            for order in "up", "down", "text", "near", "random":
                versions = ascending(size)
                versions[7:7] = ["1.7.0", "1.7.0"]
                if order == "down":
                    versions.reverse()
                elif order == "text":
                    versions.sort()
                elif order == "near":
                    versions.insert(2, versions.pop(8))
                elif order == "random":
                    choice.shuffle(versions)
                chart = Chart(f"{order}{size}", "1.7.0")
                entries[chart.name] = []
                for place, version in enumerate(versions):
                    path = f"/{place}/{chart.filename}"
                    repo.files[path] = chart.archive
                    entries[chart.name].append({
                        "name": chart.name, "version": version, "urls": [path]})
        repo.files["/index.yaml"] = json.dumps(
            {"apiVersion": "v1", "entries": entries}).encode()

        sandbox.helm("pull", "--repo", repo.url, "--version=1.7.0", *entries)
        sandbox.chartfs("fetch", kustomization(sandbox.work, *(
            Chart(name, "1.7.0").entry(repo.url) for name in entries)))
        helms, ours = ({request.path for request in repo.requests
                        if request.from_helm == from_helm}
                       for from_helm in [True, False])
        assert len(ours - {"/index.yaml"}) == len(entries)
        assert ours == helms

    def test_a_lock_does_not_prefer_its_own_spelling(self, sandbox, repo):
        publish(repo, ["1.0.0"])
        helm_takes(sandbox, repo, "locked", "1.0.0")
        publish(repo, ["v1.0.0", "1.0.0"])
        plain = sandbox.root / "plain"
        sandbox.helm("dependency", "build", plain)
        assert entry_in(sandbox.helm("template", plain).stdout) == 0
        assert chartfs_takes(sandbox, repo, "locked", "1.0.0") == 0

    def test_a_cached_pull_does_not_decide_a_dependency(self, sandbox, repo):
        charts = publish(repo, ["v3.0.0", "3.0.0"])
        assert gets(resolve(sandbox, repo.url, version="3.0.0"), charts[1])
        assert chartfs_takes(sandbox, repo, "update", "3.0.0") == 0

    def test_a_cached_choice_is_corrected(self, sandbox, repo):
        sandbox.configure(pinned_ttl="0s")
        charts = publish(repo, ascending(20))
        assert gets(resolve(sandbox, repo.url, version="1.19.0"), charts[19])
        charts = publish(repo, [*ascending(20), "1.19.0"])
        wait_until(lambda: resolve(sandbox, repo.url, version="1.19.0")[
            "digest"] == f"sha256:{charts[20].digest}", "the recheck")


class TestUnpredictableOrder:
    @pytest.fixture
    def versions(self):
        """Go samples the quartiles, and shuffles if those are all low."""
        versions = [*ascending(39), "1.38.0"]
        versions[10], versions[20] = "0.1.0", "0.2.0"
        return versions

    def test_nothing_is_served(self, sandbox, repo, versions):
        publish(repo, versions)
        report = resolve(sandbox, repo.url, version="1.38.0")
        assert "which one Helm takes cannot be predicted" in report["reason"]
        assert not repo.downloads
        assert resolve(sandbox, repo.url,
                       version="1.37.0")["resolved"] == "1.37.0"

    @pytest.mark.parametrize("field", ["urls", "digest"])
    def test_one_archive_listed_twice(self, sandbox, repo, versions, field):
        charts = publish(repo, versions)
        index = json.loads(repo.files["/index.yaml"])
        entries = index["entries"]["demo"]
        entries[39][field] = entries[38][field]
        repo.files["/index.yaml"] = json.dumps(index).encode()
        assert gets(resolve(sandbox, repo.url, version="1.38.0"), charts[38])

    def test_a_cached_choice_is_dropped(self, sandbox, repo, versions):
        sandbox.configure(pinned_ttl="0s")
        charts = publish(repo, versions[:-1])
        assert gets(resolve(sandbox, repo.url, version="1.38.0"), charts[38])
        publish(repo, versions)
        wait_until(lambda: "cannot be predicted" in (resolve(
            sandbox, repo.url, version="1.38.0")["reason"] or ""),
            "the recheck")


class TestEntriesWithoutUrls:
    @pytest.mark.parametrize("way, versions, without_url, taken", [
        ("update", ["1.1.0", "1.0.0"], [0], 1),
        ("locked", ["1.1.0", "1.1.0", "1.0.0"], [0], 1),
    ])
    def test_a_dependency_passes_over_them(self, sandbox, repo, way, versions,
                                           without_url, taken):
        publish(repo, versions, without_url)
        assert helm_takes(sandbox, repo, way, "1.x") == taken
        assert chartfs_takes(sandbox, repo, way, "1.x") == taken

    def test_a_pull_fails(self, sandbox, repo):
        publish(repo, ["1.1.0", "1.0.0"], without_url=[0])
        assert "no downloadable URLs" in sandbox.helm(
            "pull", "--repo", repo.url, "demo", "--version=1.x",
            status=1).stderr
        assert "no URL" in resolve(sandbox, repo.url, version="1.x")["reason"]


class TestIndexesThatHelmRejects:
    @pytest.mark.parametrize("fields", [
        "version: 1.10", "version: '1.10', created: 2024-01-05"])
    def test_they_are_read_as_written(self, sandbox, repo, fields):
        old, new = (repo.add(Chart("demo", version))
                    for version in ["1.1", "1.10"])
        repo.files["/index.yaml"] = f"""\
apiVersion: v1
entries:
  demo:
    - {{name: demo, {fields}, urls: [{new.filename}]}}
    - {{name: demo, version: '1.1', urls: [{old.filename}]}}
""".encode()
        assert "not a valid chart repository" in sandbox.helm(
            "pull", "--repo", repo.url, "demo", status=1).stderr
        for version, chart in ("1.x", new), ("1.10", new), ("1.1", old):
            assert gets(resolve(sandbox, repo.url, version=version), chart)
