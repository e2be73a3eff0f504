"""Builds with kustomize and helm, warm and cold."""

import shutil

from support import Chart, Repository, Sandbox, kustomization, write_tree

from measure import (Ratio, Result, duration, interleave, median_of, sample,
                     timed)
from workloads import ten_charts


def compare_warm(options, work, run, plain, mounted):
    assert run(mounted).stdout == run(plain).stdout
    times = sample(options.scaled(41), plain=lambda: timed(run, plain),
                   chartfs=lambda: timed(run, mounted))
    ratio = Ratio(times["chartfs"], times["plain"])
    return Result(work, f"{median_of(times['chartfs'])}, {ratio}",
                  f"on disk {median_of(times['plain'])}", "at most 1.03x",
                  ratio.median <= 1.03)


def warm(options):
    """Median of 41 runs, with --exclusive. The umbrella has four
    dependencies and one template of its own."""
    charts = ten_charts()[:4]
    with Sandbox() as box, Repository(*charts) as repo:
        roots = box.directory("plain"), box.mount(box.work, "--exclusive").path
        bases = [kustomization(root / "base", charts[0].entry(repo.url))
                 for root in roots]
        yield compare_warm(options, "Warm kustomize build", box.build, *bases)

        umbrella = Chart("umbrella", dependencies=[chart.dependency(repo.url)
                                                   for chart in charts])
        umbrellas = [umbrella.write(root / "umbrella") for root in roots]
        write_tree(umbrellas[0] / "charts",
                   {chart.filename: chart.archive for chart in charts})
        yield compare_warm(options, "Warm `helm template` of an umbrella",
                           lambda path: box.helm("template", path), *umbrellas)


def one_kustomization(root, entries):
    return kustomization(root, *entries)


def ten_bases(root, entries):
    for entry in entries:
        kustomization(root / entry["name"], entry)
    return kustomization(root, resources=[entry["name"] for entry in entries])


def compare_cold(options, work, lay_out, repo):
    entries = [chart.entry(repo.url) for chart in ten_charts()]
    outputs = set()

    def build(box, path):
        return timed(lambda: outputs.add(box.build(path).stdout))

    def chartfs():
        with Sandbox() as fresh:
            lay_out(fresh.work, entries)
            return build(fresh, fresh.mount(fresh.work, "--exclusive").path)

    def pulling():
        shutil.rmtree(box.work)
        return build(box, lay_out(box.work, entries))

    with Sandbox() as box:
        on_disk = lay_out(box.directory("on-disk"), entries)
        build(box, on_disk)
        times = interleave(options.scaled(5), chartfs=chartfs, pulling=pulling,
                           on_disk=lambda: build(box, on_disk))
    assert len(outputs) == 1, "the builds differ"
    extra = times["chartfs"] - times["on_disk"]
    return Result(work, f"{duration(times['chartfs'])} ({extra:+.2f} s)",
                  f"on disk {duration(times['on_disk'])}; "
                  f"pulling {duration(times['pulling'])}",
                  "at most 0.5 s over on disk", extra <= 0.5)


def cold(options):
    """Median of 5 runs, each on a new mount with an empty cache. The origin
    takes 100 ms a request."""
    with Repository(*ten_charts(), latency=0.1) as repo:
        yield compare_cold(options, "Cold build, 10 charts in a kustomization",
                           one_kustomization, repo)
        yield compare_cold(options, "Cold build, 10 charts in 10 bases",
                           ten_bases, repo)
