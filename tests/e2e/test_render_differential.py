"""No cached render differs from helm's.

A render is cached, and then one of its inputs is changed, in place and with
the file's time put back. The stand-in must print what helm then prints.
"""

import os
import random
import shutil
import time
from pathlib import Path

import pytest
import yaml

from support import GENERATIONS, Chart, find_tools, write_tree
from support.renders import TRIAL_GAP, Renders, config_map

PROBES = {
    "release": ".Release", "chart": ".Chart", "values": ".Values",
    "kube": ".Capabilities.KubeVersion", "helm": ".Capabilities.HelmVersion",
    "api": '.Capabilities.APIVersions.Has "a/v1"', "template": ".Template",
    "files": '.Files.Glob "**"', "tpl": 'tpl (.Values.text | default "") .',
}
LOCK = ('dependencies: []\ndigest: sha256:00\n'
        'generated: "2020-01-0%dT00:00:00.5Z"\n')


def kubeconfig(namespace):
    return {"current-context": "a", "users": [{"name": "u", "user": {}}],
            "clusters": [{"name": "c", "cluster": {"server": "https://x.test"}}],
            "contexts": [{"name": name, "context": {
                "cluster": "c", "user": "u", "namespace": namespace + name}}
                for name in "ab"]}


def generate(seed):
    """Seed 0 has every probe."""
    dice = random.Random(seed)

    def some_probes():
        return {"templates/probe.yaml": config_map(**{
            name: action for name, action in PROBES.items()
            if not seed or name == "release" or dice.random() < 0.6})}

    packed = Chart("packed", files=some_probes() | {"crds/a.yaml": "a: 1\n"})
    loose = Chart("loose", files=some_probes())
    return Chart("generated", dependencies=[
        packed.dependency("", condition="packed.enabled")], files={
            **some_probes(),
            **{f"charts/loose/{path}": data
               for path, data in loose.files.items()},
            "charts/packed.tgz": packed.archive, "conf/a.txt": "one",
            "templates/hook.yaml": config_map(hook="1").replace(
                "data:\n  hook", "  annotations: {helm.sh/hook: test}\n"
                "data:\n  hook"),
            "Chart.lock": LOCK % 1, ".helmignore": "*.bak\n"})


class Case:
    """One render's inputs, which reset() puts back."""

    def __init__(self, sandbox, chart, tools):
        self.root = sandbox.directory("case")
        self.chart, self.first_tools = chart, tools
        self.reset()

    def reset(self):
        shutil.rmtree(self.root)
        write_tree(self.root, {
            "chart.tgz": self.chart.archive, "note.txt": "first",
            "one.yaml": "nameOverride: one\ntext: '{{ .Release.Name }}'\n",
            "two.yaml": "nameOverride: two\n", "kube": kubeconfig("red")})
        shutil.unpack_archive(self.root / "chart.tgz", self.root, "gztar")
        (self.root / self.chart.name).rename(self.root / "chart")
        self.tools, self.cwd = self.first_tools, self.root
        self.words = ["template", "web", "chart", "-f", "one.yaml", "-f",
                      "two.yaml", "--set-file", "podAnnotations.a=note.txt"]
        self.env = {"KUBECONFIG": self.root / "kube"}
        (self.root / "kube").chmod(0o600)

    def run(self, renders):
        return renders.run(*self.words, cwd=self.cwd, status=None,
                           env={"CHARTFS_HELM": self.tools.helm, **self.env})

    def expected(self, sandbox):
        real = sandbox.helm(*self.words, tools=self.tools, cwd=self.cwd,
                            status=None, env=self.env)
        return real.returncode, real.stdout

    def edit(self, path, old, new):
        path = self.root / path
        before = path.stat()
        path.write_text(path.read_text().replace(old, new))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    def replace_word(self, old, new):
        self.words = [word.replace(old, str(new)) for word in self.words]

    def a_template(self):
        """One that is sure to be rendered."""
        return max((self.root / "chart/templates").glob("*.yaml"),
                   key=lambda path: path.stem in ["probe", "service"])

    def move(self, old, new):
        (self.root / new).parent.mkdir(exist_ok=True)
        (self.root / old).rename(self.root / new)


def add(*words):
    return lambda case: case.words.extend(words)


def setenv(**variables):
    return lambda case: case.env.update(variables)


def write(path, content):
    return lambda case: write_tree(case.root, {path: content})


def edit(*arguments):
    return lambda case: case.edit(*arguments)


def swap_values(case):
    case.words[4], case.words[6] = case.words[6], case.words[4]


def set_keys(path, **keys):
    return lambda case: write_tree(case.root, {
        path: yaml.safe_load((case.root / path).read_text()) | keys})


def other_helm(case):
    case.tools = next(tools for tools in map(find_tools, GENERATIONS)
                      if tools.helm.resolve() != case.tools.helm.resolve())


def other_directory(case):
    """The same words name other files."""
    case.cwd = Path(shutil.copytree(case.root, case.root / "elsewhere"))
    case.edit("elsewhere/two.yaml", "two", "owt")


def home_kubeconfig(case):
    write_tree(case.root, {".kube/config": kubeconfig("home")})
    case.env = {"HOME": case.root}


def move_everything(case):
    for name in "chart", "one.yaml", "note.txt":
        case.move(name, f"moved/{name}")
        case.replace_word(name, case.root / "moved" / name)
    for path in case.root.rglob("*"):
        os.utime(path, (1, 1))
    case.env |= {f"HELM_{name}_HOME": case.root / name
                 for name in ["CONFIG", "CACHE", "DATA"]}
    case.env |= {"ARGOCD_APP_REVISION": "other", "TMPDIR": case.root}


CHANGES = {
    "values file": edit("two.yaml", "two", "owt"),
    "order of values": swap_values,
    "file of --set-file": edit("note.txt", "first", "other"),
    "template": lambda case: case.edit(case.a_template(), "kind: ", "kind: X"),
    "new template": write("chart/templates/new.yaml", config_map(a="1")),
    "kubeconfig": edit("kube", "red", "tan"),
    "namespace variable": setenv(HELM_NAMESPACE="other"),
    "helm": other_helm,
    "name": lambda case: case.replace_word("web", "api"),
    "key of --set-file": lambda case: case.replace_word(".a=", ".b="),
    "renamed template": lambda case: case.move(
        case.a_template(), "chart/templates/renamed.yaml"),
    "deleted template": lambda case: case.a_template().unlink(),
    "Chart.yaml": set_keys("chart/Chart.yaml", version="99.0.0"),
    "default values": set_keys("chart/values.yaml", fullnameOverride="other"),
    "helmignore": write("chart/.helmignore", "*probe.yaml\nservice.yaml\n"),
    "schema": write("chart/values.schema.json", '{"required": ["absent"]}'),
    "new subchart": write("chart/charts/new.tgz", Chart("new").archive),
    "archive": lambda case: case.replace_word("chart", "chart.tgz"),
    "working directory": other_directory,
    "no kubeconfig": setenv(KUBECONFIG="/dev/null"),
    "kubeconfig at home": home_kubeconfig,
    "context variable": setenv(HELM_KUBECONTEXT="b"),
    "context": add("--kube-context", "b"),
    "namespace": add("-n", "other"),
    "kube version": add("--kube-version", "1.0.0"),
    "api versions": add("--api-versions", "a/v1"),
    "upgrade": add("--is-upgrade"),
    "crds": add("--include-crds"),
    "no hooks": add("--no-hooks"),
    "skip tests": add("--skip-tests"),
    "show only": add("-s", "templates/absent.yaml"),
    **{flag: add(flag, "nameOverride=true") for flag in [
        "--set", "--set-string", "--set-json", "--set-literal"]},
}

# Only a generated chart has these files.
GENERATED_CHANGES = {
    "packed subchart": write("chart/charts/packed.tgz",
                             Chart("packed", marker="other").archive),
    "file": edit("chart/conf/a.txt", "one", "two"),
    "moved file": lambda case: case.move("chart/conf/a.txt", "chart/a.txt"),
    "loose subchart": edit("chart/charts/loose/values.yaml", "orig", "giro"),
    "condition": add("--set", "packed.enabled=false"),
    "text for tpl": edit("one.yaml", ".Name", ".Service"),
    "invalid lock": edit("chart/Chart.lock", "2020-01", "2020-13"),
}

# After these the render must still come from the cache.
NO_CHANGES = {"paths and times": move_everything}
GENERATED_NO_CHANGES = {"time of the lock": write("chart/Chart.lock", LOCK % 2)}


def compare(sandbox, case, changes, no_changes, again=False):
    """Returns the names of the changes that made no difference to helm.

    With again, each changed render is also compared once it is cached.
    """
    renders = Renders(sandbox)
    first = case.run(renders)
    if "is not kept:" in first.stderr:
        return None
    time.sleep(TRIAL_GAP)
    case.run(renders)
    base = case.expected(sandbox)
    expected = {}

    def check(name, change):
        case.reset()
        change(case)
        if name not in expected:
            expected[name] = case.expected(sandbox)
        run = case.run(renders)
        assert (run.returncode, run.stdout) == expected[name], name
        return run

    for name, change in changes.items():
        check(name, change)
    for name, change in {"nothing": lambda case: None, **no_changes}.items():
        assert renders.is_hit(check(name, change)), name
    if again:
        time.sleep(TRIAL_GAP)
        for name, change in changes.items():
            check(name, change)
            assert renders.is_hit(check(name, change)) or expected[name][0], name
    return {name for name in changes if expected[name] == base}


def test_a_few_changes_to_a_generated_chart(sandbox, tools):
    changes = dict([*CHANGES.items()][:8] + [*GENERATED_CHANGES.items()][:2])
    assert compare(sandbox, Case(sandbox, generate(0), tools), changes,
                   NO_CHANGES | GENERATED_NO_CHANGES) == set()


@pytest.mark.soak
@pytest.mark.parametrize("seed", range(6))
def test_every_change_to_a_generated_chart(sandbox, seed):
    tools = find_tools(GENERATIONS[seed % 3])
    unseen = compare(sandbox, Case(sandbox, generate(seed), tools),
                     CHANGES | GENERATED_CHANGES,
                     NO_CHANGES | GENERATED_NO_CHANGES, again=True)
    assert unseen is not None and (seed or unseen == {"archive"})


@pytest.mark.soak
@pytest.mark.parametrize("number", range(40))
def test_every_change_to_a_real_chart(sandbox, shared_data, number):
    path = sorted(shared_data.glob("repo/*.tgz"))[number]
    case = Case(sandbox, Chart.load(path), find_tools(GENERATIONS[number % 3]))
    unseen = compare(sandbox, case, CHANGES, NO_CHANGES)
    if unseen is None:
        pytest.skip(Renders(sandbox).status()["reasons"][0]["reason"])
    assert not unseen & {"name", "new template", "new subchart", "schema"}
