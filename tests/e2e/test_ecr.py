"""Amazon's own credential helper, against moto, with no network but loopback.

The helper cannot be given another endpoint, so it gets a private /etc/hosts.
"""

import json
import ssl

import pytest

from support import (Chart, assert_secret_is_kept, kustomization,
                     need_program, need_root, write_tree)
from support.cloud import CloudRegistry
from support.host import TOOLS, Missing
from support.servers import Authority
from support.syscalls import own_network

ACCOUNT = "123456789012"
API = "api.ecr.us-east-1.amazonaws.com"
REGISTRY = f"{ACCOUNT}.dkr.ecr.us-east-1.amazonaws.com"
PASSWORD = f"{ACCOUNT}-auth-token"  # what moto gives


@pytest.fixture
def isolated(sandbox):
    """A command prefix, for a test in a network namespace of its own."""
    need_root()
    write_tree(sandbox.root, {
        "hosts": f"127.0.0.1 localhost {API} {REGISTRY}\n"})
    with own_network():
        yield ["unshare", "--mount", "sh", "-c",
               'mount --bind "$0" /etc/hosts && exec "$@"',
               sandbox.root / "hosts"]


def test_amazons_helper(sandbox, isolated):
    need_program("docker-credential-ecr-login")
    moto = TOOLS / "moto/bin/moto_server"
    if not moto.exists():
        raise Missing(f"{moto} is not installed; scripts/test installs it")

    authority = Authority(sandbox)
    cert, key = authority.issue(API, REGISTRY)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(cert, key)
    sandbox.env |= {
        "SSL_CERT_FILE": str(authority.ca),
        "SSL_CERT_DIR": str(sandbox.directory("no-certificates")),
        "AWS_ACCESS_KEY_ID": "fake", "AWS_SECRET_ACCESS_KEY": "fake",
        "AWS_EC2_METADATA_DISABLED": "true", "AWS_MAX_ATTEMPTS": "1"}
    api = sandbox.serve(*isolated, moto, "-H", "127.0.0.1", "-p", "443",
                        "--ssl-cert", cert, "--ssl-key", key, port=443)

    def pull(program, status=0):
        home = sandbox.directory(f"home-{len(sandbox.processes)}")
        sandbox.run(*isolated, program, "pull", f"{url}/demo", "--version",
                    "1.0.0", cwd=home, status=status,
                    env={"CHARTFS_HELM": "false", "AWS_ECR_CACHE_DIR": home})
        return status or (home / chart.filename).read_bytes()

    with CloudRegistry(tls, PASSWORD) as registry:
        chart, other = registry.push(Chart()), registry.push(Chart("other"))
        host = f"{REGISTRY}:{registry.port}"
        url = f"oci://{host}/charts"
        write_tree(sandbox.home, {".docker/config.json": json.dumps(
            {"credHelpers": {host: "ecr-login"}})})
        assert pull("helm") == pull("chartfs-helm") == chart.archive

        base = kustomization(sandbox.work / "base", other.entry(url))
        sandbox.run(*isolated, "chartfs", "fetch", base)
        assert (sandbox.home / ".ecr/cache.json").exists()

        api.kill()
        pull("helm", status=1)
        assert pull("chartfs-helm") == chart.archive
    assert_secret_is_kept(sandbox, PASSWORD)
