"""explain, fetch and vendor."""

import json
import os
import pty
import shutil

import pytest
import yaml

from support import (Chart, Gate, Status, kustomization, read_tree, wait_until,
                     write_tree)

COMMANDS = ["mount", "unmount", "run", "fetch", "vendor", "explain", "ls",
            "status", "gc", "verify", "evict", "export", "import", "doctor"]
RECORD = ".chartfs-vendor"


@pytest.fixture
def chart(repo):
    return repo.add(Chart())


@pytest.fixture
def tree(sandbox, repo, chart):
    declare(sandbox.work, repo, chart)
    return sandbox.work


def declare(root, repo, chart):
    kustomization(root / "base", chart.entry(repo.url))
    Chart("umbrella",
          dependencies=[chart.dependency(repo.url)]).write(root / "umbrella")


def explain(sandbox, *arguments, status=0):
    result = sandbox.chartfs("explain", "--json", *arguments, status=status)
    return json.loads(result.stdout)["charts"]


@pytest.mark.parametrize("command", COMMANDS)
def test_help_and_wrong_usage(chartfs, command):
    assert f"Example:\n  chartfs {command}" in chartfs(
        command, "--help").stdout
    assert "--help" in chartfs(command, "--no-such-flag", status=2).stderr


def test_explain(sandbox, repo, tree, chart):
    assert [item["state"] for item in explain(sandbox, "--offline", tree)] == [
        "not_cached"] * 2
    assert not repo.requests

    explain(sandbox, tree)
    first, second = explain(sandbox, "--offline", tree)
    assert first == {
        "file": f"{tree}/base/kustomization.yaml", "line": 2, "name": "demo",
        "kind": "kustomize", "repository": repo.url, "version": "1.0.0",
        "locked": None, "locked_to": None,
        "resolved": "1.0.0", "state": "cached",
        "digest": f"sha256:{chart.digest}", "reason": None, "fault": False,
        "health": [],
        "path": f"{tree}/base/charts/demo-1.0.0/demo"}
    assert second["path"] == f"{tree}/umbrella/charts/demo-1.0.0.tgz"
    assert sandbox.chartfs("explain", ".", cwd=tree).stdout.startswith(
        "base/kustomization.yaml:2: demo\n")


def test_explain_on_a_mount(sandbox, mount, tree):
    sandbox.chartfs("fetch", tree)
    plain = explain(sandbox, tree)
    mount()
    sandbox.build(tree / "base")
    sandbox.helm("template", tree / "umbrella")
    assert explain(sandbox, tree) == plain


@pytest.mark.parametrize("command", ["explain", "fetch", "vendor"])
@pytest.mark.parametrize("file, text, cause", [
    ("kustomization.yaml", "resources: []\nhelmCharts: [", "yaml:3"),
    ("kustomization.yaml", "helmCharts:\n- name: a\n  version: 1.10\n",
     "yaml:3"),
    ("Chart.yaml", "name: a\nversion: 1.0.0\ndependencies: 7\n", "yaml:3"),
    ("kustomization.yaml", "helmCharts:\n- {name: gone, repo: 'URL'}\n",
     'no chart "gone"'),
])
def test_faults_exit_1_with_the_cause(sandbox, repo, tree, command, file, text,
                                      cause):
    write_tree(tree / "bad", {file: text.replace("URL", repo.url)})
    result = sandbox.chartfs(command, tree, status=1)
    assert cause in (result.stdout if command == "explain" else result.stderr)
    assert (result.stdout + result.stderr).count(cause) == 1
    assert repo.downloads == 1


def test_nothing_to_do_and_nowhere_to_look(sandbox):
    for command in "explain", "fetch", "vendor":
        assert not sandbox.chartfs(command, sandbox.work).stderr
        assert "No such file" in sandbox.chartfs(
            command, sandbox.work / "absent", status=1).stderr


def declared_in(directory):
    """(name, version) of each chart, by a reading of its own."""
    found = []
    for path in sorted(directory.glob("*.y*ml")):
        for document in filter(None, yaml.safe_load_all(path.read_bytes())):
            items = [item for field in ["helmCharts", "dependencies"]
                     for item in document.get(field) or []]
            items += [{"name": item["chartName"],
                       "version": item.get("chartVersion")} for item in
                      document.get("helmChartInflationGenerator", [])]
            if document.get("kind") == "HelmChartInflationGenerator":
                items.append(document)
            found += [(item["name"], str(item.get("version") or ""))
                      for item in items]
    return sorted(found)


def test_explain_reads_real_manifests(sandbox, shared_data):
    directories = sorted(shared_data.glob("manifests/*/*"))
    assert directories
    for directory in directories:
        found = explain(sandbox, "--offline", directory, status=None)
        assert sorted((item["name"], item["version"] or "")
                      for item in found) == declared_in(directory), directory


@pytest.mark.concurrent
def test_fetch_is_parallel_and_warms_the_cache(sandbox, repo, mount):
    charts = [repo.add(Chart(f"chart{n}")) for n in range(3)]
    for chart in charts:
        declare(sandbox.work / chart.name, repo, chart)
    gate = repo.fault("*.tgz", Gate())
    fetch = sandbox.spawn("chartfs", "fetch", sandbox.work)
    wait_until(lambda: repo.downloads == 3, "three downloads at once")
    gate.open()
    assert fetch.wait().stdout == "3 fetched, 0 already cached\n"
    assert not fetch.stderr

    repo.stop()
    assert charts[2].stamp in sandbox.build(mount() / "chart2/base").stdout


def test_fetch_of_more_charts_than_descriptors(sandbox, repo):
    kustomization(sandbox.work, *(repo.add(Chart(f"c{n}")).entry(repo.url)
                                  for n in range(150)))
    assert sandbox.run("prlimit", "--nofile=200", "chartfs", "fetch",
                       sandbox.work).stdout.startswith("150 fetched")


def test_fetch_shows_progress_on_a_terminal(sandbox, tree):
    ours, theirs = pty.openpty()
    sandbox.chartfs("fetch", tree, stderr=theirs)
    assert b"0 of 2" in os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)


class TestVendor:
    def without_ledgers(self, root):
        return {name: content for name, content in read_tree(root).items()
                if not name.endswith((RECORD, ".lock"))}

    @pytest.mark.parametrize("mounted", [False, True])
    def test_writes_what_the_tools_do(self, sandbox, tree, mounted):
        plain = shutil.copytree(tree, sandbox.root / "plain")
        sandbox.build(plain / "base")
        sandbox.helm("dependency", "build", plain / "umbrella")

        work = sandbox.mount() if mounted else None
        if work:
            sandbox.build(tree / "base")
            sandbox.helm("template", tree / "umbrella")
        assert sandbox.chartfs("vendor", tree).stdout.count("wrote") == 2
        written = read_tree(tree)
        again = sandbox.chartfs("vendor", tree)
        assert (again.stdout, again.stderr) == ("", "")
        if work:
            work.stop()
        assert read_tree(tree) == written
        assert self.without_ledgers(tree) == self.without_ledgers(plain)

    @pytest.mark.parametrize("flags", [[], ["--flat"]])
    def test_replaces_and_removes_its_own(self, sandbox, repo, tree, flags):
        sandbox.chartfs("vendor", *flags, tree)
        newer = repo.add(Chart("demo", "2.0.0"))
        fresh = sandbox.directory("fresh")
        for root in tree, fresh:
            declare(root, repo, newer)
            sandbox.chartfs("vendor", *flags, root)
        assert read_tree(tree) == read_tree(fresh)

        kustomization(tree / "base", resources=[])
        Chart("umbrella").write(tree / "umbrella")
        sandbox.chartfs("vendor", *flags, tree)
        assert not list(tree.glob("*/charts/*"))

    def test_leaves_what_it_did_not_write(self, sandbox, repo, tree):
        sandbox.chartfs("vendor", tree)
        write_tree(tree, {
            "base/charts/demo-1.0.0/demo/values.yaml": "marker: edited",
            "umbrella/charts/demo-1.0.0.tgz": Chart(marker="mine").archive})
        mine = self.without_ledgers(tree / "umbrella/charts")
        declare(tree, repo, repo.add(Chart("demo", "2.0.0")))
        assert "did not write" in sandbox.chartfs("vendor", tree,
                                                  status=1).stderr
        assert self.without_ledgers(tree / "umbrella/charts") == mine
        assert sorted(os.listdir(tree / "base/charts")) == [
            RECORD, "demo-1.0.0", "demo-2.0.0"]

    def test_a_shared_home_keeps_what_others_need(self, sandbox, repo, chart):
        for name in "ab":
            kustomization(sandbox.work / name, chart.entry(repo.url),
                          helmGlobals={"chartHome": "../home"})
        sandbox.chartfs("vendor", sandbox.work)
        newer = repo.add(Chart("demo", "2.0.0"))
        for name, left in ("a", 2), ("b", 1):
            kustomization(sandbox.work / name, newer.entry(repo.url),
                          helmGlobals={"chartHome": "../home"})
            sandbox.chartfs("vendor", sandbox.work / name)
            assert len(list(sandbox.work.glob("home/demo-*"))) == left

    def test_a_shared_path_is_not_taken_over(self, sandbox, repo, chart):
        for name, wanted in ("a", chart), ("b", repo.add(Chart("demo", "2.0.0"))):
            kustomization(sandbox.work / name, wanted.entry(repo.url),
                          helmGlobals={"chartHome": "../home"})
        sandbox.chartfs("vendor", "--flat", sandbox.work / "a")
        assert "another chart" in sandbox.chartfs(
            "vendor", "--flat", sandbox.work / "b", status=1).stderr
        assert "1.0.0" in (sandbox.work / "home/demo/Chart.yaml").read_text()

    def test_keeps_a_chart_that_has_become_local(self, sandbox, tree, chart):
        sandbox.chartfs("vendor", "--flat", tree)
        kustomization(tree / "base", {"name": "demo"})
        Chart("umbrella", dependencies=[{"name": "demo", "version": "1.0.0"}],
              ).write(tree / "umbrella")
        assert not sandbox.chartfs("vendor", "--flat", tree).stdout
        assert chart.stamp in sandbox.build(tree / "base").stdout
        assert chart.stamp in sandbox.helm("template", tree / "umbrella").stdout

    def test_both_kinds_of_manifest_in_one_directory(self, sandbox, tree):
        both = kustomization(tree / "umbrella", resources=[])
        for _ in range(2):
            sandbox.chartfs("vendor", both)
            assert sorted(os.listdir(both / "charts")) == [RECORD, "demo-1.0.0.tgz"]

    def test_a_failure_changes_nothing(self, sandbox, repo, tree):
        sandbox.chartfs("vendor", tree)
        declare(tree, repo, repo.add(Chart("demo", "2.0.0")))
        before = read_tree(tree)
        repo.fault("*.tgz", Status(404))
        assert "404" in sandbox.chartfs("vendor", tree, status=1).stderr
        assert read_tree(tree) == before

    @pytest.mark.concurrent
    def test_racing_runs(self, sandbox, tree, chart):
        for run in [sandbox.spawn("chartfs", "vendor", tree)
                    for _ in range(6)]:
            run.wait()
        assert chart.stamp in sandbox.build(tree / "base").stdout
        assert sorted(os.listdir(tree / "base/charts")) == [
            RECORD, "demo-1.0.0"]
