"""The sidecar and the stand-in among quotas, claims, Secrets and deletions."""

import signal
import time

import pytest

from harness.argocd import SERVER, pod_patch, renders
from harness.cluster import eventually, resource, send
from harness.setups import sidecar_secret, with_sidecar
from support import ROOT


def test_a_missing_password_file_fails_only_its_source(argocd, origins):
    server = with_sidecar(argocd, origins, secret=False)
    client, url = argocd.client(), origins.git_url

    assert "/run/secrets/chartfs/team does not exist" in server.log("chartfs")
    assert renders(client, url, "base")
    assert not renders(client, url, "private-base")
    argocd.namespace.apply(sidecar_secret())
    # A change to the pod has kubelet update its volumes without delay.
    argocd.namespace("annotate", "pod", server.name, "secret=created")
    eventually(lambda: renders(client, url, "private-base"),
               "the Secret to arrive")
    assert server.container("chartfs")["restartCount"] == 0


def test_a_quota_on_memory_limits_admits_the_pod(argocd):
    namespace = argocd.namespace
    limit = {"resources": {"limits": {"memory": "1Gi"}}}
    pod = argocd.deployment["spec"]["template"]["spec"]
    patch = pod_patch({
        key: [{"name": container["name"], **limit} for container in pod[key]]
        for key in ("containers", "initContainers") if key in pod})

    namespace.apply(resource("ResourceQuota", "memory",
                             spec={"hard": {"limits.memory": "16Gi"}}))
    try:
        argocd.deploy("sidecar-and-stand-in", patches=[patch])
        argocd.deploy("stand-in", "exporter", patches=[patch])
    finally:
        namespace.delete("resourcequota", "memory")


@pytest.fixture
def claimable(sandbox, argocd):
    """claimable(kind) offers a directory of the node as a PersistentVolume."""
    def offer(kind):
        argocd.namespace.apply(resource("PersistentVolume", "cache", spec={
            kind: {"path": str(sandbox.directory(f"volume-{kind}", 0o777))},
            "capacity": {"storage": "8Gi"}, "accessModes": ["ReadWriteOnce"],
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{
                "matchExpressions": [{"key": "kubernetes.io/hostname",
                                      "operator": "Exists"}]}]}}}))

    yield offer
    argocd.undeploy()
    argocd.namespace.delete("pvc/chartfs-cache", "pv/cache")


def test_the_stand_in_takes_over_the_sidecars_claim(argocd, origins, claimable):
    claimable("local")
    origins.forget_requests()
    for component, path in [("sidecar", "base"), ("stand-in", "umbrella"),
                            ("sidecar", "plugin")]:
        argocd.deploy(component, "cache-claim")
        for rendered in {"base", path}:
            argocd.client().render(origins.git_url, rendered)

    assert origins.downloads(by_helm=False) == ["base", "plugin", "umbrella"]
    assert origins.downloads(by_helm=True) == []


def test_the_stand_in_warns_of_a_claim_that_stays_roots(argocd, origins,
                                                        claimable):
    # kubelet applies no fsGroup to this kind.
    claimable("hostPath")
    for component in "sidecar", "stand-in":
        server = argocd.deploy(component, "cache-claim")
        assert argocd.client().render(origins.git_url, "base")

    assert "nothing is cached" in server.log(SERVER)
    assert "Permission denied" in server.run(SERVER, "chartfs", "doctor",
                                             status=1).stdout


def kill_twice(server):
    """kubelet then backs off, and the pod is deleted with no sidecar."""
    server.processes("chartfs").kill()
    eventually(lambda: server.container("chartfs")["restartCount"]
               and server.started_at("chartfs"), "the restart")
    server.wait_until_ready()
    eventually(lambda: server.container("chartfs")["started"], "the mount")
    server.processes("chartfs").kill()


def hang(server):
    send(server.processes("chartfs").pids(), signal.SIGSTOP)


@pytest.mark.parametrize("mishap", [kill_twice, hang])
def test_the_sidecars_pod_can_be_deleted(argocd, origins, mishap):
    server = argocd.deploy("sidecar", patches=[
        pod_patch({"terminationGracePeriodSeconds": 10})])
    client = argocd.client()
    client.render(origins.git_url, "base")

    mishap(server)
    client.start_render(origins.git_url, "umbrella")
    argocd.undeploy()
    assert server.name not in argocd.namespace("get", "pods").stdout


def test_the_documented_command_frees_a_pod_without_its_cleanup(sandbox, argocd):
    server = argocd.deploy("sidecar", patches=[
        pod_patch({"terminationGracePeriodSeconds": 2})])
    uid = argocd.namespace.get("pod", server.name)["metadata"]["uid"]
    [command] = [line.replace("POD-UID", uid).split() for line in
                 (ROOT / "docs/argocd.md").read_text().splitlines()
                 if "POD-UID" in line]

    hang(server)
    send(server.processes("chartfs-cleanup").pids(), signal.SIGSTOP)
    argocd.namespace("delete", "deployment", SERVER)
    eventually(lambda: server.status["phase"] != "Running", "the pod to end")
    time.sleep(15)
    assert server.name in argocd.namespace("get", "pods").stdout

    sandbox.run(*command)
    server.delete()
