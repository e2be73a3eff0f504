"""Random and heavy workloads, with a plain directory as the oracle."""

import sys
from pathlib import Path

import pytest

from support import need_program, need_root
from support.model import snapshot

# Of stress-ng's filesystem stressors, those that stay inside --temp-path.
STRESSORS = [
    "access", "chdir", "chmod", "chown", "copy-file", "dentry", "dir",
    "dirdeep", "dirmany", "fallocate", "fcntl", "filename", "flock", "fpunch",
    "hdd", "link", "locka", "lockf", "lockofd", "mknod", "rename",
    "symlink", "touch", "utime", "xattr",
]
STRESS_SIZES = [
    "--copy-file-bytes=128m", "--fallocate-bytes=4m", "--hdd-bytes=4m",
    "--chdir-dirs=64", "--dentries=256", "--dir-dirs=256",
    "--dirdeep-inodes=500",
]


def start_model(sandbox, kind, seed, steps, plain, mounted):
    for path in plain, mounted:
        path.mkdir()
        path.chmod(0o777)
    return sandbox.spawn(sys.executable, "-B", "-m", "support.model", kind,
                         seed, steps, plain, mounted,
                         cwd=Path(__file__).parent)


def check_models(sandbox, mode, kind, seeds, steps):
    """Runs the seeds at once; the mount and its backing must end as plain."""
    plain = sandbox.directory("plain")
    work = sandbox.mount(sandbox.work, *mode)
    runs = [start_model(sandbox, kind, seed, steps, plain / str(seed),
                        work / str(seed)) for seed in seeds]
    for run in runs:
        succeeded = int(run.wait(timeout=3600).stdout)
        assert succeeded > steps // 5, "the steps have become too easy to fail"

    expected = snapshot(plain)
    assert snapshot(work.path) == expected
    work.stop()
    assert snapshot(work.path) == expected


@pytest.mark.concurrent
def test_operations_of_several_users(sandbox, each_mode):
    need_root()
    check_models(sandbox, each_mode, "names", range(3), 2500)


@pytest.mark.concurrent
def test_file_data(sandbox, each_mode):
    check_models(sandbox, each_mode, "data", range(2), 1500)


@pytest.mark.soak
@pytest.mark.parametrize("kind", ["names", "data"])
def test_long_model_run(sandbox, each_mode, kind):
    need_root()
    check_models(sandbox, each_mode, kind, range(100, 110), 20_000)


def check_stressors(sandbox, mode, *schedule):
    work = sandbox.mount(sandbox.work, *mode)
    serving = work.pids
    run = sandbox.run(need_program("stress-ng"), "--verify", *schedule,
                      *STRESS_SIZES, "--temp-path", work.path, timeout=3600)
    assert "successful run completed" in run.stdout + run.stderr
    assert set(serving) <= set(work.pids), "the filesystem was restarted"
    assert not list(work.path.iterdir())


@pytest.mark.concurrent
def test_stress_ng(sandbox, each_mode):
    check_stressors(sandbox, each_mode, "--timeout=2",
                    *(f"--{name}=1" for name in STRESSORS))


@pytest.mark.soak
@pytest.mark.parametrize("name", STRESSORS)
def test_long_stress_ng(sandbox, each_mode, name):
    check_stressors(sandbox, each_mode, "--timeout=10", f"--{name}=4")
