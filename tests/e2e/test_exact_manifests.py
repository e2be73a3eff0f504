"""Unusual manifests build as they do in a plain directory.

A form writes a tree under root and returns the directory to render. Where the
mount must differ, the test pins what docs/differences.md says.
"""

import json
import shutil

import pytest

from support import (Chart, Repository, find_tools, kustomization, read_tree,
                     write_tree)

SERVED_FORMS = {}


def served(function):
    SERVED_FORMS[function.__name__] = function
    return function


@pytest.fixture(scope="module")
def origin():
    with Repository(Chart(), Chart("demo", "2.0.0"), Chart("other"),
                    Chart("demo", "3.0.0-rc.1")) as repository:
        yield repository


@pytest.fixture(scope="module")
def work(module_sandbox):
    return module_sandbox.mount(module_sandbox.work, "--exclusive")


@pytest.fixture
def box(module_sandbox):
    return module_sandbox


@pytest.fixture
def roots(request, box, work):
    """A plain directory, and one on the mount."""
    name = request.node.name.translate(str.maketrans("[]", "--"))
    return box.directory(f"plain/{name}"), work / name


def needs(url, name="demo", version="1.0.0", **fields):
    return {"name": name, "version": version, "repository": url, **fields}


def umbrella(root, *dependencies, **options):
    return Chart("umbrella", dependencies=list(dependencies),
                 **options).write(root / "umbrella")


def with_lib(root, **options):
    """An umbrella whose one dependency is the directory of such a chart."""
    Chart("lib", **options).write(root / "lib")
    return umbrella(root, needs("file://../lib", "lib"))


def below(directory, chart):
    return {f"{directory}/{path}": data for path, data in chart.files.items()}


def with_disabled_leaf(name, **options):
    """Helm renders the leaf only if it overlooks this chart's dependencies."""
    leaf = [{"name": "leaf", "version": "1.0.0", "condition": "wanted"}]
    files = {"values.yaml": {"marker": "m", "wanted": False},
             **below("charts/leaf", Chart("leaf"))}
    if options.pop("requirements", False):
        files["requirements.yaml"] = {"dependencies": leaf}
    else:
        options["dependencies"] = leaf
    return Chart(name, files=files, **options)


def explained(box, *paths):
    return json.loads(box.chartfs("explain", "--json", *paths,
                                  status=None).stdout)["charts"]


@served
def empty_dependencies(root, url):
    return with_lib(root, dependencies=[],
                    files=below("charts/mid", with_disabled_leaf("mid")))


@served
def empty_requirements(root, url):
    return with_lib(root, files={
        "requirements.yaml": {"dependencies": []},
        **below("charts/mid", with_disabled_leaf("mid"))})


@served
def v1_with_dependencies(root, url):
    return with_lib(root,
                    files=with_disabled_leaf("lib", apiVersion="v1").files)


@served
def v1_with_requirements(root, url):
    return with_lib(root, files=with_disabled_leaf(
        "lib", apiVersion="v1", requirements=True).files)


@served
def v2_with_requirements(root, url):
    return with_lib(root,
                    files=with_disabled_leaf("lib", requirements=True).files)


@served
def nested_v1_directory(root, url):
    return with_lib(
        root, dependencies=[{"name": "mid", "version": "1.0.0"}],
        files=below("charts/any", with_disabled_leaf("mid", apiVersion="v1")))


@served
def nested_v1_archive(root, url):
    mid = with_disabled_leaf("mid", apiVersion="v1")
    return with_lib(root, dependencies=[needs(url, "mid")],
                    files={"charts/mid-1.0.0.tgz": mid.archive})


@served
def order_of_crds_in_a_nested_archive(root, url):
    mid = Chart("mid", files={f"crds/{name}.yaml": {"kind": name}
                              for name in "bca"})
    return with_lib(root, files={"charts/mid-1.0.0.tgz": mid.archive})


@served
def every_field_of_a_packaged_chart(root, url):
    return with_lib(root, files={
        "templates/all.yaml": "chart: {{ toJson .Chart }}\n"
                              "keywords: {{ toJson .Chart.Keywords }}\n",
        "Chart.yaml": r"""
            apiVersion: v2
            name: lib
            version: 1.0.0
            appVersion: 20260101123456789
            kubeVersion: ">=1.0.0-0"
            description: >
              größe 图 😀 <&> "quoted"
            keywords: []
            sources: [a, 1.10, yes]
            maintainers: [{name: n1, Email: e}]
            deprecated: false
            annotations: {a: 1.0, on: "x\ny\t\L", b: ''}
            unknown: field
            """})


@pytest.mark.parametrize("name", SERVED_FORMS)
def test_renders_as_after_a_dependency_build(box, origin, roots, name):
    plain, mounted = (SERVED_FORMS[name](root, origin.url) for root in roots)
    box.helm("dependency", "build", plain)
    expected = box.helm("template", "--include-crds", plain).stdout
    assert expected.count("kind: ConfigMap") > 1
    assert box.helm("template", "--include-crds", mounted).stdout == expected


def test_helms_own_package_is_not_taken_for_stale(box, origin, roots):
    for root in roots:
        nested_v1_archive(root, origin.url)
    plain, mounted = (umbrella(root, needs("file://../lib", "lib"),
                               needs(origin.url)) for root in roots)
    box.helm("dependency", "build", plain)
    write_tree(mounted, {"charts/lib-1.0.0.tgz":
                         (plain / "charts/lib-1.0.0.tgz").read_bytes()})
    assert box.helm("template", mounted).stdout == (
        box.helm("template", plain).stdout)


def test_subcharts_that_packaging_would_merge_are_refused(box, roots):
    mounted = with_lib(roots[1], files={
        **below("charts/a", Chart()),
        "charts/b.tgz": Chart("demo", "2.0.0").archive})
    assert "missing in charts/" in box.helm("template", mounted,
                                            status=1).stderr
    assert "in random order" in explained(box, mounted)[0]["reason"]
