"""Fixtures for the end-to-end tests. The parts are in support/.

    def test_build(sandbox, repo, mount):
        chart = repo.add(Chart("demo", "1.0.0"))
        base = kustomization(mount() / "base", chart.entry(repo.url))
        assert chart.stamp in sandbox.build(base).stdout
        assert repo.downloads == 1
"""

import contextlib
import functools
import os

import pytest

from support import (GENERATIONS, Missing, RepoServer, Repository, Sandbox,
                     find_tools)
from support.host import real_data


def pytest_configure():
    # Other users must be able to read what the tests write.
    os.umask(0o022)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item, call):
    """Skips on Missing, except in CI; shows the mounts' logs on failure."""
    report = (yield).get_result()
    if not report.failed:
        return
    if call.excinfo.errisinstance(Missing) and os.getenv("CI") != "true":
        report.outcome = "skipped"
        report.longrepr = (str(item.path), item.location[1] + 1,
                           str(call.excinfo.value))
    elif call.when == "call":
        for value in item.funcargs.values():
            if isinstance(value, Sandbox):
                report.sections += [(f"log of {mount.path}", mount.log[-8000:])
                                    for mount in value.mounts]


@pytest.fixture
def sandbox():
    with Sandbox() as box:
        yield box


@pytest.fixture(scope="module")
def module_sandbox():
    """For servers and mounts that a module's tests share."""
    with Sandbox() as box:
        yield box


@pytest.fixture
def tmp_path(sandbox):
    """Replaces pytest's, which other users cannot enter."""
    return sandbox.directory("scratch")


@pytest.fixture
def chartfs(sandbox):
    """chartfs("ls", "--json", status=0) returns the finished Process."""
    return sandbox.chartfs


@pytest.fixture
def mount(sandbox):
    """mount(path=sandbox.work, *arguments, prefix=()) returns a Mount."""
    return sandbox.mount


@pytest.fixture(params=[[], ["--exclusive"]], ids=["shared", "exclusive"])
def each_mode(request):
    """Arguments for mount(): runs the test without and with --exclusive."""
    return request.param


@pytest.fixture
def new_repo():
    """Starts a Repository, with that class's arguments."""
    with contextlib.ExitStack() as stack:
        yield lambda *charts, **options: stack.enter_context(
            Repository(*charts, **options))


@pytest.fixture
def repo(new_repo):
    return new_repo()


@pytest.fixture
def repo_server(sandbox):
    """repo_server(tmpdir) starts a RepoServer."""
    return functools.partial(RepoServer, sandbox)


@pytest.fixture(scope="session")
def tools():
    """The newest helm and kustomize."""
    return find_tools()


@pytest.fixture(params=GENERATIONS)
def each_tools(request):
    """Runs the test once for each generation of helm and kustomize."""
    return find_tools(request.param)


@pytest.fixture(scope="session")
def optional_data():
    """A folder of real charts and manifests, or None."""
    return real_data()


@pytest.fixture(scope="session")
def shared_data(optional_data):
    """The same folder. Skips without it, even in CI."""
    return optional_data or pytest.skip("no real charts: CHARTFS_TEST_DATA")
