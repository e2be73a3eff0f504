"""Many callers blocked on one path."""

import os
import threading
from pathlib import Path

from .host import wait_until
from .mount import waits_for_mount


class Waiters:
    """Threads that each ask whether path is a directory.

    results holds the answers so far. Leaving the context waits for all.
    """

    def __init__(self, path):
        self.path = path
        self.results = []
        self._threads = []

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for thread in self._threads:
            thread.join()

    def add(self, count):
        """Returns once every caller is blocked on the mount."""
        for _ in range(count):
            thread = threading.Thread(
                target=lambda: self.results.append(os.path.isdir(self.path)))
            thread.start()
            self._threads.append(thread)
        wait_until(self._all_blocked, "the callers to block", timeout=120)

    def _all_blocked(self):
        assert not self.results, f"{self.path} did not make its caller wait"
        return all(waits_for_mount(Path(f"/proc/{thread.native_id}"))
                   for thread in self._threads)
