"""Argo CD in the cluster, with a repo-server that the tests replace."""

import json
import socket
from pathlib import Path

import yaml

from support.argocd import RepoServerClient
from support.host import real_data

from .cluster import (ARGOCD_IMAGE, RESTRICTED, Namespace, eventually,
                      resource)
from .origins import HOST, LOGIN, url_of

SERVER = "argocd-repo-server"
CONTROLLER = "argocd-application-controller"
VERSION = "argoproj.io/v1alpha1"
PART_OF = {"app.kubernetes.io/part-of": "argocd"}

# kustomize's helm is not given Argo CD's certificates.
TRUST = {"name": "SSL_CERT_FILE", "value": f"/app/config/tls/{HOST}"}
# Our image lacks the scripts with which Argo CD calls gpg.
NO_GPG = {"name": "ARGOCD_GPG_ENABLED", "value": "false"}

PLUGIN = {
    "containers": [{
        "name": "my-plugin", "image": ARGOCD_IMAGE,
        "args": ["argocd-cmp-server"], "env": [TRUST],
        "securityContext": RESTRICTED,
        "volumeMounts": [
            {"name": "plugins", "mountPath": "/home/argocd/cmp-server/plugins"},
            {"name": "my-plugin", "mountPath": "/home/argocd/cmp-server/config"},
            {"name": "tls-certs", "mountPath": "/app/config/tls"},
            {"name": "cmp-tmp", "mountPath": "/tmp"}]}],
    "volumes": [{"name": "my-plugin", "configMap": {"name": "my-plugin"}},
                {"name": "cmp-tmp", "emptyDir": {}}]}


def load(path):
    return {(item["kind"], item["metadata"]["name"]): item
            for item in yaml.load_all(path.read_text(), yaml.CSafeLoader)}


def manifests():
    """Ours, with Argo CD's released ones over them where those are at hand."""
    objects = load(Path(__file__).with_name("argocd.yaml"))
    released = real_data() and real_data() / "argocd/install.yaml"
    if not (released and released.exists()):
        return objects
    for (kind, name), item in load(released).items():
        if kind in ("Deployment", "StatefulSet"):
            if name not in (SERVER, CONTROLLER):
                continue
            pod = item["spec"]["template"]["spec"]
            for container in pod["containers"] + pod.get("initContainers", []):
                container.update(image=ARGOCD_IMAGE, imagePullPolicy="Never")
        elif kind in ("ClusterRoleBinding", "Secret"):
            continue
        objects[kind, name] = item
    return objects


def pod_patch(spec):
    return resource("Deployment", SERVER, "apps/v1",
                    spec={"template": {"spec": spec}})


def settings(origins):
    def config(name, **data):
        return resource("ConfigMap", name, labels=PART_OF, data=data)

    def repository(name, kind, url):
        return resource("Secret", name, labels={
            "argocd.argoproj.io/secret-type": "repository"}, stringData={
            "name": name, "type": kind, "url": url,
            "username": LOGIN[0], "password": LOGIN[1]})

    plugin = resource("ConfigManagementPlugin", "my-plugin", VERSION, spec={
        "discover": {"fileName": "./use-plugin"},
        "generate": {"command": ["kustomize", "build", "--enable-helm"]}})
    return [
        config("argocd-cm", **{
            "kustomize.buildOptions": "--enable-helm",
            "timeout.reconciliation": "24h",
            "resource.inclusions": json.dumps([{"kinds": ["ConfigMap"]}])}),
        config("argocd-tls-certs-cm", **{HOST: origins.ca}),
        config("my-plugin", **{"plugin.yaml": json.dumps(plugin)}),
        resource("Secret", "argocd-secret", labels=PART_OF,
                 stringData={"server.secretkey": "unused"}),
        resource("Secret", "argocd-redis", stringData={"auth": "redis"}),
        repository("team-charts", "helm", url_of(origins.private)),
        repository("team-git", "git", origins.private_git_url)]


def accepts_connections(address, port):
    with socket.socket() as probe:
        probe.settimeout(5)
        return probe.connect_ex((address, port)) == 0


def renders(client, url, path):
    """Whether that render succeeds."""
    return client.start_render(url, path).wait(status=None).returncode == 0


class ArgoCD:
    """Starts with no repo-server. server is the pod of the current one."""

    def __init__(self, sandbox, origins):
        self.namespace = namespace = Namespace(sandbox, "argocd").create()
        self.destination = Namespace(sandbox, "deployed").create()
        self.server = None
        objects = manifests()
        self.deployment = objects.pop(("Deployment", SERVER))
        objects.update(((item["kind"], item["metadata"]["name"]), item)
                       for item in settings(origins))
        namespace.apply(*objects.values())
        namespace("wait", "crd", "--all", "--for=condition=Established")
        namespace.apply(resource("AppProject", "default", VERSION, spec={
            "sourceRepos": ["*"],
            "destinations": [{"server": "*", "namespace": "*"}]}))
        namespace.rolled_out("deployment", "argocd-redis")
        namespace.rolled_out("statefulset", CONTROLLER)

    def undeploy(self):
        self.namespace.delete("deployment", SERVER)
        self.server = None

    def deploy(self, *components, objects=(), patches=(), plugin=False):
        """Replaces the repo-server with one that has these components."""
        self.undeploy()
        privileged = any("sidecar" in name for name in components)
        self.namespace.create("privileged" if privileged else "restricted")

        # The patient probes suit a busy machine.
        ours = [pod_patch({"containers": [{
            "name": SERVER, "env": [TRUST, NO_GPG], "livenessProbe": None,
            "readinessProbe": {"initialDelaySeconds": 0, "periodSeconds": 2,
                               "timeoutSeconds": 30, "failureThreshold": 30},
        }]})]
        [base] = self.namespace.kustomize(
            self.deployment, patches=ours + [pod_patch(PLUGIN)] * plugin)
        del base["metadata"]["namespace"]
        self.namespace.apply(*self.namespace.kustomize(
            base, *objects, components=components, patches=patches))

        self.server = self.namespace.rolled_out("deployment", SERVER)
        address = self.namespace.get("service", SERVER)["spec"]["clusterIP"]
        eventually(lambda: accepts_connections(address, 8081), "the Service")
        return self.server

    def client(self):
        """Asks the repo-server directly, with no retry to hide a failure."""
        return RepoServerClient(self.namespace.sandbox,
                                f"{self.server.status['podIP']}:8081", tls=True)

    def sync(self, name, source):
        """Creates an Application, and has the controller deploy it once."""
        self.namespace.apply(resource(
            "Application", name, VERSION, operation={"sync": {}}, spec={
                "project": "default", "source": source, "destination": {
                    "server": "https://kubernetes.default.svc",
                    "namespace": self.destination.name}}))

        def outcome():
            status = self.namespace.get("application", name).get("status", {})
            state = status.get("operationState", {})
            return "finishedAt" in state and state

        state = eventually(outcome, f"{name} to be synced")
        assert state["phase"] == "Succeeded", state["message"]

    def refresh(self):
        """Has every Application rendered anew, at once.

        Returns {name: its errors, or else its sync status}.
        """
        key = "argocd.argoproj.io/refresh"
        self.namespace("annotate", "applications", "--all", "--overwrite",
                       f"{key}=hard")

        def finished():
            items = self.namespace.list("applications")
            return not any(key in item["metadata"].get("annotations", {})
                           for item in items) and items

        return {item["metadata"]["name"]: item["status"].get("conditions")
                or item["status"]["sync"]["status"]
                for item in eventually(finished, "the refresh")}
