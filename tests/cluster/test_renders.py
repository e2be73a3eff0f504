"""With each set-up, the application controller finds what stock deployed."""

import json
import urllib.request

import pytest

from harness.argocd import SERVER
from harness.cluster import resource
from harness.setups import with_driver, with_sidecar

CHART_SOURCES = ["chart", "private-chart"]


@pytest.fixture(scope="module")
def check(argocd, origins):
    """Deploys everything with stock Argo CD. Returns a function that checks
    the current repo-server's renders against that."""
    argocd.deploy(plugin=True)
    # One at a time, since stock's overlays race for their base.
    for name, source in origins.sources.items():
        argocd.sync(name, source)
    stamps = [item["data"].get("chart")
              for item in argocd.destination.list("configmaps")]
    for name, chart in origins.charts.items():
        assert (chart.stamp in stamps) == (name != "private-base")

    def check(left_to_helm):
        origins.forget_requests()
        for _ in range(2):
            assert argocd.refresh() == dict.fromkeys(origins.sources, "Synced")
        assert set(origins.downloads(by_helm=True)) == set(left_to_helm)
        fetched = origins.downloads(by_helm=False)
        assert len(fetched) == len(set(fetched))

    yield check
    argocd.namespace.delete("applications", "--all")


def check_private_base(argocd, origins):
    [item] = argocd.client().render(origins.git_url, "private-base")
    assert item["data"]["chart"] == origins.charts["private-base"].stamp


def metrics(pod):
    url = f"http://{pod.status['podIP']}:9464/metrics"
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    return direct.open(url, timeout=60).read().decode()


def test_the_driver(argocd, origins, driver, check):
    server = with_driver(argocd, origins, plugin=True)
    check(left_to_helm=CHART_SOURCES)
    check_private_base(argocd, origins)

    labels = argocd.namespace.get("namespace", "argocd")["metadata"]["labels"]
    assert labels["pod-security.kubernetes.io/enforce"] == "restricted"
    assert not server.run("my-plugin", "find", "/chartfs", "-name",
                          "_argocd-repo").stdout
    pod = driver.pod()
    assert f'pod="{server.name}"' in metrics(pod)
    assert server.name in pod.run("chartfs", "chartfs", "status").stdout


def test_the_sidecar(argocd, origins, check):
    with_sidecar(argocd, origins, plugin=True)
    check(left_to_helm=[*CHART_SOURCES, "plugin"])
    check_private_base(argocd, origins)


def test_the_stand_in(argocd, check):
    server = argocd.deploy("stand-in", "plugin-stand-in", "exporter",
                           plugin=True)
    check(left_to_helm=[])

    report = json.loads(server.run(SERVER, "chartfs", "doctor", "--json").stdout)
    assert report["status"] != "error"
    assert "chartfs_standin_fallbacks_total 0\n" in metrics(server)
    assert "chartfs_standin_misses_total 0\n" not in metrics(server)


def test_the_stand_in_with_the_driver(argocd, origins, driver, check):
    server = with_driver(argocd, origins, "stand-in", plugin=True)
    check(left_to_helm=[])
    check_private_base(argocd, origins)
    server.run(SERVER, "chartfs", "doctor")


def test_the_stand_in_with_the_sidecar(argocd, origins, check):
    with_sidecar(argocd, origins, "sidecar-and-stand-in", plugin=True)
    check(left_to_helm=["plugin"])
    check_private_base(argocd, origins)


def test_a_different_render_would_be_noticed(argocd, origins, check):
    argocd.deploy("stand-in", plugin=True)
    name = "o0-test-base"
    original = argocd.destination.get("configmap", name)["data"]

    argocd.destination.apply(resource("ConfigMap", name, data={"chart": "x"}))
    statuses = argocd.refresh()
    argocd.destination.apply(resource("ConfigMap", name, data=original))
    assert statuses["overlay-0"] == "OutOfSync"
