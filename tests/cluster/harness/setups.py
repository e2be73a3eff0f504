"""Each way to put chartfs in, configured as docs/argocd.md says."""

from .argocd import pod_patch
from .cluster import ARGOCD_IMAGE, RESTRICTED, Namespace, Pod, resource
from .origins import HOST, LOGIN, url_of

DRIVER = "chartfs-driver"
SERVED = ["argocd", "ci"]


class Driver:
    def __init__(self, sandbox):
        self.namespace = namespace = Namespace(sandbox, "kube-system")
        namespace.apply(*namespace.kustomize(
            resources=["driver"], configMapGenerator=[{
                "name": DRIVER, "namespace": namespace.name,
                "behavior": "merge",
                "literals": ["namespaces=" + ",".join(SERVED)]}]))
        self.pod()

    def pod(self):
        return self.namespace.rolled_out("daemonset", DRIVER)

    def update(self):
        """Rolls out a new pod, which also resets kubelet's back-off."""
        self.namespace("rollout", "restart", "daemonset", DRIVER)
        return self.pod()


def trust_secret(origins):
    return resource("Secret", "chartfs-trust",
                    stringData={f"{HOST}.crt": origins.ca})


def trusting_volume(name):
    return {"name": name, "csi": {
        "driver": "chartfs", "nodePublishSecretRef": {"name": "chartfs-trust"}}}


def volume_secret(origins, password=LOGIN[1]):
    return resource("Secret", "chartfs-credentials", stringData={
        "team.url": url_of(origins.private), "team.username": LOGIN[0],
        "team.password": password, f"{HOST}.crt": origins.ca})


def with_driver(argocd, origins, *others, plugin=False, password=LOGIN[1]):
    components = ["volume", "volume-secret", *others]
    objects = [volume_secret(origins, password)]
    patches = []
    if plugin:
        components.append("plugin-volume")
        objects.append(trust_secret(origins))
        patches.append(
            pod_patch({"volumes": [trusting_volume("chartfs-my-plugin")]}))
    argocd.namespace.delete("secret", "chartfs-credentials")
    return argocd.deploy(*components, objects=objects, patches=patches,
                         plugin=plugin)


def sidecar_secret():
    return resource("Secret", "chartfs-credentials",
                    stringData={"team": LOGIN[1]})


def with_sidecar(argocd, origins, component="sidecar", secret=True, **options):
    config = resource("ConfigMap", "chartfs", data={"chartfs.conf": f"""
        [credentials]
        argocd-tls = /app/config/tls
        [source {url_of(origins.private)}]
        username = {LOGIN[0]}
        password-file = /run/secrets/chartfs/team
        """})
    argocd.namespace.delete("secret", "chartfs-credentials")
    return argocd.deploy(component, objects=[sidecar_secret()] * secret,
                         patches=[config], **options)


def start_job(namespace, origins, name, script):
    """A restricted pod with a volume of the driver, as in a CI system."""
    namespace.apply(trust_secret(origins), resource("Pod", name, spec={
        "restartPolicy": "Never", "terminationGracePeriodSeconds": 2,
        "containers": [{
            "name": "job", "image": ARGOCD_IMAGE, "args": ["sh", "-ec", script],
            "securityContext": RESTRICTED,
            "env": [{"name": "TMPDIR", "value": "/chartfs/tmp"},
                    {"name": "GIT_SSL_CAINFO", "value": f"/trust/{HOST}.crt"}],
            "volumeMounts": [
                {"name": "chartfs", "mountPath": "/chartfs",
                 "mountPropagation": "HostToContainer"},
                {"name": "trust", "mountPath": "/trust"}]}],
        "volumes": [
            trusting_volume("chartfs"),
            {"name": "trust", "secret": {"secretName": "chartfs-trust"}}]}))
    return Pod(namespace, name)
