"""Sessions of helm commands give the same results through the stand-in."""

import json
import re
import shlex
import shutil

import pytest
import yaml

from support import Chart, assert_secret_is_kept, write_tree
from support.helm_session import HELMS, LOGIN, OCI_HELMS, Session, umbrella
from support.kubernetes import ApiServer
from support.repository import Status
from support.servers import TokenService, nginx
from support.syscalls import CreateWatcher


@pytest.fixture
def session(sandbox, new_repo):
    return Session(sandbox, new_repo)


ADD = "repo add named URL"
RANGES = umbrella(["demo", "^1", "URL"], ["other", "1.0.0", "URL"])
OLD_LOCK = {"app/Chart.lock": {"digest": "sha256:0", "dependencies": [
    {"name": "demo", "version": "1.0.0", "repository": "URL"}]}}

# The name of a session, its lines, and the files that it starts with.
SESSIONS = {
    "repo": ([ADD, ADD, "<repo add mine PRIVATE --username USER "
              "--password-stdin --ca-file CA --pass-credentials",
              "repo update", "search repo demo --versions",
              "template x mine/demo"], None),
    "update": ([ADD, "dependency update app", "template app"],
               RANGES | OLD_LOCK),
    "chart": ([ADD, "template x named/demo --set marker=a -n ns",
               "template -g demo --repo URL --version ~1.0",
               "show all named/demo --devel"], None),
    "oci": (["<registry login HOST -u USER --password-stdin",
             "template x OCI/demo --version 1.0.0"], None),
}
MORE_SESSIONS = {
    "repo flags": ([
        ADD, f"!{ADD} --pass-credentials", f"{ADD} --force-update",
        "repo add lax PRIVATE LOGIN --insecure-skip-tls-verify",
        "repo remove lax",
        "repo add b URL/ --repository-config a/b.yml --repository-cache c",
        "repo add mine PRIVATE LOGIN", "repo up mine", "repo list",
        "!repo update absent", "!repo add a/b URL", "!repo add lonely"], None),
    "repo text": ([
        f"repo add n{number} URL --username u --password {shlex.quote(text)}"
        for number, text in enumerate([
            "123", "1e3", "no", "2001-02-03", "1:30", "a: b", "it's", "'a", "-a",
            "#a", "a#b", "~", "é", "a\\b", '"a"', "?", ":a", "{a}", " a"])
    ], None),
    "typed file": ([ADD, "repo update", "template mine/demo"], {
        "typed.yaml": "\ufeffRepositories:\r\n- Name: mine\r\n  Url: PRIVATE\r\n"
        f"  UserName: USER\r\n  Password: {LOGIN[1]}\r\n  cafile: CA\r\n"}),
    "named": ([
        ADD, "template named/demo", "template x named/demo --version 1.0.0",
        "template x named/demo --version '>=1 <1.1'",
        "template --name-template y named/demo --version v1.0.0",
        "-n ns template x --devel named/demo -f values.yaml --skip-tests",
        "template x named/demo --dependency-update --output-dir out",
        "pull named/demo", "pull named/demo --version ~1.0 --untar",
        "!template x named/demo --no-hooks=maybe", "!template x y named/demo",
        "!template x absent/demo"], {"values.yaml": "marker: file"}),
    "show": ([
        ADD, "show chart named/demo", "inspect values demo --repo URL",
        "show readme named/demo --version 1.0.0", "show crds named/other",
        "show values --jsonpath {.marker} demo --repo=PRIVATE LOGIN"], None),
    "local path": ([ADD, "template x named/demo", "template x demo --repo URL"], {
        f"{directory}/{name}": content.decode()
        for directory in ["named/demo", "demo"]
        for name, content in Chart(marker="local").files.items()}),
    "unmanaged": (["dep up app", "dependency update app --skip-refresh"],
                  RANGES),
    "named dependencies": ([
        ADD, "repo add mine PRIVATE LOGIN", "dependency update app",
        "dependency build app", "dependency update --skip-refresh app",
    ], umbrella(["other", "*", "@named"], ["demo", "1.x", "PRIVATE"],
                ["demo", "1.x", "PRIVATE", "again"])),
    "two names": ([ADD, "repo add again URL", "dependency update app"], RANGES),
    "oci forms": ([
        "registry login HOST LOGIN --ca-file CA", "show chart OCI/demo",
        "template x OCI/demo --version ~1.0", "dependency update app",
        "registry logout HOST"], umbrella(["demo", "^1", "OCI"])),
}


def cases():
    """In CI each session meets one helm; the soak tests have all the rest."""
    for number, name in enumerate(SESSIONS | MORE_SESSIONS):
        for generation in OCI_HELMS if name.startswith("oci") else HELMS:
            in_ci = name in SESSIONS and generation == HELMS[number % 2]
            yield pytest.param(name, generation,
                               marks=[] if in_ci else [pytest.mark.soak])


@pytest.mark.parametrize("name, generation", cases())
def test_a_session(sandbox, new_repo, name, generation):
    lines, files = (SESSIONS | MORE_SESSIONS)[name]
    session = Session(sandbox, new_repo, generation)
    if name.startswith("oci"):
        session.start_registry()
    if name == "typed file":
        sandbox.env["HELM_REPOSITORY_CONFIG"] = "typed.yaml"
    session.compare(lines, files)
    assert_secret_is_kept(sandbox, LOGIN[1])


@pytest.mark.soak
@pytest.mark.parametrize("generation", HELMS)
def test_what_is_left_to_helm(sandbox, new_repo, generation):
    Session(sandbox, new_repo, generation).compare([
        "!repo add mine PRIVATE", "!repo update", "!repo add none URL/none",
        "!<repo add mine PRIVATE --username guess --password-stdin", ADD,
        "!template x named/demo --verify", "!template x named/demo --nonsense",
        "!template x named/demo --version 9", "!show chart named/absent",
        "template x URL/demo-1.0.0.tgz", "template x ' named/demo'",
        "template x app --dependency-update", "!install named/demo",
    ], RANGES, served=False)


@pytest.mark.soak
@pytest.mark.parametrize("generation", HELMS)
def test_install_and_upgrade(sandbox, new_repo, generation):
    session = Session(sandbox, new_repo, generation)
    sandbox.env["KUBECONFIG"] = ApiServer(sandbox).write_kubeconfig()
    lines = [
        ADD, "install -g named/demo --dry-run=client",
        "install a named/demo --version 1.0.0 --wait --timeout 1m",
        "upgrade a demo --repo URL --set marker=second", "get manifest a",
        "!install a named/demo"]
    if generation in OCI_HELMS:
        session.start_registry()
        lines += [
            "<registry login HOST -u USER --password-stdin",
            "upgrade -i b OCI/demo --version 1.1.0 --dry-run=client",
            "upgrade --install a OCI/demo --version 1.0.0", "get manifest a"]
    session.compare([*lines, "uninstall a"])


def stamp(result):
    return re.search(r'chart: "(.*)"', result.stdout)[1]


def test_helms_index_chooses_until_it_is_updated(session):
    session.run(ADD)
    session.repo.add(Chart("demo", "1.2.0"))
    session.run("pull demo --repo URL --version 1.2.0")
    assert stamp(session.run("template named/demo")) == "demo/1.1.0/original"
    session.run("repo update")
    assert stamp(session.run("template named/demo")) == "demo/1.2.0/original"

    # The real helm updates its index, and finds the version republished.
    again = session.repo.add(Chart("demo", "1.2.0", "again"))
    session.run("repo update", session.real)
    session.repo.requests.clear()
    assert stamp(session.run("template named/demo")) == again.stamp
    assert not session.requests_of_helm()


def test_an_index_from_the_cache_hides_no_release(session):
    session.run(ADD)
    new = session.repo.add(Chart("demo", "3.0.0"))
    session.reset()
    session.run(ADD)
    assert session.repo.index_requests == 1
    assert stamp(session.run("template named/demo --version ^3")) == new.stamp

    newer = session.repo.add(Chart("demo", "3.1.0"))
    session.sandbox.chartfs("refresh", "demo")
    session.reset()
    session.run(ADD)
    assert stamp(session.run("template named/demo")) == newer.stamp


@pytest.mark.soak
def test_an_outage_after_a_wrong_digest_and_no_repo_add(session):
    """The cache then has the index's entries, but not its text."""
    chart = session.repo.add(Chart("demo", "1.2.0"), digest="0" * 64)
    session.run("pull demo --repo URL")
    session.repo.stop()
    session.run(ADD)
    assert stamp(session.run("template named/demo")) == chart.stamp
    session.repo.start()
    assert stamp(session.run("template named/demo", session.real)) == chart.stamp


def test_a_private_index_needs_its_credential(session):
    session.run("repo add mine PRIVATE LOGIN")
    session.run("template mine/demo")
    session.private.auth = "new", "password"
    assert "401" in session.run("!repo update").stdout

    session.private.stop()
    session.run("!repo add mine PRIVATE --force-update")
    session.reset()
    session.run("!repo add mine PRIVATE --username USER --password guess")
    session.run("!template demo --repo PRIVATE")


@pytest.mark.soak
def test_signed_urls_stay_out_of_the_cache(session):
    session.private.add(Chart(), urls=[
        f"{session.private.url}/demo-1.0.0.tgz?signature=s3cr3t"])
    lines = ["repo add mine PRIVATE LOGIN", "template mine/demo"]
    session.compare(lines, served=False)
    session.private.stop()
    session.reset()
    for line in lines:
        session.run(line)
    assert_secret_is_kept(session.sandbox, "s3cr3t")


@pytest.mark.soak
def test_an_update_leaves_a_lock_that_is_current(session):
    session.reset(RANGES)
    session.run("dependency update app", session.real)
    lock = session.sandbox.work / "app/Chart.lock"
    before = lock.read_text()
    session.run("dependency update app")
    assert lock.read_text() == before

    session.repo.add(Chart("demo", "1.2.0"))
    session.run("dependency update app")
    assert yaml.safe_load(lock.read_text())["dependencies"][0][
        "version"] == "1.2.0"


def test_a_refused_login_is_no_outage(session):
    tokens = TokenService(session.authority, LOGIN, "unused")
    with tokens:
        session.start_registry(tokens=tokens)
        login = "<registry login HOST -u USER --password-stdin"
        session.run(login)
        tokens.fault("/token", Status(503))
        session.run(login)
        # The real helm would retry for seconds before it fails.
        failing = {"CHARTFS_HELM": shutil.which("false")}
        session.run("!registry login HOST -u USER -p guess", env=failing)

        shutil.rmtree(session.sandbox.cache / "health")
        tokens.fault("/token", Status(401))
        assert "401" in session.run(f"!{login}").stderr
        tokens.fault("/token", Status(503))
        session.run(f"!{login}", env=failing)


def test_a_login_keeps_the_rest_of_the_config(session):
    session.start_registry()
    session.sandbox.env["HELM_REGISTRY_CONFIG"] = "config.json"
    session.compare(["registry login HOST LOGIN"], {
        "config.json": json.dumps({"auths": {"a.test": {"auth": "YTpi"}},
                                   "other": [1, {"a": "b c"}]})})


def test_an_outage_does_not_set_helms_index_back(session):
    session.run(ADD)
    session.run("template named/demo")
    session.repo.add(Chart("demo", "1.2.0"))
    session.run("repo update", session.real)
    session.repo.stop()
    for line in "repo update", f"{ADD} --force-update":
        session.run(line)
        assert "1.2.0" in session.run("search repo demo").stdout
    assert "1.2.0.tgz" in session.run("!template named/demo").stderr


@pytest.mark.soak
def test_an_outage_replaces_the_index_of_another_url(session):
    session.run(ADD)
    session.run("template named/demo")
    session.run("repo add named PRIVATE LOGIN --force-update")
    session.repo.stop()
    session.run(f"{ADD} --force-update")
    assert stamp(session.run("template named/demo")) == "demo/1.1.0/original"


@pytest.mark.soak
def test_a_private_chart_needs_its_credential(session):
    """Another caller shares the cache, and even helm's cache of indexes."""
    session.start_registry()
    session.sandbox.env["HELM_CACHE_HOME"] = session.sandbox.root / "indexes"
    files = umbrella(["demo", "1.0.0", "PRIVATE"])
    oci = "show chart OCI/demo --version 1.0.0"
    session.reset(files)
    for line in ["repo add mine PRIVATE LOGIN", "template mine/demo",
                 "registry login HOST LOGIN", "dependency update app", oci]:
        session.run(line)

    # With a helm that always fails, a success or a chart is the stand-in's.
    spy = write_tree(session.sandbox.root, {
        "spy": '#!/bin/sh\necho "$@"; exit 1\n'}) / "spy"
    spy.chmod(0o755)
    for login in {}, {"username": LOGIN[0], "password": "guess"}:
        flags = "".join(f" --{key} {value}" for key, value in login.items())
        session.reset(files)
        write_tree(session.sandbox.home, {".config/helm/repositories.yaml": {
            "repositories": [
                {"name": "mine", "url": session.private.url, **login}]}})
        for line in [
                "template mine/demo", "install a mine/demo", "repo update",
                "pull mine/demo", "dependency update app", oci + flags,
                "dependency update app --skip-refresh",
                f"upgrade a demo --repo PRIVATE{flags}",
                f"repo add again PRIVATE{flags}",
                f"registry login HOST{flags}"]:
            result = session.run(f"!{line}", env={"CHARTFS_HELM": spy})
            assert result.stdout == session.expand(line) + "\n"
        assert not list(session.sandbox.work.rglob("*.tgz"))
        session.stop_origins()


def test_helm_keeps_its_input_and_descriptors(session):
    script = session.expand("""echo 'marker: input' |
        chartfs-helm template demo --repo URL -f <(echo 'a: b') -f -""")
    assert stamp(session.sandbox.run("bash", "-c", script)) == "demo/1.1.0/input"
    assert not session.requests_of_helm()


def test_nothing_is_staged_in_the_work_tree(session):
    work = session.sandbox.work
    session.reset(RANGES)
    session.sandbox.env |= {"HELM_REPOSITORY_CACHE": work / "indexes",
                            "TMPDIR": work}
    watched = [work, work / "app", *map(session.sandbox.directory, [
        "work/.git", "work/indexes", "work/app/charts"])]
    with CreateWatcher(watched) as watcher:
        for line in [ADD, "repo update", "dependency update app",
                     "template named/demo"]:
            session.run(line)
        assert not watcher.take()
    assert (work / "indexes/named-index.yaml").exists()
    assert not session.requests_of_helm()


def test_each_chart_is_counted_once(session):
    def counts(*lines):
        """What lines add to hits, misses, fallbacks and stale serves."""
        before = session.counters()
        for line in lines:
            session.run(line)
        return [session.counters()[name] - before[name] for name in [
            "hits", "misses", "fallbacks", "stale_serves"]]

    session.reset(RANGES)
    assert counts(ADD, "repo update", "repo list") == [0, 0, 0, 0]
    assert counts("template named/demo") == [0, 1, 0, 0]
    assert counts("show chart demo --repo URL") == [1, 0, 0, 0]
    assert counts("dependency update app") == [1, 1, 0, 0]
    assert counts("template app", "!template named/demo --odd") == [0, 0, 0, 0]
    Chart("leaf").write(session.sandbox.work / "leaf")
    assert counts("dependency build leaf", "dep up leaf") == [0, 0, 0, 0]
    assert counts("!template named/absent", "!repo add a URL/a") == [0, 0, 2, 0]

    session.repo.add(Chart("demo", "1.1.0", "again"))
    assert counts("repo update", "template named/demo") == [0, 1, 0, 0]
    assert session.counters()["origin_requests"] == sum(
        not request.from_helm for request in session.repo.requests)
    session.repo.stop()
    assert counts("dependency update app") == [2, 0, 0, 2]


@pytest.mark.parametrize("status", [
    401, pytest.param(404, marks=pytest.mark.soak)])
def test_a_refusal_fails_an_update_as_in_helm(session, status):
    session.reset(RANGES | {"mine/Chart.yaml": umbrella(
        ["demo", "^1", "PRIVATE"])["app/Chart.yaml"]})
    session.run("repo add mine PRIVATE LOGIN")
    session.run("dependency update mine")
    session.private.fault("*", Status(status))
    for line in "!repo update", "!dependency update mine":
        assert str(status) in session.run(line).stdout

    assert "Unable to get an update" in session.run("dep up app").stdout
    assert not any(request.from_helm for request in session.repo.requests)


@pytest.mark.soak
def test_an_entry_borrows_no_trust_from_another(session):
    del session.sandbox.env["SSL_CERT_FILE"]
    session.compare([
        "repo add a URL --ca-file CA", "!repo add b URL", "repo remove a",
        "repo add a URL --insecure-skip-tls-verify", "!repo add b URL",
    ], served=False)


@pytest.mark.soak
def test_a_client_certificate_in_a_new_file_each_time(session):
    """As Argo CD gives it."""
    sandbox, authority = session.sandbox, session.authority
    session.names["MUTUAL"] = nginx(sandbox, authority, write_tree(
        sandbox.root / "site", {
            "index.yaml": session.private.index(),
            "demo-1.0.0.tgz": session.private.files["/demo-1.0.0.tgz"]}))
    server = sandbox.processes[-1]

    for name in "first", "second":
        cert = shutil.copy(authority.client_cert, sandbox.tmp / f"{name}.crt")
        key = shutil.copy(authority.client_key, sandbox.tmp / f"{name}.key")
        session.reset()
        session.run(f"repo add a MUTUAL --cert-file {cert} --key-file {key}")
        assert stamp(session.run("template a/demo")) == "demo/1.0.0/private"
        server.kill()

    session.reset()
    session.run("!repo add a MUTUAL")
    session.run("!template demo --repo MUTUAL")


@pytest.mark.soak
def test_a_mirror_provides_the_index(session, new_repo):
    mirror = new_repo(Chart(marker="mirrored"), tls=session.authority.context())
    session.sandbox.configure(
        f"[source {session.repo.url}]\nmirror = {mirror.url}\n")
    session.run(ADD)
    assert stamp(session.run("template named/demo")) == "demo/1.0.0/mirrored"
    assert not session.repo.requests
