"""A real Argo CD repo-server, not root, with TMPDIR on the mount."""

from support import Chart, kustomization, overlays

APPLICATIONS = 8


def test_renders_at_once_and_follows_a_bump(sandbox, repo, mount, repo_server,
                                            each_mode):
    old, new = (repo.add(Chart("demo", version))
                for version in ["1.0.0", "1.1.0"])
    git = sandbox.git(sandbox.directory("gitops"))
    overlays(git.path, APPLICATIONS, old.entry(repo.url))
    server = repo_server(mount(sandbox.work, *each_mode).path)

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


def test_an_umbrella_on_two_branches(sandbox, repo, mount, repo_server,
                                     each_mode):
    git = sandbox.git(sandbox.directory("gitops"))
    commits = {}
    for version in "1.0.0", "1.1.0":
        chart = repo.add(Chart("demo", version))
        Chart("umbrella", dependencies=[chart.dependency(repo.url)],
              files={".helmignore": "*.bak\n"}).write(git.path / "app")
        commits[git.commit()] = chart
    server = repo_server(mount(sandbox.work, *each_mode).path)

    for commit, chart in [*commits.items()] * 3:
        assert [item["data"]["chart"] for item in server.render(
            git.url, "app", commit)] == [chart.stamp, "umbrella/1.0.0/original"]
    assert "dependency build" not in server.process.stderr
    assert "helm template" in server.process.stderr
    assert repo.downloads == 2


def test_its_walks_find_no_projection(sandbox, repo, mount, repo_server):
    chart = repo.add(Chart())
    git = sandbox.git(sandbox.directory("gitops"))
    kustomization(git.path / "base", chart.entry(repo.url))
    Chart("umbrella", dependencies=[chart.dependency(repo.url)],
          files={".helmignore": "*.bak\n"}).write(git.path / "umbrella")
    git.commit({"plain/map.yaml": {"apiVersion": "v1", "kind": "ConfigMap",
                                   "metadata": {"name": "plain"}}})
    server = repo_server(mount(sandbox.work, "--exclusive").path)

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
