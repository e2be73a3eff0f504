"""Transfers that outlast the deadline, crashes, and the worker's bounds."""

import concurrent.futures
import contextlib
import json
import os
import re
import signal
import subprocess
import threading
from pathlib import Path

import pytest

from support import (Chart, Gate, cached, error_of, gets, kustomization,
                     resolve, wait_until, write_tree)
from support.servers import Registry

# A transfer must begin within half of this, on a busy machine too.
DEADLINE = 3


class Slow:
    """Sends the body of chartfs's answer byte by byte, until finish().

    Given seconds, it finishes by itself after that long.
    """

    def __init__(self, seconds=None):
        self._seconds = seconds
        self._finished = threading.Event()

    def __call__(self, exchange):
        if exchange.record.from_helm:
            return False
        answer = exchange.answer

        def answer_slowly(status, body=b"", headers=None):
            answer(status, b"", headers, length=len(body))
            pauses = round(self._seconds / 0.1) if self._seconds else len(body)
            sent = 0
            while sent < pauses and not self._finished.is_set():
                exchange.wfile.write(body[sent:sent + 1])
                exchange.pause(0.1)
                sent += 1
            exchange.wfile.write(body[sent:])
            return True

        exchange.answer = answer_slowly
        try:
            return exchange.server.repository.respond(exchange)
        finally:
            del exchange.answer

    def finish(self):
        self._finished.set()


@pytest.fixture(autouse=True)
def short_deadline(sandbox):
    sandbox.configure(deadline=f"{DEADLINE}s")


def ours(repo, suffix):
    """How many of chartfs's requests were for a path with this suffix."""
    return sum(request.path.endswith(suffix) and not request.from_helm
               for request in repo.requests)


def appears(work, tools, directory, chart, url):
    """Whether a new kustomization on the mount is shown the chart."""
    base = kustomization(work / directory, chart.entry(url))
    (base / "kustomization.yaml").read_bytes()
    path = base / tools.chart_path(chart.name, chart.version) / "Chart.yaml"
    return not error_of(path.stat)


def workers(sandbox):
    """The workers that were started with this sandbox's cache."""
    setting = f"CHARTFS_CACHE={sandbox.cache}\0".encode()
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if ((process / "comm").read_text() == "chartfs-worker\n"
                    and setting in (process / "environ").read_bytes()):
                found.append(int(process.name))
    return found


def pull(sandbox, repo, chart):
    """Starts the stand-in, with a pipe for its output as kustomize gives."""
    return sandbox.spawn(
        "chartfs-helm", "pull", "--repo", repo.url, chart.name, "--version",
        chart.version, "--destination", sandbox.tmp,
        stdout=subprocess.PIPE, stderr=subprocess.STDOUT)


def read_to_the_end(process):
    output, _ = process.popen.communicate(timeout=60)
    assert process.returncode == 0, output


@pytest.mark.parametrize("suffix", ["index.yaml", ".tgz"])
def test_a_mount_keeps_a_transfer_that_outlasts_the_deadline(
        sandbox, repo, mount, tools, suffix):
    chart = repo.add(Chart())
    slow = repo.fault(f"*{suffix}", Slow())
    work = mount()
    assert not appears(work, tools, "first", chart, repo.url)

    slow.finish()
    work.wait_for_log("fetched demo")
    base = kustomization(work / "second", chart.entry(repo.url))
    assert chart.stamp in sandbox.build(base).stdout
    assert [request.path for request in repo.requests] == [
        "/index.yaml", f"/{chart.filename}"]


def test_a_slow_blob_is_kept(sandbox, repo, mount, tools):
    chart, url = Chart(), repo.url.replace("http", "oci")
    sandbox.configure(f"[source {url}]\nplain-http = true\n",
                      deadline=f"{DEADLINE}s")
    layer = {"mediaType": "application/vnd.cncf.helm.chart.content.v1.tar+gzip",
             "digest": f"sha256:{chart.digest}", "size": len(chart.archive)}
    config = layer | {"mediaType": "application/vnd.cncf.helm.config.v1+json"}
    repo.files[f"/v2/demo/blobs/{layer['digest']}"] = chart.archive
    repo.files["/v2/demo/manifests/1.0.0"] = json.dumps({
        "schemaVersion": 2, "config": config, "layers": [layer]}).encode()
    slow = repo.fault("*/blobs/*", Slow())
    work = mount()
    assert not appears(work, tools, "first", chart, url)

    slow.finish()
    work.wait_for_log("fetched demo")
    assert appears(work, tools, "second", chart, url)
    assert repo.count("*/blobs/*") == 1


def test_the_stand_in_leaves_one_worker_to_finish(sandbox, repo):
    chart = repo.add(Chart())
    slow = repo.fault("*.tgz", Slow())
    for process in [pull(sandbox, repo, chart) for _ in range(2)]:
        read_to_the_end(process)
    assert len(workers(sandbox)) == 1

    slow.finish()
    wait_until(lambda: not workers(sandbox), "the worker to end")
    assert ours(repo, ".tgz") == 1
    repo.stop()
    read_to_the_end(pull(sandbox, repo, chart))


def test_a_slow_index_replaces_a_stale_one_through_the_stand_in(sandbox, repo):
    sandbox.configure(deadline=f"{DEADLINE}s", index_ttl="0s")
    repo.add(Chart())
    command = ["chartfs-helm", "pull", "--repo", repo.url, "demo", "--version",
               "1.x", "--destination", sandbox.tmp]
    sandbox.run(*command)
    newer = repo.add(Chart("demo", "1.1.0"))
    slow = repo.fault("/index.yaml", Slow())
    sandbox.run(*command)
    assert not (sandbox.tmp / newer.filename).exists()

    slow.finish()
    wait_until(lambda: not workers(sandbox), "the worker to end")
    repo.stop()
    assert gets(resolve(sandbox, repo.url, version="1.1.0"), newer)


@pytest.mark.parametrize("command", ["fetch", "export"])
def test_commands_wait_while_bytes_arrive(sandbox, repo, command):
    """The second chart waits for the index that the first one downloads."""
    kustomization(sandbox.work, *(repo.add(Chart(name)).entry(repo.url)
                                  for name in ["one", "two"]))
    repo.fault("/index.yaml", Slow(1.5 * DEADLINE))
    target = [sandbox.tmp / "export.tar"] if command == "export" else []
    sandbox.chartfs(command, *target, sandbox.work)
    assert len(cached(sandbox)) == 2
    assert (repo.index_requests, repo.downloads) == (1, 2)


def test_a_credential_helper_has_time_after_a_slow_index(sandbox, repo):
    registry = Registry(sandbox)
    chart = registry.add(Chart())
    repo.add(chart, urls=[f"{registry.url}/demo:1.0.0"])
    write_tree(sandbox.home, {
        ".docker/config.json": '{"credsStore": "test"}',
        "docker-credential-test":
            f"#!/bin/sh\n: > {sandbox.cache}/asked; echo '{{}}'\n"})
    (sandbox.home / "docker-credential-test").chmod(0o755)
    sandbox.env["PATH"] += f":{sandbox.home}"
    sandbox.configure(registry.section, deadline="2s")
    repo.fault("/index.yaml", Slow(2))

    result = sandbox.chartfs(
        "fetch", kustomization(sandbox.work, chart.entry(repo.url)))
    assert "docker-credential-test" not in result.stderr
    assert (sandbox.cache / "asked").exists()


def test_a_trickle_and_a_silence_both_end(sandbox, repo):
    """Neither answer would be complete before the command's timeout."""
    sandbox.configure(deadline="200ms")
    kustomization(sandbox.work, *(repo.add(Chart(name)).entry(repo.url)
                                  for name in ["trickle", "silence"]))

    def fall_silent(exchange):
        exchange.answer(200, exchange.body[:10], length=len(exchange.body))
        exchange.pause(600)

    repo.files["/trickle-1.0.0.tgz"] += bytes(10_000)
    repo.fault("/trickle*", Slow())
    repo.fault("/silence*", fall_silent)
    result = sandbox.chartfs("fetch", sandbox.work, status=1, timeout=60)
    assert "deadline" in result.stderr
    assert not cached(sandbox)


@pytest.mark.concurrent
def test_a_chart_that_crashes_the_worker_fails_alone(sandbox, repo, mount,
                                                     tools):
    sandbox.configure()
    culprit, *neighbours = charts = [
        repo.add(Chart(name)) for name in ["culprit", "one", "two"]]
    work = mount()
    crashes = []

    def crash(exchange):
        while min(ours(repo, chart.filename) for chart in neighbours) <= min(
                len(crashes), 1):
            exchange.pause(0.01)
        crashes.append(work.worker)
        os.kill(crashes[-1], signal.SIGKILL)

    def outlast_two_crashes(exchange):
        while len(crashes) < 2:
            exchange.pause(0.01)

    repo.fault("/culprit*", crash)
    repo.fault("*.tgz", outlast_two_crashes)
    base = kustomization(work / "base",
                         *(chart.entry(repo.url) for chart in charts))
    (base / "kustomization.yaml").read_bytes()
    found = [not error_of((base / tools.chart_path(chart.name, chart.version)
                           / "Chart.yaml").stat) for chart in charts]
    assert found == [False, True, True]
    assert [error["chart"] for error in work.status()["recent_errors"]] == [
        culprit.name]


@pytest.mark.concurrent
def test_a_stalled_origin_takes_few_threads_and_delays_nobody(
        sandbox, new_repo, mount, tools):
    sandbox.configure(deadline="120s")
    charts = [Chart(f"chart{number}") for number in range(60)]
    warm, cold = Chart("warm"), Chart("cold")
    stalled, healthy = new_repo(warm, *charts), new_repo(cold)
    assert gets(resolve(sandbox, stalled.url, warm.name), warm)
    gate = stalled.fault("*.tgz", Gate())
    work = mount()
    base = kustomization(work / "many",
                         *(chart.entry(stalled.url) for chart in charts))
    (base / "kustomization.yaml").read_bytes()
    reader = sandbox.spawn("cat", *(
        base / tools.chart_path(chart.name, chart.version) / "Chart.yaml"
        for chart in charts))
    wait_until(lambda: len(work.status()["flights"]) == len(charts),
               "every fetch to start")

    assert appears(work, tools, "warm", warm, stalled.url)
    assert appears(work, tools, "cold", cold, healthy.url)
    wait_until(lambda: len(os.listdir(f"/proc/{work.worker}/task")) < 40,
               "the waiting fetches to give up their threads", timeout=10)

    gate.open()
    reader.wait()
    assert stalled.downloads == 1 + len(charts)


def clone(sandbox, name):
    sandbox.git(sandbox.work / name)("remote", "add", "origin",
                                     f"https://git.example.com/{name}.git")
    return name


@pytest.mark.concurrent
def test_many_remotes_share_one_unpacking(sandbox, repo, mount, tools):
    sandbox.configure()
    chart = repo.add(Chart(files={"files/large": os.urandom(2_000_000)}))
    clones = [clone(sandbox, str(number)) for number in range(6)]
    gate = repo.fault("*.tgz", Gate())
    work = mount()
    with concurrent.futures.ThreadPoolExecutor(len(clones)) as pool:
        shown = [pool.submit(appears, work, tools, name, chart, repo.url)
                 for name in clones]
        try:
            wait_until(lambda: len(work.status()["flights"]) == len(clones),
                       "a fetch for each remote")
        finally:
            gate.open()
    assert all(future.result() for future in shown)

    # The cached archive, and one scratch file with the archive and its files.
    io = Path(f"/proc/{work.worker}/io").read_text()
    assert int(re.search(r"wchar: (\d+)", io)[1]) < 4 * len(chart.archive)
    assert work.scratch() < 3 * len(chart.archive)


def test_an_unpacked_private_chart_stays_private(sandbox, new_repo, mount,
                                                 tools):
    chart = Chart()
    repo = new_repo(chart, auth=("user", "secret"))
    password = sandbox.root / "password"
    password.write_text("secret")
    sandbox.configure(f"[source {repo.url}]\nusername = user\n"
                      f"password-file = {password}\n"
                      "for = https://git.example.com/insider.git\n")
    insider, outsider = clone(sandbox, "insider"), clone(sandbox, "outsider")
    work = mount()
    assert appears(work, tools, insider, chart, repo.url)
    assert not appears(work, tools, outsider, chart, repo.url)
