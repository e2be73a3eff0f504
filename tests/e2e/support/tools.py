"""Finding chartfs, and each generation of helm and kustomize."""

import fcntl
import functools
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from .host import ROOT, TOOLS, Missing, need_program, privileged, publish

CHARTFS = Path(os.environ.get("CHARTFS", ROOT / "build/chartfs")).absolute()
STAND_IN = CHARTFS.with_name("chartfs-helm")

# Newest first. scripts/lib/install.sh says what each folder holds.
GENERATIONS = ["helm4", "helm3.19", "helm3.14", "kustomize4"]
if shutil.which("helm") and shutil.which("kustomize"):
    GENERATIONS.append("PATH")


@dataclass(frozen=True)
class Tools:
    """A helm, and a kustomize that works with it."""

    name: str
    bin: Path
    flat: bool = False  # looks in charts/NAME, whatever the version

    @property
    def helm(self):
        return self.bin / "helm"

    def build(self, directory, *flags):
        """The command line that builds a kustomization."""
        command = ([self.bin / "kubectl", "kustomize"]
                   if self.name == "kustomize4" else
                   [self.bin / "kustomize", "build"])
        return [*command, "--enable-helm", f"--helm-command={self.helm}",
                *flags, directory]

    def chart_path(self, name, version):
        """Where kustomize looks for a chart, from its kustomization."""
        if self.flat:
            return Path("charts", name)
        return Path("charts", f"{name}-{version}", name)


def _installed(generation, program):
    path = TOOLS / generation / "bin" / program
    if not path.exists():
        raise Missing(f"{path} is not installed; scripts/test installs it")
    return path


def _tools_on_path():
    helm, kustomize = need_program("helm"), need_program("kustomize")
    banner = subprocess.run([kustomize, "version"], capture_output=True).stdout
    return Tools("PATH", publish(helm=helm, kustomize=kustomize),
                 flat=bool(re.search(rb"v([34]\.\d+|5\.[012])\.", banner)))


@functools.cache
@privileged()
def find_tools(generation=None):
    """The named generation; by default the newest, or else PATH's."""
    if generation is None:
        newest = GENERATIONS[0]
        return find_tools(newest if (TOOLS / newest).exists() else "PATH")
    if generation == "PATH":
        return _tools_on_path()
    if generation == "kustomize4":
        return Tools(generation, flat=True, bin=publish(
            helm=_installed("helm3.14", "helm"),
            kubectl=_installed(generation, "kubectl")))
    return Tools(generation, publish(
        helm=_installed(generation, "helm"),
        kustomize=_installed(generation, "kustomize")))


@functools.cache
@privileged()
def find_program(name):
    """argocd, oras, nginx and the like, from the tools folder or PATH."""
    found = sorted(TOOLS.glob(f"*/bin/{name}"))
    return publish(**{name: found[0] if found else need_program(name)}) / name


@functools.cache
@privileged()
def find_cosign(version):
    """A directory with that major version of cosign."""
    return publish(cosign=_installed(f"cosign{version}", "cosign"))


def chartfs_bin():
    """A directory with chartfs under each of its names."""
    if not shutil.which(CHARTFS):
        raise FileNotFoundError(f"build {CHARTFS} first, or set CHARTFS")
    return publish(**{"chartfs": CHARTFS, "git-remote-chartfs": CHARTFS,
                      "chartfs-helm": STAND_IN})


def link_as_helm(sandbox):
    """A PATH on which helm is the stand-in."""
    program = shutil.which("chartfs-helm", path=sandbox.env["PATH"])
    (sandbox.directory("link") / "helm").symlink_to(program)
    return f"{sandbox.root}/link:{sandbox.env['PATH']}"


def make_tarball(path):
    """Has the build that CHARTFS is from write its tarball to path, once."""
    need_program("dpkg-query")
    if not (CHARTFS.parent / "Makefile").exists():
        raise Missing(f"{CHARTFS} is not in the folder where it was built")
    with open(f"{path}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            # Other tests are running chartfs, so make must not link it again.
            subprocess.run(
                ["make", "-s", "--old-file=chartfs", "--old-file=chartfs-helm",
                 "tarball", f"TARBALL={path}"], cwd=CHARTFS.parent, check=True,
                env={"PATH": os.environ["PATH"]}, timeout=600)
    return path
