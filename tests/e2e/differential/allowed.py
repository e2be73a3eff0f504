"""The differences that are no fault, one function for each.

All but those in Helm's own behaviour are in docs/differences.md,
docs/callers.md or docs/stand-in.md.
"""

import dataclasses
import io
import itertools
import posixpath
import re
import tarfile

import yaml

from .steps import BUILDS, download, template

# Go starts to iterate over a small map at one of eight positions.
TRIES_FOR_ANOTHER_ORDER = 60


def comparable_output(trial, output):
    for rule in (cache_warms_up, helm_reports_progress_in_any_order,
                 template_writes_no_lock):
        output = rule(trial, output)
    return output


def helm_reports_progress_in_any_order(trial, output):
    """With --dependency-update, its progress comes before the first document."""
    if trial.step.kind != "--dependency-update":
        return output
    return "".join(output.partition("---\n")[1:])


def cache_warms_up(trial, output):
    """The first place to run explain fetches what the others find cached."""
    if trial.step.kind != "chartfs explain":
        return output
    return re.sub(r'("state": ?)"fetched"', r'\1"cached"', output)


def template_writes_no_lock(trial, output):
    """A v1 chart finds among its files the lock that a build has written."""
    if trial.step.kind not in {"helm template", "--dependency-update"}:
        return output
    directory = real_directory(trial)
    if f"{directory}/requirements.lock" in trial.before:
        return output
    own = re.compile(rf"template: {posixpath.basename(directory)}/templates/")
    return "---\n".join(document.replace("    requirements.lock\n", "")
                        if own.search(document) else document
                        for document in output.split("---\n"))


def real_directory(trial):
    directory = trial.step.directory
    if target := trial.before.get(directory) and trial.before[directory].content:
        return posixpath.normpath(f"{directory}/../{target}")
    return directory


# A file rule says whether path may be `ours` where plain has `theirs`. Each
# of the two is a File or None.

def projection_leaves_no_files(trial, place, path, theirs, ours):
    """A sighted mount projects nothing for --dependency-update."""
    kinds = {"sighted": BUILDS - {"--dependency-update"}, "blind": BUILDS}
    return (trial.step.kind in kinds.get(place, ())
            and ours == trial.before.get(path))


def helm_3_leaves_an_empty_directory(trial, place, path, theirs, ours):
    return (trial.step.kind == "kustomize build" and path.endswith(".tgz")
            and ours is None and theirs.content is None)


def blind_unpack_keeps_directories(trial, place, path, theirs, ours):
    """Those of the published chart stay, with no file in them."""
    return (place == "blind" and theirs is None and ours.content is None
            and trial.step.kind not in BUILDS
            and re.search(r"/[a-z]+\d*/(charts|files|templates)$", path))


def lock_holds_the_time(trial, place, path, theirs, ours):
    def timeless(file):
        return file.mode, re.sub(rb"generated: .*", b"", file.content)

    return (path.endswith(".lock") and theirs and ours
            and timeless(theirs) == timeless(ours))


def local_chart_is_packed_anew(trial, place, path, theirs, ours):
    """The archive of a file:// dependency holds times, and Chart.yaml."""
    names = {chart.chart.filename for chart in trial.case.tree.charts}
    return (posixpath.basename(path) in names and theirs and ours
            and theirs.mode == ours.mode
            and packed_chart(theirs.content) == packed_chart(ours.content))


def packed_chart(data):
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        return loaded_chart({
            member.name.split("/", 1)[1]: archive.extractfile(member).read()
            for member in archive if member.isreg()})


def loaded_chart(files):
    """What Helm makes of a chart's files, whether subcharts are packed or not."""
    metadata = yaml.safe_load(files["Chart.yaml"])
    own, unpacked, subcharts = [], {}, []
    for path, content in sorted(files.items()):
        top, name, rest = (path.split("/", 2) + ["", ""])[:3]
        if top != "charts":
            own += [] if path in {"Chart.yaml", "Chart.lock"} else [(path, content)]
        elif rest:
            unpacked.setdefault(name, {})[rest] = content
        elif name.endswith(".tgz"):
            subcharts.append(packed_chart(content))
    subcharts += map(loaded_chart, unpacked.values())
    return metadata["name"], metadata["version"], own, sorted(subcharts)


FILE_RULES = [projection_leaves_no_files, helm_3_leaves_an_empty_directory,
              blind_unpack_keeps_directories, lock_holds_the_time,
              local_chart_is_packed_anew]


# An outcome rule yields other outcomes that would be right too. It gets them
# from the oracle, by changing the one thing that the difference is about.

def blind_mount_cannot_see_dependency_update(trial, place, expected, actual):
    if place == "blind" and trial.step.kind == "--dependency-update":
        yield from as_of_any_index(trial, template(trial.step.directory), actual)


def blind_mount_holds_a_version(trial, place, expected, actual):
    """A path that was used lately does not move on to a new release."""
    if place == "blind" and trial.step.kind in BUILDS and trial.published:
        yield from as_of_any_index(trial, trial.step, actual)


def as_of_any_index(trial, step, actual):
    """The step's outcomes with each selection of the new releases."""
    new = [release for each in trial.published for release in each.releases
           if f"chart: {release.chart.name} " in actual.output]
    for count in range(len(new) + 1):
        for without in itertools.combinations(new, count):
            yield trial.ask_oracle(step, without)


def build_metadata_selects_the_version(trial, place, expected, actual):
    """For a dependency on 1.2.0+b, Helm may take 1.2.0+a."""
    if trial.step.kind == "kustomize build":
        return
    manifests = b"".join(
        file.content for path, file in trial.before.items()
        if re.search(r"/(Chart|requirements)\.(yaml|lock)$", path)
        and isinstance(file.content, bytes))
    for asked, twin in ("1.2.0+a", "1.2.0+b"), ("1.2.0+b", "1.2.0+a"):
        if f"version: {asked}".encode() in manifests:
            yield trial.ask_oracle(without=[
                release for origin in trial.case.origins
                for release in origin.releases if release.chart.version == twin])


def stand_in_finds_a_locked_version(trial, place, expected, actual):
    """With --skip-refresh, Helm fails if its cached index lacks the version."""
    if (place == "stand-in" and "--skip-refresh" in trial.step.command
            and expected.status != 0 and trial.published
            and any(f"{real_directory(trial)}/{name}.lock" in trial.before
                    for name in ["Chart", "requirements"])):
        yield trial.ask_oracle(download("build", trial.step.directory))


def local_chart_needs_no_build(trial, place, expected, actual):
    """kustomize's helm finds a local chart's dependencies projected."""
    step = trial.step
    if (place == "stand-in" or step.kind != "kustomize build"
            or ", but missing in charts" not in expected.errors):
        return
    for kustomization in trial.case.tree.kustomizations:
        if kustomization.target == step.directory and kustomization.local:
            directory = kustomization.local.directory
            commands = [download("build", directory).command, step.command]
            if (lock := f"{directory}/requirements.lock") not in trial.before:
                commands.insert(1, f"rm -f {lock}")
            built = dataclasses.replace(step, command=" && ".join(commands))
            if place == "blind":
                yield from as_of_any_index(trial, built, actual)
            else:
                yield trial.ask_oracle(built)


def helm_picks_between_two_copies_at_random(trial, place, expected, actual):
    """If charts/ has a chart twice, Helm's own renders can disagree."""
    copies = [match.groups() for path in expected.files if (match := re.fullmatch(
        r"(.*/charts)/([a-z]+\d*)(?:-[^/]*\.tgz|\.tgz)?", path))]
    if (trial.step.kind not in BUILDS or len(copies) == len(set(copies))
            or not expected.status == actual.status == 0):
        return
    first = comparable_output(trial, expected.output)
    if first == comparable_output(trial, actual.output):
        return
    for _ in range(TRIES_FOR_ANOTHER_ORDER):
        if comparable_output(trial, trial.ask_oracle().output) != first:
            yield expected._replace(output=actual.output)
            return


OUTCOME_RULES = [blind_mount_cannot_see_dependency_update,
                 blind_mount_holds_a_version, build_metadata_selects_the_version,
                 stand_in_finds_a_locked_version, local_chart_needs_no_build,
                 helm_picks_between_two_copies_at_random]
