"""Real servers on loopback: a registry, nginx, and the keys that they need."""

import base64
import functools
import json
import os
import shutil
import ssl
import subprocess
import time
import urllib.parse

import yaml

from .files import write_tree
from .host import free_port, privileged, session_directory
from .repository import Repository
from .tools import find_program


@functools.cache
@privileged()
def _certificates():
    """A folder with the keys, which are slow to make, for the whole run."""
    directory = session_directory()

    def issue(name, *options):
        subprocess.run(
            ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-noenc",
             "-subj", f"/CN={name}", "-out", f"{name}.crt",
             "-keyout", f"{name}.key", *options],
            cwd=directory, check=True, capture_output=True, timeout=120)
        (directory / f"{name}.key").chmod(0o644)

    issue("ca")
    signed = ["-CA", "ca.crt", "-CAkey", "ca.key",
              "-addext", "basicConstraints=CA:FALSE"]
    issue("server", *signed, "-addext",
          "subjectAltName=IP:127.0.0.1,DNS:charts.test,DNS:*.charts.test")
    issue("client", *signed)
    return directory


class Authority:
    """A private CA, with a certificate each for a server and a client."""

    def __init__(self, sandbox):
        self._sandbox = sandbox
        self.directory = sandbox.directory("authority")
        for path in _certificates().iterdir():
            if not (self.directory / path.name).exists():
                shutil.copy(path, self.directory)
        self.ca, self._ca_key = self._pair("ca")
        self.cert, self.key = self._pair("server")
        self.client_cert, self.client_key = self._pair("client")

    def _pair(self, name):
        return self.directory / f"{name}.crt", self.directory / f"{name}.key"

    def issue(self, *names):
        """A new certificate for these host names, and its key."""
        cert, key = self._pair(names[0])
        alternatives = ",".join(f"DNS:{name}" for name in names)
        self._sandbox.run(
            "openssl", "req", "-x509", "-newkey", "ec", "-noenc", "-pkeyopt",
            "ec_paramgen_curve:P-256", "-subj", "/CN=server", "-out", cert,
            "-keyout", key, "-CA", self.ca, "-CAkey", self._ca_key,
            "-addext", "basicConstraints=CA:FALSE",
            "-addext", f"subjectAltName={alternatives}")
        return cert, key

    def context(self):
        """For Repository(tls=...)."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.cert, self.key)
        return context

    def token(self, claims):
        """A JSON web token, signed by the CA."""
        def encode(data):
            return base64.urlsafe_b64encode(data).rstrip(b"=")

        chain = "".join(self.ca.read_text().splitlines()[1:-1])
        text = b".".join(encode(json.dumps(part).encode()) for part in (
            {"alg": "RS256", "typ": "JWT", "x5c": [chain]}, claims))
        signature = self._sandbox.run("openssl", "dgst", "-sha256", "-sign",
                                      self._ca_key, input=text).stdout_bytes
        return (text + b"." + encode(signature)).decode()


class TokenService(Repository):
    """Grants whatever is asked to login, or for the refresh token."""

    def __init__(self, authority, login, refresh_token):
        super().__init__(auth=login, tls=authority.context())
        self._authority = authority
        self._refresh_token = refresh_token
        self.fault("/token", self._grant)

    def _grant(self, exchange):
        fields = urllib.parse.parse_qs(
            exchange.read_body().decode()
            or urllib.parse.urlsplit(exchange.path).query)
        if (fields.get("refresh_token") != [self._refresh_token]
                and not self.admits(exchange.headers.get("Authorization"))):
            return exchange.answer(401)

        scopes = " ".join(fields.get("scope", [])).split()
        token = self._authority.token({
            "iss": "tests", "aud": "registry", "sub": "user",
            "exp": int(time.time()) + 300, "nbf": 0, "access": [
                {"type": kind, "name": name, "actions": actions.split(",")}
                for kind, name, actions in (s.split(":") for s in scopes)]})
        return exchange.answer(200, json.dumps({
            "token": token, "access_token": token, "expires_in": 300,
        }).encode())


class Registry:
    """Debian's docker-registry. With login but no tokens it uses htpasswd."""

    def __init__(self, sandbox, authority=None, login=None, tokens=None):
        self._sandbox = sandbox
        self._authority = authority
        self._login = login
        port = free_port()
        self.host = f"127.0.0.1:{port}"
        self.url = f"oci://{self.host}/charts"
        self._directory = sandbox.directory(f"registry-{port}")
        config = {"version": 0.1, "http": {"addr": self.host}, "storage": {
            "filesystem": {"rootdirectory": str(self._directory)}}}

        if authority:
            config["http"]["tls"] = {"certificate": str(authority.cert),
                                     "key": str(authority.key)}
        if tokens:
            config["auth"] = {"token": {
                "realm": f"{tokens.url}/token", "service": "registry",
                "issuer": "tests", "rootcertbundle": str(authority.ca)}}
        elif login:
            users = self._directory / "users"
            sandbox.run("htpasswd", "-cbB", users, *login)
            config["auth"] = {"htpasswd": {"realm": "x", "path": str(users)}}

        write_tree(self._directory, {"config": yaml.safe_dump(config)})
        self.process = sandbox.serve(find_program("docker-registry"), "serve",
                                     self._directory / "config", port=port)

    @property
    def flags(self):
        """For helm push and pull."""
        flags = (["--ca-file", self._authority.ca] if self._authority
                 else ["--plain-http"])
        if self._login:
            flags += ["--username", self._login[0],
                      "--password", self._login[1]]
        return flags

    @property
    def section(self):
        """What chartfs needs in its config to reach it, less credentials."""
        return f"[source oci://{self.host}]\n" + (
            f"ca-file = {self._authority.ca}\n" if self._authority
            else "plain-http = true\n")

    def add(self, chart):
        write_tree(self._directory, {chart.filename: chart.archive})
        provenance = self._directory / f"{chart.filename}.prov"
        provenance.unlink(missing_ok=True)
        if chart.provenance:
            provenance.write_bytes(chart.provenance)
        self._sandbox.helm("push", self._directory / chart.filename, self.url,
                           *self.flags)
        return chart

    def requests(self, agent="chartfs"):
        """Each as "METHOD PATH", from the access log."""
        return [" ".join(line.split('"')[1].split()[:2])
                for line in self.process.stdout.splitlines()
                if agent in line.rsplit('"', 2)[-2]]


def nginx(sandbox, authority, root):
    """Serves root over TLS to holders of a client certificate: its URL."""
    port = free_port()
    directory = sandbox.directory(f"nginx-{port}")
    temporary = "".join(f"{name}_temp_path {directory};\n" for name in [
        "client_body", "proxy", "fastcgi", "uwsgi", "scgi"])
    write_tree(directory, {"nginx.conf": f"""
        daemon off; master_process off; pid {directory}/pid; events {{}}
        http {{ access_log off; {temporary} server {{
            listen 127.0.0.1:{port} ssl http2; root {os.fspath(root)};
            ssl_certificate {authority.cert};
            ssl_certificate_key {authority.key};
            ssl_client_certificate {authority.ca}; ssl_verify_client on;
        }} }}"""})
    sandbox.serve(find_program("nginx"), "-e", "stderr", "-c",
                  directory / "nginx.conf", port=port)
    return f"https://127.0.0.1:{port}"
