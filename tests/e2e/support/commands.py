"""Short ways to ask chartfs for one chart."""

import json
import tempfile
from pathlib import Path

from .charts import kustomization
from .tools import find_tools


def resolve(sandbox, url, name="demo", version="1.0.0", *, root=None,
            flags=(), **options):
    """What `chartfs explain` says of one helmCharts entry, plus its "log"."""
    directory = kustomization(root or tempfile.mkdtemp(dir=sandbox.tmp),
                              {"name": name, "version": version, "repo": url})
    result = sandbox.chartfs("explain", "--json", *flags, directory,
                             status=None, **options)
    assert result.stdout, result.stderr
    [report] = json.loads(result.stdout)["charts"]
    assert result.returncode == report["fault"]
    return report | {"log": result.stderr}


def gets(report, chart):
    """Asserts that a report of resolve() is of this very archive."""
    assert report["digest"] == f"sha256:{chart.digest}", report
    return True


def agree(sandbox, url, chart, works, *helm_flags, prefix=(), env=None):
    """Asserts that helm, and chartfs with an empty cache, both get the chart
    from url, or that neither does. Returns the report of resolve()."""
    scratch = Path(tempfile.mkdtemp(dir=sandbox.tmp))
    source = ([f"{url}/{chart.name}"] if url.startswith("oci:")
              else [chart.name, "--repo", url])
    sandbox.run(*prefix, find_tools().helm, "pull", *source, *helm_flags,
                "--version", chart.version, "--destination", scratch,
                env=env, status=0 if works else 1)
    result = sandbox.run(
        *prefix, "chartfs", "explain", "--json",
        kustomization(scratch / "base", chart.entry(url)),
        env={**(env or {}), "CHARTFS_CACHE": scratch / "cache"},
        status=0 if works else 1)
    [report] = json.loads(result.stdout)["charts"]
    if works:
        assert (scratch / chart.filename).read_bytes() == chart.archive
        assert gets(report, chart)
    return report


def cached(sandbox):
    """NAME@VERSION of each chart in the cache."""
    entries = json.loads(sandbox.chartfs("ls", "--json").stdout)["entries"]
    return sorted(f"{entry['chart']}@{entry['version']}" for entry in entries
                  if entry["chart"])


def assert_secret_is_kept(sandbox, *secrets):
    """None is in the cache, or in anything that chartfs has printed."""
    for command in ["ls", "--all"], ["status"], ["verify"], ["gc"]:
        sandbox.chartfs(*command, "--json")
    texts = [process.stdout_bytes + process.stderr.encode()
             for process in sandbox.processes
             if "chartfs" in process.command]
    for path in sandbox.cache.rglob("*"):
        texts += [bytes(path), path.read_bytes() if path.is_file() else b""]
    for secret in secrets:
        assert not any(secret.encode() in text for text in texts)
