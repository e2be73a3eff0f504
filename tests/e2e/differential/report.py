"""Shrinks a failure, and describes it."""

import re
import textwrap

from .compare import run_seed
from .trees import Link

SHOWN_IN_FULL = re.compile(
    r"(Chart|requirements|kustomization|release\d+)\.(ya?ml|lock)$|ignore$")
IN_EVERY_CHART = re.compile(r"/(values\.yaml|configmap\.yaml|notes\.txt)$")


def shrink(rig, failure):
    """The same kind of failure, without the steps that it does not need."""
    for number in reversed(failure.numbers[1:-1]):
        fewer = [other for other in failure.numbers if other != number]
        for again in run_seed(rig, failure.trial.case.seed, fewer, failure.place):
            if (again.kind, again.numbers) == (failure.kind, fewer):
                failure = again
    return failure


def describe_tree(files):
    for path, (_, content) in files.items():
        if isinstance(content, Link):
            yield f"{path} -> {content}"
        elif content is not None and not IN_EVERY_CHART.search(path):
            yield path
            if SHOWN_IN_FULL.search(path):
                yield textwrap.indent(content.decode().rstrip(), "    ")


def describe_origins(trial):
    for origin in trial.case.origins:
        yield f"{origin.name}: " + ", ".join(
            release.path or f"{release.chart.filename} without urls"
            for release in trial.releases(origin))


def describe(failure):
    trial, case = failure.trial, failure.trial.case
    sections = {
        "Steps": [case.steps[number].command for number in failure.numbers],
        "The indexes, in order": describe_origins(trial),
        "The tree before the last step": describe_tree(trial.before),
        "The first difference": [failure.detail.strip()],
        "To reproduce": [f"scripts/differential 1 {case.seed}"]}
    return f"Seed {case.seed} ({case.tools.name}): {failure.kind}\n" + "".join(
        f"{title}:\n" + textwrap.indent("\n".join(lines), "    ") + "\n"
        for title, lines in sections.items())
