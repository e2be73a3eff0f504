"""What FUSE costs git, beside other passthrough filesystems."""

import collections
import os
import time
from statistics import median

from support import Sandbox, is_mounted, need_program, wait_until

from measure import Ratio, Result, median_of, timed, turns

CLONE = """git init -q clone; cd clone; git fetch -q "$1" main
git checkout -q --force FETCH_HEAD"""
RENDER = """cd clone; git checkout -q --force FETCH_HEAD; git clean -qffdx
find . -name .git -prune -o -size +1G -print"""
REMOVE = "rm -rf clone"

# Each operation's title, and the most it may cost as a multiple of plain, with
# and without --exclusive.
GOALS = {RENDER: ("Checkout, clean and walk", 1.3, 2),
         CLONE: ("Clone", 2, None), REMOVE: ("`rm -rf`", 2, None)}
PEERS = ["fuse-overlayfs", "bindfs"]


def mount_peer(box, program, *arguments):
    path = box.directory(program)
    box.spawn(need_program(program), "-f", *arguments, path)
    wait_until(lambda: is_mounted(path), f"{program} to mount")
    return path


class Race:
    """The same directory, plain and under each filesystem."""

    def __init__(self, box, files):
        self.box = box
        self.source = box.git(box.directory("source"))
        self.source.commit({
            f"team{n // 1000}/app{n // 10}/file{n}.yaml": f"key: {n}\n" * 100
            for n in range(files)})
        self.source("gc", "-q")
        self.mounts = {
            "exclusive": box.mount(box.directory("exclusive"), "--exclusive"),
            "shared": box.mount(box.directory("shared"))}
        layers = ",".join(f"{name}dir={box.directory(f'layer-{name}')}"
                          for name in ["lower", "upper", "work"])
        self.roots = {
            "plain": box.directory("plain"), **self.mounts,
            "fuse-overlayfs": mount_peer(box, "fuse-overlayfs", "-o", layers),
            "bindfs": mount_peer(box, "bindfs", box.directory("bound"))}
        self.seconds = collections.defaultdict(list)
        self.requests = collections.defaultdict(list)

    def run(self, name, script):
        self.box.run("sh", "-ec", script, "sh", self.source.url,
                     cwd=self.roots[name], timeout=1800)

    def measure(self, name, script):
        mount = self.mounts.get(name)
        before = mount and mount.requests()
        self.seconds[name, script].append(timed(self.run, name, script))
        if mount:
            self.requests[name, script].append(mount.requests() - before)

    def one_round(self, order):
        for name in order:
            os.sync()
            self.measure(name, CLONE)
        # git rereads files as young as its index, until it next writes that.
        time.sleep(1.1)
        for name in order:
            self.run(name, RENDER)
        os.sync()
        for name in turns(order, 3):
            self.measure(name, RENDER)
        for name in order:
            self.measure(name, REMOVE)

    def results(self, script, files):
        title, limit, shared_limit = GOALS[script]

        def ratio(name, other="plain"):
            return Ratio(self.seconds[name, script],
                         self.seconds[other, script])

        def ours(name):
            return (f"{median_of(self.seconds[name, script])}, {ratio(name)}, "
                    f"{median(self.requests[name, script]):,.0f} FUSE requests")

        work = f"{title}, {files:,} files"
        yield Result(work, ours("exclusive"),
                     f"plain {median_of(self.seconds['plain', script])}",
                     f"at most {limit}x", ratio("exclusive").median <= limit)
        for peer in PEERS:
            lead = ratio(peer, "exclusive")
            yield Result(f"... against {peer}", f"{lead} faster",
                         f"{peer} {ratio(peer)}", "ahead by more than the spread",
                         lead.low > 1)
        yield Result("... without `--exclusive`", ours("shared"), "",
                     f"at most {shared_limit}x" if shared_limit else "",
                     shared_limit and ratio("shared").median <= shared_limit)


def race(files, rounds):
    with Sandbox() as box:
        contest = Race(box, files)
        names = list(contest.roots)
        for number in range(rounds):
            contest.one_round(names[number:] + names[:number])
        for script in GOALS:
            yield from contest.results(script, files)


def git_small(options):
    """Files of 1 KB, 10 to a directory. A clone is init, fetch and checkout;
    the walk stats every file, as Argo CD's does. Median of 5 clones and
    removals, and of 15 warm runs. Peers have their default options."""
    return race(options.scaled(5000), options.scaled(5))


def git_large(options):
    """The same, with one clone and removal, and the median of 3 warm runs."""
    return race(options.scaled(50_000), 1)
