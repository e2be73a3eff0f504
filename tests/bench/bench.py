"""Measures chartfs beside its peers, and prints a table in Markdown."""

import argparse
import os
import platform
import re
import sys
import textwrap
import time
from pathlib import Path

from support import Missing, Sandbox, need_fuse

import builds
import index
import large_chart
import no_charts
import outage
import render_cache
import renders
import scale
import trees
import workloads

# A row's docstring is printed as its method.
ROWS = {row.__name__.replace("_", "-"): row for row in [
    builds.warm, builds.cold, index.index, renders.repo_server,
    render_cache.render_cache, render_cache.repeated, render_cache.passing_on,
    no_charts.no_charts, outage.hanging_origin, large_chart.large_chart,
    trees.git_small, trees.git_large, scale.waiters, scale.cached,
    scale.chart_home, scale.recovery]}


class Options(argparse.Namespace):
    def scaled(self, number):
        return max(1, number // 10) if self.smoke else number


def parse_options():
    parser = argparse.ArgumentParser(
        prog="scripts/bench", description=__doc__,
        epilog="example: scripts/bench warm git-small")
    parser.add_argument("rows", nargs="*", metavar="ROW",
                        help=f"{', '.join(ROWS)}; by default, all")
    parser.add_argument("--commits", type=int, default=10, metavar="N",
                        help="commits in the repo-server rows (default 10)")
    parser.add_argument("--smoke", action="store_true",
                        help="a tenth of every size, to try the benchmark")
    options = parser.parse_args(namespace=Options())
    for name in options.rows:
        if name not in ROWS:
            parser.error(f"there is no row {name!r}")
    if options.commits < 1:
        parser.error("--commits must be at least 1")
    return options


def machine():
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with Sandbox() as box:
        def output(*command):
            return box.run(*command).stdout.partition("\n")[0]

        return (
            f"{os.cpu_count()} cores of {cpu[1] if cpu else 'unknown make'}, "
            f"{memory / 2**30:.0f} GiB, Linux {platform.release()}, "
            f"{output('findmnt', '-no', 'FSTYPE', '-T', box.root)}; load "
            f"{os.getloadavg()[0]:.1f} at the start. "
            f"{output('chartfs', '--version')}, "
            f"helm {output('helm', 'version', '--short')}, "
            f"kustomize {output('kustomize', 'version')}, "
            f"{output('git', '--version')}.")


def paragraph(text, indent=""):
    print(textwrap.fill(" ".join(text.split()), 100, subsequent_indent=indent))


def main():
    options = parse_options()
    names = options.rows or list(ROWS)
    need_fuse()
    os.umask(0o022)
    description = machine()

    print("| Work | chartfs | Beside | Goal | Met |\n|---|---|---|---|---|")
    for name in names:
        started = time.monotonic()
        for *cells, met in ROWS[name](options):
            verdict = {True: "yes", False: "**no**", None: ""}[met]
            print("|", " | ".join([*cells, verdict]), "|", flush=True)
        print(f"bench: {name} took {time.monotonic() - started:.0f} s",
              file=sys.stderr)

    print()
    paragraph(f"Machine: {description}")
    print()
    paragraph(f"""Method: contenders take turns within one run, and origins are
        on loopback. A ratio is the median over the rounds, with its first and
        third quartile. Builds use {workloads.describe()}.""")
    if options.smoke:
        print("This was a smoke test, at a tenth of the stated sizes.")
    print()
    for name in names:
        paragraph(f"- `{name}`: {ROWS[name].__doc__}", "  ")


if __name__ == "__main__":
    try:
        main()
    except Missing as problem:
        sys.exit(f"bench: {problem}")
