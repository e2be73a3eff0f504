"""Generates a GitOps repository: its applications, and three revisions."""

import hashlib
import json
import posixpath
import re

from support.files import to_bytes

from .origins import NAMES, TEMPLATE, revealing_chart

IGNORE_FILES = {"*.bak\n": 6, "files/\n": 3, "# note\n\n*.txt\n/ci\n": 3,
                "*.lock\n": 1, "only-in-*\n": 2, "*.tgz\n": 1, "charts/\n": 1,
                "charts/db*\n": 1, "foo*[\n": 1, "/*.tgz\n.*\n": 1,
                "requirements.yaml\n": 1, "charts/*/files\n": 1, "parts/\n": 1,
                "notes.txt \r\n": 1}


class Link(str):
    """The target of a symbolic link."""


def link(path, target):
    """{path: a relative link to target}; both start at the tree's root."""
    return {path: Link(posixpath.relpath(target, posixpath.dirname(path)))}


def under(directory, files):
    return {f"{directory}/{path}": content for path, content in files.items()}


class Wish:
    """A request for a published chart. chart satisfies constraint."""

    def __init__(self, tree):
        self._tree = tree
        self.origin = tree.dice.choices(tree.origins, [4, 1])[0]
        self.name = tree.dice.choice(NAMES)
        self.bump()

    def bump(self):
        dice = self._tree.dice
        self.chart = dice.choice(self.origin.charts(self.name))
        version = self.chart.version
        major, minor = re.findall(r"\d+", version)[:2]
        if "-" in version:
            choices = {version: 3, f">={major}.0.0-0": 1, f"^{major}.0.0-0": 1}
        else:
            choices = {f"^{major}": 3, f"{major}.x": 2, "*": 1, "9.9.9": 0.2,
                       f"~{major}.{minor}": 1, f"{major}.{minor}": 1,
                       f">=1.0.0 <{int(major) + 1}": 1,
                       version.lstrip("v").split("+")[0]: 5, version: 10}
        self.constraint = dice.weighted(choices)

    def copy(self):
        """What somebody vendored: the chart, or one that is not quite it."""
        dice, chart = self._tree.dice, self.chart
        kind = dice.weighted({"exact": 4, "patched": 3, "partial": 2,
                              "stale": 2})
        if kind == "stale":
            return dice.choice(self.origin.charts(self.name))
        if kind == "exact":
            return chart
        chart = revealing_chart(chart.name, chart.version, kind)
        if kind == "partial":
            del chart.files[f"templates/only-in-{chart.version}.yaml"]
        return chart


class Dependency:
    """An item of dependencies, on a Wish or on a LocalChart."""

    def __init__(self, dice, target, repository, alias=None):
        self.target = target
        self.repository = repository
        # Helm's digest of a lock has the keys in this order.
        self.options = {}
        if dice.percent(20):
            self.options["condition"] = dice.choice(["use.yes", "use.no"])
        if dice.percent(8):
            self.options["tags"] = ["extra"]
        if dice.percent(4):
            self.options["enabled"] = True
        if dice.percent(8):
            self.options["import-values"] = [
                {"child": "global", "parent": dice.choice(["on", "got"])}]
        if alias:
            self.options["alias"] = alias

    def declared(self):
        return {"name": self.target.name, "version": self.target.constraint,
                "repository": self.repository, **self.options}

    def resolved(self):
        """As declared, with a URL in place of @name."""
        if self.repository.startswith(("@", "alias:")):
            return self.declared() | {"repository": self.target.origin.url}
        return self.declared()

    def locked(self):
        version = (self.target.chart.version if self.repository
                   else self.target.constraint)
        return {"name": self.target.name, "version": version,
                "repository": self.resolved()["repository"]}


def lock_file(dependencies):
    locked = [dependency.locked() for dependency in dependencies]
    text = json.dumps([[dependency.resolved() for dependency in dependencies],
                       locked], separators=(",", ":"))
    text = text.replace("<", r"\u003c").replace(">", r"\u003e")
    return {"dependencies": locked,
            "digest": "sha256:" + hashlib.sha256(text.encode()).hexdigest(),
            "generated": "2024-01-01T00:00:00Z"}


class LocalChart:
    """A chart in the tree. One of depth 0 is an umbrella chart."""

    def __init__(self, tree, directory, depth=0):
        dice = tree.dice
        self._tree = tree
        self.directory = directory
        self.name = posixpath.basename(directory)
        self.constraint = dice.choice(["0.1.0", "0.1.0", "0.x", ">=0.1.0"])
        self.chart = revealing_chart(self.name, "0.1.0", "the tree")
        self._api = dice.weighted({"v2": 4, "v1": 1})
        self._uses_requirements = dice.percent(80 if self._api == "v1" else 4)
        self._lock_name = dice.weighted({
            "requirements.lock": 20 if self._api == "v1" else 1,
            "Chart.lock": 1 if self._api == "v1" else 20})
        self._lists_nothing = dice.percent(25)
        self._linked = dice.weighted({None: 30, "Chart.yaml": 1, ".helmignore": 1,
                                      self._lock_name: 1})
        self.extras = {}
        self._add_extras(dice)
        self.dependencies = []
        tree.charts.append(self)

        for _ in range(dice.choice([[1, 1, 2, 2, 3], [0, 0, 1], [0, 0, 0, 1]]
                                   [min(depth, 2)])):
            if depth < 2 and dice.percent(30):
                self._depend_on_local(dice, depth)
            else:
                self._depend_on_published(dice)
        if depth < 2 and dice.percent(8):
            LocalChart(tree, f"{directory}/charts/{tree.new_name('part')}",
                       depth + 1)
        self._lock = None
        if self.dependencies and dice.percent(50):
            self._lock = lock_file(self.dependencies)

    def _add_extras(self, dice):
        here = self.directory
        if dice.percent(35):
            self.extras[f"{here}/.helmignore"] = dice.weighted(IGNORE_FILES)
        if dice.percent(10):
            self.extras["common/linked.yaml"] = TEMPLATE
            self.extras |= link(f"{here}/templates/linked.yaml",
                                "common/linked.yaml")
        if dice.percent(8):
            name = dice.choice([".gitkeep", "_notes", "web-1.0.0.tgz.prov"])
            self.extras[f"{here}/charts/{name}"] = "kept\n"

    def _depend_on_published(self, dice):
        wish = Wish(self._tree)
        origin = wish.origin
        repository = dice.weighted({
            origin.url: 14, f"{origin.url}/": 2, f"@{origin.name}": 2,
            f"alias:{origin.name}": 1})
        is_taken = any(other.target.name == wish.name
                       for other in self.dependencies)
        alias = self._tree.new_name("as") if is_taken or dice.percent(15) else None
        self.dependencies.append(Dependency(dice, wish, repository, alias))

    def _depend_on_local(self, dice, depth):
        name = self._tree.new_name("part")
        inside = f"{self.directory}/charts/{name}"
        directory = dice.weighted({f"libs/{name}": 5, inside: 3,
                                   f"{self.directory}/parts/{name}": 2})
        part = LocalChart(self._tree, directory, depth + 1)
        repository = "file://" + posixpath.relpath(directory, self.directory)
        if directory == inside and dice.percent(75):
            repository = ""
        elif directory != inside and dice.percent(15):
            self.extras |= link(inside, directory)
            repository = ""
        alias = self._tree.new_name("as") if dice.percent(15) else None
        self.dependencies.append(Dependency(dice, part, repository, alias))

    def add_test_chart(self):
        """Adds a chart, in an ignored folder, that depends on this one."""
        self.extras[f"{self.directory}/.helmignore"] = "ci/\n"
        test = LocalChart(self._tree, f"{self.directory}/ci/test", depth=2)
        test.dependencies.append(
            Dependency(self._tree.dice, self, "file://../.."))
        return test

    def _wishes(self):
        return [dependency.target for dependency in self.dependencies
                if isinstance(dependency.target, Wish)]

    def bump(self):
        dice = self._tree.dice
        for wish in self._wishes():
            if dice.percent(70):
                wish.bump()
        if self._lock and dice.percent(75):
            self._lock = lock_file(self.dependencies)

    def vendored(self):
        dice, files = self._tree.dice, {}
        for wish in self._wishes():
            if dice.percent(25):
                continue
            chart = wish.copy()
            if dice.percent(65):
                files[chart.filename] = chart.archive
            else:
                files |= under(chart.name, chart.files)
        if dice.percent(8):
            chart = revealing_chart("undeclared", "1.0.0", "the tree")
            files[chart.filename] = chart.archive
        return under(f"{self.directory}/charts", files)

    def files(self):
        metadata = self.chart.metadata | {"apiVersion": self._api}
        files = self.chart.files | {"Chart.yaml": metadata, "values.yaml": {
            "use": {"yes": True, "no": False}, "tags": {"extra": False},
            "global": {self.name: "set"}}}
        declared = [dependency.declared() for dependency in self.dependencies]
        if declared or self._lists_nothing:
            if self._uses_requirements:
                files["requirements.yaml"] = {"dependencies": declared}
            else:
                metadata["dependencies"] = declared
        if self._lock:
            files[self._lock_name] = self._lock
        files = under(self.directory, files) | self.extras
        if (path := f"{self.directory}/{self._linked}") in files:
            target = f"common/{self.name}/{self._linked}"
            files |= {target: files[path]} | link(path, target)
        return files


class Kustomization:
    """A base with charts, and perhaps an overlay. target is what to build."""

    def __init__(self, tree, directory):
        dice = tree.dice
        self._tree = tree
        self.directory = self.target = directory
        self._home = dice.weighted({"charts": 12, "vendor": 2, "third/party": 1,
                                    "../../shared": 2, ".": 0.5})
        self._home_path = posixpath.normpath(f"{directory}/{self._home}")
        self._form = dice.weighted({"helmCharts": 6, "generators": 1})
        self._filename = dice.weighted({"kustomization.yaml": 8,
                                        "kustomization.yml": 1})
        self._entries = [(Wish(tree), self._options(dice))
                         for _ in range(dice.choice([1, 1, 2]))]
        self._extras = {}
        self.local = None
        if dice.percent(10):
            self.local = LocalChart(
                tree, f"{self._home_path}/{tree.new_name('part')}", depth=1)
        elif self._home == "charts" and dice.percent(6):
            self._extras = {"shared/.gitkeep": ""} | link(self._home_path,
                                                          "shared")
            self._home_path = "shared"
        if dice.percent(40):
            self.target = f"overlays/{tree.new_name('site')}"
            self._extras[f"{self.target}/kustomization.yaml"] = {
                "resources": [f"../../{directory}"], "namePrefix": "site-"}
        tree.kustomizations.append(self)

    def _options(self, dice):
        options = {"releaseName": self._tree.new_name("release")}
        if dice.percent(12):
            options["version"] = ""
        if dice.percent(5):
            options["devel"] = True
        if dice.percent(20):
            options["valuesInline"] = {"inline": 1}
        return options

    def bump(self):
        for wish, _ in self._entries:
            if self._tree.dice.percent(70):
                wish.bump()

    def vendored(self):
        dice, files = self._tree.dice, {}
        for wish, options in self._entries:
            version = options.get("version", wish.constraint)
            path = wish.name
            if version and not self._tree.is_flat and dice.percent(90):
                path = f"{wish.name}-{version}/{wish.name}"
            if dice.percent(80):
                files |= under(path, wish.copy().files)
        return under(self._home_path, files)

    def files(self):
        entries = [{"name": wish.name, "version": wish.constraint,
                    "repo": wish.origin.url, **options}
                   for wish, options in self._entries]
        if self.local:
            entries.append({"name": self.local.name, "releaseName": "local"})
        home = {} if self._home == "charts" else {"chartHome": self._home}

        if self._form == "helmCharts":
            files = {self._filename: {"helmCharts": entries}
                     | ({"helmGlobals": home} if home else {})}
        else:
            files = {f"{entry['releaseName']}.yaml": {
                "apiVersion": "builtin", "kind": "HelmChartInflationGenerator",
                "metadata": {"name": entry["releaseName"]}, **entry, **home}
                for entry in entries}
            files[self._filename] = {"generators": list(files)}
        return under(self.directory, files) | self._extras


class Tree:
    """revisions is {branch: {path: bytes or Link}}.

    chart_targets and kustomize_targets are the directories to build; one
    that is listed more often is built more often.
    """

    def __init__(self, dice, origins, is_flat):
        self.dice = dice
        self.origins = origins
        self.is_flat = is_flat
        self.charts = []
        self.kustomizations = []
        self.chart_targets = []
        self._names = 0
        self._extras = {}

        for kind in dice.weighted({"c": 5, "k": 3, "ck": 1, "cc": 1, "kk": 1}):
            directory = f"apps/{self.new_name('app')}"
            if kind == "c":
                self._add_umbrella(directory)
            else:
                Kustomization(self, directory)
        self.chart_targets += [chart.directory for chart in self.charts
                               if chart.dependencies]
        self.kustomize_targets = [each.target for each in self.kustomizations]
        if dice.percent(25):
            self._extras[".gitignore"] = dice.choice(
                ["charts/\n", "*.tgz\n", "*.lock\n*.tgz\n"])
        self.revisions = self._history()

    def new_name(self, stem):
        self._names += 1
        return f"{stem}{self._names}"

    def _add_umbrella(self, directory):
        chart = LocalChart(self, directory)
        self.chart_targets += [directory] * 2
        if self.dice.percent(6):
            self.chart_targets += [chart.add_test_chart().directory] * 2
        if self.dice.percent(10):
            path = f"apps/{self.new_name('link')}"
            self._extras |= link(path, directory)
            self.chart_targets += [path] * 2

    def _history(self):
        parts = self.charts + self.kustomizations

        def revision(copies):
            files = dict(self._extras)
            for part in parts:
                files |= part.files()
            return {path: content if isinstance(content, Link)
                    else to_bytes(content)
                    for path, content in (files | copies).items()}

        def copies(chance):
            return {path: content for part in parts if self.dice.percent(chance)
                    for path, content in part.vendored().items()}

        first, second = copies(15), copies(90)
        revisions = {"main": revision(first), "vendored": revision(second)}
        for part in parts:
            part.bump()
        # A bump may leave the copies of the version before it.
        left = second if self.dice.percent(25) else first
        return revisions | {"bumped": revision(left)}
