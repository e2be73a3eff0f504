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
    for _ in range(3):
        assert render_all(first) == expected(old)
    assert (repo.index_requests, repo.downloads) == (1, 1)

    kustomization(git.path / "base", new.entry(repo.url))
    assert render_all(git.commit()) == expected(new)
    assert repo.downloads == 2
    assert not any(request.from_helm for request in repo.requests)
