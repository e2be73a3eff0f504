"""Which config file is read when none is named."""

import json

import pytest

from support import USER, Chart, as_user, need_root, write_tree

OWN = "home/.config/chartfs/chartfs.conf"
XDG = "xdg/chartfs/chartfs.conf"
SYSTEM = "etc/chartfs/chartfs.conf"


@pytest.fixture
def run(sandbox):
    """Runs a command for which the sandbox's etc/chartfs is /etc/chartfs."""
    need_root()
    del sandbox.env["CHARTFS_CONFIG"]
    script = """mount -t overlay -o lowerdir="$0":/etc overlay /etc &&
        mount --bind "$0/chartfs" /etc/chartfs && exec "$@" """
    sandbox.directory("etc/chartfs")
    return lambda *command, **options: sandbox.run(
        "unshare", "--mount", "sh", "-c", script, sandbox.root / "etc",
        *command, **options)


def test_the_order_of_the_search(sandbox, run):
    def chosen(*flags, **env):
        report = run("chartfs", "status", "--json", *flags, env=env).stdout
        path = json.loads(report)["config"]
        return path and path.removeprefix(str(sandbox.root)).lstrip("/")

    xdg = sandbox.root / "xdg"
    write_tree(sandbox.root, {"chartfs.conf": "", XDG: "",
                              ".config/chartfs/chartfs.conf": ""})
    assert chosen() is None
    write_tree(sandbox.root, {SYSTEM: ""})
    assert chosen() == SYSTEM
    assert chosen(HOME=".") == chosen(HOME="/dev/null") == SYSTEM
    write_tree(sandbox.root, {OWN: ""})
    assert chosen() == chosen(XDG_CONFIG_HOME="xdg") == OWN
    assert chosen(XDG_CONFIG_HOME=xdg) == XDG
    assert chosen(XDG_CONFIG_HOME=sandbox.work) == SYSTEM
    assert chosen(CHARTFS_CONFIG="chartfs.conf") == "chartfs.conf"
    assert chosen("--config", XDG, CHARTFS_CONFIG="chartfs.conf") == XDG
    assert chosen(CHARTFS_CONFIG="") is None
    assert chosen("--config=", CHARTFS_CONFIG="chartfs.conf") is None


def test_a_file_that_cannot_be_read_is_named(sandbox, run):
    def ls(status):
        return run(*as_user(USER), "chartfs", "ls", status=status,
                   env={"CHARTFS_CACHE": sandbox.tmp / "cache"}).stderr

    write_tree(sandbox.root, {SYSTEM: "", OWN: ""})
    own = sandbox.root / OWN
    own.chmod(0o600)
    assert f"cannot read {own}: Permission denied" in ls(1)
    own.unlink()
    own.symlink_to("gone")
    assert f"cannot read {own}: No such file" in ls(1)

    # HOME is often left as root's when a container changes its user.
    sandbox.home.chmod(0o700)
    assert ls(0) == ""
    (sandbox.root / SYSTEM).parent.chmod(0o700)
    assert f"cannot read /{SYSTEM}: Permission denied" in ls(1)


def test_every_program_reads_it(sandbox, repo, mount):
    del sandbox.env["CHARTFS_CONFIG"]
    own = sandbox.root / OWN
    write_tree(sandbox.root, {OWN: "[cache]\noffline = true\n"})
    assert f"{own} is valid" in sandbox.chartfs("doctor", status=None).stdout
    assert f"Config file: {own}\n" in sandbox.chartfs("status").stdout
    mount()
    assert f"Its config file: {own}\n" in sandbox.chartfs(
        "status", "--config=").stdout

    own.write_text("[cache]\nofline = true\n")
    repo.add(Chart())
    for command in (["chartfs-helm", "pull", "demo", "--repo", repo.url],
                    ["git-remote-chartfs", "origin", repo.url]):
        assert f'{own}:2: unknown key "ofline"' in sandbox.run(
            *command, status=None).stderr
