"""Every way of declaring a chart renders as it does in a plain directory.

A form writes a tree under root and returns the directory to render.
"""

import contextlib
import functools
import json
import shutil
import textwrap

import pytest
import yaml

from support import (Chart, Production, Repository, find_tools, kustomization,
                     privileged, read_tree, write_tree)
from support.servers import Authority

# One generation for each mode. Blind, as a sidecar is, gets Argo CD's helm.
each_mode_and_helm = pytest.mark.parametrize("mode, generation", [
    ("shared", "helm3.14"), ("exclusive", "helm4"), ("blind", "helm3.19")])
sighted_and_blind = pytest.mark.production("shared", "blind")

VERSIONS = ["1.0.0", "1.2.0", "1.2.5", "1.10.2", "2.0.0-rc.1"]

KUSTOMIZE_FORMS = {}
HELM_FORMS = {}
REFUSED_FORMS = {}


def form(table):
    def register(function):
        table[function.__name__] = function
        return function
    return register


@pytest.fixture(scope="module")
def origin(module_sandbox):
    with Repository(*(Chart("demo", version) for version in VERSIONS),
                    Chart("other"), Chart("vee", "v3.0.0"),
                    tls=Authority(module_sandbox).context()) as repository:
        yield repository


@pytest.fixture(scope="module")
def sandbox_for(origin):
    """sandbox_for(mode) has work mounted, and the module's tests share it."""
    with contextlib.ExitStack() as stack:
        @functools.cache
        def start(mode):
            box = stack.enter_context(Production(mode))
            box.helm("repo", "add", "named", origin.url)
            if box.blind:
                # It cannot read the names from its callers.
                write_tree(box.root, {"repositories.yaml": {"repositories": [
                    {"name": "named", "url": origin.url}]}})
                box.configure("[credentials]\n"
                              "helm-repositories = repositories.yaml\n")
            box.mount()
            return box
        yield start


@pytest.fixture
def box(sandbox_for, mode):
    with sandbox_for(mode).as_user():
        yield sandbox_for(mode)


@pytest.fixture
def roots(request, box):
    """A plain directory, and one on the mount."""
    name = request.node.name.translate(str.maketrans("[]", "--"))
    return box.directory(f"plain/{name}"), box.work / name


def entry(url, **fields):
    return Chart().entry(url, **fields)


def text_form(name, text, file="kustomization.yaml", encode=str.encode):
    KUSTOMIZE_FORMS[name] = lambda root, url: write_tree(root, {
        file: encode(textwrap.dedent(text).replace("URL", url))})


PLAIN = """\
helmCharts:
- name: demo
  version: 1.0.0
  repo: URL
  releaseName: test
"""
text_form("yml", PLAIN, file="kustomization.yml")
text_form("capitalized_name", PLAIN, file="Kustomization")
text_form("bom_and_crlf", PLAIN,
          encode=lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"))
text_form("key_case", PLAIN.replace("helmCharts", "HELMCHARTS")
          .replace("version", "Version"))
text_form("json", json.dumps(yaml.safe_load(PLAIN)))
text_form("second_document", PLAIN + "---\n" + PLAIN.replace("1.0.0", "1.2.0"))
text_form("duplicate_key", PLAIN + "  version: 1.2.0\n")
text_form("trailing_slash", PLAIN.replace("URL", "URL/"))
text_form("anchors", """\
    helmCharts:
    - &first {name: demo, version: 1.0.0, repo: "URL", releaseName: one}
    - <<: *first
      releaseName: two
      name: other
    """)
text_form("merge_overrides", """\
    helmCharts:
    - &first {name: other, version: 1.0.0, repo: "URL", releaseName: one}
    - version: 1.2.0
      <<: *first
      name: demo
    """)
text_form("old_field", """\
    helmChartInflationGenerator:
    - {chartName: demo, chartVersion: 1.2.0, chartRepoUrl: "URL",
       chartHome: elsewhere, releaseName: test}
    """)
for label, version in {"range": ">=1.0.0 <1.5", "partial": '"1.10"',
                       "prefixed": "v1.2.0", "tilde": "~1.2"}.items():
    text_form(label, PLAIN.replace("1.0.0", json.dumps(version.strip('"'))))
text_form("no_version", PLAIN.replace("  version: 1.0.0\n", ""))


def generator(url):
    return {"apiVersion": "builtin", "kind": "HelmChartInflationGenerator",
            "metadata": {"name": "demo"}, **entry(url)}


@form(KUSTOMIZE_FORMS)
def devel(root, url):
    return kustomization(root, entry(url, version=None, devel=True))


@form(KUSTOMIZE_FORMS)
def non_ascii_path(root, url):
    return kustomization(root / "größe 图", entry(url))


@form(KUSTOMIZE_FORMS)
def component(root, url):
    kustomization(root / "part", entry(url), kind="Component",
                  apiVersion="kustomize.config.k8s.io/v1alpha1")
    return kustomization(root / "app", components=["../part"],
                         helmGlobals={"chartHome": "unused"})


@form(KUSTOMIZE_FORMS)
def nested_home(root, url):
    return kustomization(root, entry(url), helmGlobals={"chartHome": "a/b/c"})


@form(KUSTOMIZE_FORMS)
def absolute_home(root, url):
    return kustomization(root, entry(url),
                         helmGlobals={"chartHome": str(root / "home")})


@form(KUSTOMIZE_FORMS)
def shared_home(root, url):
    for name in "ab":
        write_tree(root / name, {"values.yaml": {"marker": name}})
        kustomization(root / name,
                      entry(url, releaseName=name, valuesFile="values.yaml"),
                      helmGlobals={"chartHome": "../shared"})
    return kustomization(root / "top", resources=["../a", "../b"])


@form(KUSTOMIZE_FORMS)
def linked_manifest(root, url):
    write_tree(root, {"real.yaml": {"helmCharts": [entry(url)],
                                    "helmGlobals": {"chartHome": "home"}}})
    (root / "kustomization.yaml").symlink_to("real.yaml")
    return root


@form(KUSTOMIZE_FORMS)
def home_with_real_charts(root, url):
    Chart("local").write(root / "charts/local")
    Chart("other", marker="patched").write(root / "charts/other-1.0.0/other")
    return kustomization(root, entry(url), entry(url, name="other"),
                         {"name": "local", "releaseName": "test"})


@form(KUSTOMIZE_FORMS)
def values_file_in_the_chart(root, url):
    return kustomization(root, entry(
        url, valuesFile="charts/demo-1.0.0/demo/values.yaml"))


@form(KUSTOMIZE_FORMS)
def generator_file(root, url):
    write_tree(root, {"sub/config.yaml": generator(url)})
    return kustomization(root, generators=["sub/config.yaml"])


@form(KUSTOMIZE_FORMS)
def generator_directory(root, url):
    write_tree(root, {"sub/config.yaml": generator(url)})
    kustomization(root / "sub", resources=["config.yaml"])
    return kustomization(root, generators=["sub"])


@form(KUSTOMIZE_FORMS)
def inline_generator(root, url):
    return kustomization(root, generators=[yaml.safe_dump(generator(url))])


@each_mode_and_helm
@pytest.mark.parametrize("name", KUSTOMIZE_FORMS)
def test_kustomize(box, origin, roots, name, generation):
    # kustomize 5.4 does not know devel.
    tools = find_tools("helm3.19" if (name, generation) == (
        "devel", "helm3.14") else generation)
    plain, mounted = (KUSTOMIZE_FORMS[name](root, origin.url)
                      for root in roots)
    expected = box.build(plain, tools=tools).stdout_bytes
    before = read_tree(roots[1])
    origin.requests.clear()
    assert box.build(mounted, tools=tools).stdout_bytes == expected
    assert b"demo/" in expected
    assert not any(request.from_helm for request in origin.requests)
    assert read_tree(roots[1]) == before


def needs(url, version="1.0.0", name="demo", **fields):
    return {"name": name, "version": version, "repository": url, **fields}


def umbrella(root, *dependencies, **options):
    return Chart("umbrella", dependencies=list(dependencies),
                 **options).write(root / "umbrella")


HELM_FORMS.update(
    pinned=lambda root, url: umbrella(root, needs(url)),
    range=lambda root, url: umbrella(root, needs(url, "1.2")),
    prerelease=lambda root, url: umbrella(root, needs(url, ">1.0.0-0")),
    prefixed=lambda root, url: umbrella(root, needs(url, "3.0.0", "vee")),
    alias=lambda root, url: umbrella(root, needs(url, alias="renamed")),
    at_name=lambda root, url: umbrella(root, needs("@named")),
    alias_name=lambda root, url: umbrella(root, needs("alias:named")),
    disabled=lambda root, url: umbrella(
        root, needs(url), needs(url, name="other", condition="off"),
        files={"values.yaml": {"marker": "m", "off": False}}),
    two_versions=lambda root, url: umbrella(
        root, needs(url, alias="old"), needs(url, "1.2.0", alias="new")),
    one_version_twice=lambda root, url: umbrella(
        root, needs(url, alias="a"), needs(url, alias="b")),
    helmignore=lambda root, url: umbrella(
        root, needs(url), files={".helmignore": "*.bak\n"}))


@form(HELM_FORMS)
def requirements(root, url):
    return Chart("umbrella", apiVersion="v1", files={
        "requirements.yaml": {"dependencies": [needs(url, "~1.2")]},
    }).write(root)


@form(HELM_FORMS)
def as_windows_saves_it(root, url):
    text = ("apiVersion: v2\nname: umbrella\nversion: 1.0.0\nDependencies:\n"
            f"- {{Name: demo, version: 1.20, repository: '{url}'}}\n")
    return Chart("umbrella", files={
        "Chart.yaml": text.replace("\n", "\r\n").encode("utf-8-sig"),
    }).write(root)


@form(HELM_FORMS)
def local(root, url):
    Chart("lib", files={".helmignore": "skipped.yaml\n",
                        "templates/skipped.yaml": "{{ fail 0 }}"},
          ).write(root / "lib")
    return umbrella(root, needs(url), needs("file://../lib", "1.x", "lib"))


@form(HELM_FORMS)
def local_with_dependencies_of_its_own(root, url):
    Chart("lib", dependencies=[needs(url, name="other")]).write(root / "lib")
    return umbrella(root, needs(url), needs("file://../lib", "1.x", "lib"))


@form(HELM_FORMS)
def no_repository(root, url):
    Chart("inner").write(root / "umbrella/charts/inner")
    return umbrella(root, needs(url), {"name": "inner", "version": "1.x"})


@form(HELM_FORMS)
def chart_inside_a_chart(root, url):
    Chart("inner", dependencies=[needs(url, name="other")],
          files={".helmignore": ""}).write(root / "umbrella/charts/inner")
    return umbrella(root, needs(url))


@each_mode_and_helm
@pytest.mark.parametrize("name", HELM_FORMS)
def test_helm(box, origin, roots, name, generation):
    def helm(*arguments):
        return box.helm(*arguments, tools=find_tools(generation))

    plain, mounted = (HELM_FORMS[name](root, origin.url) for root in roots)
    helm("dependency", "build", plain)
    expected = helm("template", plain).stdout_bytes
    assert expected.count(b"kind: ConfigMap") > 1

    origin.requests.clear()
    assert helm("template", mounted).stdout_bytes == expected
    [lock] = plain.glob("*.lock")
    shutil.copy(lock, mounted)
    assert helm("template", mounted).stdout_bytes == expected
    assert not any(request.from_helm for request in origin.requests)


@each_mode_and_helm
def test_a_local_chart_that_kustomize_inflates(box, origin, roots, generation):
    tools = find_tools(generation)
    for root in roots:
        umbrella(root / "charts", needs(origin.url))
        kustomization(root, {"name": "umbrella", "releaseName": "test"})
    box.helm("dependency", "build", roots[0] / "charts/umbrella")
    plain, mounted = (box.build(root, tools=tools).stdout
                      for root in roots)
    assert plain == mounted and "demo/1.0.0" in plain


@sighted_and_blind
def test_the_lock_decides(sandbox, repo, mount):
    old = repo.add(Chart())
    plain = umbrella(sandbox.beneath(), needs(repo.url, "1.x"))
    sandbox.helm("dependency", "update", plain)
    shutil.rmtree(plain / "charts")
    repo.add(Chart("demo", "1.1.0"))
    assert old.stamp in sandbox.helm("template", mount() / plain.name).stdout


@form(REFUSED_FORMS)
def out_of_sync(root, url):
    return umbrella(root, needs(url), files={"Chart.lock": {
        "dependencies": [needs(url)], "digest": "sha256:" + "0" * 64,
        "generated": "2026-01-01T00:00:00Z"}})


@form(REFUSED_FORMS)
def stale(root, url):
    return umbrella(root, needs(url, "1.2.0"), needs(url, name="other"),
                    files={"charts/demo-1.0.0.tgz": Chart().archive})


@form(REFUSED_FORMS)
def would_download(root, url):
    patched = Chart(marker="patched").archive
    return umbrella(root, needs(url), needs(url, name="other"),
                    files={"charts/demo-1.0.0.tgz": patched})


@form(REFUSED_FORMS)
def second_copy(root, url):
    Chart().write(root / "umbrella/charts/demo")
    return umbrella(root, needs(url), needs(url, name="other"))


@pytest.mark.parametrize("name", REFUSED_FORMS)
@pytest.mark.parametrize("mode", ["exclusive", "blind"])
def test_nothing_unless_helm_would_leave_it(box, origin, roots, name):
    """Each form is named by words of the reason."""
    plain, mounted = (REFUSED_FORMS[name](root, origin.url) for root in roots)
    assert box.helm("template", mounted, status=1).stderr == (
        box.helm("template", plain, status=1).stderr)
    explained = box.chartfs("explain", mounted, status=None)
    assert name.replace("_", " ") in explained.stdout


@each_mode_and_helm
def test_helms_other_commands(box, origin, roots, generation):
    def helm(*arguments):
        return box.helm(*arguments, tools=find_tools(generation))

    plain, mounted = (local_with_dependencies_of_its_own(root, origin.url)
                      for root in roots)
    helm("lint", mounted)
    assert helm("dependency", "list", mounted).stdout.count("ok") == 2
    helm("package", mounted, "-d", roots[1])
    helm("dependency", "build", plain)
    expected = helm("template", plain).stdout
    assert helm("template", roots[1] / "umbrella-1.0.0.tgz").stdout == expected

    for command in "build", "update":
        helm("dependency", command, mounted)
        assert read_tree(mounted).keys() == read_tree(plain).keys()
        assert helm("template", mounted).stdout == expected


@sighted_and_blind
def test_the_real_umbrella_renders_from_its_lock(sandbox, repo, mount,
                                                 shared_data):
    with privileged():
        for path in shared_data.glob("repo/*.tgz"):
            repo.add(Chart.load(path))
        files = {name: content for name, content in
                 read_tree(shared_data / "umbrella").items()
                 if content is not None}
    lock = yaml.safe_load(files["Chart.lock"])
    plain = write_tree(sandbox.root / "plain", files)
    write_tree(plain / "charts", {
        name: repo.files[f"/{name}"] for name in (
            "{name}-{version}.tgz".format(**locked)
            for locked in lock["dependencies"])})

    # Even if the mirror failed, no request would get past this proxy.
    sandbox.env["HTTPS_PROXY"] = repo.url
    sandbox.configure("".join(
        f"[source {url}]\nmirror = {repo.url}\n"
        for url in {locked["repository"] for locked in lock["dependencies"]}))
    mounted = write_tree(mount() / "chart", files)
    assert sandbox.helm("template", mounted).stdout == (
        sandbox.helm("template", plain).stdout)
