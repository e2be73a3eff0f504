"""The manual and the completions keep up with the program."""

import re

import pytest

from support import ROOT, need_program

COMPLETIONS = ROOT / "contrib/completions"
PAGES = sorted(ROOT.glob("docs/*.md")) + [ROOT / "README.md"]


def man(sandbox, name):
    result = sandbox.run(need_program("man"), "--warnings", "--no-hyphenation",
                         "-l", ROOT / "docs/man" / name)
    assert not result.stderr
    return result.stdout


@pytest.mark.parametrize("name", ["chartfs-helm.1", "git-remote-chartfs.1"])
def test_man_pages_render(sandbox, name):
    assert "CHARTFS_CACHE" in man(sandbox, name)


def test_every_command_and_flag_is_in_the_man_page(sandbox):
    page = man(sandbox, "chartfs.1")
    commands = re.findall(r"^  (\w+) +[A-Z]", sandbox.chartfs("--help").stdout,
                          re.M)
    assert len(commands) > 10
    for command in commands:
        flags = re.findall(r"^  (?:-., )?(--[a-z-]+)",
                           sandbox.chartfs(command, "--help").stdout, re.M)
        assert [word for word in [command, *flags] if word not in page] == []


def test_every_config_key_is_documented(sandbox):
    keys = re.findall(r'{ "([a-z-]+)", (?:CONFIG|SOURCE)',
                      (ROOT / "base/config.c").read_text())
    assert len(keys) > 40
    for page in (man(sandbox, "chartfs.conf.5"),
                 (ROOT / "docs/configuration.md").read_text()):
        assert [key for key in keys if key not in page] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)",
                                   page.read_text()):
        target = page.parent / file if file else page
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
            for heading in headings], (file, anchor)


SHELLS = {
    "bash": """. {0}/bash/chartfs; COMP_WORDS=({1})
        COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); _chartfs chartfs
        printf '%s\\n' "${{COMPREPLY[@]}}" """,
    "zsh": """words=({1}); CURRENT=$#words
        _describe() {{ print -l -- ${{(M)${{(P)2}}:#$words[-1]*}} }}
        . {0}/_chartfs""",
    "fish": "source {0}/chartfs.fish; complete -C '{1}'",
}


@pytest.mark.parametrize("shell", SHELLS)
@pytest.mark.parametrize("line, expected", [("chartfs vend", "vendor"),
                                            ("chartfs gc --dr", "--dry-run")])
def test_completions(sandbox, shell, line, expected):
    output = sandbox.run(need_program(shell), "-c",
                         SHELLS[shell].format(COMPLETIONS, line)).stdout
    assert re.findall(r"^[a-z-]+", output, re.M) == [expected]
