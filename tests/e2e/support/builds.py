"""Load for a mount that is being disturbed."""

import itertools
import threading

from .charts import Chart, kustomization
from .files import write_tree


class Builds:
    """Threads that check out, build and clean, each in its own clone."""

    def __init__(self, sandbox, repo, work, count):
        self.sandbox = sandbox
        self.stop = threading.Event()
        self.chart = repo.add(Chart("demo", "1.0.0", files={
            f"templates/{n}.yaml": "apiVersion: v1\nkind: Secret\n"
            f"metadata: {{name: part{n}}}\n" for n in range(20)}))
        self.trees = [self._commit(work / str(n), repo.url)
                      for n in range(count)]

    def _commit(self, path, url):
        kustomization(path / "base", self.chart.entry(url))
        Chart("umbrella", dependencies=[self.chart.dependency(url)]).write(
            path / "umbrella")
        tree = self.sandbox.git(path)
        tree.commit()
        write_tree(path, {f"files/{n}": str(n) for n in range(20)})
        tree.commit()
        return tree

    def run(self, tree):
        """Returns how many builds it has made."""
        try:
            for number in itertools.count(1):
                tree("checkout", "-q", "--detach",
                     "main~1" if number % 2 else "main")
                tree("clean", "-ffdx")
                assert tree.status() == ""
                output = (self.sandbox.build(tree.path / "base")
                          if (number + int(tree.path.name)) % 2 else
                          self.sandbox.helm("template", tree.path / "umbrella")
                          ).stdout
                assert self.chart.stamp in output, output
                assert output.count("kind: Secret") == 20, output
                if self.stop.is_set():
                    return number
        finally:
            self.stop.set()
