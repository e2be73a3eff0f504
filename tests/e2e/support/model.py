"""Seeded random operations, applied to a plain directory and to a mount.

    python3 -m support.model names|data SEED STEPS PLAIN MOUNT

Exits at the first difference, with the steps that led to it. `names` needs
root, since it acts as several users.
"""

import collections
import contextlib
import errno
import mmap
import os
import random
import stat
import sys
from pathlib import Path

from .syscalls import FALLOC_KEEP_SIZE, FALLOC_PUNCH_HOLE, fallocate, renameat2

# uid, gid and further groups. The last two users share group 3000.
USERS = [(0, 0, []), (999, 999, []), (1001, 1001, [3000]), (1002, 3000, [])]
NAMES = ["a", "b", "c", "d e", "é"]
MODES = [0o777, 0o777, 0o755, 0o770, 0o700, 0o666, 0o644, 0o444, 0o300, 0,
         0o1777, 0o2777, 0o2770, 0o4755, 0o6777]
XATTRS = ["user.one", "user.two"]
SLOTS = 4
# Earlier times were set on purpose, and can be compared.
RECENT_NS = 10**18


def summary(info):
    is_directory = stat.S_ISDIR(info.st_mode)
    return (stat.filemode(info.st_mode), info.st_uid, info.st_gid,
            info.st_nlink, None if is_directory else info.st_size,
            info.st_mtime_ns if info.st_mtime_ns < RECENT_NS else "recent")


def snapshot(root):
    """All that can be compared of a tree, with which names are one file."""
    tree, first_names = {}, {}

    def visit(path):
        info = path.lstat()
        name = str(path.relative_to(root))
        content = None
        if stat.S_ISDIR(info.st_mode):
            for child in sorted(path.iterdir()):
                visit(child)
        elif stat.S_ISLNK(info.st_mode):
            content = os.readlink(path)
        elif stat.S_ISREG(info.st_mode):
            content = path.read_bytes()
        xattrs = {key: os.getxattr(path, key, follow_symlinks=False)
                  for key in os.listxattr(path, follow_symlinks=False)}
        tree[name] = (summary(info), content, xattrs,
                      first_names.setdefault(info.st_ino, name))

    visit(Path(root))
    return tree


class Tree:
    """One side of the comparison. Each public method is an operation."""

    def __init__(self, root):
        self.root = os.open(root, os.O_PATH)
        self.files = collections.defaultdict(lambda: -1)

    def open(self, slot, path, flags, mode):
        self.close(slot)
        self.files[slot] = os.open(path, flags | os.O_NONBLOCK, mode)
        if not stat.S_ISREG(os.fstat(self.files[slot]).st_mode):
            self.close(slot)

    def close(self, slot):
        if self.files[slot] >= 0:
            os.close(self.files.pop(slot))

    def write(self, slot, data, offset):
        return os.pwrite(self.files[slot], data, offset)

    def read(self, slot, size, offset):
        return os.pread(self.files[slot], size, offset)

    def map_write(self, slot, data, offset):
        with self._map(slot) as view:
            part = data[:max(0, len(view) - offset)]
            view[offset:offset + len(part)] = part

    def map_read(self, slot, size, offset):
        with self._map(slot) as view:
            return view[offset:offset + size]

    def _map(self, slot):
        size = os.fstat(self.files[slot]).st_size
        if size == 0:
            return contextlib.nullcontext(bytearray())
        return mmap.mmap(self.files[slot], size)

    def copy(self, source, target, size, start, offset):
        return os.copy_file_range(self.files[source], self.files[target],
                                  size, start, offset)

    def allocate(self, slot, mode, offset, size):
        fallocate(self.files[slot], mode, offset, size)

    def ftruncate(self, slot, size):
        os.ftruncate(self.files[slot], size)

    def fsync(self, slot):
        os.fsync(self.files[slot])

    def fchmod(self, slot, mode):
        os.fchmod(self.files[slot], mode)

    def fstat(self, slot):
        return summary(os.fstat(self.files[slot]))

    def stat(self, path, follow):
        return summary(os.stat(path, follow_symlinks=follow))

    def access(self, path, mode):
        return os.access(path, mode, effective_ids=True)

    def list(self, path):
        return sorted((entry.name, entry.is_dir(follow_symlinks=False))
                      for entry in os.scandir(path))

    def utime(self, path, nanoseconds):
        if nanoseconds is None:
            os.utime(path)
        else:
            os.utime(path, ns=(nanoseconds, nanoseconds))

    def listxattr(self, path):
        return sorted(os.listxattr(path))

    rename = staticmethod(renameat2)

    def apply(self, name, arguments):
        """The result, or the errno's name. Other operations are os's own."""
        try:
            return getattr(self, name, getattr(os, name, None))(*arguments)
        except OSError as error:
            return errno.errorcode[error.errno]


@contextlib.contextmanager
def acting_as(uid, gid, groups):
    os.setgroups(groups)
    os.setegid(gid)
    os.seteuid(uid)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(0)


def name_steps(rng, plain):
    """Yields (user, operation, arguments), mostly on names that exist."""
    pick = rng.choice

    def existing():
        path = "."
        while os.path.isdir(f"{plain}/{path}") and path.count("/") < 4:
            names = sorted(os.listdir(f"{plain}/{path}"))
            if not names or (path != "." and rng.random() < 0.4):
                break
            path += f"/{pick(names)}"
        return path

    def fresh():
        return f"{os.path.dirname(old()) or '.'}/{pick(NAMES)}" + pick(
            ["", "", f"/{pick(NAMES)}"])

    def old():
        path = existing()
        return path if path != "." else f"./{pick(NAMES)}"

    def either():
        return pick([old, fresh])()

    def slot():
        return rng.randrange(SLOTS)

    def flags():
        return pick([os.O_RDONLY, os.O_WRONLY, os.O_RDWR, os.O_RDWR]) | pick(
            [0, os.O_CREAT, os.O_CREAT, os.O_CREAT | os.O_EXCL, os.O_APPEND,
             os.O_CREAT | os.O_TRUNC, os.O_NOFOLLOW])

    # Link targets never climb, so no operation can leave its tree.
    operations = [
        (5, "mkdir", lambda: (fresh(), pick(MODES))),
        (8, "open", lambda: (slot(), either(), flags(), pick(MODES))),
        (1, "mkfifo", lambda: (fresh(), pick(MODES))),
        (1, "symlink", lambda: (pick(NAMES), fresh())),
        (2, "link", lambda: (old(), fresh())),
        (5, "rename", lambda: (old(), either(), pick([0, 0, 1, 2]))),
        (4, "unlink", lambda: (old(),)),
        (3, "rmdir", lambda: (old(),)),
        (4, "chmod", lambda: (old(), pick(MODES))),
        (2, "lchown", lambda: (old(), pick([-1, 999, 1001]),
                               pick([-1, 999, 3000]))),
        (1, "truncate", lambda: (old(), rng.randrange(9000))),
        (2, "utime", lambda: (old(), pick([None, rng.randrange(RECENT_NS)]))),
        (2, "setxattr", lambda: (old(), pick(XATTRS), rng.randbytes(5),
                                 rng.randrange(3))),
        (1, "removexattr", lambda: (old(), pick(XATTRS))),
        (1, "getxattr", lambda: (old(), pick(XATTRS))),
        (1, "listxattr", lambda: (old(),)),
        (1, "readlink", lambda: (old(),)),
        (6, "stat", lambda: (either(), pick([False, True]))),
        (2, "access", lambda: (old(), rng.randrange(8))),
        (3, "list", lambda: (os.path.dirname(old()),)),
        (4, "write", lambda: (slot(), rng.randbytes(20), rng.randrange(9000))),
        (3, "read", lambda: (slot(), 100, rng.randrange(9000))),
        (3, "fstat", lambda: (slot(),)),
        (1, "ftruncate", lambda: (slot(), rng.randrange(9000))),
        (1, "fchmod", lambda: (slot(), pick(MODES))),
        (1, "close", lambda: (slot(),)),
    ]
    weights = [weight for weight, _, _ in operations]
    while True:
        [(_, name, arguments)] = rng.choices(operations, weights)
        os.umask(pick([0, 0, 0o022, 0o077]))
        yield pick(USERS), name, arguments()


def data_steps(rng, plain):
    """Like fsx: overlapping I/O of every kind, through two names of a file."""
    pick = rng.choice

    def slot():
        return rng.randrange(2)

    def size():
        return rng.randrange(1, pick([16, 5000, 200_000]))

    def offset():
        return rng.randrange(400_000) & pick([~0, ~4095])

    yield None, "open", (0, "0", os.O_RDWR | os.O_CREAT, 0o644)
    yield None, "link", ("0", "1")
    yield None, "open", (1, "1", os.O_RDWR, 0)
    operations = [
        (5, "write", lambda: (slot(), rng.randbytes(size()), offset())),
        (4, "map_write", lambda: (slot(), rng.randbytes(size()), offset())),
        (6, "read", lambda: (slot(), size(), offset())),
        (4, "map_read", lambda: (slot(), size(), offset())),
        (2, "ftruncate", lambda: (slot(), offset())),
        (2, "allocate", lambda: (
            slot(), pick([0, FALLOC_KEEP_SIZE, FALLOC_PUNCH_HOLE]), offset(),
            size())),
        (2, "copy", lambda: (slot(), slot(), size(), offset(), offset())),
        (2, "fstat", lambda: (slot(),)),
        (2, "open", lambda: (n := slot(), str(n), os.O_RDWR, 0)),
        (0.2, "fsync", lambda: (slot(),)),
    ]
    weights = [weight for weight, _, _ in operations]
    while True:
        [(_, name, arguments)] = rng.choices(operations, weights)
        yield None, name, arguments()


def brief(value):
    if isinstance(value, bytes) and len(value) > 24:
        return f"<{len(value)} bytes, {value[:8].hex()}...>"
    return repr(value)


def compare(steps, count, plain, mount):
    """Returns how many steps succeeded, or exits at a difference."""
    trees = Tree(plain), Tree(mount)
    history = collections.deque(maxlen=40)
    succeeded = 0
    for number, (user, name, arguments) in zip(range(count), steps):
        results = []
        for tree in trees:
            os.fchdir(tree.root)
            with acting_as(*user) if user else contextlib.nullcontext():
                results.append(tree.apply(name, arguments))
        history.append(f"{number}: {user or ''} {name}"
                       f"({', '.join(map(brief, arguments))})"
                       f" = {brief(results[0])}")
        if results[0] != results[1]:
            sys.exit("\n".join([*history, f"mount: {brief(results[1])}"]))
        succeeded += results[0] not in errno.errorcode.values()
    return succeeded


def main(kind, seed, count, plain, mount):
    generate = {"names": name_steps, "data": data_steps}[kind]
    steps = generate(random.Random(int(seed)), plain)
    print(compare(steps, int(count), plain, mount))


if __name__ == "__main__":
    main(*sys.argv[1:])
