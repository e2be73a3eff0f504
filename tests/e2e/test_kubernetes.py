"""The kustomize components, the chart values and the stand-in's bundle."""

import shutil

import pytest
import yaml

from support import (ROOT, Chart, kustomization, need_root,
                     read_tree, write_tree)
from support.kubernetes import ApiServer

KUBERNETES = ROOT / "contrib/kubernetes"
STOCK = ROOT / "tests/data/repo-server.yaml"


def install(sandbox, *components, **fields):
    """Builds Argo CD with these components; returns the objects by kind."""
    top = sandbox.directory("install")
    shutil.copy(STOCK, top)
    write_tree(top / "chartfs", {
        name: content for name, content in read_tree(KUBERNETES).items()
        if content is not None})
    kustomization(top, resources=[STOCK.name], **fields,
                  components=[f"chartfs/{name}" for name in components])
    return {resource["kind"]: resource
            for resource in yaml.safe_load_all(sandbox.build(top).stdout)}


def pod_of(objects):
    template = objects["Deployment"]["spec"]["template"]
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
    for components, level in [(["sidecar"], "privileged"),
                              (["sidecar", "cache-claim"], "privileged"),
                              (["stand-in"], "restricted"),
                              (["stand-in", "cache-claim"], "restricted")]:
        objects = install(sandbox, *components)
        for resource in [*objects.values(), pod_of(objects)]:
            assert api.objection(resource, level) is None, components

    sidecar = pod_of(install(sandbox, "sidecar"))
    assert "violates PodSecurity" in api.objection(sidecar, "restricted")


@pytest.mark.parametrize("component", ["sidecar", "stand-in"])
def test_chart_values_add_what_the_component_adds(sandbox, component):
    values = yaml.safe_load(
        (KUBERNETES / "helm" / f"{component}.yaml").read_text())
    objects = install(sandbox, component,
                      generatorOptions={"disableNameSuffixHash": True})
    patched = settings_of(objects)
    patched["volumes"]["chartfs-config"]["configMap"]["name"] = "chartfs"

    assert patched == {
        key: stock | by_name(values["repoServer"][key])
        for key, stock in settings_of(install(sandbox)).items()}
    assert values["extraObjects"][0]["data"] == objects["ConfigMap"]["data"]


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
