"""Runs a case in every place, a step at a time, and finds the differences.

The plain directory is the oracle. chartfs promises what a cold build prints,
so whatever a build leaves in a tree is compared and then taken back. Other
steps keep their effects. Every step thus starts from the same real files in
each place, while the mounts remember all that came before.
"""

import difflib
from dataclasses import dataclass

from . import allowed
from .places import list_archive
from .steps import BUILDS, STAND_IN_KINDS, Case, Publication, Step


@dataclass
class Trial:
    """One step, as the rules in allowed need to see it."""

    rig: object
    case: Case
    plain: object  # a Place
    step: Step
    before: dict  # the files that the step started from
    published: list  # the Publications so far

    def releases(self, origin):
        return origin.releases + [
            release for each in self.published if each.origin is origin
            for release in each.releases]

    def serve(self, without=()):
        for origin in self.case.origins:
            self.rig.serve(origin, [each for each in self.releases(origin)
                                    if each not in without])

    def ask_oracle(self, step=None, without=()):
        """The Outcome in the plain directory, if releases were missing."""
        self.plain.set_files(self.before)
        self.serve(without)
        outcome = self.plain.run(step or self.step)
        self.serve()
        return outcome


@dataclass
class Failure:
    """The first difference between a place and the plain directory."""

    trial: Trial
    numbers: list  # of the steps that ran, with the failing one last
    place: str
    aspect: str
    detail: str

    @property
    def kind(self):
        return f"{self.place}, {self.trial.step.kind}: {self.aspect}"


def describe_file(path, file):
    if file is None:
        return "nothing"
    if path.endswith(".tgz") and isinstance(file.content, bytes):
        return f"mode {file.mode:o}, an archive of\n{list_archive(file.content)}"
    return f"mode {file.mode:o}, {str(file.content)[:400]}"


def first_difference(trial, place, expected, actual):
    """(aspect, detail), or None if the outcomes agree."""
    errors = (f"\nplain's standard error:\n{expected.errors[-1000:]}"
              f"\n{place}'s standard error:\n{actual.errors[-1000:]}")
    if expected.status != actual.status:
        return f"status {actual.status}, not {expected.status}", errors

    outputs = [allowed.comparable_output(trial, outcome.output).splitlines()
               for outcome in (expected, actual)]
    if outputs[0] != outputs[1]:
        lines = difflib.unified_diff(*outputs, "plain", place, lineterm="", n=2)
        return "other output", "\n".join(list(lines)[:60]) + errors

    for path in sorted(expected.files | actual.files):
        theirs, ours = expected.files.get(path), actual.files.get(path)
        if theirs != ours and not any(rule(trial, place, path, theirs, ours)
                                      for rule in allowed.FILE_RULES):
            return "other files", (
                f"{path}\nplain: {describe_file(path, theirs)}\n"
                f"{place}: {describe_file(path, ours)}{errors}")
    return None


def check(trial, place, expected):
    """Runs the step in place. Returns as first_difference() does."""
    actual = place.run(trial.step)
    difference = first_difference(trial, place.name, expected, actual)
    if difference and any(
            not first_difference(trial, place.name, other, actual)
            for rule in allowed.OUTCOME_RULES
            for other in rule(trial, place.name, expected, actual)):
        return None
    return difference


def run_seed(rig, seed, numbers=None, only=None):
    """Returns at most one Failure for each place.

    numbers selects steps, and only names the one place to compare.
    """
    case, places = rig.prepare(seed)
    plain = places.pop("plain")
    places = [place for place in places.values() if only in (None, place.name)]
    failures, done = [], []

    for number in numbers or range(len(case.steps)):
        step = case.steps[number]
        done.append(number)
        trial = Trial(rig, case, plain, step, plain.files(), [
            case.steps[each] for each in done
            if isinstance(case.steps[each], Publication)])
        if isinstance(step, Publication):
            trial.serve()
            continue

        expected = plain.run(step)
        assert number > 0 or expected.status == 0, expected.errors
        after = trial.before if step.kind in BUILDS else expected.files
        for place in list(places):
            difference = None
            if place.name != "stand-in" or step.kind in STAND_IN_KINDS or not number:
                difference = check(trial, place, expected)
            if difference := difference or settle(place, after):
                failures.append(Failure(trial, list(done), place.name, *difference))
                places.remove(place)
        plain.set_files(after)
        if not places:
            break
    return failures


def settle(place, files):
    """Gives place these real files. Returns as first_difference() does."""
    try:
        place.set_files(files)
    except OSError as error:
        return "files cannot be put back", str(error)
    if lost := sorted(dict(files.items() ^ place.files().items())):
        return "files were not put back", "\n".join(lost)
    return None
