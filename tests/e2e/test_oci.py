"""OCI registries: Debian's, and a stand-in for what it will not do."""

import base64
import hashlib
import json

import pytest

from support import (Chart, Redirect, Status, assert_secret_is_kept, gets,
                     kustomization, resolve, wait_until, write_tree)
from support.servers import Authority, Registry, TokenService

LOGIN = "deploy", "pa55-w0rd"
MANIFEST = "application/vnd.oci.image.manifest.v1+json"
INDEX = "application/vnd.oci.image.index.v1+json"
CONFIG = "application/vnd.cncf.helm.config.v1+json"
LAYER = "application/vnd.cncf.helm.chart.content.v1.tar+gzip"


@pytest.fixture(scope="module")
def authority(module_sandbox):
    return Authority(module_sandbox)


@pytest.fixture
def registry(sandbox):
    registry = Registry(sandbox)
    sandbox.configure(registry.section)
    return registry


def docker_config(sandbox, host, place=".docker/config.json", **entry):
    write_tree(sandbox.home, {place: json.dumps({"auths": {host: entry}})})


def test_tags_ranges_and_digests(sandbox, registry):
    old, built, _ = (registry.add(Chart("demo", version)) for version in [
        "1.0.0", "1.1.0+b1", "v3.0.0"])
    assert gets(resolve(sandbox, registry.url), old)
    assert gets(resolve(sandbox, registry.url, version="1.1.0+b1"), built)
    assert gets(resolve(sandbox, registry.url, version=None), built)
    assert gets(resolve(sandbox, registry.url, version="<1.1"), old)
    for absent in "1.1.0", "3.0.0":
        assert resolve(sandbox, registry.url, version=absent)["fault"]

    pulled = sandbox.helm("pull", f"{registry.url}/demo:1.0.0", "--plain-http")
    digest = pulled.stderr.split("Digest: ")[1].strip()
    sandbox.run("chartfs-helm", "pull", f"{registry.url}/demo@{digest}",
                "--plain-http", cwd=sandbox.work, env={"CHARTFS_HELM": "false"})
    saved = sandbox.work / f"demo@{digest.replace(':', '-')}.tgz"
    assert saved.read_bytes() == old.archive


def test_builds_on_the_mount(sandbox, registry, mount):
    chart = registry.add(Chart())
    work = mount()
    umbrella = Chart("umbrella", dependencies=[
        chart.dependency(registry.url, version="1.x")]).write(work / "u")
    assert chart.stamp in sandbox.build(
        kustomization(work / "base", chart.entry(registry.url))).stdout
    assert chart.stamp in sandbox.helm("template", umbrella).stdout
    assert sum(chart.digest in line for line in registry.requests()) == 1


def test_a_tag_is_rechecked_with_head(sandbox, registry):
    sandbox.configure(registry.section, pinned_ttl="0s")
    first = registry.add(Chart())
    resolve(sandbox, registry.url)
    before = len(registry.requests())
    assert gets(resolve(sandbox, registry.url), first)
    wait_until(lambda: registry.requests()[before:] == [
        "HEAD /v2/charts/demo/manifests/1.0.0"], "one HEAD request")

    second = registry.add(Chart(marker="republished"))
    assert "republished" in resolve(sandbox, registry.url)["log"]
    assert gets(resolve(sandbox, registry.url), second)


def test_a_classic_index_that_points_to_a_registry(sandbox, repo, registry):
    chart = registry.add(Chart())
    repo.add(chart, urls=[f"{registry.url}/demo:1.0.0"])
    assert gets(resolve(sandbox, repo.url, version="1.x"), chart)


def test_plain_http_must_be_asked_for(sandbox, registry):
    registry.add(Chart())
    sandbox.configure()
    assert resolve(sandbox, registry.url)["fault"]


@pytest.mark.parametrize("where", ["section", "helm", "docker", "helper"])
def test_htpasswd_over_tls(sandbox, authority, where):
    registry = Registry(sandbox, authority, LOGIN)
    chart = registry.add(Chart())
    assert "certificate" in resolve(sandbox, registry.url)["reason"]
    sandbox.configure(registry.section)
    assert "401" in resolve(sandbox, registry.url)["reason"]

    auth = base64.b64encode(":".join(LOGIN).encode()).decode()
    if where == "section":
        write_tree(sandbox.root, {"secret": LOGIN[1] + "\r\n"})
        sandbox.configure(f"{registry.section}username = {LOGIN[0]}\n"
                          f"password-file = {sandbox.root}/secret\n")
    elif where == "helper":
        answer = json.dumps({"Username": LOGIN[0], "Secret": LOGIN[1]})
        write_tree(sandbox.home, {
            ".docker/config.json": '{"credsStore": "test"}',
            "docker-credential-test": f"#!/bin/sh\n[ $1 = get ] && "
            f"[ $(cat) = {registry.host} ] && echo '{answer}'\n"})
        (sandbox.home / "docker-credential-test").chmod(0o755)
        sandbox.env["PATH"] += f":{sandbox.home}"
    else:
        docker_config(sandbox, registry.host, auth=auth, place=(
            ".config/helm/registry/config.json" if where == "helm"
            else ".docker/config.json"))
    assert gets(resolve(sandbox, registry.url), chart)
    assert_secret_is_kept(sandbox, LOGIN[1], auth)

    sandbox.configure(registry.section)
    assert resolve(sandbox, registry.url, env={"HOME": sandbox.tmp})["fault"]


@pytest.mark.parametrize("entry", [
    {"username": LOGIN[0], "password": LOGIN[1]}, {"identitytoken": "r3fresh"},
], ids=["password", "identity token"])
def test_a_token_service(sandbox, authority, entry):
    with TokenService(authority, LOGIN, "r3fresh") as tokens:
        registry = Registry(sandbox, authority, LOGIN, tokens)
        chart = registry.add(Chart())
        sandbox.configure(registry.section)
        assert resolve(sandbox, registry.url)["fault"]

        docker_config(sandbox, registry.host, **entry)
        tokens.requests.clear()
        assert gets(resolve(sandbox, registry.url, version="1.x"), chart)
        assert len(tokens.requests) == 1

        sandbox.configure(registry.section + "allow = true\n", allow=False)
        report = resolve(sandbox, registry.url, "other")
        assert tokens.url in report["reason"] and len(tokens.requests) == 1
    assert_secret_is_kept(sandbox, LOGIN[1], "r3fresh", "eyJ")


class Artifacts:
    """A registry's files, in a Repository."""

    def __init__(self, sandbox, repo):
        self.repo = repo
        self.url = repo.url.replace("http", "oci")
        sandbox.configure(f"[source {self.url}]\nplain-http = true\n")

    def put(self, kind, media_type, content, tag=None):
        if not isinstance(content, bytes):
            content = json.dumps({"schemaVersion": 2, "mediaType": media_type,
                                  **content}).encode()
        digest = f"sha256:{hashlib.sha256(content).hexdigest()}"
        self.repo.files[f"/v2/demo/{kind}/{tag or digest}"] = content
        return {"mediaType": media_type, "digest": digest,
                "size": len(content)}

    def chart(self, chart, layer=LAYER, tag=None):
        return self.put("manifests", MANIFEST, {
            "config": self.put("blobs", CONFIG, b"{}"),
            "layers": [self.put("blobs", "text/plain", b"first"),
                       self.put("blobs", layer, chart.archive)]}, tag)


@pytest.fixture
def artifacts(sandbox, repo):
    return Artifacts(sandbox, repo)


def test_media_types_and_a_wrapping_index(sandbox, artifacts):
    legacy, wrapped = Chart(), Chart("demo", "2.0.0")
    artifacts.chart(legacy, "application/tar+gzip", "1.0.0")
    artifacts.put("manifests", INDEX,
                  {"manifests": [artifacts.chart(wrapped)]}, "2.0.0")
    artifacts.chart(legacy, "application/vnd.oci.image.layer.v1.tar", "3.0.0")
    assert gets(resolve(sandbox, artifacts.url), legacy)
    assert gets(resolve(sandbox, artifacts.url, version="2.0.0"), wrapped)
    assert "chart" in resolve(sandbox, artifacts.url,
                              version="3.0.0")["reason"]


def test_a_paginated_tag_list(sandbox, repo, artifacts):
    chart = Chart("demo", "1.5.0")
    artifacts.chart(chart, tag="1.5.0")
    repo.fault("*/tags/list", Status(
        200, {"Link": '</page2>; rel="next"'}, b'{"tags": ["1.0.0"]}'))
    repo.files["/page2"] = b'{"tags": ["1.5.0", "latest"]}'
    assert gets(resolve(sandbox, artifacts.url, version="1.x"), chart)


def test_a_blob_redirect_drops_the_login(sandbox, repo, new_repo, artifacts):
    chart = Chart()
    storage = new_repo(chart)
    repo.auth = LOGIN
    artifacts.chart(chart, tag="1.0.0")
    repo.fault(f"*{chart.digest}", Redirect(f"{storage.url}/{chart.filename}"))
    url = artifacts.url.replace("//", "//{}:{}@".format(*LOGIN))
    assert gets(resolve(sandbox, url), chart)
    [request] = storage.requests
    assert "Authorization" not in request.headers


def test_a_blob_must_match_its_digest(sandbox, repo, artifacts):
    chart = Chart()
    artifacts.chart(chart, tag="1.0.0")
    repo.files[f"/v2/demo/blobs/sha256:{chart.digest}"] = (
        chart.archive[:9] + b"\1" + chart.archive[10:])
    assert "digest" in resolve(sandbox, artifacts.url)["reason"]


def test_docker_hubs_names(sandbox, repo):
    """The proxy refuses, so the name is seen and never reached."""
    sandbox.configure(deadline="3s")
    resolve(sandbox, "oci://docker.io/team", env={"HTTPS_PROXY": repo.url})
    assert {(request.method, request.target) for request in repo.requests} == {
        ("CONNECT", "registry-1.docker.io:443")}
