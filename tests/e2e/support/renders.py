"""The stand-in's render cache, beside the helm that it stands for."""

import json
import time

from .tools import find_tools

TRIAL_GAP = 1.05


def config_map(**data):
    """A template; each value is the inside of an action."""
    return ("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: probe\ndata:\n"
            + "".join(f"  {key}: {{{{ {action} | toJson | quote }}}}\n"
                      for key, action in data.items()))


class Renders:
    """Turns renders on, with no checks unless settings has them."""

    def __init__(self, sandbox, tools=None, **settings):
        self.sandbox = sandbox
        self.tools = tools or find_tools()
        sandbox.configure(**{"renders": True, "render_check": 0, **settings})
        sandbox.env["CHARTFS_HELM"] = str(self.tools.helm)

    def start(self, *arguments, env=None, **options):
        return self.sandbox.spawn("chartfs-helm", *arguments, **options,
                                  env={"CHARTFS_DEBUG": "1", **(env or {})})

    def run(self, *arguments, status=0, **options):
        return self.start(*arguments, **options).wait(status)

    @staticmethod
    def is_hit(process):
        return "this render comes from the cache" in process.stderr

    def keep(self, *arguments, **options):
        """Renders until the cache answers, which it must. Returns that."""
        first = self.run(*arguments, **options)
        if "not kept yet" in first.stderr:
            time.sleep(TRIAL_GAP)
            self.run(*arguments, **options)
        hit = self.run(*arguments, **options)
        assert self.is_hit(hit), hit.stderr
        assert hit.stdout == first.stdout
        return hit

    def status(self):
        return json.loads(
            self.sandbox.chartfs("status", "--json").stdout)["renders"]

    def counters(self):
        """Those that are not 0."""
        return {name: count for name, count in self.status()["counters"].items()
                if count}
