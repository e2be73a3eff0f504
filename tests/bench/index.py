"""One chart from a very large index."""

import contextlib
import hashlib
import itertools
import re
import time
from pathlib import Path

from support import Chart, Repository, Sandbox, find_tools, kustomization

from measure import MIB, Result, duration, interleave, size, timed

# About 1,300 bytes, in the shape that large public repositories have.
ENTRY = """\
  - annotations:
      category: Infrastructure
      images: |
        - name: {name}
          image: registry.example.com/library/{name}:{version}-debian-12-r0
        - name: {name}-exporter
          image: registry.example.com/library/exporter:{version}-debian-12-r0
        - name: os-shell
          image: registry.example.com/library/os-shell:12-debian-12-r20
      licenses: Apache-2.0
    apiVersion: v2
    appVersion: {version}
    created: "2024-05-01T10:20:30.123456789Z"
    dependencies:
    - condition: database.enabled
      name: database
      repository: oci://registry.example.com/charts
      version: 15.x.x
    - name: common
      repository: oci://registry.example.com/charts
      tags:
      - common
      version: 2.x.x
    description: A service that stores, indexes and serves things, with a
      description of about the length that real charts give theirs.
    digest: {digest}
    home: https://example.com
    icon: https://example.com/assets/stacks/{name}/img/stack-220x234.png
    keywords:
    - storage
    - database
    - cluster
    maintainers:
    - name: Example
      url: https://example.com/charts
    name: {name}
    sources:
    - https://example.com/charts/tree/main/{name}
    urls:
    - {name}-{version}.tgz
    version: {version}
"""


def large_index(chart, length):
    """An index of about that many bytes, with chart at its end."""
    parts = ["apiVersion: v1\nentries:\n"]
    for number in itertools.count():
        name = f"filler{number}"
        parts.append(f"  {name}:\n" + "".join(
            ENTRY.format(name=name, version=f"1.{minor}.0",
                         digest=hashlib.sha256(
                             f"{name}{minor}".encode()).hexdigest())
            for minor in range(200, 0, -1)))
        length -= len(parts[-1])
        if length <= 0:
            break
    parts.append(f"  {chart.name}:\n" + ENTRY.format(
        name=chart.name, version=chart.version, digest=chart.digest))
    return "".join(parts).encode()


def peak_memory(pid):
    with contextlib.suppress(OSError):
        status = Path(f"/proc/{pid}/status").read_text()
        if found := re.search(r"VmHWM:\s+(\d+)", status):
            return 1024 * int(found[1])
    return 0


def pull_with_helm(repo, chart, peaks):
    def watch(process):
        while process.running:
            peaks.append(peak_memory(process.pid))
            time.sleep(0.02)
        process.wait()

    with Sandbox() as box:
        return timed(watch, box.spawn("helm", "pull", "--untar", "--repo",
                                      repo.url, chart.name))


def look_up_on_mount(repo, chart, peaks):
    with Sandbox() as box:
        box.configure(deadline="600s")
        kustomization(box.work, chart.entry(repo.url))
        mount = box.mount()
        path = mount / find_tools().chart_path(chart.name, chart.version)
        seconds = timed((path / "Chart.yaml").read_bytes)
        peaks += map(peak_memory, mount.pids)
        return seconds


def index(options):
    """Median of 3 runs from an empty cache; one run of the larger index.
    Memory is the peak resident size of the largest process."""
    chart = Chart()
    megabytes = options.scaled(30)
    ours, helms, larger = [], [], []
    with Repository(chart, etags=False) as repo:
        repo.files["/index.yaml"] = large_index(chart, megabytes * 10**6)
        times = interleave(
            options.scaled(3),
            chartfs=lambda: look_up_on_mount(repo, chart, ours),
            helm=lambda: pull_with_helm(repo, chart, helms))
        speedup = times["helm"] / times["chartfs"]
        yield Result(f"One chart from a {megabytes} MB index",
                     f"{duration(times['chartfs'])} ({speedup:.1f}x faster), "
                     f"{size(max(ours))}",
                     f"`helm pull` {duration(times['helm'])}, "
                     f"{size(max(helms))}", "10x faster, under 48 MiB",
                     speedup >= 10 and max(ours) < 48 * MIB)

        repo.files["/index.yaml"] = large_index(chart, megabytes * 10**7)
        seconds = look_up_on_mount(repo, chart, larger)
        yield Result(f"One chart from a {megabytes * 10} MB index",
                     f"{duration(seconds)}, {size(max(larger))}", "",
                     "the same memory, within 10%",
                     max(larger) <= 1.1 * max(ours))
