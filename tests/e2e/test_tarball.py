"""The relocatable tarball, in a root that has none of its libraries."""

import json
import shutil
import sysconfig
from pathlib import Path

import pytest

from support import (Chart, Stall, is_mounted, kustomization, need_fuse,
                     need_program, need_root, resolve, wait_until, write_tree)
from support.cloud import CloudRegistry, Helper
from support.gitservers import GitSsh
from support.servers import Authority

# Gives the chroot its devices, the sandbox, and this machine's /usr as /host.
ENTER = """
    root=$1 sandbox=$2
    mount --bind "$root" "$root"
    for name in fuse null urandom; do
        touch "$root/dev/$name"
        mount --bind "/dev/$name" "$root/dev/$name"
    done
    mount -t proc proc "$root/proc"
    mount --bind -o ro /usr "$root/host"
    mount --bind "$sandbox" "$root$sandbox"
    exec chroot "$root" /bin/sh -ec "$3"
"""


def unpack(sandbox, tarball, directory):
    sandbox.run("tar", "-C", directory, "-xf", tarball)
    return directory / "chartfs"


class OtherSystem:
    """A root with a static shell and no library in any standard directory.

    Its certificates lie where Fedora has them, and its nsswitch.conf names
    only services that are not installed. git and ssh are scripts that run this
    machine's programs, and append their environments to the file "seen".
    chartfs is on PATH through two symbolic links.
    """

    def __init__(self, sandbox, tarball, tools):
        need_root()
        need_fuse()
        self._sandbox = sandbox
        self.authority = Authority(sandbox)
        self.seen = sandbox.cache / "seen"  # The worker can write only there.
        self.root = root = sandbox.directory("other-system")
        for name in ["bin", "dev", "host", "proc", "opt/my tools",
                     sandbox.root.relative_to("/")]:
            (root / name).mkdir(parents=True)
        write_tree(root / "etc", {
            "hosts": "127.0.0.1 charts.test\n",
            "nsswitch.conf": "hosts: resolve [!UNAVAIL=return] myhostname\n",
            "passwd": "root:x:0:0::/:/bin/sh\n",
            "pki/tls/certs/ca-bundle.crt": self.authority.ca.read_text()})

        shutil.copy(need_program("busybox"), root / "bin")
        for name in ["sh", "cat", "env", "kill", "mv", "pidof"]:
            (root / "bin" / name).symlink_to("busybox")
        shutil.copy(tools.helm, root / "bin")

        top = unpack(sandbox, tarball, root / "opt/my tools")
        (root / "opt/current").symlink_to("my tools/chartfs")
        for program in (top / "bin").iterdir():
            (root / "bin" / program.name).symlink_to(
                f"../opt/current/bin/{program.name}")

        libraries = Path("lib", sysconfig.get_config_var("MULTIARCH"))
        [loader] = ("/usr" / libraries).glob("ld-linux*")
        for name in ["git", "ssh"]:
            write_tree(root / "bin", {name: f"""#!/bin/sh
                {{ echo PROGRAM={name}; env; }} >>{self.seen}
                exec /host/{libraries}/{loader.name} \\
                    --library-path /host/{libraries} /host/bin/{name} "$@"
                """})
            (root / "bin" / name).chmod(0o755)

    def run(self, script):
        """Every process and mount ends when the script does."""
        return self._sandbox.run(
            "unshare", "--mount", "--pid", "--fork", "--kill-child",
            "sh", "-ec", ENTER, "sh", self.root, self._sandbox.root,
            f"PATH=/bin:$PATH\n{script}")


@pytest.fixture
def other(sandbox, release_tarball, tools):
    return OtherSystem(sandbox, release_tarball, tools)


def test_a_mount_and_the_stand_in(sandbox, other, new_repo):
    repo = new_repo(tls=other.authority.context())
    url = f"https://charts.test:{repo.port}"
    charts = [repo.add(Chart(name)) for name in ["one", "two", "three"]]
    named = repo.add(Chart("named"))
    for chart in charts:
        Chart("app", dependencies=[chart.dependency(url)]).write(
            sandbox.work / chart.name)
    # Decoding this must not need glibc's modules for iconv.
    config = sandbox.configure(deadline="100s", renders=True)
    config.write_text(config.read_text(), encoding="utf-16")

    output = other.run(f"""
        chartfs mount {sandbox.work}
        helm template {sandbox.work}/one

        # The next worker starts from the new place.
        mv "/opt/my tools" "/opt/moved: again"
        kill -KILL $(pidof chartfs-worker) || true
        helm template {sandbox.work}/two
        cd /opt/moved*/chartfs/bin
        ./chartfs status --json >{sandbox.root}/status
        ./chartfs unmount {sandbox.work}

        mv "/opt/moved: again" "/opt/my tools"
        chartfs-helm dependency build {sandbox.work}/three
        chartfs-helm template {sandbox.work}/three
        CHARTFS_DEBUG=1 chartfs-helm template {sandbox.work}/three 2>&1
        cd {sandbox.work}
        chartfs run --stand-in helm template named --repo {url}""").stdout

    assert all(chart.stamp in output for chart in [*charts, named])
    assert "this render comes from the cache" in output
    assert repo.downloads == 4
    assert not any(request.from_helm for request in repo.requests)
    assert not (sandbox.work / "two/charts").exists()
    [mount] = json.loads((sandbox.root / "status").read_text())["mounts"]
    assert mount["counters"]["worker_restarts"] == 1
    assert mount["callers"]["identified_requests"] > 0
    assert mount["callers"]["unreadable_requests"] == 0


def test_the_programs_that_it_runs_get_none_of_its_libraries(sandbox, other):
    origin = sandbox.git(sandbox.directory("served/repo.git"))
    Chart("from-git").write(origin.path / "charts/from-git")
    origin.commit()
    ssh = GitSsh(sandbox, sandbox.root / "served")

    with CloudRegistry(other.authority.context()) as registry:
        helper = Helper(sandbox)
        helper.gives(registry.password, first=(
            f"{{ echo PROGRAM=helper; env; }} >>{other.seen}"))
        write_tree(sandbox.home, {".docker/config.json": json.dumps(
            {"credHelpers": {registry.host: helper.name}})})
        sandbox.configure(f"[source {ssh.url}]\nssh-key-file = {ssh.key}\n"
                          f"known-hosts-file = {ssh.known_hosts}\n")
        kustomization(
            sandbox.work, registry.push(Chart("private")).entry(registry.oci),
            Chart("from-git").entry(f"git+{ssh.url}/repo.git@charts?ref=main"))
        listing = other.run(f"""
            chartfs fetch {sandbox.work}
            echo PROGRAM=helm >>{other.seen}
            CHARTFS_HELM=env chartfs-helm >>{other.seen}
            chartfs ls""").stdout

    assert "private" in listing and "repo.git" in listing
    seen = other.seen.read_text().splitlines()
    assert {line for line in seen if line.startswith("PROGRAM=")} == {
        f"PROGRAM={name}" for name in ["git", "ssh", "helper", "helm"]}
    assert not [line for line in seen
                if line.startswith("LD_") or "my tools" in line]


def test_its_contents(sandbox, release_tarball):
    top = unpack(sandbox, release_tarball, sandbox.tmp)
    assert (top / "share/man/man1/chartfs.1").is_file()
    assert (top / "LICENSE").is_file()

    notices = top / "share/licenses"
    table = (notices / "README").read_text().partition("VERSION\nld-")[2]
    rows = [line.split() for line in f"ld-{table}".splitlines()]
    assert {row[0] for row in rows} == {
        library.name for library in (top / "lib").iterdir()}
    for _, package, _source, _version in rows:
        assert (notices / package / "copyright").stat().st_size > 0
    assert (notices / "common-licenses/LGPL-2.1").is_file()

    # A library path that is meant for other programs does not affect it.
    write_tree(sandbox.home, {"libc.so.6": "not a library"})
    assert sandbox.run(top / "bin/chartfs", "--version", env={
        "LD_LIBRARY_PATH": sandbox.home}).stdout == sandbox.chartfs(
            "--version").stdout

    alone = shutil.copy(top / "bin/chartfs", sandbox.work)
    assert "must stay beside" in sandbox.run(alone, status=127).stderr


def test_a_mount_may_not_cover_it(sandbox, release_tarball):
    top = unpack(sandbox, release_tarball, sandbox.work)
    result = sandbox.run(top / "bin/chartfs", "mount", sandbox.work, status=1)
    assert "library" in result.stderr and "keep it elsewhere" in result.stderr
    assert not is_mounted(sandbox.work)


def test_an_origin_recovers_where_no_probe_can_start(sandbox, release_tarball,
                                                     repo):
    """Root runs a copy in a user's home, which its worker cannot enter."""
    need_root()
    home = sandbox.give(sandbox.directory("private", 0o700))
    top = unpack(sandbox, release_tarball, home)
    sandbox.env["PATH"] = f"{top}/bin:{sandbox.env['PATH']}"
    sandbox.configure(deadline="1s", origin_backoff="1s")
    repo.add(Chart())

    repo.fault("*", Stall(600))
    wait_until(lambda: resolve(sandbox, repo.url) and json.loads(
        sandbox.chartfs("status", "--json").stdout)["origins"],
        "the origin to count as hanging", timeout=120)
    repo.heal()
    wait_until(lambda: resolve(sandbox, repo.url)["resolved"],
               "the origin to be asked again", timeout=120)
