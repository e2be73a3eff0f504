"""The commands and the stand-in agree with a plain directory."""

import fcntl
import os
import shutil
from pathlib import Path

import pytest

from support import (Chart, kustomization, need_root, read_tree, wait_until,
                     write_tree)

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
        return [(result.returncode, result.stdout, result.stderr)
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
