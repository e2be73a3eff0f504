"""scripts/check-layers fails on each rule that it enforces."""

import shutil

import pytest

from support import ROOT, need_program, write_tree

# Has each kind of include that is allowed, and as many modules as may be.
GOOD_TREE = {
    "cli/main.c": '#include "fetch/worker/main.h"\n',
    "fs/fuse/slot.h": "/* Purpose. */\n#include <fuse_lowlevel.h>\n",
    "fetch/client/engine.h": '/* Purpose. */\n#include "index/cache.h"\n',
    "fetch/worker/main.c": '#include "fetch/worker/http/http.h"\n',
    "index/cache.h": '/* Purpose. */\n#include "base/m0.h"\n',
    **{f"base/m{n}.h": "/* Purpose. */\n" for n in range(25)},
}


@pytest.fixture
def check(sandbox):
    """Runs a copy of the script on GOOD_TREE with these files added."""
    script = shutil.copy(ROOT / "scripts/check-layers",
                         sandbox.directory("work/scripts"))

    def run(files, *arguments, **options):
        write_tree(sandbox.work, GOOD_TREE | files)
        return sandbox.run(script, *arguments, **options).stdout.splitlines()
    return run


def test_a_good_tree_passes(check):
    assert check({}) == ["PASS: layers"]


@pytest.mark.parametrize("file, line, complaint", [
    ("index/x.c", '#include "fetch/protocol/plan.h"',
     "fetch/protocol/plan.h is not in a layer below index"),
    ("index/x.c", '#include "../cli/x.h"',
     "../cli/x.h is not in a layer below index"),
    ("fs/fuse/x.c", '#include "fetch/worker/auth/x.h"',
     "fetch/worker/auth/x.h is for the worker alone"),
    ("cli/x.c", '#include "fetch/worker/main.h"',
     "fetch/worker/main.h is for the worker alone"),
    ("cli/main.c", '#include "fetch/worker/serve.h"',
     "fetch/worker/serve.h is for the worker alone"),
    ("fs/fuse/x.c", '#include "index/cache.h"',
     "fs/fuse may not touch the cache"),
    ("fetch/protocol/x.c", '#include "index/cache.h"',
     "fetch/protocol may not touch the cache"),
    ("cli/x.c", "#include <fuse_lowlevel.h>", "only fs/ may include libfuse"),
    ("fs/new/x.c", "int x;", "fs/new is not in the list of layers"),
    ("index/x.h", "#pragma once", "does not open by saying what it is for"),
    ("base/x.c", "int x;", "base has over 25 modules"),
])
def test_a_broken_rule_fails(check, file, line, complaint):
    assert check({file: f"{line}\n"}, status=1) == [
        f"{file}:1: {complaint}", "FAIL: layers"]


def test_only_the_worker_may_call_the_parsing_libraries(sandbox, check):
    build = sandbox.directory("build/cli").parent
    assert check({}, build, status=1) == [
        f"cli/main.c: has no object in {build}", "FAIL: layers"]

    names = ["curl_easy_init", "curl_multi_init", "yaml_parse"]
    source = "".join(f"void {name}(void); void call_{name}(void) {{{name}();}}"
                     for name in [*names, "curl_url"])
    sandbox.run(need_program("cc"), "-c", "-xc", "-", "-o",
                build / "cli/main.o", input=source)
    assert check({}, build, status=1) == [
        *(f"cli/main.c: only the worker may call {name}" for name in names),
        "FAIL: layers"]
