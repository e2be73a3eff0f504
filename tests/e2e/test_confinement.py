"""Limits on what strangers publish, and on where their words can lead."""

import contextlib
import gzip
import json
import os
import re
from pathlib import Path

import pytest

from support import (USER, Chart, Redirect, Status, kustomization, need_root,
                     read_tree, resolve, tar_entry, write_tree)
from support.servers import Authority

MIB = 1 << 20


def laughs(levels=12):
    return "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}' if n else 'x'] * 9)}]\n"
                   for n in range(levels))


@pytest.mark.parametrize("key, value", [
    ("archive-size", 200), ("unpacked-size", 200), ("file-count", 2),
    ("path-depth", 1), ("index-size", 50), ("manifest-size", 20),
    ("yaml-depth", 2), ("yaml-nodes", 5), ("redirects", 0),
    ("charts-per-manifest", 1)])
def test_each_limit_is_named(sandbox, repo, key, value):
    chart = repo.add(Chart())
    repo.files["/moved"] = chart.archive
    repo.fault("*.tgz", Redirect("/moved"))
    kustomization(sandbox.work, *[chart.entry(repo.url)] * 2)
    sandbox.configure(f"[limits]\n{key} = {value}\n")
    assert key in sandbox.chartfs("fetch", sandbox.work, status=1).stderr
    sandbox.configure()
    sandbox.chartfs("fetch", sandbox.work)


def test_bombs_are_refused_and_the_mount_carries_on(sandbox, new_repo, repo,
                                                    mount):
    zeros = gzip.compress(bytes(4 * MIB))
    header = tar_entry("demo/zeros", size=4 * MIB)[0].tobuf()
    bomb = Chart()
    bomb.archive = (gzip.compress(header) + zeros) * 2000
    origins = {"unpacked-size": new_repo(bomb), "yaml-": new_repo(),
               "yaml-depth": new_repo(), "redirects": new_repo()}
    origins["yaml-"].files["/index.yaml"] = laughs().encode()
    origins["yaml-depth"].files["/index.yaml"] = b"[" * MIB
    origins["redirects"].fault("*", Redirect("/again"))

    work = mount()
    for number, (limit, origin) in enumerate(origins.items()):
        base = kustomization(work / str(number), bomb.entry(origin.url))
        assert not (base / "charts/demo").exists()
        work.wait_for_log(f"{origin.url}.*{limit}")
    for text in laughs(), "[" * MIB, "#" * 5 * MIB:
        write_tree(work, {"manifest/kustomization.yaml": text})
        assert not (work / "manifest/charts").exists()

    peak = re.search(r"VmHWM:\s+(\d+)",
                     Path(f"/proc/{work.worker}/status").read_text())
    assert int(peak[1]) * 1024 < 800 * MIB
    chart = repo.add(Chart())
    assert chart.stamp in sandbox.build(
        kustomization(work / "sound", chart.entry(repo.url))).stdout


@pytest.mark.parametrize("fields, home", [
    ({"name": "../../outside/demo"}, "charts"),
    ({"version": "1.0.0/../../../../outside"}, "charts"),
    ({}, "../../outside"), ({}, "ABSOLUTE"), ({}, "link"), ({}, "../.git/x"),
    ({}, "linked-version")], ids=str)
def test_nothing_leaves_the_work_tree(sandbox, repo, mount, fields, home):
    outside = sandbox.directory("work/outside")
    base = sandbox.git(sandbox.work / "tree").path / "base"
    kustomization(base, repo.add(Chart()).entry(repo.url, **fields),
                  helmGlobals={
                      "chartHome": home.replace("ABSOLUTE", str(outside))})
    (base / "link").symlink_to(outside)
    (base / "linked-version").mkdir()
    (base / "linked-version/demo-1.0.0").symlink_to(outside)
    before = read_tree(sandbox.work)

    sandbox.chartfs("vendor", base, status=1)
    assert read_tree(sandbox.work) == before
    mount()
    (base / "kustomization.yaml").read_text()
    for path in "demo", "demo-1.0.0", "../tree/.git/x":
        assert not (outside / path).exists()


def test_vendor_stays_inside_without_git(sandbox, repo):
    outside = sandbox.directory("outside")
    kustomization(sandbox.work, repo.add(Chart()).entry(repo.url),
                  helmGlobals={"chartHome": str(outside)})
    assert "outside the work tree" in sandbox.chartfs(
        "vendor", ".", cwd=sandbox.work, status=1).stderr
    assert not os.listdir(outside)


@pytest.mark.parametrize("how", ["outside", "link", "unreadable"])
def test_a_local_chart_gives_nothing_away(sandbox, mount, how):
    need_root()
    tree = sandbox.git(sandbox.work / "tree").path
    lib = Chart("lib").write((sandbox.work if how == "outside" else tree) / "l")
    secret = write_tree(sandbox.work, {"secret": "hush"}) / "secret"
    if how == "link":
        (lib / "stolen").symlink_to(secret)
    elif how == "unreadable":
        secret.rename(lib / "secret").chmod(0o600)
    umbrella = Chart("umbrella", dependencies=[
        Chart("lib").dependency(f"file://{lib}")]).write(tree / "umbrella")

    mount()
    sandbox.helm("template", umbrella, status=int(how != "unreadable"))
    assert "missing" in sandbox.helm("template", umbrella, user=USER,
                                     status=1).stderr
    sandbox.run("cat", umbrella / "charts/lib-1.0.0.tgz", user=USER, status=1)


def test_redirects_keep_to_their_scheme(sandbox, repo, new_repo):
    chart = repo.add(Chart())
    write_tree(sandbox.root, {chart.filename: chart.archive})
    authority = Authority(sandbox)
    secure = new_repo(chart, tls=authority.context())
    sandbox.configure(f"[source {secure.url}]\nca-file = {authority.ca}\n")
    for target in repo.url, f"file://{sandbox.root}":
        secure.fault("*.tgz", Redirect(f"{target}/{chart.filename}"))
        assert "redirect" in resolve(sandbox, secure.url)["reason"]
    assert not repo.requests

    repo.add(chart, urls=[f"file://{sandbox.root}/{chart.filename}"])
    assert resolve(sandbox, repo.url)["fault"]


def test_text_stays_text(sandbox, repo, mount):
    hostile = "a'; DROP TABLE charts; --\u202e$(x)"
    chart = repo.add(Chart(hostile), urls=["c.tgz"], digest="\x1b[2J\nforged")
    repo.files["/c.tgz"] = chart.archive
    repo.fault("/index.yaml", Status(200, {"ETag": '"\x1b"'}, repo.index()))
    repo.add(Chart())
    work = mount(sandbox.work, "--log-format=json")
    base = kustomization(work / "new\nline\x1b", chart.entry(repo.url),
                         Chart().entry(f"{repo.url}/\r\nX-Forged: 1"))
    assert (base / "charts" / hostile / "Chart.yaml").exists()

    assert all(json.loads(line) for line in work.log.splitlines())
    for command in ["explain", base], ["ls"], ["status"]:
        result = sandbox.chartfs(*command, status=None)
        assert not re.search(r"\x1b|\r|\nforged", result.stdout + result.stderr)
    assert "DROP TABLE" in sandbox.chartfs("ls").stdout
    assert not any("X-Forged" in request.headers for request in repo.requests)


def test_the_worker_has_no_privilege(sandbox, repo):
    """libcurl, which only the worker starts, creates the SSLKEYLOGFILE."""
    chart = repo.add(Chart())
    resolve(sandbox, repo.url, env={"SSLKEYLOGFILE": sandbox.cache / "inside"})
    write_tree(sandbox.home, {"config.json": '{"credsStore": "any"}'})
    sandbox.configure(f"[credentials]\ndocker-config = {sandbox.home}/"
                      "config.json\n")
    work = sandbox.mount(env={"SSLKEYLOGFILE": sandbox.tmp / "escaped"})
    base = kustomization(work / "base", chart.entry(repo.url))
    assert chart.stamp in sandbox.build(base).stdout
    assert work.helper_runner

    assert (sandbox.cache / "inside").exists()
    assert not (sandbox.tmp / "escaped").exists()
    status = Path(f"/proc/{work.worker}/status").read_text()
    assert "NoNewPrivs:\t1" in status
    for kind in "Prm", "Eff", "Amb":
        assert f"Cap{kind}:\t{0:016}" in status
    for path in Path(f"/proc/{work.worker}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            assert not os.readlink(path).startswith(("/dev/fuse", str(work.path)))
