"""A real Argo CD repo-server, not root, with TMPDIR on the mount."""

import pytest

from support import Chart, kustomization, overlays

pytestmark = pytest.mark.production

APPLICATIONS = 8

PLAIN = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "plain"}}

# A plugin's command, which reports every name that the plugin was sent.
LIST_FILES = """\
printf 'apiVersion: v1\\nkind: ConfigMap\\nmetadata: {name: sent}\\n'
printf 'data:\\n  names: |\\n'
find .. -mindepth 1 -name .git -prune -o -printf '    %P\\n'
"""


def test_renders_at_once_and_follows_a_bump(sandbox, repo, mount, repo_server):
    old, new = (repo.add(Chart("demo", version))
                for version in ["1.0.0", "1.1.0"])
    git = sandbox.git(sandbox.directory("gitops"))
    overlays(git.path, APPLICATIONS, old.entry(repo.url))
    server = repo_server(mount().path)

    def render_all(revision):
        renders = [server.start_render(git.url, f"overlays/o{n}", revision)
                   for n in range(APPLICATIONS)]
        return [(item["metadata"]["name"], item["data"]["chart"])
                for render in renders for item in server.manifests(render)]

    def expected(chart):
        return [(f"o{n}-test-demo", chart.stamp) for n in range(APPLICATIONS)]

    first = git.commit()
    assert render_all(first) == expected(old)
    for _ in range(2):
        assert render_all(git.commit()) == expected(old)
    assert (repo.index_requests, repo.downloads) == (1, 1)

    kustomization(git.path / "base", new.entry(repo.url))
    assert render_all(git.commit()) == expected(new)
    assert repo.downloads == 2
    assert not any(request.from_helm for request in repo.requests)


def test_an_umbrella_on_two_branches(sandbox, repo, mount, repo_server):
    git = sandbox.git(sandbox.directory("gitops"))
    commits = {}
    for version in "1.0.0", "1.1.0":
        chart = repo.add(Chart("demo", version))
        Chart("umbrella", dependencies=[chart.dependency(repo.url)],
              files={".helmignore": "*.bak\n"}).write(git.path / "app")
        commits[git.commit()] = chart
    server = repo_server(mount().path)

    for commit, chart in [*commits.items()] * 3:
        assert [item["data"]["chart"] for item in server.render(
            git.url, "app", commit)] == [chart.stamp, "umbrella/1.0.0/original"]
    assert "dependency build" not in server.process.stderr
    assert "helm template" in server.process.stderr
    assert repo.downloads == 2


@pytest.mark.production("exclusive", "blind")
def test_its_walks_find_no_projection(sandbox, repo, mount, repo_server):
    chart = repo.add(Chart())
    git = sandbox.git(sandbox.directory("gitops"))
    kustomization(git.path / "base", chart.entry(repo.url))
    Chart("umbrella", dependencies=[chart.dependency(repo.url)],
          files={".helmignore": "*.bak\n"}).write(git.path / "umbrella")
    git.commit({"plain/map.yaml": PLAIN})
    server = repo_server(mount().path)

    for rendered in False, False, True:
        if rendered:
            server.render(git.url, "base")
            server.render(git.url, "umbrella")
            repo.requests.clear()
        # A new commit, since the answers for an old one are remembered.
        commit = git.commit()
        assert len(server.render(git.url, "plain", commit)) == 1
        assert server.applications(git.url, commit) == {
            "base": "Kustomize", "umbrella": "Helm"}
        assert server.directories(git.url, commit) == [
            "base", "plain", "umbrella", "umbrella/templates"]
        assert not repo.requests


@pytest.mark.production("exclusive", "blind")
def test_a_discovery_plugin_is_sent_the_real_tree(sandbox, repo, mount,
                                                  repo_server):
    """Argo CD packs the whole clone for the plugin, for every application."""
    git = sandbox.git(sandbox.directory("gitops"))
    charts = {name: repo.add(Chart(f"for-{name}")) for name in ["one", "two"]}
    for name, chart in charts.items():
        Chart(name, dependencies=[chart.dependency(repo.url)],
              files={".helmignore": "*.bak\n"}).write(git.path / name)
    commit = git.commit({"plain/map.yaml": PLAIN, "custom/use-plugin": ""})
    committed = git("ls-tree", "-rt", "--name-only", commit).splitlines()

    server = repo_server(mount().path)
    server.add_plugin("list", discover={"fileName": "./use-plugin"},
                      generate={"command": ["sh", "-ec", LIST_FILES]})

    def check_other_applications():
        repo.requests.clear()
        [plain] = server.render(git.url, "plain", commit)
        assert plain["metadata"]["name"] == "plain"
        [sent] = server.render(git.url, "custom", commit)
        assert sorted(sent["data"]["names"].splitlines()) == sorted(committed)
        assert not repo.requests

    check_other_applications()
    assert [item["data"]["chart"] for item in server.render(
        git.url, "one", commit)] == [charts["one"].stamp, "one/1.0.0/original"]
    assert repo.downloads == 1
    assert not any(request.from_helm for request in repo.requests)
    check_other_applications()
