"""One large chart, wanted by many work trees at once."""

import concurrent.futures
import os
import time

from support import Chart, Repository, Sandbox, find_tools, kustomization

from measure import MIB, Result, size

FILES = 50


def large_chart(options):
    """A chart of 50 MB that does not compress, read at once from 15 clones
    with different remotes; first from the origin, then by a new mount from
    the cache. Memory is the proportional set size of all the mount's
    processes, and scratch their nameless files; both are sampled every 5 ms.
    One copy is the archive and its files."""
    length = options.scaled(1_000_000)
    chart = Chart(files={f"files/{number}": os.urandom(length)
                         for number in range(FILES)})
    one_copy = len(chart.archive) + sum(map(len, chart.files.values()))
    inside = find_tools().chart_path(chart.name, chart.version)

    def read(clone):
        (clone / "kustomization.yaml").read_bytes()
        assert (clone / inside / "files/0").read_bytes() == chart.files[
            "files/0"]

    with Sandbox() as box, Repository(chart) as repo:
        clones = [box.work / str(number) for number in range(15)]
        for clone in clones:
            box.git(clone)("remote", "add", "origin",
                           f"https://git.example.com/{clone.name}.git")
            kustomization(clone, chart.entry(repo.url))

        for state in ["cold", "cached"]:
            mount = box.mount()
            memory = scratch = 0
            with concurrent.futures.ThreadPoolExecutor(len(clones)) as pool:
                reads = [pool.submit(read, clone) for clone in clones]
                while not all(future.done() for future in reads):
                    memory = max(memory, mount.usage().memory)
                    scratch = max(scratch, mount.scratch())
                    time.sleep(0.005)
            for future in reads:
                future.result()
            scratch = max(scratch, mount.scratch())
            time.sleep(3)
            afterwards = mount.usage().memory
            mount.stop()
            assert repo.downloads == 1

            yield Result(
                f"A {FILES * length // 10**6} MB chart from 15 remotes, "
                f"{state}",
                f"peak {size(memory)}, 3 s later {size(afterwards)}; "
                f"scratch {size(scratch)}", f"one copy: {size(one_copy)}",
                "at most 200 MiB; one copy of scratch, within 10%",
                memory <= 200 * MIB and scratch <= 1.1 * one_copy)
