"""System calls that Python's os module lacks."""

import ctypes
import os

RENAME_NOREPLACE = 1
RENAME_EXCHANGE = 2
FALLOC_KEEP_SIZE = 1
FALLOC_PUNCH_HOLE = 2 | FALLOC_KEEP_SIZE

_AT_FDCWD = -100
_PR_SET_DUMPABLE = 4
_libc = ctypes.CDLL(None, use_errno=True)


def _check(result):
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))


def renameat2(old, new, flags):
    _check(_libc.renameat2(_AT_FDCWD, os.fsencode(old),
                           _AT_FDCWD, os.fsencode(new), flags))


def set_filesystem_ids(uid, gid):
    """Sets the calling thread's fsuid and fsgid, and returns the old pair."""
    previous = _libc.setfsuid(uid), _libc.setfsgid(gid)
    # The change would otherwise close this process's /proc folder for good.
    _check(_libc.prctl(_PR_SET_DUMPABLE, ctypes.c_ulong(1)))
    return previous


def fallocate(fd, mode, offset, length):
    _check(_libc.fallocate64(fd, mode, ctypes.c_int64(offset),
                             ctypes.c_int64(length)))
