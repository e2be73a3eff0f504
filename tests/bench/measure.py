"""Interleaved timing, and the lines of the report."""

import statistics
import time
from typing import NamedTuple

MIB = 1 << 20


class Result(NamedTuple):
    work: str
    chartfs: str
    beside: str
    goal: str = ""
    met: bool = None  # None where there is no goal


def timed(function, *arguments, **options):
    start = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - start


def turns(contenders, rounds):
    """Each contender once a round, with another going first each time."""
    names = list(contenders)
    for number in range(rounds):
        first = number % len(names)
        yield from names[first:] + names[:first]


def interleave(rounds, **contenders):
    """The median of what each function returns."""
    samples = {name: [] for name in contenders}
    for name in turns(contenders, rounds):
        samples[name].append(contenders[name]())
    return {name: statistics.median(samples[name]) for name in contenders}


def duration(seconds):
    if seconds < 0.01:
        return f"{seconds * 1000:.1f} ms"
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    return f"{seconds:.2f} s" if seconds < 10 else f"{seconds:.0f} s"


def size(count):
    return f"{count / MIB:.0f} MiB"
