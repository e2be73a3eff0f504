"""The production mark gives a test what it promises."""

import errno
import os

import pytest

from support import (USER, Chart, error_of, kustomization, need_root,
                     privileged)


@pytest.mark.production
def test_who_does_what(sandbox, repo, mount):
    need_root()
    chart = repo.add(Chart())
    work = mount()
    base = kustomization(work / "base", chart.entry(repo.url))
    assert repo.url.startswith("https://")
    assert chart.stamp in sandbox.build(base).stdout
    assert not any(request.from_helm for request in repo.requests)

    assert sandbox.run("id", "-u").stdout == f"{USER}\n"
    assert work.path.stat().st_uid == base.stat().st_uid == USER
    with privileged():
        (work / "private").touch(0o600)
        assert sandbox.cache.stat().st_uid == 0
        assert sandbox.blind != os.path.samefile(
            f"/proc/{work.server}/ns/pid", "/proc/self/ns/pid")
    assert error_of(open, work / "private") == errno.EACCES
    assert work.status()["counters"]["fuse_requests"] > 0
