"""The kustomize components, the charts and the stand-in's bundle.

tests/cluster runs them on a node.
"""

import json
import shutil

import pytest
import yaml

from support import (ROOT, Chart, kustomization, need_root,
                     read_tree, write_tree)
from support.kubernetes import ApiServer

KUBERNETES = ROOT / "contrib/kubernetes"
STOCK = ROOT / "tests/data/repo-server.yaml"
CHART = KUBERNETES / "helm/chartfs-driver"


def by_kind(text):
    return {item["kind"]: item for item in yaml.safe_load_all(text) if item}


def install(sandbox, *components, **fields):
    """Builds Argo CD with these components; returns the objects by kind."""
    top = sandbox.directory("install")
    stock = by_kind(STOCK.read_text())
    if any(name.startswith("plugin-") for name in components):
        containers = pod_of(stock)["spec"]["containers"]
        containers.append({key: containers[0][key]
                           for key in ("image", "securityContext")}
                          | {"name": "my-plugin"})
    write_tree(top, {STOCK.name: "\n---\n".join(map(json.dumps, stock.values()))})
    write_tree(top / "chartfs", {
        name: content for name, content in read_tree(KUBERNETES).items()
        if content is not None})
    kustomization(top, resources=[STOCK.name], **fields,
                  components=[f"chartfs/{name}" for name in components])
    return by_kind(sandbox.build(top).stdout)


def driver_chart(sandbox, *arguments):
    return by_kind(sandbox.helm("template", CHART, *arguments).stdout)


def pod_of(objects, kind="Deployment"):
    template = objects[kind]["spec"]["template"]
    return {"apiVersion": "v1", "kind": "Pod", "spec": template["spec"],
            "metadata": {"name": "repo-server", **template["metadata"]}}


def by_name(items):
    return {item["name"]: item for item in items}


def settings_of(objects):
    """The pod's lists that the chart has values for, by their keys there."""
    pod = pod_of(objects)["spec"]
    [server] = pod["containers"]
    return {"initContainers": by_name(pod["initContainers"]),
            "volumes": by_name(pod["volumes"]),
            "env": by_name(server["env"]),
            "volumeMounts": by_name(server["volumeMounts"])}


@pytest.fixture(scope="module")
def api(module_sandbox):
    return ApiServer(module_sandbox)


def test_an_api_server_accepts_the_components(api, sandbox):
    # One test, so that parallel runs start one API server.
    for level, components in [
            ("restricted", "volume volume-secret plugin-volume stand-in"),
            ("restricted", "stand-in plugin-stand-in exporter cache-claim"),
            ("privileged", "sidecar cache-claim"),
            ("privileged", "sidecar-and-stand-in plugin-stand-in")]:
        objects = install(sandbox, *components.split())
        pod = pod_of(objects)
        for resource in [*objects.values(), pod]:
            assert api.objection(resource, level) is None, components
        assert pod["spec"]["containers"][0]["name"] == "argocd-repo-server"
    assert "violates PodSecurity" in api.objection(pod, "restricted")

    objects = driver_chart(sandbox, "--namespace=privileged")
    for resource in [*objects.values(), pod_of(objects, "DaemonSet")]:
        assert api.objection(resource, "privileged") is None


@pytest.mark.parametrize("components", [
    "sidecar", "stand-in", "volume", "volume stand-in"])
def test_chart_values_add_what_the_components_add(sandbox, components):
    name = components.replace(" ", "-and-")
    values = yaml.safe_load((KUBERNETES / f"helm/{name}.yaml").read_text())
    objects = install(sandbox, *components.split())
    patched = settings_of(objects)
    if "ConfigMap" in objects:
        assert values["extraObjects"][0]["data"] == objects["ConfigMap"]["data"]
        patched["volumes"]["chartfs-config"]["configMap"]["name"] = "chartfs"

    assert patched == {
        key: stock | by_name(values["repoServer"].get(key, []))
        for key, stock in settings_of(install(sandbox)).items()}


def test_the_stand_in_is_the_same_beside_the_sidecar(sandbox):
    sidecar, stand_in, both = (
        settings_of(install(sandbox, name))
        for name in ("sidecar", "stand-in", "sidecar-and-stand-in"))
    for key, old, new in [("initContainers", "chartfs", "chartfs-install"),
                          ("volumes", "chartfs-cache", "chartfs-stand-in-cache"),
                          ("volumeMounts", "chartfs-cache",
                           "chartfs-stand-in-cache")]:
        stand_in[key][new] = stand_in[key].pop(old) | {"name": new}

    assert both == {key: sidecar[key] | stand_in[key] for key in both}
    # Sidecars stop in reverse order, and the one that unmounts must be last.
    order = list(both["initContainers"])
    assert order.index("chartfs-cleanup") < order.index("chartfs")


def test_the_drivers_chart_and_kustomization_agree(sandbox):
    top = sandbox.directory("driver")
    shutil.copytree(KUBERNETES / "driver", top, dirs_exist_ok=True)
    with open(top / "kustomization.yaml", "a") as file:
        file.write("generatorOptions: {disableNameSuffixHash: true}\n")
    built = by_kind(sandbox.build(top).stdout)
    chart = driver_chart(sandbox, "--namespace=kube-system",
                         "--set=podMonitor.enabled=true")

    monitor = yaml.safe_load(
        (ROOT / "contrib/prometheus/podmonitor-driver.yaml").read_text())
    assert chart.pop("PodMonitor")["spec"] == monitor["spec"]
    del chart["DaemonSet"]["spec"]["template"]["metadata"]["annotations"]
    config = built["ConfigMap"]["data"]
    config["chartfs.conf"] = config["chartfs.conf"].partition("\n")[2]
    assert chart == built


def test_the_drivers_values_roll_its_pods_and_are_checked(sandbox):
    before = pod_of(driver_chart(sandbox), "DaemonSet")
    objects = driver_chart(sandbox, "--set=namespaces={argocd,ci=20G}",
                           "--set=kubeletDir=/var/lib/k0s/kubelet")
    after = pod_of(objects, "DaemonSet")
    [container] = after["spec"]["containers"]

    assert objects["ConfigMap"]["data"]["namespaces"] == "argocd,ci=20G"
    assert after["metadata"]["annotations"] != before["metadata"]["annotations"]
    assert "--kubelet-dir=/var/lib/k0s/kubelet" in container["args"]
    assert (by_name(container["volumeMounts"])["kubelet"]["mountPath"]
            == by_name(after["spec"]["volumes"])["kubelet"]["hostPath"]["path"]
            == "/var/lib/k0s/kubelet")
    assert "namespace" in sandbox.helm("template", CHART, "--set=namespace=ci",
                                       status=1).stderr


def test_every_manifest_is_installed():
    listed = (ROOT / "Makefile.am").read_text().split()
    assert [path for path in KUBERNETES.rglob("*") if path.is_file()
            and str(path.relative_to(ROOT)) not in listed] == []


def test_the_documented_patch_mounts_a_whole_secret(sandbox):
    page = (ROOT / "docs/argocd-secrets.md").read_text()
    patch = page.split("```yaml\n")[1].split("```")[0]
    settings = settings_of(
        install(sandbox, "sidecar", patches=[{"patch": patch}]))
    mounts = by_name(settings["initContainers"]["chartfs"]["volumeMounts"])

    for name in "team-charts", "chartfs-credentials":
        assert "items" not in settings["volumes"][name]["secret"]
        assert "subPath" not in mounts[name]
        assert name not in settings["volumeMounts"]
    top = mounts["team-charts"]["mountPath"].split("/repository/")[0]
    assert f"argocd-secrets = {top}\n" in page


def test_the_metrics_port_is_opened(sandbox):
    objects = install(sandbox, "sidecar")
    sidecar = settings_of(objects)["initContainers"]["chartfs"]
    [port] = sidecar["ports"]
    number = port["containerPort"]
    monitor = yaml.safe_load(
        (ROOT / "contrib/prometheus/podmonitor.yaml").read_text())

    assert f"--metrics=:{number}" in sidecar["args"]
    assert objects["NetworkPolicy"]["spec"]["ingress"][-1]["ports"] == [
        {"port": number}]
    assert monitor["spec"]["podMetricsEndpoints"][0]["port"] == port["name"]


def test_a_patch_changes_the_configuration_and_rolls_the_pods(sandbox):
    patch = {"apiVersion": "v1", "kind": "ConfigMap",
             "metadata": {"name": "chartfs"},
             "data": {"chartfs.conf": "[cache]\nmax-size = 20G\n"}}
    before = install(sandbox, "sidecar")
    after = install(sandbox, "sidecar", namespace="argocd",
                    patches=[{"patch": yaml.safe_dump(patch)}])
    name = after["ConfigMap"]["metadata"]["name"]

    assert after["ConfigMap"]["data"] == patch["data"]
    assert name != before["ConfigMap"]["metadata"]["name"]
    assert settings_of(after)["volumes"]["chartfs-config"]["configMap"] == {
        "name": name}


def test_the_stand_in_runs_in_an_image_without_its_libraries(
        sandbox, repo, tools, release_tarball):
    need_root()
    chart = repo.add(Chart())
    objects = install(sandbox, "stand-in")
    settings = settings_of(objects)
    env = {name: item["value"] for name, item in settings["env"].items()}

    # All that this image has is helm and what the pod mounts.
    image = sandbox.directory("image")
    for name in ["proc", "dev", "app/config/tls", "usr/local/bin"]:
        sandbox.directory(f"image/{name}")
    for name in ["/tmp", env["CHARTFS_CACHE"], env["HELM_CACHE_HOME"]]:
        sandbox.directory(f"image{name}", 0o777)
    write_tree(image, {
        env["CHARTFS_CONFIG"][1:]: objects["ConfigMap"]["data"]["chartfs.conf"],
        "app/config/ssh/ssh_known_hosts": "", "dev/null": ""})
    shutil.copy(tools.helm, image / "usr/local/bin")

    sandbox.run("tar", "-C", sandbox.directory("image/opt"), "-xf",
                release_tarball)
    (image / "opt/chartfs/bin/helm").symlink_to("chartfs-helm")

    def pull(directory):
        sandbox.run(
            "unshare", "--mount", "--pid", "--fork", "sh", "-ec", """
                mount --bind /dev/null "$0/dev/null"
                mount -t proc proc "$0/proc"
                exec chroot --userspec=999:999 "$0" "$@" """,
            image, "helm", "pull", "--untar", "--untardir", directory,
            "--repo", repo.url, chart.name, "--version", chart.version,
            env=env | {"TMPDIR": "/tmp", "HOME": "/tmp"})
        return (image / directory[1:] / chart.name / "values.yaml").read_bytes()

    assert pull("/tmp/a") == pull("/tmp/b") == chart.files["values.yaml"]
    assert repo.downloads == 1
    assert not any(request.from_helm for request in repo.requests)
