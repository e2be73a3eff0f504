"""Generates charts, and repositories with odd indexes."""

import json
from dataclasses import dataclass

from support import Chart
from support.files import to_bytes

NAMES = ["web", "db", "queue"]
VERSIONS = ["1.0.1", "1.1.0", "1.5.0", "2.0.0", "1.6.0-rc.1", "2.1.0-rc.1",
            "1.2.0+a", "1.2.0+b", "v1.3.0", "1.4"]

# Every template renders this, so a missing or extra template shows too.
TEMPLATE = """\
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-{{ .Template.Name | sha1sum | trunc 8 }}
data:
  template: {{ .Template.Name }}
  chart: {{ .Chart.Name }} {{ .Chart.Version }} from ORIGIN
  values: {{ toJson .Values | quote }}
  files: |
    Chart.yaml
    {{- range $path, $content := .Files }}
    {{ $path }}
    {{- if not (hasSuffix ".lock" $path) }} {{ len $content }} bytes{{ end }}
    {{- end }}
"""


def revealing_chart(name, version, origin, files=None, **metadata):
    """A chart whose render gives its name, version, origin and files."""
    template = TEMPLATE.replace("ORIGIN", origin)
    return Chart(name, version, origin, **metadata, files={
        "templates/configmap.yaml": template,
        f"templates/only-in-{version}.yaml": template,
        "files/notes.txt": origin, **(files or {})})


@dataclass
class Release:
    """An entry of an index. path is None if the entry has no urls."""

    chart: Chart
    path: str


class Origin:
    """A repository, which the callers' Helm knows as @name."""

    def __init__(self, dice, base_url, name):
        self.name = name
        self.url = f"{base_url}/{name}"
        self._dice = dice
        self._url_prefix = f"{self.url}/" if dice.percent(30) else ""
        self._has_digests = dice.percent(85)
        self._encode = json.dumps if dice.percent(50) else to_bytes
        self.releases = [release for chart_name in NAMES
                         for release in self._history(chart_name)]

    def new_release(self, name, version, label=""):
        dice, files = self._dice, {}
        if dice.percent(15):
            files |= {".helmignore": "*.txt\nonly-in-*\n"}
        if dice.percent(10):
            bundled = revealing_chart("bundled", "0.1.0", self.name)
            files |= {f"charts/{bundled.filename}": bundled.archive}
        if dice.percent(10):
            files["files/marked.txt"] = "\ufeffstarts with a byte order mark"
        metadata = {}
        if dice.percent(6):
            metadata["dependencies"] = [{"name": "bundled", "version": "0.1.0",
                                         "repository": self.url}]
        chart = revealing_chart(name, version, self.name + label, files,
                                **metadata)
        return Release(chart, dice.weighted({
            f"pool{label}/{chart.filename}": 19,
            f"pool{label}/{version}/{name}.tgz": 1}))

    def _history(self, name):
        dice = self._dice
        versions = ["1.0.0", *dice.sample(VERSIONS, dice.randint(1, 4))]
        releases = [self.new_release(name, version) for version in versions]
        if dice.percent(20):
            releases.append(self.new_release(name, dice.choice(versions),
                                             "-again"))
            # Go sorts twelve items or fewer with a stable algorithm.
            releases += [self.new_release(name, f"0.{minor}.0")
                         for minor in range(dice.choice([0, 16]))]
        if dice.percent(10):
            dice.choice(releases).path = None

        if dice.percent(30):
            dice.shuffle(releases)
        else:
            releases.sort(key=lambda release: release.chart.version,
                          reverse=dice.percent(50))
        return releases

    def charts(self, name):
        """Those that a manifest may ask for."""
        return [release.chart for release in self.releases
                if release.chart.name == name
                and not release.chart.version.startswith("0.")]

    def files(self, releases):
        """{path: bytes} of this repository, if it held these releases."""
        files, entries = {}, {}
        for release in releases:
            entry = dict(release.chart.metadata)
            if self._has_digests:
                entry["digest"] = release.chart.digest
            if release.path:
                entry["urls"] = [self._url_prefix + release.path]
                files[release.path] = release.chart.archive
            entries.setdefault(release.chart.name, []).append(entry)
        index = self._encode({"apiVersion": "v1", "entries": entries})
        return files | {"index.yaml": to_bytes(index)}
