"""Directory trees as dictionaries."""

import os
from pathlib import Path

import yaml


def to_bytes(content):
    """Bytes as they are, text as UTF-8, and anything else as YAML."""
    if isinstance(content, bytes):
        return content
    if not isinstance(content, str):
        content = yaml.safe_dump(content, sort_keys=False)
    return content.encode()


def write_tree(root, files):
    """Writes {relative path: content} under root, and returns root."""
    for name, content in files.items():
        path = Path(root, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(to_bytes(content))
    return Path(root)


def read_tree(root):
    """{relative path: bytes}; None for a directory, text for a link."""
    tree = {}
    for path in Path(root).iterdir():
        if path.is_symlink():
            tree[path.name] = os.readlink(path)
        elif path.is_dir():
            tree[path.name] = None
            tree.update((f"{path.name}/{name}", content)
                        for name, content in read_tree(path).items())
        else:
            tree[path.name] = path.read_bytes()
    return tree


def error_of(function, *arguments):
    """The errno that a call fails with, or None."""
    try:
        function(*arguments)
    except OSError as error:
        return error.errno
    return None
