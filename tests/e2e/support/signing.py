"""Publishers' keys, which sign charts with the real helm and cosign."""

import json
import shutil

from .charts import Chart
from .files import write_tree
from .host import need_program, privileged
from .tools import find_cosign

# With no service listed, cosign 3 asks nothing of the public Sigstore.
NO_SERVICES = {
    "signing.json": json.dumps({
        "mediaType": "application/vnd.dev.sigstore.signingconfig.v0.2+json"}),
    "root.json": json.dumps({
        "mediaType":
        "application/vnd.dev.sigstore.trustedroot+json;version=0.1"}),
}


class PgpKey:
    """public is the binary keyring, and armored the same as text."""

    def __init__(self, sandbox, name):
        need_program("gpg")
        self._sandbox = sandbox
        self._name = name
        self._home = sandbox.directory(f"pgp-{name}", 0o700)
        try:
            self._gpg("--passphrase", "", "--quick-generate-key", name,
                      "rsa2048", "sign", "never")
            write_tree(self._home, {"secret": self._gpg("--export-secret-keys")})
        finally:
            sandbox.run("gpgconf", "--homedir", self._home, "--kill", "all")
        self.public = self._gpg("--export")
        self.armored = self._gpg("--export", "--armor")

    def _gpg(self, *arguments, **options):
        return self._sandbox.run("gpg", "--homedir", self._home, "--batch",
                                 "--no-tty", *arguments, **options).stdout_bytes

    def revoked(self):
        """The keyring once its owner has revoked the key."""
        certificate, = (self._home / "openpgp-revocs.d").iterdir()
        self._gpg("--no-autostart", "--import",
                  input=certificate.read_text().replace(":-----", "-----"))
        return self._gpg("--export")

    @privileged()
    def sign(self, chart, tools=None):
        """Repackages chart, gives it a provenance, and returns it."""
        directory = self._home / "package"
        shutil.rmtree(directory, ignore_errors=True)
        self._sandbox.helm(
            "package", chart.write(directory / chart.name), "--sign", "--key",
            self._name, "--keyring", self._home / "secret", "--destination",
            directory, tools=tools)
        chart.archive = Chart.load(directory / chart.filename).archive
        chart.provenance = (directory / f"{chart.filename}.prov").read_bytes()
        return chart


class CosignKey:
    """public is the PEM file. Signs in registries that ask for no login."""

    def __init__(self, sandbox, name):
        self._sandbox = sandbox
        self._home = write_tree(sandbox.directory(f"cosign-{name}"),
                                NO_SERVICES)
        self._cosign(3, "generate-key-pair")
        self.public = (self._home / "cosign.pub").read_bytes()

    def _cosign(self, version, *arguments):
        self._sandbox.run(find_cosign(version) / "cosign", *arguments,
                          cwd=self._home, env={"COSIGN_PASSWORD": ""})

    def sign(self, reference, version=3, command=("sign",)):
        """cosign 3 attaches a bundle, and cosign 2 writes a .sig tag."""
        private = (["--tlog-upload=false"] if version == 2 else
                   ["--signing-config", "signing.json",
                    "--trusted-root", "root.json"])
        self._cosign(version, *command, "--yes", "--key", "cosign.key",
                     *private, reference.removeprefix("oci://"))

    def attest(self, reference):
        """Attaches a statement about the chart, which is no signature."""
        write_tree(self._home, {"scan.json": '{"result": "unsafe"}'})
        self.sign(reference, command=["attest", "--predicate", "scan.json"])
