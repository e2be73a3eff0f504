"""Plays kubelet for `chartfs csi`, with grpcurl, and runs pods' commands."""

import hashlib
import json
import os
import re
import signal
import urllib.error
import urllib.request
import uuid

from .host import ROOT, USER, as_user, need_fuse, need_root, wait_until
from .mount import process_tree
from .tools import find_program, find_tools

PREFIX = "csi.storage.k8s.io/"

# Gives a shell what a container has: the volume at $2, with HostToContainer.
# Its copies of other tests' mounts would keep those from ending.
CONTAINER = """
mount --make-rslave /
findmnt -rn -t fuse.chartfs -o TARGET | grep -vF "$1" | xargs -r umount -lc
mount --rbind "$1" "$2"
echo started
exec sleep 600
"""


class Refused(Exception):
    """A call that ended with a status other than OK."""

    def __init__(self, code, message):
        super().__init__(f"{code}: {message}")
        self.code = code


class Driver:
    """A running `chartfs csi`, which may not be serving yet."""

    def __init__(self, node, arguments, prefix, env):
        self.process = node.sandbox.spawn(
            *prefix, "chartfs", "csi", "--node", "node-1", "--kubelet-dir",
            node.kubelet, "--state-dir", node.state, "--metrics",
            "127.0.0.1:0", *arguments, env=env)

    @property
    def log(self):
        return self.process.stderr

    def wait_for_log(self, pattern, count=1, timeout=30):
        def find():
            running = self.process.running
            found = re.findall(pattern, self.log)
            assert running or len(found) >= count, self.log
            return found[count - 1:]
        return wait_until(find, f"{pattern!r} in the log", timeout)[0]

    def wait_until_serving(self, count=1):
        self.wait_for_log("the driver is serving", count)
        return self

    def get(self, path):
        """(status, text)"""
        url = self.wait_for_log("(http://.*)/metrics") + path
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            response = opener.open(url, timeout=60)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return response.status, response.read().decode()

    def named(self, name):
        """The pids of its descendants with this process name."""
        pids = []
        for pid in process_tree(self.process.pid)[1:]:
            try:
                with open(f"/proc/{pid}/comm") as file:
                    pids += [pid] * (file.read() == f"{name}\n")
            except (FileNotFoundError, ProcessLookupError):
                pass
        return pids

    def stop(self, number=signal.SIGINT):
        os.kill(self.process.pid, number)
        self.process.wait(timeout=40)


class Pod:
    """A pod with one inline volume. tmp is its mount, as the node sees it."""

    def __init__(self, node, namespace, name):
        self.node = node
        self.namespace = namespace
        self.name = name
        self.uid = str(uuid.uuid4())
        self.target = (node.kubelet / "pods" / self.uid /
                       "volumes/kubernetes.io~csi/work/mount")
        self.target.parent.mkdir(parents=True)
        self.tmp = self.target / "tmp"
        self.id = "csi-" + hashlib.sha256(self.uid.encode()).hexdigest()

    def publish(self, secret=None, attributes=None, **fields):
        context = {PREFIX + "pod.namespace": self.namespace,
                   PREFIX + "pod.name": self.name,
                   PREFIX + "pod.uid": self.uid,
                   PREFIX + "serviceAccount.name": "default",
                   PREFIX + "ephemeral": "true", **(attributes or {})}
        self.node.call("Node/NodePublishVolume", **{
            "volume_id": self.id, "target_path": str(self.target),
            "volume_capability": {"mount": {}}, "secrets": secret or {},
            "volume_context": context, **fields})
        return self

    def unpublish(self, **fields):
        self.node.call("Node/NodeUnpublishVolume", **{
            "volume_id": self.id, "target_path": str(self.target), **fields})

    def build(self, directory, **options):
        return self.node.sandbox.build(directory, user=USER, **options)

    def start_container(self):
        return Container(self)


class Container:
    """A mount namespace that has a pod's volume, and outlives any driver."""

    def __init__(self, pod):
        self._sandbox = pod.node.sandbox
        volume = self._sandbox.directory(f"container-{pod.uid}")
        self.tmp = volume / "tmp"
        self.process = self._sandbox.spawn(
            "unshare", "--mount", "--propagation", "unchanged", "sh", "-c",
            CONTAINER, "sh", pod.target, volume)
        wait_until(lambda: self.process.stdout, "the container")

    def spawn(self, *command, **options):
        return self._sandbox.spawn(
            "nsenter", f"--target={self.process.pid}", "--mount", *as_user(),
            *command, env={"HOME": self._sandbox.home_of(USER),
                           "TMPDIR": self.tmp}, **options)

    def run(self, *command, status=0):
        return self.spawn(*command).wait(status)

    def build(self, name):
        return self.run(*find_tools().build(self.tmp / name))


class Node:
    """kubelet's directory, as a shared mount, and the drivers that use it."""

    def __init__(self, sandbox):
        need_root()
        need_fuse()
        self._grpcurl = find_program("grpcurl")
        self.sandbox = sandbox
        self.drivers = []
        self.kubelet = sandbox.directory("kubelet")
        self.state = sandbox.root / "state"
        self.socket = self.kubelet / "plugins/chartfs/csi.sock"
        self.registration = self.kubelet / "plugins_registry/chartfs-reg.sock"
        sandbox.run("mount", "--bind", "--make-shared", self.kubelet,
                    self.kubelet)

    def close(self):
        for driver in self.drivers:
            driver.process.kill()
        self.sandbox.run("umount", "-lc", self.kubelet)

    def spawn(self, namespaces="argocd", *arguments, prefix=(), env=None):
        self.drivers.append(Driver(
            self, ["--namespaces", namespaces, *arguments], prefix, env))
        return self.drivers[-1]

    def start(self, *arguments, **options):
        return self.spawn(*arguments, **options).wait_until_serving()

    def pod(self, namespace="argocd", name="repo-server-0"):
        return Pod(self, namespace, name)

    def call(self, method, **request):
        """Returns the reply, or raises Refused."""
        proto, package, socket = (
            ("registration", "pluginregistration", self.registration)
            if method.startswith("Registration/")
            else ("csi", "csi.v1", self.socket))
        result = self.sandbox.run(
            self._grpcurl, "-plaintext", "-import-path", ROOT / "cli/csi",
            "-proto", f"{proto}.proto", "-d", "@", f"unix://{socket}",
            f"{package}.{method}", input=json.dumps(request), status=None)
        if failure := re.search(r"Code: (\w+)\s+Message: (.*)", result.stderr):
            raise Refused(*failure.groups())
        return json.loads(result.wait().stdout)

    def mounts(self):
        """The mount points below kubelet's directory."""
        with open("/proc/self/mountinfo") as table:
            points = [line.split()[4] for line in table]
        return [path for path in points if path.startswith(f"{self.kubelet}/")]
