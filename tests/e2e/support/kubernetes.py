"""A real kube-apiserver, with no node behind it."""

import http.client
import json
import secrets
import ssl

from .host import free_port, wait_until
from .tools import find_program

COLLECTIONS = {
    "ConfigMap": "configmaps",
    "CSIDriver": "csidrivers",
    "DaemonSet": "daemonsets",
    "Deployment": "deployments",
    "NetworkPolicy": "networkpolicies",
    "PersistentVolumeClaim": "persistentvolumeclaims",
    "Pod": "pods",
}
CLUSTER_WIDE = {"CSIDriver"}
LEVELS = ["privileged", "restricted"]


class ApiServer:
    """Has a namespace for each Pod Security level in LEVELS, named for it."""

    def __init__(self, sandbox):
        self.port = free_port()
        self._token = secrets.token_hex()
        self._state = state = sandbox.directory("kubernetes", 0o700)
        program = find_program("kube-apiserver")
        key = state / "service-accounts.key"
        sandbox.run("openssl", "ecparam", "-genkey", "-noout", "-name",
                    "prime256v1", "-out", key)
        (state / "tokens").write_text(f"{self._token},test,1,system:masters\n")

        sandbox.serve(
            program, f"--etcd-servers={self._start_etcd(sandbox)}",
            "--bind-address=127.0.0.1", "--advertise-address=127.0.0.1",
            f"--secure-port={self.port}", f"--cert-dir={state}",
            "--endpoint-reconciler-type=none", "--allow-privileged",
            "--service-cluster-ip-range=10.0.0.0/24",
            f"--token-auth-file={state}/tokens",
            "--service-account-issuer=https://127.0.0.1",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            "--disable-admission-plugins=ServiceAccount", port=self.port)
        wait_until(lambda: self._request("GET", "/readyz")[0] == 200,
                   "the API server", timeout=120)
        for level in LEVELS:
            self._create_namespace(level)

    def _start_etcd(self, sandbox):
        port = free_port()
        url = f"http://127.0.0.1:{port}"
        sandbox.serve(
            find_program("etcd"), f"--data-dir={self._state}/etcd",
            f"--listen-client-urls={url}", f"--advertise-client-urls={url}",
            f"--listen-peer-urls=http://127.0.0.1:{free_port()}", port=port)
        return url

    def _create_namespace(self, level):
        labels = {"pod-security.kubernetes.io/enforce": level}
        status, text = self._request(
            "POST", "/api/v1/namespaces",
            {"metadata": {"name": level, "labels": labels}})
        assert status == 201, text

    def _request(self, method, path, body=None):
        trust = ssl.create_default_context(
            cafile=self._state / "apiserver.crt")
        connection = http.client.HTTPSConnection("127.0.0.1", self.port,
                                                 timeout=120, context=trust)
        try:
            connection.request(method, path, body and json.dumps(body), {
                "Authorization": f"Bearer {self._token}",
                "Content-Type": "application/json"})
            response = connection.getresponse()
            return response.status, response.read().decode()
        finally:
            connection.close()

    def write_kubeconfig(self):
        """Returns the path of a file that lets a client do anything."""
        path = self._state / "kubeconfig"
        path.touch(0o600)
        path.write_text(json.dumps({
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "clusters": [{"name": "test", "cluster": {
                "server": f"https://127.0.0.1:{self.port}",
                "certificate-authority": f"{self._state}/apiserver.crt"}}],
            "users": [{"name": "test", "user": {"token": self._token}}],
            "contexts": [{"name": "test", "context": {
                "cluster": "test", "user": "test"}}]}))
        return path

    def objection(self, resource, level):
        """Why a strict dry run refuses resource, or None."""
        version, kind = resource["apiVersion"], resource["kind"]
        scope = "" if kind in CLUSTER_WIDE else f"/namespaces/{level}"
        status, text = self._request(
            "POST", f"/{'api' if version == 'v1' else 'apis'}/{version}"
            f"{scope}/{COLLECTIONS[kind]}?dryRun=All&fieldValidation=Strict",
            resource)
        return None if status == 201 else text
