"""The manual keeps up with the program."""

import re

import pytest

from support import ROOT, need_program

PAGES = sorted(ROOT.glob("docs/*.md")) + [ROOT / "README.md"]


def man(sandbox, name):
    result = sandbox.run(need_program("man"), "--warnings", "--no-hyphenation",
                         "-l", ROOT / "docs/man" / name)
    assert not result.stderr
    return result.stdout


@pytest.mark.parametrize("name", ["chartfs-helm.1", "git-remote-chartfs.1"])
def test_man_pages_render(sandbox, name):
    assert "CHARTFS_CACHE" in man(sandbox, name)


def man_entries(name):
    """Yields the section, the depth and the tag of each entry of a page."""
    lines = (ROOT / "docs/man" / name).read_text().splitlines()
    section, depth = None, 0
    for previous, line in zip([""] + lines, lines):
        depth += {".RS": 1, ".RE": -1}.get(line, 0)
        if line.startswith((".SH", ".SS")):
            section = line[4:].strip('"')
        elif previous == ".TP":
            yield section, depth, re.sub(r'^\.[BIR]+ |\\f[BIP]|[\\"]', "", line)


def flags_in(text):
    return set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", text))


def test_the_man_page_has_each_command_with_its_flags(sandbox):
    man(sandbox, "chartfs.1")
    documented, common = {}, set()
    for section, depth, tag in man_entries("chartfs.1"):
        if section == "OPTIONS":
            common |= flags_in(tag)
        elif section == "COMMANDS":
            if depth == 0:
                command = tag.split()[0]
            documented.setdefault(command, set()).update(flags_in(tag))

    actual = {}
    for command in re.findall(r"^  (\w+) +[A-Z]",
                              sandbox.chartfs("--help").stdout, re.M):
        actual[command] = flags_in(" ".join(re.findall(
            r"^  ((?:-., )?--[a-z-]+)",
            sandbox.chartfs(command, "--help").stdout, re.M)))
    assert len(actual) > 10
    assert common <= set.union(*actual.values())
    assert documented == {command: flags - common
                          for command, flags in actual.items()}


def config_keys():
    """Each key that base/config.c accepts, paired with its section."""
    sections = {"cache": "cache", "limit": "limits", "source": "source",
                "credential": "credentials", "caller": "callers"}
    keys = {(sections[name], key) for name, table in re.findall(
                r"(\w+)_settings\[\] = {(.*?)^};",
                (ROOT / "base/config.c").read_text(), re.M | re.S)
            for key in re.findall(r'{ "([a-z-]+)", (?:CONFIG|SOURCE)', table)}
    assert len(keys) > 40
    return keys


def test_the_man_page_has_each_config_key_in_its_section(sandbox):
    man(sandbox, "chartfs.conf.5")
    assert config_keys() == {
        (re.search(r"\w+", section)[0], key)
        for section, _, tag in man_entries("chartfs.conf.5")
        for key in tag.split(" (")[0].split(", ")}


def test_the_manual_has_each_config_key_in_its_section():
    page = (ROOT / "docs/configuration.md").read_text()
    assert config_keys() == {
        (re.search(r"\w+", section)[0].lower(), key)
        for section in page.split("\n## ")[1:]
        for cell in re.findall(r"^\| (`.*?) \|", section, re.M)
        for key in re.findall(r"`([a-z-]+)`", cell)}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)",
                                   page.read_text()):
        target = page.parent / file if file else page
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
            for heading in headings], (file, anchor)


def test_the_architecture_names_real_files():
    """A later name in a table's cell may leave out the first one's folders."""
    sources = [f"/{path.relative_to(ROOT)}"
               for top in ("base", "cli", "compat", "fetch", "fs", "index")
               for path in (ROOT / top).rglob("*.[ch]")]
    names = re.findall(r"`([a-z_/]+\.[ch])`",
                       (ROOT / "docs/architecture.md").read_text())
    assert len(names) > 30
    assert [name for name in names
            if not any(path.endswith(f"/{name}") for path in sources)] == []
