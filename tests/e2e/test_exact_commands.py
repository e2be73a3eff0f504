"""The commands and the stand-in agree with a plain directory."""

import fcntl
import os
import re
import shutil
from pathlib import Path

import pytest

from support import (Chart, kustomization, need_fuse, need_root, read_tree,
                     wait_until, write_tree)

RECORD = ".chartfs-vendor"
UNPACKED = "base/charts/demo-1.0.0/demo"
ARCHIVE = "umbrella/charts/demo-1.0.0.tgz"
PATCHED = Chart(marker="patched")


@pytest.fixture
def chart(repo):
    return repo.add(Chart())


def declare(root, repo, chart, version="1.0.0"):
    kustomization(root / "base", chart.entry(repo.url))
    Chart("umbrella", dependencies=[chart.dependency(repo.url, version=version)],
          ).write(root / "umbrella")


class TestOnAMount:
    @pytest.fixture(params=["sighted", "blind"])
    def start_mount(self, request, sandbox):
        if request.param == "sighted":
            return sandbox.mount
        need_root()
        # The leak checker needs a /proc that matches its pid namespace.
        return lambda: sandbox.mount(sandbox.work, "--exclusive", prefix=[
            "env", "LSAN_OPTIONS=detect_leaks=0",
            "unshare", "--pid", "--fork", "--kill-child"])

    @staticmethod
    def render(sandbox, tree):
        sandbox.build(tree / "base")
        sandbox.helm("template", tree / "umbrella")

    def untouched(self, sandbox, tree):
        pass

    def rendered(self, sandbox, tree):
        self.render(sandbox, tree)

    def updated_and_patched(self, sandbox, tree):
        self.render(sandbox, tree)
        sandbox.helm("dependency", "update", tree / "umbrella")
        write_tree(tree, {ARCHIVE: PATCHED.archive})

    def vendored(self, sandbox, tree):
        self.render(sandbox, tree)
        sandbox.chartfs("vendor", tree)

    def vendored_and_patched(self, sandbox, tree):
        self.vendored(sandbox, tree)
        write_tree(tree, {ARCHIVE: PATCHED.archive,
                          f"{UNPACKED}/values.yaml": "marker: patched"})

    def vendored_and_deleted(self, sandbox, tree):
        """The record now has the digests of two projections."""
        self.vendored(sandbox, tree)
        shutil.rmtree((tree / UNPACKED).parent)
        (tree / ARCHIVE).unlink()
        self.render(sandbox, tree)

    @staticmethod
    def run_commands(sandbox, tree):
        lines = [["explain", "--json", "."], ["explain", UNPACKED],
                 ["vendor", "."], ["explain", "."]]
        results = [sandbox.chartfs(*line, cwd=tree, status=None)
                   for line in lines]
        # explain has other labels for these on a mount.
        return [(result.returncode,
                 result.stdout.replace("served at ", "path      ")
                 .replace("not served", "reason    "), result.stderr)
                for result in results]

    @pytest.mark.parametrize("history, in_git", [
        ("untouched", True), ("rendered", True), ("updated_and_patched", True),
        ("vendored", False), ("vendored_and_patched", True),
        ("vendored_and_deleted", True)])
    def test_vendor_and_explain_do_what_they_do_beneath(
            self, sandbox, repo, chart, start_mount, history, in_git):
        tree = sandbox.work / "tree"
        if in_git:
            sandbox.git(tree)
        declare(tree, repo, chart, version="^1")
        sandbox.chartfs("fetch", tree)
        descriptor = os.open(sandbox.work, os.O_PATH)
        beneath = Path(f"/proc/self/fd/{descriptor}/tree")
        try:
            mount = start_mount()
            getattr(self, history)(sandbox, tree)
            before = shutil.copytree(beneath, sandbox.root / "before")
        finally:
            os.close(descriptor)
        on_mount = self.run_commands(sandbox, tree)
        mount.stop()
        written = read_tree(tree)

        shutil.rmtree(tree)
        before.rename(tree)
        assert on_mount == self.run_commands(sandbox, tree)
        assert written == read_tree(tree)
        expected = PATCHED if "patched" in history else chart
        assert written[ARCHIVE] == expected.archive
        assert f"{UNPACKED}/Chart.yaml" in written

    def test_explain_offline_makes_the_mount_fetch_nothing(
            self, sandbox, repo, chart, start_mount):
        declare(sandbox.work, repo, chart)
        start_mount()
        assert sandbox.chartfs("explain", "--offline", sandbox.work,
                               ).stdout.count("is not cached") == 2
        sandbox.chartfs("explain", sandbox.work / UNPACKED, status=1)
        assert not repo.requests


class TestVendorDestroysNothing:
    @pytest.fixture
    def tree(self, sandbox, repo, chart):
        declare(sandbox.work, repo, chart)
        return sandbox.work

    @pytest.mark.concurrent
    def test_a_file_that_appears_while_it_waits(self, sandbox, tree):
        charts = sandbox.directory("work/umbrella/charts")
        lock = os.open(charts, os.O_RDONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            vendor = sandbox.spawn("chartfs", "vendor", tree / "umbrella")
            wait_until(lambda: os.listdir(charts), "its staging directory")
            write_tree(tree, {ARCHIVE: PATCHED.archive})
        finally:
            os.close(lock)
        assert not vendor.wait().stdout
        assert read_tree(charts) == {PATCHED.filename: PATCHED.archive}

    def test_a_record_that_it_cannot_read(self, sandbox, tree):
        write_tree(tree, {f"base/charts/{RECORD}": "Format 2, or my notes\n"})
        (tree / "umbrella/charts").mkdir()
        (tree / "umbrella/charts" / RECORD).symlink_to("../values.yaml")
        before = read_tree(tree)
        assert sandbox.chartfs("vendor", tree, status=1).stderr.count(
            "not a record") == 2
        assert read_tree(tree) == before

    def test_names_that_resemble_a_staging_directory(self, sandbox, tree):
        charts = write_tree(tree / "base/charts", {
            ".chartfs-stage-my-notes/a": "mine", ".chartfs-stage-a.yaml": "mine",
            ".chartfs-stage-Ab12Cd/new-0": "left by a killed run"})
        for path in charts.iterdir():
            os.utime(path, (0, 0))
        sandbox.chartfs("vendor", tree)
        assert sorted(path.name for path in charts.glob(".chartfs-stage-*")) == [
            ".chartfs-stage-a.yaml", ".chartfs-stage-my-notes"]


class TestStandIn:
    @staticmethod
    def compare(sandbox, *arguments, cwd="."):
        """Runs helm and the stand-in on equal trees, as a shell in cwd would.

        Returns the files that both leave.
        """
        start = shutil.copytree(sandbox.work, sandbox.root / "start",
                                symlinks=True)
        outcomes = []
        for program in "helm", "chartfs-helm":
            shutil.rmtree(sandbox.work)
            shutil.copytree(start, sandbox.work, symlinks=True)
            result = sandbox.run(program, *arguments, cwd=sandbox.work / cwd,
                                 env={"PWD": sandbox.work / cwd})
            files = {name: re.sub(rb'generated: ".*"', b"", content)
                     for name, content in read_tree(sandbox.work).items()
                     if isinstance(content, bytes)}
            outcomes.append((result.stdout, result.stderr, files))
        assert outcomes[1] == outcomes[0]
        shutil.rmtree(start)
        return files

    @pytest.mark.parametrize("older, newer, wanted", [
        ("1.0.0", "1.1.0", "^1"), ("1.0.0+a", "1.0.0+b", "1.0.0")])
    def test_helms_cached_index_chooses(self, sandbox, repo, older, newer,
                                        wanted):
        chart = repo.add(Chart("demo", older))
        sandbox.helm("repo", "add", "named", repo.url)
        repo.remove(chart)
        repo.add(Chart("demo", newer))
        repo.add(chart)  # Of two builds of one version, the first is chosen.
        declare(sandbox.work, repo, chart, version=wanted)
        assert f"umbrella/charts/{chart.filename}" in self.compare(
            sandbox, "dependency", "build", "--skip-refresh", "umbrella")
        assert chart.filename in self.compare(
            sandbox, "pull", "named/demo", "--version", wanted)

    def test_a_pin_needs_no_cached_index(self, sandbox, repo, chart):
        declare(sandbox.work, repo, chart)
        sandbox.helm("dependency", "update", sandbox.work / "umbrella")
        (sandbox.work / "umbrella/Chart.lock").unlink()
        self.compare(sandbox, "dependency", "build", "--skip-refresh",
                     "umbrella")
        assert sandbox.chartfs("ls").stdout.count("demo") == 1

    @pytest.fixture
    def link(self, sandbox):
        """work/link, which leads to work/deep/target."""
        (sandbox.work / "link").symlink_to("deep/target")
        return sandbox.directory("work/deep/target")

    @pytest.mark.parametrize("cwd, flags, written", [
        ("link", "-d ..", "deep/demo-1.0.0.tgz"),
        (".", "--untar -d link --untardir ../new", "new/demo/Chart.yaml"),
        (".", "-d link/..", "demo-1.0.0.tgz")])
    def test_pull_beside_a_link(self, sandbox, repo, chart, link, cwd, flags,
                                written):
        assert written in self.compare(sandbox, "pull", "--repo", repo.url,
                                       "demo", *flags.split(), cwd=cwd)
        assert repo.downloads == 2 and "demo" in sandbox.chartfs("ls").stdout

    def test_unpacking_above_the_working_directory(self, sandbox, repo, chart, link):
        """Helm 4 refuses."""
        theirs, ours = (
            sandbox.run(program, "pull", "--repo", repo.url, "demo", "--untar",
                        "--untardir", f"../{program}", cwd=link, status=None)
            for program in ["helm", "chartfs-helm"])
        assert (ours.returncode, ours.stderr) == (theirs.returncode, theirs.stderr)

    @pytest.mark.parametrize("cwd, operand", [("link", "."), (".", "link")])
    def test_a_local_dependency_beside_a_link(self, sandbox, link, cwd, operand):
        Chart("app", dependencies=[Chart("lib").dependency(
            "file://../lib", version="*")]).write(link)
        Chart("lib", "1.0.0").write(sandbox.work / "lib")
        Chart("lib", "2.0.0").write(sandbox.work / "deep/lib")
        for program in "helm", "chartfs-helm":
            sandbox.run(program, "dependency", "build", operand,
                        cwd=sandbox.work / cwd, env={"PWD": sandbox.work / cwd})
            assert os.listdir(link / "charts") == ["lib-1.0.0.tgz"]
            shutil.rmtree(link / "charts")
            (link / "Chart.lock").unlink()

    def test_dependency_build_out_of_a_link(self, sandbox, repo, chart, link):
        for name in ".", "deep":
            declare(sandbox.work / name, repo, chart)
        assert ARCHIVE in self.compare(sandbox, "dependency", "build",
                                       "link/../umbrella")

    def test_the_cache_beside_a_link(self, sandbox, repo, chart, link):
        here = sandbox.work / "link"
        sandbox.run("chartfs-helm", "pull", "--repo", repo.url, "demo", cwd=here,
                    env={"PWD": here, "CHARTFS_CACHE": "../cache"})
        assert (here / "../cache").is_dir()
        assert not (sandbox.work / "cache").exists()

    def test_a_lock_with_keys_and_names_that_are_not_strings(self, sandbox, repo):
        repo.add(Chart("1_0"))
        write_tree(sandbox.work, {"Chart.yaml": f"""\
apiVersion: v2
name: app
version: 1.0.0
dependencies:
- name: "1_0"
  version: 1.0.0
  repository: {repo.url}
  import-values:
  - {{child: a, parent: b, on: 1, N: 2, "off": 3, 0x10: 4, 1.50: 5, 1e7: 6}}
"""})
        assert "Chart.lock" in self.compare(sandbox, "dependency", "build")
        assert "1_0" in sandbox.chartfs("ls").stdout


class TestRun:
    @pytest.fixture(autouse=True)
    def fuse(self):
        need_fuse()

    def test_a_base_in_the_outermost_superproject(self, sandbox, repo, chart,
                                                  tools):
        inner, middle = (sandbox.git(sandbox.directory(name))
                         for name in ["inner", "middle"])
        outer = sandbox.git()
        kustomization(inner.path, resources=["../../../base"])
        kustomization(outer.path / "base", chart.entry(repo.url))
        local = "-c", "protocol.file.allow=always", "submodule"
        for parent, child, path in (middle, inner, "a #1/b"), (outer, middle, "m"):
            child.commit()
            parent(*local, "add", "--name", "part", child.url, path)
        outer(*local, "update", "--init", "--recursive")
        outer.commit()

        here = outer.path / "m/a #1/b"
        result = sandbox.chartfs("run", "--", *tools.build("."), cwd=here)
        assert not (outer.path / "base/charts").exists()
        assert (result.stdout, result.stderr) == (sandbox.build(here).stdout, "")

    def test_it_warns_of_what_it_does_not_cover(self, sandbox, repo, chart, tools):
        """The tree lies in another, of which it is no submodule."""
        declare(sandbox.git().path, repo, chart)
        here = sandbox.git(sandbox.work / "tree").path
        declare(here, repo, chart)
        (here / "link").symlink_to("../base")
        outside = ["../base", "link", f"{sandbox.work}/umbrella/Chart.yaml"]
        quiet = ["", ".", "base", "umbrella/Chart.yaml", UNPACKED, "../absent",
                 "../umbrella/values.yaml", "-o", "..", "--output-dir=.."]
        warnings = sandbox.chartfs("run", "--", "/bin/true", *quiet, *outside,
                                   "--chart=../umbrella", cwd=here).stderr
        assert re.findall(r"(\S+) is outside the mount on (\S+),", warnings) == [
            (path, str(here)) for path in [*outside, "../umbrella"]]
        assert warnings.count("\n") == 4 and not repo.requests

        result = sandbox.chartfs("run", "--", *tools.build("../base"), cwd=here)
        assert result.stdout == sandbox.build(here / "base").stdout
        assert "chartfs mount" in result.stderr
