"""Unusual manifests build as they do in a plain directory.

A form writes a tree under root and returns the directory to render. Where the
mount must differ, the test pins what docs/differences.md says.
"""

import json
import tarfile

import pytest
import yaml

from support import Chart, Repository, find_tools, kustomization, write_tree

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


@served
def escaped_quotes(root, url):
    return with_lib(root, files={
        "templates/all.yaml": "chart: {{ toJson .Chart }}\n",
        "Chart.yaml": r"""
            {apiVersion: v2, name: lib, version: 1.0.0,
             description: "it\'s \\'", home: 'c:\', icon: a\'b}"""})


@served
def malformed_rule_that_helm_overlooks(root, url):
    return umbrella(root, needs(url), files={".helmignore": "foo*[\n"})


@served
def dependencies_in_two_spellings(root, url):
    return umbrella(root, {"version": "2.0.0"}, Dependencies=[
        needs(url, alias="inherited"), needs(url, "other")])


@served
def chart_in_an_ignored_folder_of_its_library(root, url):
    Chart("lib", files={".helmignore": "tests/\n"}).write(root)
    return umbrella(root / "tests", needs("file://../..", "lib"), needs(url))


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


def test_explain_finds_the_charts_that_an_outer_chart_hides(box, origin,
                                                            roots):
    root = roots[0]
    hidden = chart_in_an_ignored_folder_of_its_library(root, origin.url)
    enclosed = umbrella(root / "examples", needs(origin.url))
    assert [chart["path"] for chart in explained(box, root)] == [
        f"{hidden}/charts/{name}-1.0.0.tgz" for name in ["lib", "demo"]]
    [chart] = explained(box, enclosed)
    assert "lies inside the chart" in chart["reason"] and not chart["fault"]


def half_vendored(root, url):
    return umbrella(root, needs(url, alias="a"),
                    needs(url, version="2.0.0", alias="b"),
                    files={"charts/demo-1.0.0.tgz": Chart().archive})


def test_nothing_is_added_when_every_name_is_present(box, origin, roots):
    plain, mounted = (half_vendored(root, origin.url) for root in roots)
    expected = box.helm("template", plain).stdout
    assert "a/1.0.0" in expected and "b/2.0.0" not in expected
    assert box.helm("template", mounted).stdout == expected
    assert "each dependency's name" in explained(box, mounted)[1]["reason"]


@pytest.mark.parametrize("command", [
    ["chartfs", "vendor"], ["chartfs-helm", "dependency", "build"]],
    ids=["vendor", "standin"])
def test_commands_still_add_the_missing_version(box, origin, roots, command):
    chart = half_vendored(roots[0], origin.url)
    origin.requests.clear()
    box.run(*command, chart)
    assert sorted(path.name for path in chart.glob("charts/*.tgz")) == [
        "demo-1.0.0.tgz", "demo-2.0.0.tgz"]
    assert not any(request.from_helm for request in origin.requests)


@pytest.mark.production("blind")
@pytest.mark.parametrize("case, path", [
    ("enclosed", "../../part"), ("over_limit", "../../part"),
    ("ignores_the_part", "parts/part"), ("ignored_by_the_part", "..")])
def test_a_real_build_packs_no_projection(sandbox, repo, mount, case, path):
    repo.add(Chart())
    if case == "over_limit":
        sandbox.configure("[limits]\ncharts-per-manifest = 1\n")
    root = sandbox.git(mount()).path
    if case == "enclosed":
        Chart("outer").write(root / "app")
    chart = umbrella(root / "app", needs(f"file://{path}", "part"),
                     needs(repo.url), files={".helmignore": "parts/\n"})
    Chart("part", dependencies=[needs(repo.url)],
          files={".helmignore": "umbrella/\n"}).write(chart / path)

    sandbox.helm("dependency", "build", chart)
    with tarfile.open(chart / "charts/part-1.0.0.tgz") as archive:
        assert "part/values.yaml" in archive.getnames()
        assert not [name for name in archive.getnames() if "charts/" in name]


def test_one_name_from_two_repositories(box, origin, new_repo, roots):
    """Helm looks both versions up in one index, so each has to lack one."""
    second = new_repo(Chart("demo", "5.0.0"))
    for root in roots:
        chart = umbrella(root, needs(origin.url, alias="a"),
                         needs(second.url, version="5.0.0", alias="b"))
        assert "missing in charts/" in box.helm("template", chart,
                                                status=1).stderr
        assert "can't get a valid version" in box.helm(
            "dependency", "build", chart, status=1).stderr
    assert "two repositories" in explained(box, chart)[0]["reason"]


def with_generator(root, url, name):
    return kustomization(root, generators=[yaml.safe_dump({
        "apiVersion": "builtin", "kind": "HelmChartInflationGenerator",
        "metadata": {"name": "x"}, "name": name, "repo": url,
        "releaseName": "test", "devel": True})])


@pytest.mark.parametrize("generation, version", [("helm4", "3.0.0-rc.1"),
                                                 ("helm3.14", "2.0.0")])
def test_devel_in_a_generator_is_left_to_kustomize(box, origin, roots,
                                                   generation, version):
    plain, mounted = (
        box.build(with_generator(root, origin.url, "demo"),
                  tools=find_tools(generation)).stdout for root in roots)
    assert mounted == plain and f"demo/{version}/" in plain
    [chart] = explained(box, with_generator(roots[1] / "x", origin.url,
                                            "demo"))
    assert "ignores devel" in chart["reason"] and not chart["fault"]


def test_devel_in_a_generator_is_served_if_it_changes_nothing(box, origin,
                                                              roots):
    origin.requests.clear()
    built = box.build(with_generator(roots[1], origin.url, "other"))
    assert "other/1.0.0/" in built.stdout
    assert not any(request.from_helm for request in origin.requests)


def test_old_kustomize_uses_the_first_chart_of_a_name(box, origin, roots):
    plain, mounted = (box.build(kustomization(
        root, Chart().entry(origin.url),
        Chart().entry(origin.url, version=None, releaseName="latest"),
    ), tools=find_tools("kustomize4")).stdout for root in roots)
    assert mounted == plain and plain.count("demo/1.0.0/") == 2

    box.chartfs("vendor", kustomization(
        roots[0] / "vendored", Chart().entry(origin.url),
        Chart().entry(origin.url, version=None)))
    assert "2.0.0" in (
        roots[0] / "vendored/charts/demo/Chart.yaml").read_text()


def test_spellings_of_a_field_are_merged(box, origin, roots):
    plain, mounted = (kustomization(
        root, {"name": "demo", "repo": origin.url},
        HelmCharts=[Chart("other").entry("unused"), {"name": "dropped"}],
        HelmGlobals={"chartHome": "home"}, helmGlobals={}) for root in roots)
    expected = box.build(plain).stdout
    origin.requests.clear()
    assert box.build(mounted).stdout == expected and "demo/1.0.0/" in expected
    assert not any(request.from_helm for request in origin.requests)


def test_a_values_file_at_the_old_path_is_found_on_the_mount(box, origin,
                                                             roots):
    plain, mounted = (kustomization(root, Chart().entry(
        origin.url, valuesFile="charts/demo/values.yaml")) for root in roots)
    assert "charts/demo/values.yaml" in box.build(plain, status=1).stderr
    assert "demo/1.0.0/" in box.build(mounted).stdout


def test_a_local_chart_gets_its_dependencies_on_the_mount(box, origin, roots):
    for root in roots:
        umbrella(root / "charts", needs(origin.url))
        kustomization(root, {"name": "umbrella", "releaseName": "test"})
    assert "missing in charts/" in box.build(roots[0], status=1).stderr
    assert "demo/1.0.0/" in box.build(roots[1]).stdout
