"""Programs that load charts with Helm's library instead of running helm."""

import json

import pytest

from support import Chart, as_user, find_program, need_user_namespaces

# A pod that breaks several of trivy's built-in rules.
POD = """\
apiVersion: v1
kind: Pod
metadata:
  name: {{ .Chart.Name }}
spec:
  containers:
  - name: app
    image: app:latest
    securityContext: {privileged: true}
"""


def run_offline(sandbox, *command):
    """Runs a command in a network namespace that has only loopback."""
    if sandbox.user:
        return sandbox.run("unshare", "--net", *as_user(sandbox.user),
                           *command, user=0, env={"HOME": sandbox.home})
    need_user_namespaces()
    return sandbox.run("unshare", "--map-current-user", "--net", *command)


def findings(sandbox, directory):
    """(file, rule) for each fault that `trivy config` reports."""
    scan = run_offline(
        sandbox, find_program("trivy"), "config", "--format=json",
        "--skip-check-update", "--skip-version-check", "--disable-telemetry",
        directory)
    return sorted((result["Target"], finding["ID"])
                  for result in json.loads(scan.stdout).get("Results", [])
                  for finding in result.get("Misconfigurations", []))


@pytest.mark.production("exclusive")
def test_trivy_scans_an_umbrella_with_its_dependencies(sandbox, repo, mount):
    files = {"templates/pod.yaml": POD}
    chart = repo.add(Chart(files=files))
    umbrella = Chart("umbrella", dependencies=[chart.dependency(repo.url)],
                     files=files)
    plain = umbrella.write(sandbox.directory("plain"))
    sandbox.helm("repo", "add", "origin", repo.url)
    sandbox.helm("dependency", "build", plain)
    expected = findings(sandbox, plain)
    assert {"templates/pod.yaml", "charts/demo/templates/pod.yaml"} <= {
        file for file, _ in expected}

    assert findings(sandbox, umbrella.write(mount() / "umbrella")) == expected
