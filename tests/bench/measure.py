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


def sample(rounds, **contenders):
    """The list of what each function returns."""
    samples = {name: [] for name in contenders}
    for name in turns(contenders, rounds):
        samples[name].append(contenders[name]())
    return samples


def interleave(rounds, **contenders):
    """The median of what each function returns."""
    return {name: statistics.median(values)
            for name, values in sample(rounds, **contenders).items()}


def quartiles(values):
    if len(values) == 1:
        return values * 3
    return statistics.quantiles(values, method="inclusive")


class Ratio:
    """Of two contenders' samples, round by round. The spread is from the first
    quartile to the third."""

    def __init__(self, samples, others):
        self.low, self.median, self.high = quartiles(
            [one / other for one, other in zip(samples, others, strict=True)])

    def __str__(self):
        return f"{self.median:.2f}x ({self.low:.2f} to {self.high:.2f})"


def median_of(seconds):
    return duration(statistics.median(seconds))


def duration(seconds):
    if seconds < 0.01:
        return f"{seconds * 1000:.1f} ms"
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    return f"{seconds:.2f} s" if seconds < 10 else f"{seconds:.0f} s"


def size(count):
    return f"{count / MIB:.0f} MiB"
