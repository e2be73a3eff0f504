"""What fetch, explain and export read beside kustomizations and Chart.yaml."""

import json
import textwrap

import pytest
import yaml

from support import Chart, assert_secret_is_kept, kustomization, write_tree

# Only read with --offline.
URL = "https://charts.test"
OCI = "oci://registry.test/charts"


def application(name="app", **spec):
    return {"apiVersion": "argoproj.io/v1alpha1", "kind": "Application",
            "metadata": {"name": name}, "spec": spec}


def source(url, chart, version):
    return {"repoURL": url, "chart": chart, "targetRevision": version}


def flux(kind, name, namespace=None, **spec):
    group = "helm" if kind == "HelmRelease" else "source"
    return {"apiVersion": f"{group}.toolkit.fluxcd.io/v1", "kind": kind,
            "metadata": {"name": name, "namespace": namespace}, "spec": spec}


def release(chart, version, namespace=None, **ref):
    return flux("HelmRelease", chart, namespace, chart={"spec": {
        "chart": chart, "version": version,
        "sourceRef": {"kind": "HelmRepository", "name": "main", **ref}}})


def documents(*items):
    return yaml.safe_dump_all(items, sort_keys=False)


def report(sandbox, *arguments, status=0):
    return json.loads(sandbox.chartfs("explain", "--json", *arguments,
                                      cwd=sandbox.work, status=status).stdout)


def declared(sandbox, files, *operands, status=0):
    """Each chart as "URL NAME VERSION", or "FILE:LINE: REASON" if passed by."""
    (sandbox.work / ".git").mkdir(exist_ok=True)
    write_tree(sandbox.work, {
        name: textwrap.dedent(text) if isinstance(text, str) else text
        for name, text in files.items()})
    return [
        f"{item['repository']} {item['name']} "
        f"{item['locked'] or item['version']}"
        if item["state"] == "not_cached" else
        f"{item['file'].removeprefix(f'{sandbox.work}/')}:{item['line']}: "
        f"{item['reason']}"
        for item in report(sandbox, "--offline", *operands,
                           status=status)["charts"]]


class TestArgoCD:
    def test_sources(self, sandbox):
        git = {"repoURL": "https://git.test/r.git", "path": "app"}
        assert declared(sandbox, {
            "a.yaml": documents(
                application(source=source(URL, "one", "1.x")),
                application(source=git),
                application(source=source(URL, "ignored", "1.0.0"), sources=[
                    source(URL, "two", "2.0.0"), git,
                    source("registry.test/charts", "three", "3.0.0"),
                    {"repoURL": f"{OCI}/four", "targetRevision": "4.0.0"}])),
            "b.json": json.dumps({"kind": "List", "items": [
                application(source=source(URL, "five", "*"))]}),
        }) == [f"{URL} one 1.x", f"{URL} two 2.0.0", f"{OCI} three 3.0.0",
               f"{OCI} four 4.0.0", f"{URL} five *"]

    def test_an_application_set(self, sandbox):
        def of(**template):
            return application(template={"spec": template}) | {
                "kind": "ApplicationSet"}

        assert declared(sandbox, {
            "fixed.yaml": of(source=source(URL, "one", "1.0.0"),
                             destination={"server": "{{ url }}"}),
            "varying.yaml": documents(of(source=source(URL, "two", "{{v}}"))),
        }) == [f"{URL} one 1.0.0",
               "varying.yaml:11: targetRevision is templated"]

    def test_in_a_charts_templates(self, sandbox):
        def template(*revision):
            return "\n".join([
                "{{- if .Values.enabled }}",
                *documents(application("NAME", source={
                    "repoURL": URL, "chart": "demo"})).splitlines(),
                *(f"    {line}" for line in revision),
                "{{- end }}"]).replace("NAME", "{{ .Release.Name }}-app")

        assert declared(sandbox, {
            "Chart.yaml": Chart("apps").metadata,
            "templates/a.yaml": template("targetRevision: 1.0.0"),
            "templates/b.yaml": template("targetRevision: {{ .v | quote }}"),
            "templates/c.yaml": template(
                "{{- if .Values.new }}", "targetRevision: 2.0.0",
                "{{- else }}", "targetRevision: 1.0.0", "{{- end }}"),
        }) == [f"{URL} demo 1.0.0",
               "templates/b.yaml:10: targetRevision is templated",
               "templates/c.yaml:13: targetRevision is templated"]

    def test_a_broken_document_hides_no_other(self, sandbox):
        good = documents(application(source=source(URL, "one", "1.0.0")))
        found, broken = declared(sandbox, {
            "a.yaml": f"{good}---\n{good}  b: c: d\n"})
        assert found == f"{URL} one 1.0.0"
        assert broken.startswith("a.yaml:20: invalid YAML")

    def test_a_kind_in_the_wrong_case(self, sandbox):
        assert declared(sandbox, {"a.yaml": documents(
            application() | {"kind": "application"})}) == [
            "a.yaml:2: the kind must be spelled Application"]


class TestFlux:
    @pytest.mark.soak
    def test_thousands_of_namesakes(self, sandbox):
        """As in a tree of many clusters. The nearest source wins."""
        values = "  values:\n" + "".join(f"    k{n}: v\n" for n in range(300))
        text = documents(flux("HelmRepository", "main", url=f"{URL}/NUMBER"),
                         release("demo", "1.0.0")) + values
        numbers = [f"{n:04}" for n in range(3000)]
        assert declared(sandbox, {
            f"{n}/all.yaml": text.replace("NUMBER", n) for n in numbers
        }) == [f"{URL}/{n} demo 1.0.0" for n in numbers]

    def test_a_source_elsewhere_in_the_work_tree(self, sandbox):
        assert declared(sandbox, {
            "sources/all.yaml": documents(
                flux("HelmRepository", "main", "a", url=URL),
                flux("HelmRepository", "main", "b", url=OCI, type="oci")),
            "apps/one.yaml": release("one", "1.x", "a"),
            "apps/two.yaml": release("two", None, "a") | {
                "metadata": {"name": "two", "namespace": "b"}},
            "apps/wrong.yaml": documents(release("three", "3.0.0", "c")),
            "other/one.yaml": release("other", "1.0.0", "a"),
        }, "apps") == [
            f"{URL} one 1.x", f"{OCI} two None",
            "apps/wrong.yaml:9: no file defines the HelmRepository c/main"]

    def test_chart_refs(self, sandbox):
        def pair(name, **ref):
            return documents(
                flux("OCIRepository", name, url=f"{OCI}/{name}", ref=ref),
                flux("HelmRelease", name,
                     chartRef={"kind": "OCIRepository", "name": name}))

        digest = "sha256:" + "1" * 64
        assert declared(sandbox, {
            "a.yaml": pair("a", tag="1.0.0"),
            "b.yaml": pair("b", tag="1.0.0", semver="2.x"),
            "c.yaml": pair("c", tag="1.0.0", digest=digest),
            "d.yaml": pair("d"),
            "e.yaml": documents(
                flux("HelmRepository", "main", url=URL),
                flux("HelmChart", "e", **release("e", "5.0.0")["spec"][
                    "chart"]["spec"]),
                flux("HelmRelease", "e",
                     chartRef={"kind": "HelmChart", "name": "e"})),
        }) == [f"{OCI} a 1.0.0", f"{OCI} b 2.x", f"{OCI} c {digest}",
               f"{OCI} d latest", f"{URL} e 5.0.0"]

    def test_sources_that_are_skipped(self, sandbox):
        found = declared(sandbox, {"all.yaml": documents(
            release("a", None, kind="Bucket"),
            flux("GitRepository", "main", url=URL, ref={"semver": "1.x"}),
            release("b", None, kind="GitRepository"),
            flux("OCIRepository", "c", url=f"{OCI}/c",
                 ref={"semver": "1.x", "semverFilter": "-rc"}),
            flux("HelmRelease", "c",
                 chartRef={"kind": "OCIRepository", "name": "c"}))})
        assert [line.partition(": ")[2] for line in found] == [
            "a Bucket is not cached", "a range of git tags is not resolved",
            "semverFilter is not applied"]

    def test_a_patch_and_a_variable(self, sandbox):
        def patch(version):
            return documents(flux("HelmRelease", "demo",
                                  chart={"spec": {"version": version}}))

        assert declared(sandbox, {
            "base/all.yaml": documents(flux("HelmRepository", "main", url=URL),
                                       release("demo", "1.0.0")),
            "prod/patch.yaml": patch("2.0.0"),
            "test/patch.yaml": patch("${VERSION}"),
        }) == [f"{URL} demo 1.0.0", f"{URL} demo 2.0.0",
               "test/patch.yaml:9: spec.chart.spec.version is templated"]


class TestHelmfile:
    def test_bases_templates_and_other_helmfiles(self, sandbox):
        assert declared(sandbox, {
            "common.yaml": {"repositories": [
                {"name": "main", "url": URL},
                {"name": "oci", "url": "registry.test/charts", "oci": True}]},
            "helmfile.yaml": """\
                bases: [common.yaml]
                helmfiles: [more/*.yaml]
                templates:
                  shared: {chart: main/two, version: 2.0.0}
                releases:
                - {name: a, chart: main/one, version: ~1.1}
                - {name: b, inherit: [{template: shared}]}
                - {name: c, chart: oci/three, version: 3.0.0}
                - {name: d, chart: main/off, installed: false}
                - {name: e, chart: unknown/five}
                """,
            "helmfile.lock": {"dependencies": [
                {"name": "one", "version": "1.1.4", "repository": URL}]},
            "more/x.yaml": {"releases": [
                {"name": "f", "chart": f"{OCI}/six", "version": "6.0.0"}]},
        }) == [f"{URL} one 1.1.4", f"{URL} two 2.0.0", f"{OCI} three 3.0.0",
               "helmfile.yaml:9: it has installed: false",
               "helmfile.yaml:10: neither the helmfile nor helm has that "
               "repository, and there is no such directory",
               f"{OCI} six 6.0.0"]

    def test_a_template(self, sandbox):
        assert declared(sandbox, {"helmfile.yaml.gotmpl": """\
            repositories:
            - name: main
              url: %s
            releases:
            {{ if eq .Environment.Name "prod" }}
            - name: a
              chart: main/one
              version: 1.0.0
            {{ end }}
            - name: b
              chart: main/two
              version: {{ .Values.version }}
            {{ readFile "more.yaml" }}
            """ % URL}) == [
            f"{URL} one 1.0.0",
            "helmfile.yaml.gotmpl:12: version is templated",
            "helmfile.yaml.gotmpl:13: releases may come from this template"]

    def test_what_a_release_leads_to(self, sandbox):
        kustomization(sandbox.work / "base", Chart("two").entry(URL))
        assert declared(sandbox, {"ops/state.yaml": {"releases": [{
            "name": "a", "chart": "../base", "dependencies": [
                {"chart": f"{OCI}/one", "version": "1.0.0"}]}]},
        }, "ops/state.yaml")[1:] == [f"{OCI} one 1.0.0", f"{URL} two 1.0.0"]

    def test_an_invalid_one_is_a_fault(self, sandbox):
        assert declared(sandbox, {"helmfile.yaml": "releases: 7\n"},
                        status=1) == [
            "helmfile.yaml:1: releases must be a list"]

    def test_its_password(self, sandbox, new_repo):
        repo = new_repo(Chart(), auth=("deploy", "pa55-w0rd"))
        write_tree(sandbox.work, {"helmfile.yaml": {
            "repositories": [{"name": "main", "url": repo.url,
                              "username": "deploy", "password": "pa55-w0rd"}],
            "releases": [{"name": "a", "chart": "main/demo"}]}})
        assert report(sandbox)["charts"][0]["state"] == "fetched"
        assert_secret_is_kept(sandbox, "pa55-w0rd")


@pytest.mark.parametrize("encode", [
    lambda text: b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode(),
    lambda text: text.encode("utf-16"),
], ids=["bom-crlf", "utf-16"])
def test_files_from_windows(sandbox, encode):
    assert declared(sandbox, {
        "a.yaml": encode(documents(
            application(source=source(URL, "one", "1.0.0")),
            flux("HelmRepository", "main", url=URL), release("two", "2.0.0"))),
        "helmfile.yaml": encode(documents({"releases": [
            {"name": "a", "chart": f"{OCI}/three", "version": "3.0.0"}]})),
    }) == [f"{URL} one 1.0.0", f"{URL} two 2.0.0", f"{OCI} three 3.0.0"]


class TestCommandLine:
    @pytest.fixture
    def repo(self, new_repo):
        return new_repo(*(Chart("redis", version)
                          for version in ["1.0.0", "1.2.0", "2.0.0"]))

    def test_references(self, sandbox, repo):
        sandbox.helm("repo", "add", "named", repo.url)
        for line, version in [("named/redis", "2.0.0"),
                              ("named/redis@1.x", "1.2.0"),
                              ("named/redis --version 1.0.0", "1.0.0"),
                              (f"{repo.url}/redis@1.0.0", "1.0.0"),
                              (f"--repo {repo.url} redis", "2.0.0")]:
            [chart] = report(sandbox, *line.split())["charts"]
            assert (chart["resolved"], chart["file"]) == (version, None)
        assert repo.downloads == 3

    @pytest.mark.parametrize("line, status, message", [
        ("URL/redis@1.1.0", 1, "the nearest are 1.0.0 and 1.2.0"),
        ("URL/redis@3.x", 1, "the nearest is 2.0.0"),
        ("URL/reddis", 1, 'did you mean "redis"?'),
        ("URL", 1, "names no chart"),
        ("URL/redis@1.0.0 --version 2.0.0", 1, "--version gives another"),
        ("overlays/prod", 1, 'and helm has no repository "overlays"'),
        (". --version 1.0.0", 1, "not for a path"),
        ("--repo URL", 2, "--repo needs a chart"),
    ])
    def test_mistakes(self, sandbox, repo, line, status, message):
        result = sandbox.chartfs(
            "fetch", *line.replace("URL", repo.url).split(), status=status)
        assert message in result.stderr and result.stderr.count("\n") == 1

    @pytest.mark.parametrize("line, message", [
        ("http://LOGIN@HOST", "http://HOST names no chart"),
        ("oci://LOGIN@HOST --version 1.0.0", "oci://HOST names no chart"),
        ("--repo http://HOST http://LOGIN@HOST/redis", "not a URL"),
        ("LOGIN@HOST/redis", 'helm has no repository "HOST"'),
    ])
    def test_a_mistake_shows_no_password(self, sandbox, repo, line, message):
        host = f"127.0.0.1:{repo.port}"
        line = line.replace("HOST", host).replace("LOGIN", "me:pa55")
        result = sandbox.chartfs("fetch", *line.split(), status=1)
        assert message.replace("HOST", host) in result.stderr
        assert "pa55" not in result.stdout + result.stderr

    def test_the_summary(self, sandbox, repo):
        write_tree(sandbox.work, {"apps.yaml": documents(*(
            application(source=source(repo.url, "redis", version))
            for version in ["1.0.0", "1.0.0", "9.0.0", "9.0.0", "{{ v }}"]))})
        result = sandbox.chartfs("fetch", cwd=sandbox.work, status=1)
        assert result.stdout == (
            "1 fetched, 0 already cached, 1 failed, 1 skipped\n")
        skipped, failed = result.stderr.splitlines()
        assert skipped.endswith(
            "apps.yaml:49: redis: skipped: targetRevision is templated")
        assert "apps.yaml:27: redis: " in failed and "1 more like it" in failed

        result = sandbox.chartfs("export", "../out", ".", cwd=sandbox.work,
                                 status=1)
        assert "nothing is exported" in result.stderr
        assert not (sandbox.root / "out").exists()

    @pytest.mark.parametrize("command", ["fetch", "explain", "export ../out ."])
    def test_finding_nothing(self, sandbox, command):
        result = sandbox.chartfs(*command.split(), cwd=sandbox.work)
        assert "Looked for kustomizations, " in result.stdout + result.stderr

    def test_only_a_mount_serves(self, sandbox, repo, mount):
        kustomization(sandbox.work, Chart("redis").entry(repo.url))
        write_tree(sandbox.work, {"app.yaml": application(
            source=source(repo.url, "redis", "2.0.0"))})
        assert "served" not in sandbox.chartfs("explain", sandbox.work).stdout
        assert sandbox.chartfs("explain", mount().path).stdout.count(
            "served") == 1

    def test_vendor_leaves_other_kinds_alone(self, sandbox, repo):
        write_tree(sandbox.work, {"app.yaml": application(
            source=source(repo.url, "redis", "2.0.0"))})
        sandbox.chartfs("vendor", sandbox.work)
        assert not repo.requests
