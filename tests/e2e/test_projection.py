"""What a projected chart is like, and what can be done to it."""

import errno
import itertools
import os
import shutil
import signal
import stat

import pytest

from support import (GENERATIONS, USER, Chart, Gate, Status, error_of,
                     find_tools, kustomization, need_program, need_root,
                     read_tree, wait_until)

pytestmark = pytest.mark.production
sighted_and_blind = pytest.mark.production("shared", "blind")

PATH = "charts/demo-1.0.0/demo"


@pytest.fixture
def chart(repo):
    return repo.add(Chart(files={"a/b/c/d/e/f/deep": "text"}))


@pytest.fixture
def work(mount):
    return mount()


@pytest.fixture
def base(work, repo, chart):
    return kustomization(work / "base", chart.entry(repo.url))


@pytest.fixture
def umbrella(work, repo, chart):
    other = repo.add(Chart("other"))
    return Chart("umbrella", dependencies=[
        chart.dependency(repo.url), other.dependency(repo.url),
    ]).write(work / "umbrella")


def files_of(directory):
    return {name: content for name, content in read_tree(directory).items()
            if content is not None}


def listing_as_helm(directory):
    """Helm opens directories without O_DIRECTORY."""
    fd = os.open(directory, os.O_RDONLY)
    try:
        return sorted(os.listdir(fd))
    finally:
        os.close(fd)


def steps_of_helm_find_charts(chart):
    """Takes the loader's first steps in a chart that has no .helmignore."""
    assert not (chart / ".helmignore").exists()
    found = "charts" in listing_as_helm(chart)
    (chart / "Chart.yaml").read_bytes()
    return found


def load_as_helm(sandbox, chart):
    """Lists charts/ after a load. Only a blind mount takes Python for helm."""
    if sandbox.blind:
        assert steps_of_helm_find_charts(chart)
    else:
        sandbox.helm("template", chart)
    return listing_as_helm(chart / "charts")


def start_and_pause(sandbox, path, *command):
    """Returns a Process that has opened path, and now waits for SIGCONT."""
    process = sandbox.spawn(
        need_program("strace"), "-f", "-P", path, "--trace=openat",
        "--inject=openat:signal=STOP", *command)
    wait_until(lambda: "stopped by" in process.stderr or not process.running,
               f"{process} to open {path}")
    assert process.running, process.stderr
    return process


def test_found_by_name_and_never_listed(repo, base, chart):
    assert os.listdir(base / "charts") == [".gitignore"]
    assert (base / "charts/.gitignore").read_text() == "*\n"
    assert not repo.requests

    assert files_of(base / PATH) == files_of(base / "charts/demo") == (
        chart.files)
    assert os.listdir(base) == ["kustomization.yaml"]
    assert sorted(os.listdir(base / "charts")) == [
        ".gitignore", "demo", "demo-1.0.0"]
    assert not (base / "charts/demo-2.0.0").exists()


def test_each_path_has_a_node_of_its_own(work, repo, base, chart):
    other = kustomization(work / "other", chart.entry(repo.url))
    numbers = [(root / path / name).stat().st_ino
               for root in (base, other) for path in (PATH, "charts/demo")
               for name in (".", "Chart.yaml")]
    assert len(set(numbers)) == 8
    assert all(entry.inode() == entry.stat().st_ino
               for entry in os.scandir(base / PATH))


def creations(base):
    """Each call that makes "new" in base's chart, and fails if it exists."""
    new = base / PATH / "new"
    return {"open": lambda: open(new, "x").close(), "mkdir": new.mkdir,
            "symlink": lambda: new.symlink_to("values.yaml"),
            "link": lambda: os.link(base / "kustomization.yaml", new)}


def test_read_only(sandbox, base, chart):
    file, new = base / PATH / "values.yaml", base / PATH / "new"
    for call in [(open, file, "w"), (open, file, "r+"), (os.truncate, file, 0),
                 (os.chmod, file, 0o600), (os.utime, file), (open, new, "w"),
                 (os.setxattr, file, "user.key", b""), (os.rename, file, new),
                 (os.chmod, base / PATH, 0o700)]:
        assert error_of(*call) == errno.EROFS, call
    if not sandbox.blind:
        for name, create in creations(base).items():
            assert error_of(create) == errno.EROFS, name
    assert error_of(os.link, file, base / "link") == errno.EXDEV
    assert error_of(os.rmdir, base / PATH) == errno.ENOTEMPTY
    assert files_of(base / PATH) == chart.files
    sandbox.chartfs("verify")


@pytest.mark.production("blind")
def test_creating_inside_makes_a_chart_ordinary(sandbox, work, repo, chart):
    """The caller could be git or tar, which must be able to write there."""
    for name in creations(work.path):
        base = kustomization(work / name, chart.entry(repo.url))
        assert files_of(base / PATH) == chart.files
        creations(base)[name]()
        real = sandbox.beneath() / name / PATH
        assert "new" in os.listdir(real)
        assert {path: content for path, content in files_of(real).items()
                if path != "new"} == chart.files

    fresh = kustomization(work / "fresh", chart.entry(repo.url))
    assert files_of(fresh / PATH) == chart.files
    sandbox.chartfs("verify")


def test_owner_and_modes(sandbox, base, chart):
    need_root()
    assert chart.stamp in sandbox.build(base).stdout
    for name, mode in [("charts", 0o755), (PATH, 0o755),
                       (f"{PATH}/values.yaml", 0o644)]:
        info = (base / name).stat()
        assert (info.st_uid, info.st_gid, stat.S_IMODE(info.st_mode)) == (
            USER, USER, mode)
    refused = sandbox.run("touch", base / PATH / "new", status=1)
    assert "Read-only" in refused.stderr
    sandbox.run("rm", base / PATH / "values.yaml")
    assert (base / PATH / "Chart.yaml").stat().st_uid == USER


def test_deleting_inside_makes_one_chart_ordinary(sandbox, work, repo, chart):
    other = repo.add(Chart("other"))
    base = kustomization(work / "base", chart.entry(repo.url),
                         other.entry(repo.url))
    sandbox.build(base)
    with open(base / PATH / "Chart.yaml", "rb") as held:
        (base / PATH / "a/b/c/d/e/f/deep").unlink()
        assert held.read() == chart.files["Chart.yaml"]
    (base / PATH / "values.yaml").write_text("marker: patched\n")
    output = sandbox.build(base).stdout
    assert "demo/1.0.0/patched" in output and other.stamp in output

    fresh = kustomization(work / "fresh", chart.entry(repo.url))
    assert files_of(fresh / PATH) == chart.files
    assert "charts" in os.listdir(base)
    work.stop()
    real = sandbox.beneath() / "base"
    assert os.listdir(real / "charts") == ["demo-1.0.0"]
    assert set(files_of(real / PATH)) == set(chart.files) - {
        "a/b/c/d/e/f/deep"}


@pytest.mark.parametrize("how", ["rm -r charts", "find charts -delete",
                                 "mv charts ../moved", "shutil"])
def test_removing_charts(sandbox, repo, base, chart, how):
    sandbox.build(base)
    if how == "shutil":
        shutil.rmtree(base / "charts")
    else:
        sandbox.run(*how.split(), cwd=base)
    assert not (base / "charts").exists()
    assert chart.stamp in sandbox.build(base).stdout
    assert os.listdir(base) == ["kustomization.yaml"]
    assert repo.downloads == 1


def test_vendoring_by_hand(sandbox, repo, base):
    sandbox.run("rm", "-rf", base / "charts")
    patched = Chart(marker="patched")
    patched.write(base / PATH)
    assert patched.stamp in sandbox.build(base).stdout
    assert not repo.requests


def test_creating_in_charts_makes_it_real(sandbox, base, chart):
    (base / "charts/notes").write_text("mine")
    assert sorted(os.listdir(base)) == ["charts", "kustomization.yaml"]
    assert chart.stamp in sandbox.build(base).stdout
    assert os.listdir(base / "charts") == ["notes"]


@pytest.mark.parametrize("sandbox, generation", [
    *zip(itertools.repeat("shared"), GENERATIONS),
    *zip(itertools.cycle(["exclusive", "blind"]), GENERATIONS),
], indirect=["sandbox"])
def test_a_version_bump_shows_at_once(sandbox, repo, generation):
    """Only a shared mount allows the change to be made underneath it."""
    underneath, tools = sandbox.mode == "shared", find_tools(generation)
    charts = [repo.add(Chart("demo", f"1.{n}.0")) for n in range(2)]
    backing = sandbox.directory("backing")
    work = sandbox.mount(sandbox.work, "--backing", backing)
    for chart in charts + charts[:1]:
        kustomization(backing if underneath else work, chart.entry(repo.url))
        assert chart.stamp in sandbox.build(work, tools=tools).stdout
    assert repo.downloads == 2


def test_a_manifest_being_rewritten_declares_nothing(repo, base):
    path = base / "kustomization.yaml"
    whole = path.read_text()
    assert (base / PATH).is_dir()
    for text in "", "helmCharts:\n- name: [", "helmCharts: 3":
        path.write_text(text)
        assert not (base / "charts").exists()
    path.write_text(whole)
    assert (base / PATH).is_dir()


def test_rival_claims_project_nothing(sandbox, work, new_repo):
    homes = []
    for name in "ab":
        repo = new_repo(Chart(marker=name))
        homes.append(kustomization(work / name, Chart().entry(repo.url),
                                   helmGlobals={"chartHome": "../shared"}))
    path = work / "shared/demo-1.0.0/demo"
    (homes[0] / "kustomization.yaml").read_text()
    assert path.is_dir()
    (homes[1] / "kustomization.yaml").read_text()
    assert not path.exists()
    assert "different charts" in sandbox.chartfs("explain", work).stdout


@pytest.mark.production("shared")
def test_a_reader_keeps_its_version(sandbox, repo, mount):
    sandbox.configure(index_ttl="0s")
    base = kustomization(mount() / "base",
                         Chart().entry(repo.url, version="1.x"))
    path = base / "charts/demo-1.x/demo/Chart.yaml"
    repo.add(Chart())
    reader = sandbox.spawn("sh", "-ec", f"read line <{path}; echo; sleep 100")
    wait_until(lambda: reader.stdout, "the reader to start")

    newer = repo.add(Chart("demo", "1.1.0"))
    assert "1.0.0" in sandbox.run("cat", path).stdout
    reader.kill()
    assert newer.stamp in sandbox.build(base).stdout


@pytest.mark.concurrent
@sighted_and_blind
def test_a_builds_other_charts_are_fetched_early(sandbox, repo, mount, tools):
    work = mount()
    charts = [repo.add(Chart(f"chart{n}")) for n in range(4)]
    kustomization(work / "a", *(c.entry(repo.url) for c in charts[:2]))
    kustomization(work / "b", charts[2].entry(repo.url))
    vendored = kustomization(work / "c", charts[3].entry(repo.url))
    sandbox.run("rm", "-rf", vendored / "charts")
    charts[3].write(vendored / tools.chart_path("chart3", "1.0.0"))
    top = kustomization(work / "top", resources=["../a", "../b", "../c"])

    gate = repo.fault("*.tgz", Gate())
    build = sandbox.spawn(*tools.build(top))
    wait_until(lambda: repo.downloads == 3, "three downloads at once")
    gate.open()
    assert all(chart.stamp in build.wait().stdout for chart in charts)
    assert repo.downloads == 3


class TestHelmDependencies:
    def test_listed_only_to_the_loader(self, sandbox, repo, umbrella, chart):
        assert "charts" not in listing_as_helm(umbrella)
        (umbrella / ".helmignore").exists()
        assert "charts" not in os.listdir(umbrella)
        if not sandbox.blind:
            assert not steps_of_helm_find_charts(umbrella)
        assert not repo.requests

        assert load_as_helm(sandbox, umbrella) == ["demo-1.0.0.tgz",
                                                   "other-1.0.0.tgz"]
        archive = umbrella / "charts/demo-1.0.0.tgz"
        assert archive.read_bytes() == chart.archive
        assert error_of(open, archive, "w") == errno.EROFS

    def test_creating_helmignore_is_no_probe(self, sandbox, umbrella):
        (umbrella / ".helmignore").write_text("*.bak\n")
        assert "charts" not in listing_as_helm(umbrella)
        sandbox.helm("template", umbrella)
        assert len(listing_as_helm(umbrella / "charts")) == 2

    def test_deleting_one_withdraws_all(self, sandbox, umbrella, chart):
        assert len(load_as_helm(sandbox, umbrella)) == 2
        (umbrella / "charts/demo-1.0.0.tgz").unlink()
        assert not list((umbrella / "charts").glob("*.tgz"))
        (umbrella / "charts/other-1.0.0.tgz").unlink()
        assert chart.stamp in sandbox.helm("template", umbrella).stdout
        sandbox.run("rm", "-r", umbrella / "charts")
        assert not (umbrella / "charts").exists()

    def test_a_listed_name_outlasts_a_bump(self, sandbox, repo, umbrella,
                                           chart, tools):
        # It has listed both archives, and has yet to look the second up.
        earlier = start_and_pause(sandbox, umbrella / "charts/demo-1.0.0.tgz",
                                  tools.helm, "template", umbrella)
        newer = repo.add(Chart("demo", "2.0.0"))
        Chart("umbrella",
              dependencies=[newer.dependency(repo.url)]).write(umbrella)
        output = sandbox.helm("template", umbrella).stdout
        assert newer.stamp in output and chart.stamp not in output
        if sandbox.blind:  # Every caller may be the one that listed it.
            assert (umbrella / "charts/demo-1.0.0.tgz").read_bytes() == (
                chart.archive)

        os.killpg(earlier.pid, signal.SIGCONT)
        output = earlier.wait().stdout
        assert chart.stamp in output and Chart("other").stamp in output
        assert newer.stamp not in output

    def test_all_or_nothing(self, sandbox, repo, umbrella):
        repo.fault("/other-*", Status(404))
        failed = sandbox.helm("template", umbrella, status=1)
        assert "missing in charts/ directory: demo, other" in failed.stderr

    @pytest.mark.concurrent
    def test_racing_renders(self, sandbox, repo, umbrella, chart, tools):
        renders = [sandbox.spawn(tools.helm, "template", umbrella)
                   for _ in range(6)]
        [output] = {render.wait().stdout for render in renders}
        assert chart.stamp in output
        assert (repo.index_requests, repo.downloads) == (1, 2)
