"""The README's example does what it shows."""

import re
import threading

from support import ROOT, Chart, need_fuse, overlays, wait_until


def transcripts():
    """For each console block, its commands and the lines that they print."""
    for block in re.findall(r"^```console\n(.*?)^```",
                            (ROOT / "README.md").read_text(), re.M | re.S):
        lines = block.splitlines()
        yield ("\n".join(line[2:] for line in lines if line.startswith("$ ")),
               [line for line in lines if not line.startswith("$ ")])


def pattern(shown, repo):
    """Any text may stand for "...", and columns may have other widths."""
    words = shown.replace("https://charts.example.com", repo.url).split()
    return " +".join(".*" if word == "..." else re.escape(word)
                     for word in words)


def test_the_example(sandbox, repo, tools):
    need_fuse()
    chart = repo.add(Chart("redis", "21.2.0"))
    overlays(sandbox.work, 4, chart.entry(repo.url))
    git = sandbox.git()
    git.commit()
    (plain, [error]), (cached, listing) = transcripts()

    unpacked = sandbox.work / "base" / tools.chart_path("redis", "21.2.0")
    first = threading.Lock()

    def collide(exchange):
        """Holds the other downloads until the first has been unpacked."""
        wait_until(lambda: repo.downloads > 1, "a second build to pull", 120)
        if not first.acquire(blocking=False):
            wait_until(unpacked.exists, "the first build to unpack", 120)

    repo.fault("*.tgz", collide)
    failed = sandbox.run("sh", "-ec", plain, cwd=sandbox.work, status=123)
    assert re.search(pattern(error, repo), failed.stderr)

    repo.heal()
    git("clean", "-fd")
    repo.requests.clear()
    result = sandbox.run("sh", "-ec", cached, cwd=sandbox.work)
    assert re.fullmatch("".join(pattern(line, repo) + "\n" for line in listing),
                        result.stdout)
    assert not result.stderr and repo.downloads == 1
    assert git("status", "--porcelain", "--ignored") == ""

    repo.stop()
    sandbox.run("sh", "-ec", cached, cwd=sandbox.work)
