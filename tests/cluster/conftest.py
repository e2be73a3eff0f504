"""Fixtures for the tests on a real node. Run them with scripts/test-cluster.

pytest runs on the node, so it sees every pod's processes and files. The tests
share one cluster and one Argo CD, and each deploys the repo-server it needs.
"""

import contextlib
import os

import pytest

from harness.argocd import ArgoCD
from harness.cluster import Namespace
from harness.origins import Origins
from harness.setups import Driver
from support import Sandbox


def pytest_sessionstart():
    # These tests must never meet the cluster that a user's KUBECONFIG names.
    if "CHARTFS_TEST_NODE" not in os.environ:
        raise pytest.UsageError("run these tests with scripts/test-cluster")


def pytest_unconfigure(config):
    stats = config.pluginmanager.get_plugin("terminalreporter").stats
    failed = {report.nodeid for outcome in ("failed", "error")
              for report in stats.get(outcome, [])}
    passed = {report.nodeid for report in stats.get("passed", [])} - failed
    print(f"{len(passed)} passed, {len(failed)} failed")


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    """Shows the pods, the warnings and the latest logs on failure."""
    report = (yield).get_result()
    sandbox = item.funcargs.get("sandbox")
    if not (report.failed and sandbox):
        return
    for command in [
            "get pods --all-namespaces",
            "events --all-namespaces --types=Warning",
            "logs -n kube-system -lapp.kubernetes.io/name=chartfs-driver "
            "--tail=40",
            "logs -n argocd -lapp.kubernetes.io/name=argocd-repo-server "
            "--all-containers --prefix --tail=20"]:
        result = sandbox.run("kubectl", *command.split(), status=None)
        report.sections.append((command, result.stdout[-8000:]))


@pytest.fixture(scope="session", autouse=True)
def sandbox():
    with Sandbox() as box:
        box.env["KUBECONFIG"] = os.environ["KUBECONFIG"]
        yield box


@pytest.fixture(scope="session")
def origins(sandbox):
    with contextlib.ExitStack() as stack:
        yield Origins(sandbox, stack)


@pytest.fixture(scope="session")
def argocd(sandbox, origins):
    return ArgoCD(sandbox, origins)


@pytest.fixture(scope="session")
def driver(sandbox):
    return Driver(sandbox)


@pytest.fixture(scope="session")
def ci(sandbox):
    """A restricted namespace that the driver serves."""
    return Namespace(sandbox, "ci").create()
