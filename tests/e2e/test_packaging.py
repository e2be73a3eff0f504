"""Ways to install and start chartfs: fstab, systemd, CI and packages."""

import hashlib
import os
import re
import shutil
import socket

import pytest
import yaml

from support import (ROOT, Chart, is_mounted, kustomization,
                     need_fuse, need_program, need_root, overlays, write_tree)

HELPER = ROOT / "contrib/fstab/mount.fuse.chartfs"
BUILD_SECONDS = 1800


@pytest.mark.parametrize("arguments, expected", [
    ([], []),
    (["-o", "defaults,nofail,_netdev,x-systemd.automount,user=me"], []),
    (["-n", "-o", "rw,cache=/a *,exclusive,nodev", "-t", "fuse.chartfs"],
     ["--cache=/a *", "--exclusive", "-o", "rw,nodev"]),
    (["-o", "catalog,metrics=:1", "-o", "config=/c,backing=/b"],
     ["--catalog", "--metrics=:1", "--config=/c", "--backing=/b"]),
])
def test_fstab_options_become_flags(sandbox, tmp_path, arguments, expected):
    write_tree(tmp_path, {"chartfs": "#!/bin/sh\nprintf '%s\\n' \"$@\"\n"})
    (tmp_path / "chartfs").chmod(0o755)
    result = sandbox.run(HELPER, "chartfs", "/my dir", *arguments,
                         env={"PATH": tmp_path})
    assert result.stdout.splitlines() == ["mount", *expected, "--", "/my dir"]


def test_fstab_helper_statuses(sandbox):
    start = [HELPER, "chartfs", sandbox.work]
    sandbox.run(HELPER, "chartfs", status=1)
    sandbox.run(*start, "-o", "remount", status=1)
    sandbox.run(*start, "-o", "config=/absent", status=32)
    sandbox.run(*start, "-f")
    assert not is_mounted(sandbox.work)


def test_mount_a_mounts_an_fstab_line_once(sandbox, repo, tmp_path):
    need_root()
    need_fuse()
    chart = repo.add(Chart())
    base = kustomization(sandbox.work / "base", chart.entry(repo.url))
    cache = tmp_path / "cache"
    write_tree(tmp_path, {"fstab": f"chartfs {sandbox.work} fuse.chartfs "
                          f"defaults,nofail,exclusive,cache={cache} 0 0\n"})
    shutil.copy(HELPER, sandbox.directory("sbin"))

    # mount(8) looks for its helpers in /sbin alone, and gives them no PATH.
    result = sandbox.run("unshare", "--mount", "sh", "-ec", f"""
        mount --bind {sandbox.root}/sbin /sbin
        mount --bind "$(dirname "$(command -v chartfs)")" /usr/local/sbin
        mount --all --fstab {tmp_path}/fstab
        trap 'umount {sandbox.work}' EXIT
        mount --all --fstab {tmp_path}/fstab
        grep -c ' {sandbox.work} ' /proc/self/mountinfo
        kustomize build --enable-helm {base}""")

    assert result.stdout.startswith("1\n") and chart.stamp in result.stdout
    assert not (base / "charts").exists()
    assert chart.name in sandbox.chartfs("ls", "--cache", cache).stdout


def unit_text(sandbox):
    program = shutil.which("chartfs", path=sandbox.env["PATH"])
    return (ROOT / "contrib/systemd/chartfs@.service.in").read_text().replace(
        "@bindir@", os.path.dirname(program))


def test_systemd_accepts_the_unit(sandbox, tmp_path):
    if not shutil.which("systemd-analyze"):
        pytest.skip("this machine has no systemd")
    write_tree(tmp_path, {"chartfs@.service": unit_text(sandbox)})
    result = sandbox.run("systemd-analyze", "verify", "--man=no",
                         tmp_path / "chartfs@srv-gitops.service")
    assert "chartfs@" not in result.stdout + result.stderr


def test_the_units_command_reports_ready_and_stops(sandbox, tmp_path):
    need_fuse()
    command = re.search("^ExecStart=(.*)", unit_text(sandbox), re.M)[1]
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(tmp_path / "notify"))
        manager.settimeout(60)
        service = sandbox.spawn(
            "sh", "-c", "exec " + command.replace("%f", str(sandbox.work)),
            env={"NOTIFY_SOCKET": tmp_path / "notify",
                 "CHARTFS_FLAGS": "--exclusive"})
        assert b"READY=1" in manager.recv(4096)
        assert is_mounted(sandbox.work)

        service.popen.terminate()
        service.wait()
    assert not is_mounted(sandbox.work)


def test_the_ci_example_renders(sandbox, repo, tools, release_tarball):
    chart = repo.add(Chart())
    directories = overlays(sandbox.work, 3, chart.entry(repo.url))
    sandbox.chartfs("lock", cwd=sandbox.work,
                    env={"CHARTFS_CACHE": sandbox.root / "developer"})
    repo.requests.clear()
    workflow = yaml.safe_load(
        (ROOT / "contrib/ci/github-actions.yml").read_text())
    added = sandbox.root / "added-to-path"
    added.touch()
    runner = {
        "CHARTFS_URL": release_tarball.as_uri(), "RUNNER_TEMP": sandbox.tmp,
        "CHARTFS_SHA256":
            hashlib.sha256(release_tarball.read_bytes()).hexdigest(),
        "GITHUB_PATH": added}
    for step in workflow["jobs"]["render"]["steps"]:
        path = [*added.read_text().splitlines(), str(tools.bin), os.defpath]
        sandbox.run("bash", "-ec", step.get("run", ""), cwd=sandbox.work,
                    env=runner | {"PATH": os.pathsep.join(path)})

    for directory in directories:
        rendered = sandbox.work / "rendered" / f"{directory.name}.yaml"
        assert chart.stamp in rendered.read_text()
    assert repo.downloads == 1


def test_the_versions_agree(sandbox):
    version = sandbox.chartfs("--version").stdout.split()[1]
    changelog = (ROOT / "debian/changelog").read_text()
    assert changelog.startswith(f"chartfs ({version}) ")

    files = [ROOT / "README.md", *ROOT.glob("docs/**/*"),
             *ROOT.glob("contrib/**/*")]
    named = [(found, path) for path in files if path.is_file() for found in
             re.findall(r"chartfs[:_-](\d+\.\d+\.\d+)", path.read_text())]
    assert named
    assert [path for found, path in named if found != version] == []


def clone(sandbox):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    source = sandbox.directory("build") / "chartfs"
    sandbox.run("git", "clone", "--quiet", ROOT.as_uri(), source)
    return source


def assert_does_the_main_job(sandbox, repo, tools, prefix):
    """With prefix's chartfs alone, concurrent builds share one download."""
    sandbox.env["PATH"] = f"{prefix}/bin:{tools.bin}:{os.defpath}"
    for name in ["chartfs", "chartfs-helm", "git-remote-chartfs"]:
        assert shutil.which(name, path=sandbox.env["PATH"]) == str(
            prefix / "bin" / name)
        assert list(prefix.glob(f"share/man/man1/{name}.1*"))

    chart = repo.add(Chart())
    directories = overlays(sandbox.mount().path, 16, chart.entry(repo.url))
    for build in [sandbox.spawn(*tools.build(path)) for path in directories]:
        assert chart.stamp in build.wait().stdout
    assert (repo.index_requests, repo.downloads) == (1, 1)


@pytest.mark.soak
@pytest.mark.timeout(BUILD_SECONDS)
def test_a_build_from_a_clone(sandbox, repo, tools):
    source, prefix = clone(sandbox), sandbox.root / "prefix"
    sandbox.run("sh", "-ec", f"""
        autoreconf --install
        ./configure --prefix={prefix}
        make -j2 install""", cwd=source, timeout=BUILD_SECONDS)
    shutil.rmtree(source)
    assert_does_the_main_job(sandbox, repo, tools, prefix)


@pytest.mark.soak
@pytest.mark.timeout(BUILD_SECONDS)
def test_the_debian_package(sandbox, repo, tools):
    need_program("dh")
    source, root = clone(sandbox), sandbox.directory("root")
    sandbox.run("dpkg-buildpackage", "--build=binary", "--no-sign",
                cwd=source, timeout=BUILD_SECONDS)
    # The Containerfile makes the tarball from the same build.
    sandbox.run("make", "-C", "build-deb", "tarball", cwd=source,
                timeout=BUILD_SECONDS)
    [tarball] = source.glob("build-deb/chartfs-*.tar.gz")
    sandbox.run("tar", "-C", sandbox.directory("opt"), "-xf", tarball)
    shutil.rmtree(source)
    [package] = source.parent.glob("chartfs_*.deb")
    sandbox.run("dpkg-deb", "--extract", package, root)

    for path in ["sbin/mount.fuse.chartfs",
                 "lib/systemd/system/chartfs@.service",
                 "usr/share/bash-completion/completions/chartfs",
                 "usr/share/doc/chartfs/contrib/prometheus/alerts.yml"]:
        assert (root / path).is_file()
    assert_does_the_main_job(sandbox, repo, tools, root / "usr")

    version = sandbox.run("dpkg-deb", "--field", package, "Version").stdout
    for program in ["chartfs", sandbox.root / "opt/chartfs/bin/chartfs"]:
        assert sandbox.run(program, "--version").stdout == f"chartfs {version}"
    assert (sandbox.root / "opt/chartfs/share/man/man1/chartfs.1").is_file()
