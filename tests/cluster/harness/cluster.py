"""The cluster, as seen from its node."""

import contextlib
import json
import os
import shutil
import signal
import tempfile
import time
from datetime import datetime
from pathlib import Path

import yaml

from support import ROOT, kustomization, write_tree

KUBERNETES = ROOT / "contrib/kubernetes"
ARGOCD_IMAGE = "registry.example.com/argocd:test"
TIMEOUT = 300

RESTRICTED = {
    "allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]},
    "readOnlyRootFilesystem": True, "runAsNonRoot": True,
    "seccompProfile": {"type": "RuntimeDefault"}}


def eventually(condition, what):
    """Like wait_until(), at a pace that suits kubectl."""
    deadline = time.monotonic() + TIMEOUT
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(1)
    return result


def resource(kind, name, version="v1", labels=None, **fields):
    return {"apiVersion": version, "kind": kind,
            "metadata": {"name": name, "labels": labels or {}}, **fields}


def send(pids, number):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


def restart_kubelet():
    """Kills it; tests/cluster/node starts another."""
    path = Path(os.environ["KUBECONFIG"]).with_name("kubelet.pid")
    old = path.read_text()
    send([int(old)], signal.SIGKILL)
    eventually(lambda: path.read_text() != old, "a new kubelet")


class Namespace:
    """Call it to run kubectl there; that returns the finished Process."""

    def __init__(self, sandbox, name):
        self.sandbox = sandbox
        self.name = name

    def __call__(self, *arguments, **options):
        return self.sandbox.run("kubectl", "--namespace", self.name, *arguments,
                                timeout=2 * TIMEOUT, **options)

    def create(self, level="restricted"):
        """Creates it or changes its Pod Security level. Returns self."""
        self.apply(resource("Namespace", self.name, labels={
            "pod-security.kubernetes.io/enforce": level}))
        eventually(lambda: self.list("serviceaccounts"), "a service account")
        return self

    def apply(self, *objects):
        self("apply", "--server-side", "--force-conflicts", "--filename=-",
             input=json.dumps({"apiVersion": "v1", "kind": "List",
                               "items": objects}))

    def get(self, *what):
        return json.loads(self("get", *what, "--output=json").stdout)

    def list(self, kind, *flags):
        return self.get(kind, *flags)["items"]

    def delete(self, *what):
        """Returns once it is gone, with what it owns."""
        self("delete", *what, "--ignore-not-found", "--cascade=foreground",
             f"--timeout={TIMEOUT}s")

    def events(self, name):
        return "\n".join(event["message"] for event in self.list(
            "events", f"--field-selector=involvedObject.name={name}"))

    def kustomize(self, *objects, resources=(), components=(), patches=(),
                  **fields):
        """Builds objects with parts of contrib/kubernetes, as a user does."""
        top = Path(tempfile.mkdtemp(dir=self.sandbox.tmp))
        shutil.copytree(KUBERNETES, top / "chartfs")
        write_tree(top, {"objects.yaml": yaml.safe_dump_all(objects)})
        kustomization(
            top, namespace=self.name, **fields,
            resources=["objects.yaml", *(f"chartfs/{n}" for n in resources)],
            components=[f"chartfs/{name}" for name in components],
            patches=[{"patch": json.dumps(patch)} for patch in patches],
            images=[{"name": "registry.example.com/chartfs", "newTag": "test"}])
        return list(yaml.safe_load_all(self.sandbox.build(top).stdout))

    def rolled_out(self, kind, name):
        """Waits until the workload has only its new pod, and returns that."""
        self("rollout", "status", kind, name, f"--timeout={TIMEOUT}s")

        def only_pod():
            pods = self.list("pods", f"-lapp.kubernetes.io/name={name}")
            return len(pods) == 1 and Pod(self, pods[0]["metadata"]["name"])

        return eventually(only_pod, f"the old pods of {name} to go")


class Pod:
    def __init__(self, namespace, name):
        self.namespace = namespace
        self.name = name

    @property
    def status(self):
        return self.namespace.get("pod", self.name)["status"]

    def wait_until_ready(self):
        self.namespace("wait", "pod", self.name, "--for=condition=Ready",
                       f"--timeout={TIMEOUT}s")
        return self

    def delete(self):
        self.namespace.delete("pod", self.name)

    def container(self, name):
        """Its current status."""
        status = self.status
        [found] = [item for item in status["containerStatuses"]
                   + status.get("initContainerStatuses", [])
                   if item["name"] == name]
        return found

    def started_at(self, container):
        """In seconds since the epoch, or None unless it is running."""
        running = self.container(container)["state"].get("running")
        return running and datetime.fromisoformat(
            running["startedAt"]).timestamp()

    def run(self, container, *command, **options):
        return self.namespace("exec", self.name, "--container", container, "--",
                              *command, **options)

    def log(self, container):
        return self.namespace("logs", self.name, container).stdout

    def processes(self, container):
        return Processes(self.container(container)["containerID"])


class Processes:
    """Those of one run of a container."""

    def __init__(self, container_id):
        name = container_id.partition("://")[2]
        [self._cgroup] = Path("/sys/fs/cgroup/pids").glob(f"**/{name}")

    def pids(self, name=None):
        """All of them, or those that have this name."""
        pids = []
        for pid in (self._cgroup / "cgroup.procs").read_text().split():
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                if name in (None, Path(f"/proc/{pid}/comm").read_text()[:-1]):
                    pids.append(int(pid))
        return pids

    def kill(self):
        """None gets to see that another has died."""
        pids = self.pids()
        send(pids, signal.SIGSTOP)
        send(pids, signal.SIGKILL)

    def path(self, path):
        """Where the node reaches a path of the container."""
        return Path(f"/proc/{min(self.pids())}/root{path}")
