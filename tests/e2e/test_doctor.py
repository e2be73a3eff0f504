"""`chartfs doctor`. Other tests' mounts are in view, so its status varies."""

import json
import re
import shutil

import pytest

from support import (USER, as_user, need_fuse, need_program, need_root,
                     need_user_namespaces, write_tree)


def diagnose(sandbox, check, *arguments, prefix=(), **options):
    """The findings of one check, as {message: (status, fix)}."""
    result = sandbox.run(*prefix, "chartfs", "doctor", "--json", *arguments,
                         status=None, **options)
    report = json.loads(result.stdout)
    statuses = {finding["status"] for finding in report["findings"]}

    assert result.returncode == ("error" in statuses)
    assert (report["status"] == "error") == ("error" in statuses)
    for finding in report["findings"]:
        assert (finding["status"] == "ok") == (finding["fix"] is None)
    return {finding["message"]: (finding["status"], finding["fix"])
            for finding in report["findings"] if finding["check"] == check}


def assert_finds(findings, status, message, fix=""):
    [found] = [findings[text] for text in findings if message in text]
    assert found[0] == status and fix in (found[1] or "")


def after(script):
    """A prefix that runs script first, as root of private namespaces."""
    need_user_namespaces()
    return ["unshare", "--map-root-user", "--mount", "sh", "-ec",
            f'{script}; exec "$@"', "sh"]


def test_a_sound_machine(sandbox):
    need_fuse()
    for check in ["fuse", "privileges", "config", "cache"]:
        assert list(diagnose(sandbox, check).values()) == [("ok", None)]


def test_the_table_ends_with_the_fixes(sandbox):
    sandbox.configure(offline=True)
    table = sandbox.chartfs("doctor", status=None).stdout
    assert re.search(r"^config +warning +offline", table, re.M)
    assert re.search(r'^To fix:$.*^  config: remove "offline"', table,
                     re.M | re.S)


def test_no_fuse_device(sandbox):
    findings = diagnose(sandbox, "fuse",
                        prefix=after("mount -t tmpfs tmpfs /dev"))
    assert_finds(findings, "error", "No such file", "modprobe fuse")
    assert_finds(findings, "error", "/dev/fuse", "chartfs-helm")


@pytest.mark.parametrize("flags, message", [
    (["--no-new-privs"], "no_new_privs"),
    (["--bounding-set=-sys_admin"], "CAP_SYS_ADMIN"),
])
def test_a_confined_user_cannot_mount(sandbox, flags, message):
    findings = diagnose(sandbox, "privileges", prefix=[*as_user(), *flags])
    assert_finds(findings, "error", message, "chartfs run")


@pytest.mark.parametrize("program", ["chartfs-helm", "chartfs"])
def test_the_stand_in_needs_no_mount(sandbox, tmp_path, program):
    (tmp_path / "helm").symlink_to(
        shutil.which(program, path=sandbox.env["PATH"]))
    for check in "fuse", "privileges":
        findings = diagnose(
            sandbox, check, env={"PATH": f"{tmp_path}:{sandbox.env['PATH']}"},
            prefix=[*after("mount -t tmpfs tmpfs /dev"), "setpriv",
                    "--bounding-set=-sys_admin"])
        assert_finds(findings, "ok", "not needed, as helm is the stand-in")


@pytest.mark.parametrize("abi, status, message", [
    (1, "warning", "can write outside"),
    (2, "warning", "can truncate files"),
    (3, "ok", "confines the worker"),
])
def test_each_version_of_landlock(sandbox, abi, status, message):
    # LeakSanitizer does not work under a tracer.
    options = sandbox.env["ASAN_OPTIONS"] + ":detect_leaks=0"
    findings = diagnose(
        sandbox, "sandbox", env={"ASAN_OPTIONS": options},
        prefix=[need_program("strace"), "--trace=landlock_create_ruleset",
                f"--inject=landlock_create_ruleset:retval={abi}"])
    assert_finds(findings, status, message)


def test_a_user_needs_a_setuid_fusermount(sandbox, tmp_path):
    assert_finds(diagnose(sandbox, "privileges", user=USER), "ok",
                 "fusermount3")

    (write_tree(tmp_path, {"fusermount3": ""}) / "fusermount3").chmod(0o755)
    findings = diagnose(sandbox, "privileges", user=USER,
                        env={"PATH": f"{tmp_path}:{sandbox.env['PATH']}"})
    assert_finds(findings, "error", "not setuid", "fuse3")


def test_no_user_namespaces(sandbox):
    findings = diagnose(sandbox, "namespaces", prefix=after(
        "echo 0 >/proc/sys/user/max_user_namespaces"))
    assert_finds(findings, "warning", "chartfs run", "max_user_namespaces")


def test_a_broken_configuration(sandbox):
    path = sandbox.configure("[cache]\nmax-size = lots\n")
    assert_finds(diagnose(sandbox, "config"), "error", f"{path}:2",
                 "chartfs.conf")


def test_a_risky_configuration(sandbox, tmp_path):
    secret = write_tree(tmp_path, {"secret": "hunter2"}) / "secret"
    sandbox.configure("[source https://charts.example.com]\ninsecure = true\n"
                      f"username = u\npassword-file = {secret}\n")
    findings = diagnose(sandbox, "config")
    assert_finds(findings, "warning", "not verified", "ca-file")
    assert_finds(findings, "warning", "every user may read", "chmod o-r")
    assert "hunter2" not in str(findings)

    secret.chmod(0o600)
    assert "every user" not in str(diagnose(sandbox, "config"))


def test_a_cache_of_another_user(sandbox):
    need_root()
    sandbox.directory("cache")
    assert_finds(diagnose(sandbox, "cache", user=USER), "error",
                 "Permission denied", "--cache")


def test_a_cache_of_a_later_release(sandbox):
    write_tree(sandbox.cache, {"format": "chartfs cache 999\n"})
    assert_finds(diagnose(sandbox, "cache"), "error", "999", "upgrade")


def test_a_small_disk(sandbox, tmp_path):
    findings = diagnose(sandbox, "cache", "--cache", tmp_path, prefix=after(
        f"mount -t tmpfs -o size=1m tmpfs {tmp_path}"))
    assert_finds(findings, "warning", "has only", "chartfs gc")


def test_a_cache_under_a_mount(sandbox, mount):
    findings = diagnose(sandbox, "cache", "--cache", mount() / "cache")
    assert_finds(findings, "error", "under a chartfs mount", "outside")


def test_a_stale_mount_and_its_fix(sandbox, mount):
    path = sandbox.directory("it's here")
    mounted = mount(path)
    assert_finds(diagnose(sandbox, "mounts"), "ok", f"{path} answers")

    mounted.kill()
    status, fix = diagnose(sandbox, "mounts")[
        f"{path} is mounted, but its server is gone"]
    assert status == "error"

    sandbox.run("sh", "-c", re.search('"(.*)"', fix)[1])
    assert str(path) not in str(list(diagnose(sandbox, "mounts")))
