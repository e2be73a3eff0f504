"""A registry whose tokens expire, and a credential helper for it."""

import base64
import hashlib
import json

from .files import write_tree
from .repository import Repository

MANIFEST = "application/vnd.oci.image.manifest.v1+json"
CONFIG = "application/vnd.cncf.helm.config.v1+json"
LAYER = "application/vnd.cncf.helm.chart.content.v1.tar+gzip"

NO_LOGIN = "echo credentials not found in native keychain; exit 1"


def digest_of(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


class CloudRegistry(Repository):
    """Serves charts to helm, for the password that is in force.

    password  None makes it public
    bearer    whether the password is exchanged for a token, or sent as it is
    expired   the status for an Authorization that is not in force
    """

    def __init__(self, tls, password="s3cret-1", bearer=False, expired=401):
        super().__init__(tls=tls)
        self.password = password
        self.bearer = bearer
        self.expired = expired
        self.host = f"127.0.0.1:{self.port}"
        self.oci = f"oci://{self.host}/charts"
        self._tags = {}

    def push(self, chart):
        base = f"/v2/charts/{chart.name}"

        def put(kind, media_type, content):
            self.files[f"{base}/{kind}/{digest_of(content)}"] = content
            return {"mediaType": media_type, "digest": digest_of(content),
                    "size": len(content)}

        manifest = json.dumps({
            "schemaVersion": 2, "mediaType": MANIFEST,
            "config": put("blobs", CONFIG, json.dumps(chart.metadata).encode()),
            "layers": [put("blobs", LAYER, chart.archive)]}).encode()
        put("manifests", MANIFEST, manifest)
        self.files[f"{base}/manifests/{chart.version}"] = manifest
        tags = self._tags.setdefault(chart.name, [])
        tags.append(chart.version)
        self.files[f"{base}/tags/list"] = json.dumps({"tags": tags}).encode()
        return chart

    def admits(self, authorization):
        return True

    def _has_password(self, exchange):
        kind, _, text = exchange.headers.get("Authorization", "").partition(" ")
        return kind == "Basic" and base64.b64decode(text).decode().endswith(
            f":{self.password}")

    def respond(self, exchange):
        token = f"t0ken-for-{self.password}"
        if exchange.record.path == "/token":
            if not self._has_password(exchange):
                return exchange.answer(self.expired)
            return exchange.answer(200, json.dumps(
                {"token": token, "expires_in": 3600}).encode())

        sent = exchange.headers.get("Authorization")
        if self.password and not (sent == f"Bearer {token}" if self.bearer
                                  else self._has_password(exchange)):
            if sent and self.expired == 403:
                return exchange.answer(403)
            return exchange.answer(401, headers={"WWW-Authenticate": (
                f'Bearer realm="{self.url}/token",service="registry"'
                if self.bearer else 'Basic realm="registry"')})
        if exchange.body is None:
            return exchange.answer(404)
        return exchange.answer(200, exchange.body, {
            "Content-Type": MANIFEST,
            "Docker-Content-Digest": digest_of(exchange.body)})


class Helper:
    """docker-credential-NAME, on the sandbox's PATH."""

    def __init__(self, sandbox, name="cloud"):
        self.name = name
        self._directory = sandbox.directory(f"helper-{name}")
        self._log = self._directory / "runs"
        program = f"docker-credential-{name}"
        write_tree(self._directory, {"runs": "", program: (
            f'#!/bin/sh\n[ "$*" = get ] || exit 2\n'
            f'echo "$(cat)" >>{self._log}\n. {self._directory}/script\n')})
        (self._directory / program).chmod(0o755)
        self._log.chmod(0o666)
        sandbox.env["PATH"] += f":{self._directory}"

    def does(self, script):
        """Sets what it does from now on, in shell."""
        write_tree(self._directory, {"new": f"{script}\n"})
        (self._directory / "new").rename(self._directory / "script")

    def gives(self, secret, username="robot", first=":"):
        """Makes it print this login, after running first."""
        answer = json.dumps({"Username": username, "Secret": secret})
        self.does(f"{first}\necho '{answer}'")

    def take_runs(self):
        """The registry that each run was for, since the last call."""
        runs = self._log.read_text().splitlines()
        self._log.write_text("")
        return runs
