"""A source's keyring and cosign-key, with the real helm, gpgv and cosign."""

import contextlib
import ctypes
import json
import os
import signal
import tarfile
import urllib.request
from pathlib import Path

import pytest

from support import (Chart, Status, find_program, find_tools, kustomization,
                     need_program, need_root, privileged, wait_until,
                     write_tree)
from support.csi import Node
from support.production import OWN_PID_NAMESPACE
from support.servers import Authority, Registry
from support.signing import CosignKey, PgpKey
from support.tools import chartfs_bin, find_cosign, link_as_helm

soak = pytest.mark.soak

MANIFEST = "application/vnd.oci.image.manifest.v1+json"
INDEX = "application/vnd.oci.image.index.v1+json"
UNKNOWN_KEY = "a key that the keyring lacks"


@pytest.fixture(scope="module")
def publisher(module_sandbox):
    need_program("gpgv")
    return PgpKey(module_sandbox, "publisher")


@pytest.fixture(scope="module")
def stranger(module_sandbox):
    return PgpKey(module_sandbox, "stranger")


@pytest.fixture(scope="module")
def signed(publisher):
    return publisher.sign(Chart())


@pytest.fixture(scope="module")
def cosigner(module_sandbox):
    return CosignKey(module_sandbox, "publisher")


@pytest.fixture(scope="module")
def other_cosigner(module_sandbox):
    return CosignKey(module_sandbox, "stranger")


@pytest.fixture
def registry(sandbox):
    return Registry(sandbox)


def set_key(sandbox, key):
    """Replaces the file whole, as the kubelet does."""
    write_tree(sandbox.root, {"new-key": key})
    return (sandbox.root / "new-key").replace(sandbox.root / "key")


def require_keyring(sandbox, repo, key, text="", **cache):
    sandbox.configure(f"[source {repo.url}]\n"
                      f"keyring = {set_key(sandbox, key)}\n{text}", **cache)


def require_cosign(sandbox, registry, key, version=3, **cache):
    sandbox.env["PATH"] = f"{find_cosign(version)}:{sandbox.env['PATH']}"
    sandbox.configure(
        f"{registry.section}cosign-key = {set_key(sandbox, key)}\n", **cache)


def pull(sandbox, source, name="demo", version="1.0.0", **options):
    """The stand-in's "helm pull", into an empty sandbox.work."""
    for path in sandbox.work.iterdir():
        path.unlink()
    chart = ([f"{source.url}/{name}"] if isinstance(source, Registry)
             else [name, "--repo", source.url])
    return sandbox.run("chartfs-helm", "pull", *chart,
                       *(["--version", version] if version else []),
                       cwd=sandbox.work, **options)


def assert_served(sandbox, source, chart, **options):
    pull(sandbox, source, **{"name": chart.name, "version": chart.version,
                             **options})
    archive, = sandbox.work.iterdir()
    assert archive.read_bytes() == chart.archive


def assert_refused(sandbox, source, reason, **options):
    assert reason in pull(sandbox, source, status=1, **options).stderr
    assert not list(sandbox.work.iterdir())


def use_cache(sandbox, name):
    sandbox.env["CHARTFS_CACHE"] = str(sandbox.root / name)


def call(registry, path, data=None, media_type=MANIFEST):
    """Reads, or with data replaces, something of the registry."""
    request = urllib.request.Request(
        f"http://{registry.host}/v2/{path}", data,
        {"Accept": f"{MANIFEST}, {INDEX}", "Content-Type": media_type},
        method="PUT" if data else "GET")
    with urllib.request.urlopen(request, timeout=60) as response:
        return response.read(), response.headers["Docker-Content-Digest"]


def poison(sandbox, registry, forged):
    """Swaps the archive of the shared copy, and leaves the rest as it is."""
    names = json.loads(call(registry, "_catalog")[0])["repositories"]
    name, = (name for name in names if name.startswith("shared/")
             and name.endswith(f"/{forged.name}"))
    write_tree(sandbox.root, {"forged.tgz": forged.archive})
    sandbox.run(find_program("oras"), "blob", "push", "--plain-http",
                f"{registry.host}/{name}", "forged.tgz")
    path = f"{name}/manifests/{forged.version}"
    manifest = json.loads(call(registry, path)[0])
    manifest["layers"][0] |= {"digest": f"sha256:{forged.digest}",
                              "size": len(forged.archive)}
    call(registry, path, json.dumps(manifest).encode())


# --- Helm's provenance ---

def test_a_signed_chart_is_checked_once(sandbox, repo, publisher, signed):
    repo.add(signed)
    require_keyring(sandbox, repo, publisher.public)
    assert_served(sandbox, repo, signed)
    assert [request.path for request in repo.requests] == [
        "/index.yaml", "/demo-1.0.0.tgz", "/demo-1.0.0.tgz.prov"]

    assert_served(sandbox, repo, signed, env={"PATH": chartfs_bin()})
    assert len(repo.requests) == 3

    sandbox.chartfs("evict", "--all")
    assert not list((sandbox.cache / "signatures").iterdir())
    assert_refused(sandbox, repo, "gpgv is not installed",
                   env={"PATH": chartfs_bin()})
    assert "needs gpgv" in sandbox.chartfs(
        "doctor", env={"PATH": chartfs_bin()}, status=1).stdout


@soak
@pytest.mark.parametrize("generation", ["helm3.14", "helm3.19"])
def test_older_helms_sign_alike(sandbox, repo, publisher, generation):
    chart = repo.add(publisher.sign(Chart(version="v1.0.0+build.1"),
                                    find_tools(generation)))
    require_keyring(sandbox, repo, publisher.public)
    assert_served(sandbox, repo, chart, version="1.0.0")


def test_a_keyring_may_be_text(sandbox, repo, publisher, stranger, signed):
    repo.add(signed)
    both = stranger.armored + b"Our own:\n" + publisher.armored
    for keyring in (publisher.armored, b"\xef\xbb\xbf" + both.replace(
            b"\n", b"\r\n"), stranger.public + publisher.public):
        require_keyring(sandbox, repo, keyring)
        assert_served(sandbox, repo, signed)
    set_key(sandbox, b"")
    assert_refused(sandbox, repo, "the keyring is empty")
    set_key(sandbox, b"no key\n")
    assert_refused(sandbox, repo, f"keyring = {sandbox.root}/key: ")
    (sandbox.root / "key").unlink()
    assert_refused(sandbox, repo, f"{sandbox.root}/key")


def test_what_the_publisher_has_not_signed_is_refused(sandbox, repo, publisher,
                                                      stranger, signed):
    require_keyring(sandbox, repo, publisher.public, index_ttl="0s")
    forged = Chart(marker="forged")
    added = f"...\nfiles:\n  {forged.filename}: sha256:{forged.digest}\n"
    for provenance, reason in [
            (None, "it is not signed"),
            (b"<html>Welcome</html>", "has no valid signature"),
            (signed.provenance, "is for another archive"),
            (signed.provenance + added.encode(), "is for another archive"),
            (signed.provenance.replace(signed.digest.encode(),
                                       forged.digest.encode()),
             "was changed after it was signed")]:
        forged.provenance = provenance
        repo.add(forged)
        assert_refused(sandbox, repo, reason)

    repo.add(stranger.sign(forged))
    assert_refused(sandbox, repo, UNKNOWN_KEY)
    repo.fault("*.prov", Status(403))
    assert_refused(sandbox, repo, "403")
    assert not any(request.from_helm for request in repo.requests)
    assert not list((sandbox.cache / "blobs").iterdir())


@pytest.mark.parametrize("name, version", [("demo", "2.0.0"),
                                           ("other", "1.0.0")])
def test_a_signature_is_for_one_chart_and_version(sandbox, repo, publisher,
                                                  signed, name, version):
    repo.add(signed)
    repo.add(Chart(name, version), urls=[signed.filename], digest=signed.digest)
    require_keyring(sandbox, repo, publisher.public)
    assert_served(sandbox, repo, signed)
    assert_refused(sandbox, repo, "its signature is for demo 1.0.0",
                   name=name, version=version)


def test_a_range_does_not_hide_a_refusal(sandbox, repo, publisher, signed):
    repo.add(signed)
    require_keyring(sandbox, repo, publisher.public, index_ttl="0s")
    assert_served(sandbox, repo, signed, version="^1")
    repo.add(Chart(version="1.1.0"))
    assert_refused(sandbox, repo, "it is not signed", version="^1")
    repo.stop()
    assert_served(sandbox, repo, signed, version="^1")


@soak
def test_a_revoked_key_is_refused(sandbox, repo):
    key = PgpKey(sandbox, "careless")
    chart = repo.add(key.sign(Chart()))
    require_keyring(sandbox, repo, key.public)
    assert_served(sandbox, repo, chart)
    set_key(sandbox, key.revoked())
    assert_refused(sandbox, repo, "a revoked key")


def test_a_login_and_a_mirror_keep_the_check(sandbox, new_repo, publisher,
                                             signed):
    repo, mirror = new_repo(auth=("user", "secret")), new_repo(Chart())
    repo.add(signed)
    repo.files = {f"/team{path}": data for path, data in repo.files.items()}
    repo.files["/team/index.yaml"] = repo.index()
    write_tree(sandbox.root, {"password": "secret"})
    require_keyring(sandbox, repo, publisher.public,
                    f"[source {repo.url}/team]\nmirror = {mirror.url}\n"
                    "username = user\npassword-file = password\n")
    sandbox.run("chartfs-helm", "pull", "demo", "--repo", f"{repo.url}/team")
    assert (sandbox.root / signed.filename).read_bytes() == signed.archive
    assert mirror.count("*.prov") == repo.count("*.prov") == 1


def test_provenance_in_a_private_registry(sandbox, publisher, signed):
    registry = Registry(sandbox, Authority(sandbox), ("user", "secret"))
    registry.add(signed)
    registry.add(Chart(version="1.1.0"))
    write_tree(sandbox.root, {"password": "secret"})
    sandbox.configure(
        f"{registry.section}keyring = {set_key(sandbox, publisher.public)}\n"
        "username = user\npassword-file = password\n")
    assert_served(sandbox, registry, signed)
    assert_refused(sandbox, registry, "it is not signed", version="1.1.0")


@pytest.mark.parametrize("section, problem", [
    ("[source https://charts.test]\ncosign-key = key", "needs an oci://"),
    ("[source ssh://git.test]\nkeyring = key", "needs an http://"),
    ("[source oci://charts.test]\nkeyring = absent", "cannot read"),
])
def test_a_key_that_cannot_apply_is_an_error(sandbox, section, problem):
    set_key(sandbox, b"")
    sandbox.configure(section)
    assert problem in sandbox.chartfs("fetch", sandbox.work, status=1).stderr


@pytest.mark.parametrize("lines", [
    "keyring = key\nmistake = true", "Keyring-file = key", "keyring = home",
    "cosign-key = key", "[cache]\non-refusal = fial"])
def test_a_mistake_in_the_config_turns_no_check_off(sandbox, repo, publisher,
                                                    lines):
    repo.add(Chart())
    set_key(sandbox, publisher.public)
    sandbox.configure(f"[source {repo.url}]\n{lines}\n")
    assert_refused(sandbox, repo, "chartfs.conf:")
    assert not repo.requests


def test_git_is_no_way_round(sandbox, repo, publisher):
    require_keyring(sandbox, repo, publisher.public)
    result = sandbox.run("chartfs-helm", "pull", "demo", "--repo",
                         f"git+{repo.url}/charts@demo", status=1)
    assert "a chart from git has none" in result.stderr
    assert not repo.requests


# --- cosign ---

@pytest.mark.parametrize("signer, verifier", [
    (3, 3), pytest.param(2, 2, marks=soak), pytest.param(2, 3, marks=soak),
    pytest.param(3, 2, marks=soak)])
def test_cosign(sandbox, registry, cosigner, other_cosigner, signer, verifier):
    chart = registry.add(Chart())
    reference = f"{registry.url}/demo:1.0.0"
    require_cosign(sandbox, registry, cosigner.public, verifier)
    assert_refused(sandbox, registry, "it is not signed")
    other_cosigner.sign(reference, signer)
    assert_refused(sandbox, registry, "none of its cosign signatures is by")
    cosigner.sign(reference, signer)
    assert_refused(sandbox, registry, "cosign is not installed",
                   env={"PATH": chartfs_bin()})
    assert_served(sandbox, registry, chart)

    manifest, digest = call(registry, "charts/demo/manifests/1.0.0")
    assert_served(sandbox, registry, chart, name=f"demo@{digest}", version=None)
    call(registry, "charts/demo/manifests/2.0.0", manifest)
    assert_refused(sandbox, registry, "its signature is for demo 1.0.0",
                   version="2.0.0")

    # The cached signatures are enough to check it against other keys.
    registry.process.kill()
    set_key(sandbox, CosignKey(sandbox, "new").public)
    assert_refused(sandbox, registry, "none of its cosign signatures is by")
    set_key(sandbox, (sandbox.root / "key").read_bytes() + cosigner.public)
    assert_served(sandbox, registry, chart)
    set_key(sandbox, b"no key")
    assert_refused(sandbox, registry, "BEGIN PUBLIC KEY")


@pytest.mark.parametrize("signer, suffix, media_type", [
    (3, "", INDEX), pytest.param(2, ".sig", MANIFEST, marks=soak)])
def test_a_cosign_signature_cannot_be_moved(sandbox, registry, cosigner,
                                            signer, suffix, media_type):
    def tag_of_signatures():
        digest = call(registry, "charts/demo/manifests/1.0.0")[1]
        return f"charts/demo/manifests/{digest.replace(':', '-')}{suffix}"

    registry.add(Chart())
    cosigner.sign(f"{registry.url}/demo:1.0.0", signer)
    signatures = call(registry, tag_of_signatures())[0]
    registry.add(Chart(marker="forged"))
    call(registry, tag_of_signatures(), signatures, media_type)
    require_cosign(sandbox, registry, cosigner.public)
    assert_refused(sandbox, registry, "it is not signed")


def test_an_attestation_is_no_signature(sandbox, registry, cosigner):
    registry.add(Chart())
    cosigner.attest(f"{registry.url}/demo:1.0.0")
    require_cosign(sandbox, registry, cosigner.public)
    assert_refused(sandbox, registry, "it is not signed")

    # Nor if the annotation, which nobody signs, says that it is one.
    digest = call(registry, "charts/demo/manifests/1.0.0")[1]
    tag = f"charts/demo/manifests/{digest.replace(':', '-')}"
    index = json.loads(call(registry, tag)[0])
    entry, = index["manifests"]
    referrer = json.loads(
        call(registry, f"charts/demo/manifests/{entry['digest']}")[0])
    referrer["annotations"]["dev.sigstore.bundle.predicateType"] = (
        "https://sigstore.dev/cosign/sign/v1")
    text = json.dumps(referrer).encode()
    entry |= {"size": len(text), "digest": call(
        registry, "charts/demo/manifests/relabelled", text)[1]}
    call(registry, tag, json.dumps(index).encode(), INDEX)
    assert_refused(sandbox, registry, "it is not signed")
    assert any(referrer["layers"][0]["digest"] in request
               for request in registry.requests())


@soak
def test_cosign_signs_an_index(sandbox, registry, cosigner):
    chart = registry.add(Chart())
    manifest, digest = call(registry, "charts/demo/manifests/1.0.0")
    call(registry, "charts/demo/manifests/1.0.0", json.dumps({
        "schemaVersion": 2, "mediaType": INDEX, "manifests": [
            {"mediaType": MANIFEST, "digest": digest, "size": len(manifest)}],
    }).encode(), INDEX)
    cosigner.sign(f"{registry.url}/demo:1.0.0")
    require_cosign(sandbox, registry, cosigner.public)
    assert_served(sandbox, registry, chart)


def test_a_registry_with_the_referrers_api(sandbox, registry, repo, cosigner):
    """docker-registry lacks it, so a server in front of that supplies it."""
    def forward(exchange):
        path = exchange.path.removeprefix("/v2/")
        if "/manifests/sha256-" in path:
            return exchange.answer(404)
        path = path.replace("/referrers/sha256:", "/manifests/sha256-")
        return exchange.answer(200, call(registry, path)[0])

    chart = registry.add(Chart())
    cosigner.sign(f"{registry.url}/demo:1.0.0")
    repo.fault("/v2/*", forward)
    front = f"oci://127.0.0.1:{repo.port}"
    require_cosign(sandbox, registry, cosigner.public)
    sandbox.configure(f"[source {front}]\nplain-http = true\ncosign-key = key")
    sandbox.run("chartfs-helm", "pull", f"{front}/charts/demo:1.0.0")
    assert (sandbox.root / chart.filename).read_bytes() == chart.archive


@soak
def test_both_keys_have_to_hold(sandbox, registry, publisher, signed, cosigner):
    registry.add(signed)
    registry.add(Chart(version="1.1.0"))
    cosigner.sign(f"{registry.url}/demo:1.1.0")
    require_cosign(sandbox, registry, cosigner.public)
    write_tree(sandbox.root, {"keyring": publisher.public})
    sandbox.configure(f"{registry.section}cosign-key = key\nkeyring = keyring")
    assert_refused(sandbox, registry, "no cosign signature")
    assert_refused(sandbox, registry, "no provenance", version="1.1.0")
    cosigner.sign(f"{registry.url}/demo:1.0.0")
    assert_served(sandbox, registry, signed)


# --- Charts that do not come from the origin ---

def test_a_warm_chart_is_held_to_a_new_key(sandbox, repo, publisher, stranger,
                                           signed):
    repo.add(signed)
    assert_served(sandbox, repo, signed)
    require_keyring(sandbox, repo, publisher.public, offline=True)
    assert_refused(sandbox, repo, "it is not signed")

    require_keyring(sandbox, repo, publisher.public)
    assert_served(sandbox, repo, signed)
    repo.stop()
    for offline in False, True:
        require_keyring(sandbox, repo, stranger.public, offline=offline)
        assert_refused(sandbox, repo, UNKNOWN_KEY)
    set_key(sandbox, stranger.public + publisher.public)
    assert_served(sandbox, repo, signed)


def test_damaged_signatures_are_fetched_again(sandbox, repo, publisher, signed):
    repo.add(signed)
    require_keyring(sandbox, repo, publisher.public)
    assert_served(sandbox, repo, signed)
    stored, = (sandbox.cache / "signatures").glob("*/*")
    later = json.dumps(json.loads(stored.read_text()) | {"format": 2})
    for count, content in enumerate(["{", later], 2):
        stored.write_text(content)
        assert_served(sandbox, repo, signed)
        assert repo.count("*.prov") == count


def test_an_import_is_checked_again(sandbox, repo, publisher, stranger, signed):
    repo.add(signed)
    require_keyring(sandbox, repo, publisher.public)
    assert_served(sandbox, repo, signed)
    sandbox.chartfs("export", "charts.tar")
    with tarfile.open(sandbox.root / "charts.tar") as export:
        contents = json.load(export.extractfile("chartfs-export.json"))
    assert contents["format"] == 1
    assert "verdicts" not in contents["charts"][0]["signatures"]

    repo.stop()
    use_cache(sandbox, "elsewhere")
    require_keyring(sandbox, repo, stranger.public, offline=True)
    sandbox.chartfs("import", "charts.tar")
    assert_refused(sandbox, repo, UNKNOWN_KEY)
    set_key(sandbox, publisher.public)
    assert_refused(sandbox, repo, "gpgv is not installed",
                   env={"PATH": chartfs_bin()})
    assert_served(sandbox, repo, signed)


def test_shared_charts_are_checked(sandbox, repo, registry, publisher, signed):
    shared = {"shared": f"oci://{registry.host}/shared", "origin_backoff": "0s"}
    repo.add(signed)

    # A copy that lacks its signature is completed from the origin.
    sandbox.configure(registry.section, **shared)
    assert_served(sandbox, repo, signed)
    require_keyring(sandbox, repo, publisher.public, registry.section, **shared)
    for replica in "second", "third":
        use_cache(sandbox, replica)
        assert_served(sandbox, repo, signed)
        assert (repo.downloads, repo.count("*.prov")) == (2, 1)

    poison(sandbox, registry, Chart(marker="forged"))
    use_cache(sandbox, "fourth")
    for version in "1.0.0", "^1":
        assert_refused(sandbox, repo, "the shared registry", version=version)
    repo.stop()
    assert_refused(sandbox, repo, "is refused")

    repo.start()
    sandbox.chartfs("refresh")
    assert_served(sandbox, repo, signed)
    repo.stop()
    use_cache(sandbox, "fifth")
    assert_served(sandbox, repo, signed)


def test_a_lock_does_not_stand_in_for_a_key(sandbox, repo, publisher, stranger,
                                            signed):
    repo.add(signed)
    git = sandbox.git(sandbox.directory("gitops"))
    kustomization(git.path, signed.entry(repo.url, version="^1"))
    git.commit()
    require_keyring(sandbox, repo, publisher.public)
    sandbox.chartfs("lock", cwd=git.path)
    repo.stop()
    sandbox.chartfs("fetch", cwd=git.path)
    set_key(sandbox, stranger.public)
    result = sandbox.chartfs("fetch", cwd=git.path, status=1)
    assert UNKNOWN_KEY in result.stdout + result.stderr


@pytest.mark.production("exclusive", "blind")
def test_a_mount_follows_its_key_at_once(sandbox, repo, mount, publisher,
                                         stranger, signed):
    repo.add(signed)
    sandbox.configure()
    work = mount()
    git = sandbox.git()
    kustomization(work / "base", signed.entry(repo.url))
    Chart("umbrella", dependencies=[signed.dependency(repo.url)]).write(
        work / "umbrella")
    git.commit()

    def render(status):
        results = [sandbox.build(work / "base", status=status),
                   sandbox.helm("template", work / "umbrella", status=status)]
        return all(UNKNOWN_KEY in result.stderr and not result.stdout if status
                   else signed.stamp in result.stdout for result in results)

    assert render(0)
    require_keyring(sandbox, repo, stranger.public)
    with privileged():
        os.kill(work.supervisor, signal.SIGHUP)
    work.wait_for_log("reloaded")
    assert render(1)
    set_key(sandbox, publisher.public)
    assert render(0)
    repo.stop()
    set_key(sandbox, stranger.public)
    assert render(1)
    assert not any(request.from_helm for request in repo.requests)
    assert git("status", "--porcelain", "--ignored") == ""


@soak
def test_under_the_csi_driver(sandbox, repo, registry, publisher, signed,
                              cosigner):
    """Its worker is a user with no account, and its config is a copy."""
    cosigned = registry.add(Chart("cosigned"))
    cosigner.sign(f"{registry.url}/cosigned:1.0.0")
    require_cosign(sandbox, registry, cosigner.public)
    write_tree(sandbox.root, {"keyring": publisher.public})
    sandbox.configure(f"{registry.section}cosign-key = key\n"
                      f"[source {repo.url}]\nkeyring = keyring\n")
    with contextlib.closing(Node(sandbox)) as node:
        node.start()
        pod = node.pod().publish()

        def build(chart, source, **options):
            return pod.build(sandbox.give(kustomization(
                pod.tmp / chart.name, chart.entry(source.url))), **options)

        assert signed.stamp in build(repo.add(signed), repo).stdout
        assert cosigned.stamp in build(cosigned, registry).stdout
        assert "it is not signed" in build(repo.add(Chart("unsigned")), repo,
                                           status=1).stderr


# --- The verifier's process ---

def install_verifier(sandbox, script):
    directory = write_tree(sandbox.directory("bin"), {"gpgv": script})
    (directory / "gpgv").chmod(0o755)
    sandbox.env["PATH"] = f"{directory}:{sandbox.env['PATH']}"


def has_landlock():
    create_ruleset, ask_version = 444, 1
    return ctypes.CDLL(None).syscall(create_ruleset, None, 0, ask_version) >= 2


def test_a_verifier_is_confined(sandbox, new_repo, publisher, signed):
    repo = new_repo(signed, auth=("user", "hunter2"))
    require_keyring(sandbox, repo, publisher.public)
    install_verifier(sandbox, f"""\
#!/usr/bin/python3
import json, os, socket, sys
def works(action):
    try:
        return bool(action())
    except OSError:
        return False
json.dump({{
    "given": [sys.argv, dict(os.environ)],
    "status": open("/proc/self/status").read(),
    "socket": works(socket.socket),
    "write": works(lambda: open("{sandbox.work}/file", "w")),
}}, open("{sandbox.cache}/seen", "w"))
""")
    result = sandbox.run(
        "chartfs-helm", "pull", "demo", "--repo", repo.url, "--username",
        "user", "--password", "hunter2", env={"TOKEN": "hunter2"}, status=1)
    assert "has no valid signature" in result.stderr

    seen = json.loads((sandbox.cache / "seen").read_text())
    assert "hunter2" not in str(seen["given"])
    assert "CapEff:\t0000000000000000" in seen["status"]
    assert "NoNewPrivs:\t1" in seen["status"]
    assert not seen["socket"]
    assert not (seen["write"] and has_landlock())


def test_a_verifier_that_hangs_is_ended(sandbox, repo, publisher, signed):
    repo.add(signed)
    require_keyring(sandbox, repo, publisher.public, deadline="2s")
    install_verifier(sandbox, "#!/bin/sh\n/bin/sleep 100 &\n"
                     f"echo $! >{sandbox.cache}/pid\nwait\n")
    assert_refused(sandbox, repo, "is refused")
    status = Path(f"/proc/{int((sandbox.cache / 'pid').read_text())}/cmdline")
    wait_until(lambda: not (status.exists() and status.read_bytes()),
               "the verifier's child to end")


# --- Argo CD ---

@pytest.mark.parametrize("route", [
    "mount", pytest.param("blind", marks=soak), "stand-in"])
def test_a_repo_server(sandbox, repo, registry, repo_server, publisher,
                       stranger, signed, cosigner, route):
    charts = {
        "signed": repo.add(signed),
        "unsigned": repo.add(Chart("unsigned")),
        "stranger": repo.add(stranger.sign(Chart("stranger"))),
        "poisoned": repo.add(publisher.sign(Chart("poisoned"))),
    }
    git = sandbox.git(sandbox.directory("gitops"))
    for name, chart in charts.items():
        kustomization(git.path / name, chart.entry(repo.url))
        Chart("umbrella", dependencies=[chart.dependency(repo.url)]).write(
            git.path / f"{name}-umbrella")
    cosigned = registry.add(Chart("cosigned"))
    cosigner.sign(f"{registry.url}/cosigned:1.0.0")
    kustomization(git.path / "cosigned", cosigned.entry(registry.url))
    commit = git.commit()

    write_tree(sandbox.root, {"cosign.pub": cosigner.public})
    require_keyring(
        sandbox, repo, publisher.public, f"{registry.section}"
        f"[source {registry.url}]\nplain-http = true\ncosign-key = cosign.pub",
        shared=f"oci://{registry.host}/shared")
    assert_served(sandbox, repo, charts["poisoned"])
    poison(sandbox, registry, Chart("poisoned", marker="forged"))

    sandbox.env["PATH"] = f"{find_cosign(3)}:{sandbox.env['PATH']}"
    sandbox.env["CHARTFS_CACHE"] = sandbox.directory("replica", 0o777)
    tmpdir = sandbox.directory("repo-server")
    if route == "stand-in":
        sandbox.env["PATH"] = link_as_helm(sandbox)
    elif route == "blind":
        need_root()
        sandbox.mount(tmpdir, "--backing", sandbox.directory("backing"),
                      prefix=OWN_PID_NAMESPACE)
    else:
        sandbox.mount(tmpdir)
    server = repo_server(tmpdir)

    def stamps(path):
        return [item["data"]["chart"]
                for item in server.render(git.url, path, commit)]

    for name, reason in [("unsigned", "it is not signed"),
                         ("stranger", UNKNOWN_KEY),
                         ("poisoned", "the shared registry")]:
        for path in name, f"{name}-umbrella":
            result = server.start_render(git.url, path, commit).wait(None)
            assert result.returncode and reason in result.stderr, path
        assert stamps("signed") == [signed.stamp]
    assert signed.stamp in stamps("signed-umbrella")
    assert stamps("cosigned") == [cosigned.stamp]
    assert not any(request.from_helm for request in repo.requests)
