"""chartfs trusts the certificate authorities that helm trusts, and no other."""

import shutil
import ssl
import subprocess

import pytest

from support import (Chart, Repository, gets, kustomization,
                     need_user_namespaces, resolve, write_tree)
from support.commands import agree
from support.servers import Authority
from support.syscalls import OpenWatcher

BEGIN, END = "-----BEGIN CERTIFICATE-----\n", "-----END CERTIFICATE-----\n"
CHART = Chart()


@pytest.fixture(scope="module")
def authority(module_sandbox):
    return Authority(module_sandbox)


@pytest.fixture(scope="module")
def origin(authority):
    with Repository(CHART, tls=authority.context()) as repository:
        yield repository


@pytest.fixture(scope="module")
def texts(authority):
    """What the tables' "{name}" stands for."""
    ca, other = authority.ca.read_text(), authority.client_cert.read_text()
    cut = "".join(other.splitlines(keepends=True)[:5])
    return {
        "ca": ca,
        "other": other,
        "leaf": authority.cert.read_text(),
        "windows": ca.replace("\n", "\r\n"),
        "labelled": ca.replace("CERTIFICATE", "TRUSTED CERTIFICATE"),
        "junk": (f"# comment\n\0\n{BEGIN}not base64!\n{END}{cut}{END}"
                 f"{authority.key.read_text()}{cut}"),
    }


def with_etc(sandbox, files):
    """A prefix under which /etc holds these files and no other certificate."""
    need_user_namespaces()
    etc = write_tree(sandbox.directory("etc"), files)
    for name in "ld.so.cache", "passwd":
        shutil.copy(f"/etc/{name}", etc)
    return ["unshare", "--map-root-user", "--mount", "sh", "-ec",
            f'mount --bind {etc} /etc; exec "$@"', "sh"]


FILE, DIR = "SSL_CERT_FILE", "SSL_CERT_DIR"
DEBIAN = "ssl/certs/ca-certificates.crt"
LAYOUTS = {
    "nothing": ({}, {}, False),
    "a plain file": ({DEBIAN: "{other}", "ssl/certs/x": "{ca}"}, {}, True),
    "Fedora": ({"pki/tls/certs/ca-bundle.crt": "{other}{ca}"}, {}, True),
    "Fedora's directory": ({"pki/tls/certs/x.pem": "{ca}"}, {}, True),
    "RHEL": ({"pki/ca-trust/extracted/pem/tls-ca-bundle.pem": "{ca}"}, {},
             True),
    "openSUSE": ({"ssl/ca-bundle.pem": "{ca}"}, {}, True),
    "OpenELEC": ({"pki/tls/cacert.pem": "{ca}"}, {}, True),
    "Alpine": ({"ssl/cert.pem": "{ca}"}, {}, True),
    "a second bundle": ({DEBIAN: "{other}", "ssl/cert.pem": "{ca}"}, {}, False),
    "a subdirectory": ({"ssl/certs/sub/x.pem": "{ca}"}, {}, False),
    "junk": ({DEBIAN: "{junk}{windows}{junk}"}, {}, True),
    "another label": ({DEBIAN: "{labelled}"}, {}, False),
    "the server's own": ({DEBIAN: "{leaf}"}, {}, True),
    "a list of directories": (
        {"a/x": "{junk}", "b/.x.txt": "{ca}"}, {DIR: "/absent:etc/a::etc/b"},
        True),
    "FILE hides the bundles": (
        {"ssl/cert.pem": "{ca}", "x": "{other}"}, {FILE: "etc/x"}, False),
    "FILE leaves the directories": ({DEBIAN: "{ca}"}, {FILE: "/absent"}, True),
    "DIR hides the directories": (
        {"ssl/certs/x": "{ca}"}, {DIR: "/absent"}, False),
    "DIR leaves the bundles": (
        {DEBIAN: "{ca}"}, {DIR: "/absent", FILE: ""}, True),
}


@pytest.mark.parametrize("files, env, trusted", LAYOUTS.values(), ids=LAYOUTS)
def test_the_systems_roots(sandbox, origin, texts, files, env, trusted):
    prefix = with_etc(sandbox, {
        name: text.format(**texts) for name, text in files.items()})
    report = agree(sandbox, origin.url, CHART, trusted, env=env, prefix=prefix)
    assert trusted or "certificate" in report["reason"]


@pytest.mark.parametrize("text, system, trusted", [
    ("{junk}{ca}", "{other}", True), ("{other}", "{ca}", False),
    ("no certificate", "{ca}", False),
], ids=["junk", "another", "none"])
def test_a_ca_file_replaces_them(sandbox, origin, texts, text, system, trusted):
    write_tree(sandbox.root, {"roots/x": system.format(**texts),
                              "ca": text.format(**texts).replace("\0", "")})
    sandbox.configure(f"[source {origin.url}]\nca-file = ca\n")
    agree(sandbox, origin.url, CHART, trusted, "--ca-file", "ca",
          env={DIR: "roots", FILE: "roots/x"})


def test_an_intermediate_authority(sandbox, authority, new_repo):
    """Either it or its root will do, but not another root of the same name."""
    def issue(name, *options):
        subprocess.run(
            ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt",
             "ec_paramgen_curve:P-256", "-noenc", "-subj", f"/CN={name}",
             "-out", name, "-keyout", f"{name}.key", *options],
            cwd=sandbox.root, check=True, capture_output=True, timeout=120)
        return (sandbox.root / name).read_text()

    namesake = issue("ca")
    middle = issue("middle", "-CA", authority.ca,
                   "-CAkey", authority.directory / "ca.key")
    leaf = issue("leaf", "-CA", "middle", "-CAkey", "middle.key",
                 "-addext", "subjectAltName=IP:127.0.0.1")
    write_tree(sandbox.root, {"chain": leaf + middle})
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(sandbox.root / "chain", sandbox.root / "leaf.key")
    url = new_repo(CHART, tls=context).url

    for roots, trusted in [(namesake, False), (middle, True),
                           (namesake + authority.ca.read_text(), True)]:
        write_tree(sandbox.root, {"roots/x": roots})
        agree(sandbox, url, CHART, trusted, env={DIR: "roots", FILE: "/absent"})


CA, HOST = "basicConstraints=CA:TRUE", "subjectAltName=IP:127.0.0.1"
CHAINS = {
    "sound": (CA, HOST, 1, True),
    "a root of version 1": ("", HOST, 1, True),
    "expired": (CA, HOST, -1, False),
    "another host": (CA, "subjectAltName=IP:127.0.0.2", 1, False),
    "the common name alone": (CA, "basicConstraints=CA:FALSE", 1, False),
    "for clients": (CA, f"{HOST}\nextendedKeyUsage=clientAuth", 1, False),
    "the issuer is no CA": ("basicConstraints=CA:FALSE", HOST, 1, False),
    "the issuer only signs": ("keyUsage=keyCertSign", HOST, 1, False),
}


@pytest.mark.parametrize("root, leaf, days, trusted", CHAINS.values(),
                         ids=CHAINS)
def test_what_a_chain_must_show(sandbox, authority, new_repo, root, leaf, days,
                                trusted):
    """root and leaf are the extensions of the two certificates."""
    def issue(name, extensions, *options):
        write_tree(sandbox.root, {"extensions": extensions})
        sandbox.run("openssl", "x509", "-new", "-subj", f"/CN={name}",
                    "-out", name, *options,
                    *(["-extfile", "extensions"] if extensions else []),
                    cwd=sandbox.root)

    issue("root", root, "-key", authority.client_key)
    sandbox.run("openssl", "pkey", "-in", authority.key, "-pubout",
                "-out", sandbox.root / "public")
    issue("127.0.0.1", leaf, "-days", days, "-force_pubkey", "public",
          "-CA", "root", "-CAkey", authority.client_key)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(sandbox.root / "127.0.0.1", authority.key)

    report = agree(sandbox, new_repo(CHART, tls=context).url, CHART, trusted,
                   env={FILE: "root", DIR: "/absent"})
    assert trusted or "certificate" in report["reason"]


@pytest.mark.production("blind")
def test_a_mount_sees_a_config_map_change(sandbox, repo, mount):
    """The kubelet links each key through ..data. helm has no such CA here."""
    chart = repo.add(CHART)
    roots = sandbox.tmp / "roots"
    roots.mkdir()
    (roots / "company.crt").symlink_to("..data/company.crt")
    sandbox.env[FILE] = "/absent"
    work = mount(env={DIR: roots})
    sandbox.build(kustomization(work / "a", chart.entry(repo.url)), status=1)

    write_tree(roots, {"..data/company.crt": sandbox.authority.ca.read_text()})
    assert chart.stamp in sandbox.build(
        kustomization(work / "b", chart.entry(repo.url))).stdout


def test_a_cached_chart_reads_no_certificate(sandbox, origin, authority):
    sandbox.env[FILE] = str(shutil.copy(authority.ca, sandbox.root))
    with OpenWatcher([sandbox.env[FILE]]) as watcher:
        for reads in True, False:
            assert gets(resolve(sandbox, origin.url), CHART)
            assert bool(watcher.take()) == reads
