"""Generates a case: origins, a tree, and the commands to run in it."""

from dataclasses import dataclass

from support import find_tools

from .dice import Dice
from .origins import NAMES, Origin
from .trees import Tree

# Each command may call this. Argo CD builds the dependencies only when helm
# says that one is missing.
SHELL_FUNCTIONS = """\
template_as_argocd() {
    { error=$(helm template app "$1" 2>&1 >&3); } 3>&1 && return
    case $error in
    *", but missing in charts"*)
        helm dependency build "$1" >&2 && helm template app "$1" ;;
    *)
        echo "$error" >&2 && return 1 ;;
    esac
}
"""

# The kinds of step that render. What they leave in the tree is taken back.
BUILDS = {"kustomize build", "helm template", "--dependency-update"}

# The kinds of step in which the stand-in may answer for helm.
STAND_IN_KINDS = {"kustomize build", "helm template", "dependency build"}


@dataclass
class Step:
    """A shell command, run at the root of the tree."""

    kind: str
    command: str
    directory: str = None


@dataclass
class Publication:
    origin: Origin
    releases: list

    @property
    def command(self):
        return f"# {self.origin.name} publishes " + ", ".join(
            release.chart.filename for release in self.releases)


def template(directory):
    return Step("helm template", f"template_as_argocd {directory}", directory)


def download(verb, directory):
    return Step(f"dependency {verb}", f"helm dependency {verb} {directory} >&2")


def git(command):
    return Step(f"git {command.split()[0]}", f"git {command}")


class Case:
    """The same seed gives the same case, but for base_url.

    The first step fills the tree from the git repository $SOURCE.
    """

    def __init__(self, seed, base_url):
        dice = self._dice = Dice(seed)
        self.seed = seed
        self.tools = find_tools(dice.weighted({
            "helm4": 5, "helm3.19": 3, "helm3.14": 1, "kustomize4": 1}))
        self.origins = [Origin(dice, base_url, name)
                        for name in ["stable", "other"]]
        self.tree = Tree(dice, self.origins, self.tools.flat)
        self._has_git = dice.percent(88)

        self.steps = [git('clone -q "$SOURCE" .') if self._has_git
                      else self._unpack("main"), self._build()]
        for _ in range(2):
            self.steps += [*self._change(), self._build()]
            if dice.percent(60):
                self.steps.append(self._look())

    def _target(self):
        return self._dice.choice(self.tree.chart_targets
                                 + 3 * self.tree.kustomize_targets)

    def _branch(self):
        return self._dice.weighted({"vendored": 3, "bumped": 3, "main": 1})

    def _build(self):
        directory = self._target()
        if directory in self.tree.kustomize_targets:
            program = ("kubectl kustomize" if self.tools.name == "kustomize4"
                       else "kustomize build")
            flags = self._dice.choice(
                ["", *3 * [" --load-restrictor LoadRestrictionsNone"]])
            return Step("kustomize build",
                        f"{program} --enable-helm{flags} {directory}", directory)
        if self._dice.percent(12):
            return Step("--dependency-update",
                        f"helm template --dependency-update app {directory}",
                        directory)
        return template(directory)

    def _look(self):
        """A step that reports on the tree."""
        steps = [
            Step("tar -c", "tar -c --sort=name --exclude=.git ."),
            Step("chartfs explain", f"chartfs explain --json {self._target()}")]
        if self._has_git:
            steps += [git("status --porcelain --ignored -uall"),
                      git("add -A && git ls-files --stage"),
                      git("clean -ffdx")]
        return self._dice.choice(steps)

    def _change(self):
        """A few steps that change the tree or an origin."""
        changes = {self._publish: 2, self._vendor: 2, self._remove: 1,
                   self._unpack_over: 3}
        if self.tree.chart_targets:
            changes[self._download] = 4
        if self._has_git:
            changes |= {self._check_out: 7, self._stash: 2}
        return self._dice.weighted(changes)()

    def _publish(self):
        origin = self.origins[0]
        version = self._dice.choice(["1.0.2", "1.9.0", "3.0.0"])
        steps = [Publication(origin, [origin.new_release(name, version, "-new")
                                      for name in NAMES])]
        if self.tree.chart_targets and self._dice.percent(30):
            directory = self._dice.choice(self.tree.chart_targets)
            steps.append(Step(
                "dependency build", 'HELM_REPOSITORY_CACHE="$FIRST_INDEXES" '
                f"helm dependency build --skip-refresh {directory} >&2",
                directory))
        return steps

    def _vendor(self):
        flag = " --flat" if self.tools.flat else ""
        return [Step("chartfs vendor",
                     f"chartfs vendor{flag} {self._target()} >&2")]

    def _remove(self):
        parts = self.tree.charts + self.tree.kustomizations
        return [Step("rm", f"rm -rf {self._dice.choice(parts).directory}/charts")]

    def _unpack(self, branch):
        return Step("tar -x", f'git -C "$SOURCE" archive {branch} | tar -x')

    def _unpack_over(self):
        clean = self._has_git and self._dice.percent(50)
        return [git("clean -ffdx")] * clean + [self._unpack(self._branch())]

    def _download(self):
        dice = self._dice
        directory = dice.choice(self.tree.chart_targets)
        steps = [download(dice.choice(["build", "update"]), directory)]
        if self._has_git and dice.percent(30):
            # Helm ignores what follows the end of an archive.
            steps += [Step("patch", "git ls-files --others '*.tgz' | while read "
                           '-r archive; do echo patch >>"$archive"; done'),
                      *self._vendor()]
        return steps

    def _check_out(self):
        branch = f"origin/{self._branch()}"
        return self._dice.choice([
            [git(f"checkout -q --force {branch}"), git("clean -ffdx")],
            [git(f"checkout -q --force {branch}"), git("clean -ffdx")],
            [git(f"checkout -q {branch}")],
            [git(f"checkout -q {branch} -- .")],
            [git(f"reset -q --hard {branch}")]])

    def _stash(self):
        return [self._unpack("vendored"), git("stash -q --include-untracked"),
                self._build(), git("stash pop -q")]
