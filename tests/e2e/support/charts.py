"""Charts, and the manifests that ask for them."""

import gzip
import hashlib
import io
import tarfile
from pathlib import Path

import yaml

from .files import to_bytes, write_tree

TEMPLATE = """\
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-{{ .Chart.Name }}
data:
  chart: {{ printf "%s/%s/%s" .Chart.Name .Chart.Version .Values.marker
    | quote }}
"""


def tar_entry(name, content=b"", **fields):
    """One raw entry; fields are TarInfo's, such as type or linkname."""
    data = to_bytes(content)
    info = tarfile.TarInfo(name)
    info.size = len(data)
    for field, value in fields.items():
        setattr(info, field, value)
    return info, data


def tarball(entries, format=tarfile.PAX_FORMAT):
    """A reproducible .tgz of tar_entry() results."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=format) as archive:
        for info, data in entries:
            archive.addfile(info, io.BytesIO(data))
    return gzip.compress(buffer.getvalue(), compresslevel=1, mtime=0)


class Chart:
    """A chart that renders one ConfigMap, which holds its stamp.

    files adds to or replaces the chart's files, entries are raw tar entries
    to put after them, and other keywords go into Chart.yaml. Assign to
    archive to publish other bytes under the same name.
    """

    provenance = None  # the bytes of its .prov file, once it is signed

    def __init__(self, name="demo", version="1.0.0", marker="original", *,
                 files=None, entries=(), **metadata):
        self.name = name
        self.version = version
        self.stamp = f"{name}/{version}/{marker}"
        self.metadata = {"apiVersion": "v2", "name": name,
                         "version": version, **metadata}
        contents = {"Chart.yaml": self.metadata,
                    "values.yaml": {"marker": marker},
                    "templates/configmap.yaml": TEMPLATE, **(files or {})}
        self.files = {path: to_bytes(content)
                      for path, content in contents.items()}
        self.archive = tarball([*(tar_entry(f"{name}/{path}", data)
                                  for path, data in self.files.items()),
                                *entries])

    @classmethod
    def load(cls, path):
        """A packaged chart. It has no stamp, and files is empty."""
        with tarfile.open(path) as archive:
            top = archive.next().name.split("/")[0]
            metadata = yaml.safe_load(archive.extractfile(f"{top}/Chart.yaml"))
        chart = cls(metadata["name"], metadata["version"])
        chart.metadata, chart.stamp, chart.files = metadata, None, {}
        chart.archive = Path(path).read_bytes()
        return chart

    @property
    def filename(self):
        return f"{self.name}-{self.version}.tgz"

    @property
    def digest(self):
        return hashlib.sha256(self.archive).hexdigest()

    def write(self, directory):
        """Writes the chart's files into directory, and returns it."""
        return write_tree(directory, self.files)

    def entry(self, url, **fields):
        """This chart as an item of helmCharts."""
        return {"name": self.name, "version": self.version, "repo": url,
                "releaseName": "test", **fields}

    def dependency(self, url, **fields):
        """This chart as an item of Chart.yaml's dependencies."""
        return {"name": self.name, "version": self.version,
                "repository": url, **fields}


def kustomization(directory, *entries, **fields):
    """Writes one with these helmCharts entries, and returns directory."""
    if entries:
        fields["helmCharts"] = list(entries)
    return write_tree(directory, {"kustomization.yaml": fields})


def overlays(root, count, *entries):
    """Writes root/base with these entries; returns overlays that share it."""
    kustomization(root / "base", *entries)
    return [kustomization(root / "overlays" / f"o{number}",
                          resources=["../../base"], namePrefix=f"o{number}-")
            for number in range(count)]
