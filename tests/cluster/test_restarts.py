"""Every process of the driver or of the sidecar is killed at once."""

import os
import signal
import time

import pytest

from harness.argocd import SERVER
from harness.cluster import eventually, send
from harness.origins import url_of
from harness.setups import with_driver, with_sidecar
from support import error_of, kustomization, wait_until

FILES = 4000


@pytest.fixture(scope="module")
def large(origins):
    """A repository that is slow to check out: its URL and its work tree."""
    url, git = origins.new_git("large")
    kustomization(git.path / "base",
                  origins.charts["base"].entry(url_of(origins.public)))
    git.commit()
    return url, git


@pytest.fixture(params=["driver", "sidecar"])
def host(request, argocd, origins):
    """The pod that serves the repo-server's mount."""
    if request.param == "sidecar":
        return with_sidecar(argocd, origins)
    pod = request.getfixturevalue("driver").update()
    with_driver(argocd, origins)
    return pod


def kill_and_await_the_mount(host, mount, after_the_kill=lambda: None):
    """Returns the seconds from the container's restart to a working mount."""
    restarts = host.container("chartfs")["restartCount"]
    host.processes("chartfs").kill()
    after_the_kill()

    # os.path.ismount() would resolve the link to the container's root.
    wait_until(lambda: not error_of(os.statvfs, mount)
               and mount.stat().st_dev != mount.parent.stat().st_dev,
               "the mount", timeout=300)
    back = time.time()
    eventually(lambda: host.container("chartfs")["restartCount"] > restarts,
               "kubelet to report the restart")
    return back - eventually(lambda: host.started_at("chartfs"), "its start")


def test_the_mount_comes_back(argocd, origins, large, host):
    url, git = large
    client = argocd.client()
    server = argocd.server.processes(SERVER)
    mount = server.path("/chartfs/tmp")

    def check(commit, seconds):
        print(f"the mount was back {seconds:.1f} s after the restart")
        assert seconds < 10
        origins.forget_requests()
        [item] = client.render(url, "base", commit)
        assert item["data"]["chart"] == origins.charts["base"].stamp
        assert origins.downloads(by_helm=True) == []
        assert argocd.server.container(SERVER)["restartCount"] == 0

    first = git("rev-parse", "HEAD")
    client.render(url, "base", first)
    check(first, kill_and_await_the_mount(host, mount))

    # This time git is held in the middle of a checkout.
    second = git.commit({f"{host.name}/{n}": "" for n in range(FILES)})
    [clone] = mount.glob("_argocd-repo/*")
    render = client.start_render(url, "base", second)
    wait_until((clone / host.name).exists, "the checkout", timeout=300)
    gits = server.pids("git")
    send(gits, signal.SIGSTOP)
    assert (clone / ".git/index.lock").exists()

    seconds = kill_and_await_the_mount(host, mount,
                                       lambda: send(gits, signal.SIGCONT))
    render.wait(status=None)
    check(second, seconds)
    git("reset", "--hard", first)
