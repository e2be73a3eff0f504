"""System calls that Python's os module lacks."""

import contextlib
import ctypes
import fcntl
import os
import socket
import struct

RENAME_NOREPLACE = 1
RENAME_EXCHANGE = 2
FALLOC_KEEP_SIZE = 1
FALLOC_PUNCH_HOLE = 2 | FALLOC_KEEP_SIZE

_AT_FDCWD = -100
_CLONE_NEWNET = 0x40000000
_IFF_UP = 1
_IN_CREATE = 0x100
_IN_OPEN = 0x20
_PR_SET_DUMPABLE = 4
_SIOCSIFFLAGS = 0x8914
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


@contextlib.contextmanager
def own_network():
    """Gives this thread, and what it starts, a network with only loopback."""
    with open("/proc/thread-self/ns/net", "rb") as previous:
        _check(_libc.unshare(_CLONE_NEWNET))
        try:
            with socket.socket() as handle:
                fcntl.ioctl(handle, _SIOCSIFFLAGS,
                            struct.pack("16sH22x", b"lo", _IFF_UP))
            yield
        finally:
            _check(_libc.setns(previous.fileno(), _CLONE_NEWNET))


class _Watcher:
    def __init__(self, paths):
        self._fd = _libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        _check(self._fd)
        self._paths = {}
        for path in paths:
            watch = _libc.inotify_add_watch(self._fd, os.fsencode(path),
                                            self._MASK)
            _check(watch)
            self._paths[watch] = path

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        os.close(self._fd)

    def _events(self):
        """The watched path and the name in it, for each new event."""
        events = b""
        with contextlib.suppress(BlockingIOError):
            while True:
                events += os.read(self._fd, 65536)
        while events:
            watch, _, _, size = struct.unpack_from("iIII", events)
            name, events = events[16:16 + size], events[16 + size:]
            yield self._paths[watch], os.fsdecode(name.rstrip(b"\0"))


class OpenWatcher(_Watcher):
    """Tells which of some files get opened, also beneath a later mount."""

    _MASK = _IN_OPEN

    def take(self):
        """The files that have been opened since the last call."""
        return {path for path, _ in self._events()}


class CreateWatcher(_Watcher):
    """Tells what is created in some directories, but not what is moved in."""

    _MASK = _IN_CREATE

    def take(self):
        """The paths that have been created since the last call."""
        return {path / name for path, name in self._events()}
