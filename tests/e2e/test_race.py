"""The main job: many cold builds of one chart, and one download."""

import itertools

import pytest

from support import (GENERATIONS, MODES, Chart, Gate, find_tools,
                     kustomization, overlays, privileged, read_tree, wait_until)

sighted_and_blind = pytest.mark.production("shared", "blind")


@pytest.fixture
def chart(optional_data):
    """A real chart if there is one to hand."""
    if not optional_data:
        return Chart(files={f"files/{n}": f"{n}\n" for n in range(40)})
    with privileged():
        [path] = optional_data.glob("repo/prometheus-redis-exporter-*.tgz")
        return Chart.load(path)


def same_overlays(root, count, entry):
    """Overlays of one base, which all print the same."""
    kustomization(root / "base", entry)
    return [kustomization(root / f"o{number}", resources=["../base"])
            for number in range(count)]


def test_builds_collide_without_chartfs(sandbox, repo, tools):
    """The control: if this stops failing, the other tests prove little."""
    chart = repo.add(Chart())
    gate = repo.fault("*.tgz", Gate())
    builds = [sandbox.spawn(*tools.build(overlay))
              for overlay in overlays(sandbox.work, 4, chart.entry(repo.url))]
    wait_until(lambda: repo.downloads == 4, "every build to pull")
    gate.open()
    assert any("already exists" in build.wait(None).stderr for build in builds)


@pytest.mark.parametrize("sandbox, generation", [
    pytest.param(*case, marks=[pytest.mark.soak] if number >= 2 else [])
    for number, case in enumerate(zip(itertools.cycle(reversed(MODES)),
                                      GENERATIONS))], indirect=["sandbox"])
def test_64_cold_builds(sandbox, repo, mount, generation, chart):
    tools = find_tools(generation)
    entry = repo.add(chart).entry(repo.url)
    [plain] = same_overlays(sandbox.directory("plain"), 1, entry)
    expected = sandbox.build(plain, tools=tools).stdout
    assert chart.name in expected
    repo.requests.clear()

    directories = same_overlays(mount().path, 64, entry)
    builds = [sandbox.spawn(*tools.build(path)) for path in directories]
    assert {build.wait(timeout=200).stdout for build in builds} == {expected}
    assert (repo.index_requests, repo.downloads) == (1, 1)
    assert not any(request.from_helm for request in repo.requests)


@pytest.mark.concurrent
@sighted_and_blind
def test_racing_builds_of_several_charts(sandbox, repo, mount, tools):
    charts = [repo.add(Chart(f"chart{number}")) for number in range(3)]
    entries = [chart.entry(repo.url) for chart in charts]
    builds = [sandbox.spawn(*tools.build(overlay))
              for overlay in overlays(mount().path, 6, *entries)]
    for build in builds:
        assert all(chart.stamp in build.wait().stdout for chart in charts)
    assert (repo.index_requests, repo.downloads) == (1, 3)


@sighted_and_blind
def test_real_charts_are_the_trees_that_helm_writes(
        sandbox, repo, mount, tools, shared_data):
    with privileged():
        charts = [repo.add(Chart.load(path))
                  for path in sorted(shared_data.glob("repo/*.tgz"))]
    assert charts
    base = kustomization(mount() / "base",
                         *(chart.entry(repo.url) for chart in charts))
    for chart in charts:
        pulled = sandbox.directory(f"pulled/{chart.name}-{chart.version}")
        sandbox.helm("pull", "--untar", "--untardir", pulled,
                     f"{repo.url}/{chart.filename}")
        projected = base / tools.chart_path(chart.name, chart.version)
        assert read_tree(projected) == read_tree(pulled / chart.name)


@pytest.mark.concurrent
@sighted_and_blind
def test_two_mounts_download_once(sandbox, repo, mount, tools):
    chart = repo.add(Chart())
    gate = repo.fault("*.tgz", Gate())
    builds = [
        sandbox.spawn(*tools.build(overlay)) for name in ["one", "two"]
        for overlay in overlays(mount(sandbox.directory(name)).path, 3,
                                chart.entry(repo.url))]
    gate.wait()
    wait_until(lambda: all(build.waits_for_mount for build in builds),
               "every build to wait for the chart")
    gate.open()
    assert all(chart.stamp in build.wait().stdout for build in builds)
    assert (repo.index_requests, repo.downloads) == (1, 1)


@sighted_and_blind
def test_a_killed_and_restarted_mount_downloads_once(sandbox, repo, mount):
    chart = repo.add(Chart())
    first = mount()
    base = kustomization(first / "base", chart.entry(repo.url))
    assert chart.stamp in sandbox.build(base).stdout
    first.kill()
    mount()
    assert chart.stamp in sandbox.build(base).stdout
    assert (repo.index_requests, repo.downloads) == (1, 1)


@sighted_and_blind
def test_the_log_names_chart_origin_and_duration(sandbox, repo, mount):
    chart = repo.add(Chart())
    work = mount()
    sandbox.build(kustomization(work / "base", chart.entry(repo.url)))
    work.wait_for_log(rf"(?=.*demo)(?=.*1\.0\.0)(?=.*{repo.url}).*\d ?m?s\b")
