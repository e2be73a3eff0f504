"""Races builds for one chart in a plain directory, and then on a mount."""

import sys

from support import (Chart, Missing, Repository, Sandbox, find_tools,
                     need_fuse, overlays)

BUILDS = 16


def race(sandbox, repo, chart, title, root):
    """Prints how it went, and returns how many builds failed."""
    repo.requests.clear()
    tools = find_tools("PATH")
    builds = [sandbox.spawn(*tools.build(overlay))
              for overlay in overlays(root, BUILDS, chart.entry(repo.url))]
    failed = [build for build in builds
              if build.wait(None).returncode != 0
              or chart.stamp not in build.stdout]

    print(f"{title:17}{len(failed):2} of {BUILDS} builds failed; "
          f"index requests: {repo.index_requests}, "
          f"downloads: {repo.downloads}")
    if failed:
        error = failed[0].stderr.partition("\n")[0]
        print("   ", error.replace(f"{root}/", ""))
    return len(failed)


def main():
    need_fuse()
    chart = Chart()
    print(f"{BUILDS} overlays share a base with one Helm chart, "
          "and kustomize builds them all at once.\n")
    with Sandbox() as sandbox, Repository(chart, latency=0.2) as repo:
        race(sandbox, repo, chart, "plain directory:",
             sandbox.directory("plain"))
        return race(sandbox, repo, chart, "on chartfs:", sandbox.mount().path)


if __name__ == "__main__":
    try:
        sys.exit(1 if main() else 0)
    except (Missing, AssertionError) as problem:
        sys.exit(f"start: {problem}")
