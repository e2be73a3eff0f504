"""Generated trees and commands give the same results with and without chartfs."""

import os

import pytest

from differential import Rig, describe, run_seed, shrink

FIRST_SEED = int(os.getenv("CHARTFS_SEED", 0))
SEED_COUNT = int(os.getenv("CHARTFS_SEED_COUNT", 1000))

# A Sandbox keeps every tree and log until it is closed.
SEEDS_PER_RIG = 100


@pytest.fixture(scope="module")
def rig():
    with Rig() as started:
        yield started


@pytest.mark.parametrize("seed", range(12))
def test_seed(rig, seed):
    if failures := run_seed(rig, seed):
        pytest.fail("\n".join(map(describe, failures)), pytrace=False)


@pytest.mark.soak
def test_many_seeds():
    """Describes every failure, and shrinks the first of each kind."""
    seeds = range(FIRST_SEED, FIRST_SEED + SEED_COUNT)
    kinds = {}
    for start in range(0, len(seeds), SEEDS_PER_RIG):
        with Rig() as rig:
            for seed in seeds[start:start + SEEDS_PER_RIG]:
                for failure in run_seed(rig, seed):
                    if failure.kind not in kinds:
                        failure = shrink(rig, failure)
                    kinds.setdefault(failure.kind, []).append(seed)
                    print(f"\n{describe(failure)}", flush=True)

    if kinds:
        pytest.fail("\n".join(
            f"{len(failed):5}  {kind} (seeds {', '.join(map(str, failed[:8]))})"
            for kind, failed in sorted(kinds.items())), pytrace=False)
