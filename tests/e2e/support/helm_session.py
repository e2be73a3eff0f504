"""Runs the same helm commands with the real helm and with the stand-in."""

import json
import re
import shlex
import shutil

from .charts import Chart
from .files import read_tree, write_tree
from .servers import Authority, Registry
from .tools import find_tools

LOGIN = "deploy", "pa55-w0rd"
FLAGS = f"--username {LOGIN[0]} --password {LOGIN[1]}"
HELMS = ["helm4", "helm3.19", "helm3.14"]
# Helm 3.14 speaks only plain HTTP to a registry on loopback.
OCI_HELMS = HELMS[:2]

# What differs between two runs of the real helm.
VARYING = re.compile(
    r'(?<=generated: )"2.*"|(?<=LAST DEPLOYED: ).*|(?<=demo-)\d{10}')
# Helm keeps what it downloads from origins and clusters, and works without it.
DOWNLOADED = re.compile(
    r"\.cache/helm/(content/|repository/.*\.tgz)|\.kube/cache/")


def charts():
    return [Chart("demo", version, files={"README.md": version})
            for version in ["1.0.0", "1.1.0", "2.0.0-rc.1"]] + [Chart("other")]


class Session:
    """Runs lines such as "template x named/demo" with one helm or the other.

    Capital words in a line stand for the keys of names. A line that starts
    with "<" gets the password on standard input, and one with "!" must fail.
    """

    def __init__(self, sandbox, new_repo, generation="helm4"):
        self.sandbox = sandbox
        self.real = find_tools(generation).helm
        self.authority = Authority(sandbox)
        sandbox.env["CHARTFS_HELM"] = self.real
        sandbox.env["SSL_CERT_FILE"] = self.authority.ca
        tls = self.authority.context()
        self.repo = new_repo(*charts(), tls=tls)
        self.private = new_repo(Chart("demo", marker="private"), tls=tls,
                                auth=LOGIN)
        self.registry = None
        self.names = {"URL": self.repo.url, "PRIVATE": self.private.url,
                      "CA": self.authority.ca, "LOGIN": FLAGS,
                      "USER": LOGIN[0]}

    def start_registry(self, **options):
        self.registry = Registry(self.sandbox, self.authority, LOGIN, **options)
        for chart in charts()[:2]:
            self.registry.add(chart)
        self.names |= {"OCI": self.registry.url, "HOST": self.registry.host}

    def expand(self, text):
        return re.sub(r"\b[A-Z]{2,}\b",
                      lambda word: str(self.names.get(word[0], word[0])), text)

    def expand_files(self, files):
        return json.loads(self.expand(json.dumps(files)))

    def reset(self, files=None):
        for directory in self.sandbox.home, self.sandbox.work:
            shutil.rmtree(directory)
            directory.mkdir()
        write_tree(self.sandbox.work, self.expand_files(files or {}))

    def run(self, line, program="chartfs-helm", **options):
        return self.sandbox.run(
            program, *shlex.split(self.expand(line.lstrip("<!"))),
            cwd=self.sandbox.work, status=int("!" in line[:2]),
            input=f"{LOGIN[1]}\n" if "<" in line[:2] else None, **options)

    def files(self):
        found = {}
        for root in self.sandbox.home, self.sandbox.work:
            for name, content in read_tree(root).items():
                if content is None or DOWNLOADED.match(name):
                    continue
                if name.endswith("-charts.txt"):
                    content = sorted(content.split())
                elif name.endswith(".lock"):
                    content = VARYING.sub("", content.decode())
                found[name] = content, (root / name).stat().st_mode
        return found

    def play(self, lines, program, files):
        self.reset(files)
        outputs = []
        for line in lines:
            result = self.run(line, program)
            # Helm refreshes its repositories in no fixed order.
            stdout = VARYING.sub("", result.stdout).splitlines()
            updates = iter(sorted(x for x in stdout if x.startswith("...")))
            outputs.append((line, result.stderr, [
                next(updates) if x.startswith("...") else x for x in stdout]))
        return outputs, self.files()

    def requests_of_helm(self):
        return sum(request.from_helm for request in
                   self.repo.requests + self.private.requests) + len(
                       self.registry.requests("Helm") if self.registry else [])

    def requests(self):
        """How many the origins have had, from anyone."""
        return len(self.repo.requests + self.private.requests) + len(
            self.registry.requests("") if self.registry else [])

    def counters(self, **options):
        status = self.sandbox.chartfs("status", "--json", **options)
        return json.loads(status.stdout)["stand_in"]["counters"]

    def stop_origins(self):
        self.repo.stop()
        self.private.stop()
        if self.registry:
            self.registry.process.kill()

    def check(self, lines, files, expected):
        outputs, left = self.play(lines, "chartfs-helm", files)
        for ours, theirs in zip(outputs, expected[0]):
            assert ours == theirs
        assert left == expected[1]

    def compare(self, lines, files=None, served=True):
        """The real helm; the stand-in; and then that with no origin."""
        expected = self.play(lines, self.real, files)
        before = self.requests_of_helm()
        self.check(lines, files, expected)
        if served:
            assert self.requests_of_helm() == before
            self.stop_origins()
            self.check(lines, files, expected)


def umbrella(*dependencies, **files):
    return {"app/Chart.yaml": {
        "apiVersion": "v2", "name": "app", "version": "1.0.0", "dependencies": [
            dict(zip(["name", "version", "repository", "alias"], dependency))
            for dependency in dependencies]}, **files}
