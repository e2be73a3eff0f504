"""chartfs-helm does what helm does, from the cache."""

import re
import shutil
import tarfile

import pytest

from support import (Chart, assert_secret_is_kept, find_tools, kustomization,
                     overlays, read_tree, write_tree)
from support.servers import Authority, Registry
from support.syscalls import CreateWatcher

LOGIN = "deploy", "pa55-w0rd"


@pytest.fixture(params=["helm4", "helm3.19", "helm3.14"])
def real(request):
    return find_tools(request.param).helm


@pytest.fixture(scope="module")
def registry(module_sandbox):
    registry = Registry(module_sandbox)
    registry.add(Chart())
    return registry


def files_of(root):
    """Less what varies from run to run, and Helm 3's empty directories."""
    files = {}
    for name, content in read_tree(root).items():
        if name.endswith("/lib-1.0.0.tgz"):
            with tarfile.open(root / name) as archive:
                content = sorted(archive.getnames())
        elif name.endswith(".lock"):
            content = re.sub(rb'generated: ".*"', b"", content)
        if content is not None:
            files[name] = content, (root / name).stat().st_mode
    return files


def outcome(result, root):
    # Helm refreshes its repositories in no fixed order.
    lines = result.stdout.splitlines()
    updates = iter(sorted(line for line in lines if line.startswith("...")))
    return (result.returncode, files_of(root), result.stderr,
            [next(updates) if line.startswith("...") else line
             for line in lines])


def compare(sandbox, repo, real, *arguments, prepare=None, answered=True):
    """Runs both programs in equal directories, of one name."""
    outcomes = []
    for program in real, "chartfs-helm":
        shutil.rmtree(sandbox.work)
        sandbox.work.mkdir()
        if prepare:
            prepare(sandbox.work)
        repo.requests.clear()
        result = sandbox.run(program, *arguments, cwd=sandbox.work,
                             env={"CHARTFS_HELM": real}, status=None)
        outcomes.append(outcome(result, sandbox.work))
    for theirs, ours in zip(*outcomes):
        assert ours == theirs
    assert (result.returncode == 0) == answered
    if answered:
        assert not any(request.from_helm for request in repo.requests)
        assert sandbox.chartfs("ls").stdout


PULLS = [
    "pull --repo URL demo",
    "fetch --repo=URL demo --version ~1.0 -d sub",
    "pull demo other --repo URL --devel",
    "pull --untar --untardir a/b --repo URL demo --version 1.0.0",
    "-n ns pull --untar --destination sub --repo URL demo",
    "pull named/demo --version 1.0.0",
    "pull OCI/demo --plain-http",
    "pull --untar OCI/demo --version 1.0.0 --plain-http",
]
FAILING_PULLS = [
    "pull --repo URL absent",
    "pull --repo URL demo -d absent",
    "pull --repo URL demo --no-such-flag",
    "pull",
]


@pytest.mark.parametrize("line", PULLS + FAILING_PULLS)
def test_pull(sandbox, repo, registry, real, line):
    for name, version in [("demo", "1.0.0"), ("demo", "1.1.0"),
                          ("other", "2.0.0-rc.1")]:
        repo.add(Chart(name, version))
    if "named" in line:
        sandbox.run(real, "repo", "add", "named", repo.url)
    if "-d absent" in line:
        # Helm's message names a temporary file.
        sandbox.run("chartfs-helm", *line.replace("URL", repo.url).split(),
                    status=1, cwd=sandbox.work)
        assert not read_tree(sandbox.work)
        return
    words = line.replace("URL", repo.url).replace("OCI", registry.url).split()
    compare(sandbox, repo, real, *words, answered=line in PULLS,
            prepare=lambda root: (root / "sub").mkdir())


def test_credential_and_tls_flags(sandbox, new_repo, real):
    authority = Authority(sandbox)
    repo = new_repo(Chart(), auth=LOGIN, tls=authority.context())
    line = ["pull", "--repo", repo.url, "demo", "--username", LOGIN[0]]
    for trust in ["--ca-file", authority.ca], ["--insecure-skip-tls-verify"]:
        compare(sandbox, repo, real, *line, *trust, "--password", LOGIN[1])
    compare(sandbox, repo, real, *line, *trust, "--password", "guess",
            answered=False)
    assert_secret_is_kept(sandbox, LOGIN[1])


@pytest.mark.parametrize("state", ["unmanaged", "added", "locked", "skipping",
                                   "locked, not added", "out of sync"])
def test_dependency_build(sandbox, new_repo, real, state):
    repo = new_repo(Chart(), Chart("demo", "1.1.0"), Chart("other"),
                    auth=LOGIN if state == "added" else None)
    source = sandbox.directory("source")
    Chart("lib").write(source / "lib")
    Chart("inner").write(source / "app/charts/inner")
    dependencies = [
        Chart().dependency(repo.url, version=">=1.0.0 <2", condition="a.b"),
        Chart("other").dependency(repo.url),
        Chart("other").dependency(repo.url, alias="again"),
        Chart("lib").dependency("file://../lib"),
        {"name": "inner", "version": "1.x"}]
    Chart("app", dependencies=dependencies).write(source / "app")
    if state not in ("unmanaged", "added"):
        sandbox.run(real, "dependency", "update", source / "app")
        (source / "app/charts/other-1.0.0.tgz").unlink()
    if state not in ("unmanaged", "locked, not added"):
        sandbox.run(real, "repo", "add", "named", repo.url,
                    "--username", LOGIN[0], "--password", LOGIN[1])
    if state == "out of sync":
        Chart("app", dependencies=dependencies[1:]).write(source / "app")
    write_tree(source, {"app/charts/old-1.0.0.tgz": Chart("old").archive})

    compare(sandbox, repo, real, "dependency", "build", "app",
            *(["--skip-refresh"] if state == "skipping" else []),
            answered=state not in ("locked, not added", "out of sync"),
            prepare=lambda root: shutil.copytree(source, root,
                                                 dirs_exist_ok=True))


def test_dependency_build_of_v1_from_a_registry(sandbox, repo, registry, tools):
    chart = Chart("app", apiVersion="v1", files={"requirements.yaml": {
        "dependencies": [Chart().dependency(registry.url)]}})
    compare(sandbox, repo, tools.helm, "dep", "build", "--plain-http",
            prepare=chart.write)


def test_what_is_in_place(sandbox, repo):
    chart = repo.add(Chart())
    line = ["chartfs-helm", "pull", "--untar", "--repo", repo.url, "demo"]
    for _ in range(2):
        assert not sandbox.run(*line, cwd=sandbox.work).stderr
    assert read_tree(sandbox.work).keys() >= {f"demo/{n}" for n in chart.files}

    write_tree(sandbox.work, {"demo/values.yaml": "mine"})
    assert "already exists" in sandbox.run(*line, cwd=sandbox.work,
                                           status=1).stderr
    assert (sandbox.work / "demo/values.yaml").read_text() == "mine"


@pytest.mark.parametrize("tmpdir", ["tmp", "work/tmp", "/proc"])
def test_a_walk_of_the_work_tree_meets_no_staging(sandbox, repo, tmpdir):
    """The second TMPDIR is in the tree, and the third on another mount."""
    chart = repo.add(Chart())
    app = Chart("app", dependencies=[chart.dependency(repo.url)]).write(
        sandbox.work / "app")
    watched = [sandbox.work, app, *map(sandbox.directory, [
        "work/.git", "work/tmp", "work/app/charts"])]
    with CreateWatcher(watched) as watcher:
        for line in ["dependency build app", f"pull --repo {repo.url} demo",
                     f"pull --untar --repo {repo.url} demo"]:
            sandbox.run("chartfs-helm", *line.split(), cwd=sandbox.work,
                        env={"TMPDIR": sandbox.root / tmpdir})
        assert not watcher.take()
    assert read_tree(sandbox.work).keys() >= {
        "app/Chart.lock", f"app/charts/{chart.filename}", chart.filename,
        "demo/Chart.yaml"}
    assert not list(sandbox.root.rglob(".chartfs-stage-*"))


def as_helm(sandbox, name="chartfs-helm"):
    """A PATH on which the stand-in comes first, and twice, as helm."""
    program = shutil.which(name, path=sandbox.env["PATH"])
    (sandbox.directory("link") / "helm").symlink_to(program)
    write_tree(sandbox.root, {
        "wrapper/helm": '#!/bin/sh\nexec chartfs-helm "$@"\n'})
    (sandbox.root / "wrapper/helm").chmod(0o755)
    return f"{sandbox.root}/link:{sandbox.root}/wrapper:{sandbox.env['PATH']}"


@pytest.mark.parametrize("name", ["chartfs", "chartfs-helm"])
def test_it_finds_the_real_helm_and_never_itself(sandbox, name):
    path = as_helm(sandbox, name)
    assert sandbox.run("helm", "version", env={"PATH": path}).stdout == (
        sandbox.helm("version").stdout)
    alone = ":".join(path.split(":")[:3])
    assert "real helm" in sandbox.run("helm", "version", env={"PATH": alone},
                                      status=127).stderr


def test_only_downloads_need_chartfs(sandbox, repo, tools):
    chart = repo.add(Chart())
    alone = shutil.copy(
        shutil.which("chartfs-helm", path=sandbox.env["PATH"]), sandbox.home)
    bare = {"PATH": tools.bin}
    sandbox.run(alone, "env", env=bare)
    assert chart.stamp in sandbox.run(
        alone, "template", chart.write(sandbox.work), env=bare).stdout

    line = [alone, "template", "--repo", repo.url, "demo"]
    assert "needs chartfs" in sandbox.run(*line, env=bare, status=127).stderr
    for _ in range(2):
        assert chart.stamp in sandbox.run(*line).stdout
    assert repo.downloads == 1


def test_a_repo_server_with_no_mount(sandbox, repo, repo_server):
    chart = repo.add(Chart())
    git = sandbox.git(sandbox.directory("gitops"))
    overlays(git.path, 8, chart.entry(repo.url))
    Chart("umbrella", dependencies=[chart.dependency(repo.url)],
          ).write(git.path / "umbrella")
    kustomization(git.path / "unused")
    commit = git.commit()
    server = repo_server(sandbox.work, env={
        "PATH": as_helm(sandbox),
        "CHARTFS_CACHE": sandbox.directory("anyones", 0o777)})

    paths = [f"overlays/o{n}" for n in range(8)] + ["umbrella"]
    renders = [server.start_render(git.url, path, commit) for path in paths]
    renders.append(server.start_chart_render(repo.url, "demo", "1.0.0"))
    for render in renders:
        assert chart.stamp in str(server.manifests(render))
    assert repo.downloads == 1
