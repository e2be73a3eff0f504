"""Helm repositories as they really are."""

import gzip
import json
import tarfile

import pytest
import yaml

from support import (Chart, Redirect, Status, assert_secret_is_kept, gets,
                     kustomization, read_tree, resolve, tar_entry, tarball)


@pytest.fixture
def chart(repo):
    return repo.add(Chart())


def with_index(repo, *entries, dump=yaml.safe_dump):
    repo.files["/index.yaml"] = dump({
        "apiVersion": "v1", "entries": {"demo": list(entries)}}).encode()


def listed(chart, *urls, **fields):
    return {**chart.metadata, "digest": chart.digest,
            "urls": list(urls or [chart.filename]), **fields}


def test_a_json_index(sandbox, repo, chart):
    with_index(repo, listed(chart, description="\U0001f600 \\/"),
               dump=json.dumps)
    assert gets(resolve(sandbox, repo.url), chart)


def test_null_and_invalid_entries(sandbox, repo, chart):
    with_index(repo, None, listed(chart, "absent", version="newest"),
               listed(chart, "absent", version="3.0.0", type="plugin"),
               listed(chart))
    assert gets(resolve(sandbox, repo.url, version=None), chart)


@pytest.mark.parametrize("suffix, reference, requested", [
    ("/r/?t=9", "c.tgz?x=1", "/r/c.tgz?t=9"),
    ("/r", "c.tgz?x=1", "/r/c.tgz"),
    ("/r", "/z/c.tgz", "/z/c.tgz"),
    ("/r", "../c.tgz", "/c.tgz"),
    ("/r", "c 1+a.tgz", "/r/c%201+a.tgz"),
    ("/r?t=9", "URL/z/c.tgz?x=1", "/z/c.tgz?x=1"),
])
def test_urls_are_joined_as_helm_does(sandbox, repo, suffix, reference,
                                      requested):
    chart = Chart()
    with_index(repo, listed(chart, reference.replace("URL", repo.url)))
    repo.files["/r/index.yaml"] = repo.files["/index.yaml"]
    repo.fault("*.tgz", Status(200, body=chart.archive))
    assert gets(resolve(sandbox, repo.url + suffix), chart)
    sandbox.helm("pull", "--repo", repo.url + suffix, "demo")
    assert [request.target for request in repo.requests
            if ".tgz" in request.path] == [requested] * 2


def test_spellings_are_one_thing(sandbox, repo, chart):
    url = repo.url.replace("127.0.0.1", "localhost")
    for spelling, version in [(url, "1.0.0"), (url + "/", "v1.0.0"),
                              (url.replace("localhost", "LocalHost"), "1.x")]:
        assert gets(resolve(sandbox, spelling, version=version), chart)
    assert (repo.index_requests, repo.downloads) == (1, 1)


def test_another_host_and_redirects(sandbox, repo, new_repo):
    chart = Chart()
    releases, storage = new_repo(), new_repo(chart)
    releases.fault("*", Redirect(f"{storage.url}/{chart.filename}?sig=hush"))
    with_index(repo, listed(chart, f"{releases.url}/{chart.filename}"))
    repo.files["/moved"] = repo.files.pop("/index.yaml")
    repo.fault("/index.yaml", Redirect("/moved", 301))
    assert gets(resolve(sandbox, repo.url), chart)
    assert_secret_is_kept(sandbox, "hush")


def test_content_encoding(sandbox, repo, chart):
    label = {"Content-Encoding": "gzip"}
    repo.fault("*.tgz", Status(200, label, chart.archive))
    repo.fault("/index.yaml", Status(200, label, gzip.compress(repo.index())))
    assert gets(resolve(sandbox, repo.url), chart)


def test_the_index_is_asked_for_conditionally(sandbox, repo, chart):
    sandbox.configure(index_ttl="0s")
    for _ in range(2):
        assert gets(resolve(sandbox, repo.url, version="1.x"), chart)
    assert [request.status for request in repo.requests] == [200, 200, 304]


@pytest.mark.parametrize("digest", [None, "0" * 64], ids=["missing", "wrong"])
def test_a_bad_digest_warns_unless_enforced(sandbox, repo, digest):
    chart = repo.add(Chart(), digest=digest)
    report = resolve(sandbox, repo.url)
    assert gets(report, chart) and "digest" in report["log"]
    sandbox.configure(f"[source {repo.url}]\ndigest = enforce\n")
    assert "digest = enforce" in resolve(sandbox, repo.url)["reason"]


def test_a_build_match_wins_for_dependencies(sandbox, repo, mount):
    charts = [repo.add(Chart("demo", f"3.0.0+{build}")) for build in "ab"]
    umbrella = Chart("umbrella", dependencies=[
        charts[1].dependency(repo.url)]).write(mount() / "umbrella")
    assert charts[1].stamp in sandbox.helm("template", umbrella).stdout


def odd(*entries, top="demo", **options):
    return tarball([*(tar_entry(f"{top}/{name}", data)
                      for name, data in Chart().files.items()), *entries],
                   **options)


ARCHIVES = {
    "other top": odd(top="package"),
    "long names": odd(tar_entry("demo/" + "d" * 200 + "/" + "é" * 99, "x")),
    "gnu": odd(tar_entry("demo/" + "n" * 150), format=tarfile.GNU_FORMAT),
    "global header": odd(tar_entry("pax_global_header", "9 a=bcde\n",
                                   type=tarfile.XGLTYPE)),
    "links": odd(
        tar_entry("demo/soft", type=tarfile.SYMTYPE, linkname="/etc/passwd"),
        tar_entry("demo/hard", type=tarfile.LNKTYPE, linkname="demo/soft"),
        tar_entry("demo/pipe", type=tarfile.FIFOTYPE),
        tar_entry("demo/empty", type=tarfile.DIRTYPE)),
    "bom": odd(tar_entry("demo/marked", "\ufeff\ufefftext", mode=0o4777)),
    "backslash": odd(tar_entry("top\\w\\in", "1"), tar_entry("top/a\\b", "2")),
    "duplicate": odd(tar_entry("demo/q/../values.yaml", "marker: last")),
    "trailing junk": odd() + b"junk",
    "bad crc": odd()[:-8] + bytes(8),
    "top-level file": odd(tar_entry("._demo", "x")),
    "escape": odd(tar_entry("demo/../../escaped", "x")),
    "absolute": odd(tar_entry("demo//tmp/escaped", "x")),
    "clash": odd(tar_entry("demo/values.yaml/inner", "x")),
    "not gzip": gzip.decompress(odd()),
    "empty": tarball([]),
}


@pytest.mark.parametrize("name", ARCHIVES)
def test_archives_unpack_as_helm_does(sandbox, repo, mount, name):
    chart = Chart()
    chart.archive = ARCHIVES[name]
    repo.add(chart)
    pulled = sandbox.directory("pulled")
    helm = sandbox.helm("pull", "--untar", "--untardir", pulled, "--repo",
                        repo.url, "demo", status=None)
    path = kustomization(mount() / "base",
                         chart.entry(repo.url)) / "charts/demo"
    if helm.returncode == 0:
        assert read_tree(path) == read_tree(pulled / "demo")
    else:
        assert not path.exists()
    assert not list(sandbox.root.rglob("escaped"))
