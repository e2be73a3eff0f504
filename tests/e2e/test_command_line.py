"""What a new user types: other spellings, mistakes, and no path at all."""

import pytest

from support import Chart, is_mounted, kustomization, need_fuse, wait_until


def test_help_and_version(chartfs):
    assert chartfs("help").stdout == chartfs("--help").stdout
    assert chartfs("help", "umount").stdout == chartfs("unmount", "-h").stdout
    assert chartfs("version").stdout == chartfs("--version").stdout
    assert chartfs("version").stdout.startswith("chartfs 0.")


@pytest.mark.parametrize("line, message", [
    ("moutn", 'unknown command "moutn" (did you mean "mount"?)'),
    ("help stat", 'unknown command "stat" (did you mean "status"?)'),
    ("list", 'unknown command "list" (did you mean "ls"?)'),
    ("template", 'unknown command "template"; see "chartfs --help"'),
    ("--json ls", "expected a command before --json"),
    ("gc --dryrun", "unknown option --dryrun (did you mean --dry-run?)"),
    ("ls -json", "unknown option -json (did you mean --json?)"),
    ("ls --cahce=x", "unknown option --cahce=x (did you mean --cache?)"),
    ("ls --force", 'unknown option --force; see "chartfs ls --help"'),
    ("ls --cache", "missing argument for --cache"),
    ("mount --catalog", "expected DIR"),
    ("evict", "expected either WHAT... or --all"),
])
def test_a_mistake_gets_one_line(chartfs, line, message):
    result = chartfs(*line.split(), status=2)
    assert message in result.stderr and result.stderr.count("\n") == 1
    assert not result.stdout


def test_paths_default_to_the_current_directory(sandbox, chartfs, repo):
    need_fuse()
    kustomization(sandbox.work, repo.add(Chart()).entry(repo.url))
    assert repo.url in chartfs("doctor", "--online", cwd=sandbox.work).stdout

    chartfs("mount", "--log-file", sandbox.root / "log", cwd=sandbox.work)
    assert is_mounted(sandbox.work)
    assert not chartfs("umount", cwd=sandbox.work).stderr
    wait_until(lambda: not is_mounted(sandbox.work), "the mount to end")


def test_a_likely_slip_is_pointed_out(sandbox, chartfs):
    need_fuse()
    assert 'put "sh -c" before' in chartfs("run", "ls -l", cwd=sandbox.work,
                                           status=127).stderr
    assert "wrok did not exist" in chartfs("mount", "--log-file", "log",
                                           "wrok").stderr
    chartfs("unmount", "wrok")


def test_what_is_not_cached_gets_a_suggestion(sandbox, chartfs, repo):
    charts = [repo.add(Chart(name, "19.0.1")) for name in ["redis", "nginx"]]
    kustomization(sandbox.work, *[chart.entry(repo.url) for chart in charts])
    chartfs("fetch", sandbox.work)

    for command in "ls", "refresh", "evict":
        result = chartfs(command, "redsi", "redis@19.0.2", "kafka", "nginx",
                         "https://user:secret@example.com")
        assert [line.split(": ", 2)[2]
                for line in result.stderr.splitlines()] == [
            'redsi is not in the cache; did you mean "redis"?',
            'redis@19.0.2 is not in the cache; did you mean "redis@19.0.1"?',
            "kafka is not in the cache",
            "https://example.com is not in the cache"]
        assert "nginx" in result.stdout and "redis" not in result.stdout
