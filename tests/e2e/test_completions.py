"""Presses Tab in bash, zsh and fish."""

import os
import pty
import re
import select

import pytest

from support import (ROOT, Chart, Repository, kustomization, need_program,
                     write_tree)

SCRIPTS = ROOT / "contrib/completions"
SET_UP = {
    "bash": (["--norc", "-i"], f"set -o emacs; . {SCRIPTS}/bash/chartfs"),
    "zsh": (["-f", "-i"], f"bindkey -e; fpath=({SCRIPTS} $fpath); "
                          "autoload compinit; compinit -uD"),
}


@pytest.fixture(scope="module")
def cases(module_sandbox):
    """Each line, and its last word once that is completed."""
    box = module_sandbox
    with Repository(Chart("redis", "19.0.1")) as repo:
        kustomization(box.work, Chart("redis", "19.0.1").entry(repo.url))
        box.chartfs("fetch", box.work, "--cache", box.home / "cache")
    write_tree(box.root, {"prod/file": "", "prod.conf": "", "my.conf": ""})
    box.mount(box.directory("covered"), "--cache", box.home / "cache")

    cached = "chartfs evict --cache ~/cache"
    return {
        "chartfs vend": "vendor",
        "chartfs help unm": "unmount",
        "chartfs gc --dr": "--dry-run",
        "chartfs mount --log-level wa": "warning",
        "chartfs mount --log-format=j": "--log-format=json",
        "chartfs mount -o ro,noe": "ro,noexec",
        "chartfs mount pro": "prod",
        "chartfs ls --config=my": "--config=my.conf",
        "chartfs import my": "my.conf",
        "chartfs gc my": "my",
        "chartfs umount co": "covered",
        "chartfs run --stand-in -- git-remote-chartf": "git-remote-chartfs",
        "chartfs run cat my": "my.conf",
        "chartfs evict red": "red",
        f"{cached} red": "redis",
        f"{cached} redis@": "redis@19.0.1",
        f"{cached} http://127.": repo.url,
    }


def complete_on_a_terminal(box, shell, lines):
    """Completes each line, and then turns it into a command that prints it."""
    flags, set_up = SET_UP[shell]
    terminal, line_side = pty.openpty()
    box.spawn("setsid", "--wait", "--ctty", need_program(shell), *flags,
              env={"TERM": "vt100"}, stdin=line_side, stdout=line_side,
              stderr=line_side)
    os.close(line_side)

    def enter(keys):
        os.write(terminal, f"{keys}\n".encode())
        output = b""
        while not (match := re.search(rb"<2:([^>]*)>\r\n.*ready", output, re.S)):
            assert select.select([terminal], [], [], 120)[0], output
            output += os.read(terminal, 4096)
        return match[1].decode()

    try:
        enter(f"{set_up}; PS1=re'ady '; "
              'last() { echo "<$((1 + 1)):${@: -1}>"; }; last x')
        return [enter(f"{line}\t\x01last ") for line in lines]
    finally:
        os.close(terminal)


def complete_in_fish(box, lines):
    script = f"""source {SCRIPTS}/chartfs.fish
        for line in $argv
            echo (complete -C $line | string replace -r '\\t.*' '')
        end"""
    output = box.run(need_program("fish"), "-c", script, *lines).stdout
    return [choices or line.split()[-1]
            for line, choices in zip(lines, output.splitlines())]


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_completions(module_sandbox, cases, shell):
    words = (complete_in_fish(module_sandbox, cases) if shell == "fish" else
             complete_on_a_terminal(module_sandbox, shell, cases))
    assert dict(zip(cases, [word.rstrip("/") for word in words])) == cases
    assert not module_sandbox.cache.exists()
