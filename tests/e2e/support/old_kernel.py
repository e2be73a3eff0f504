"""Makes chartfs see a kernel as old as those of users' clusters."""

import shutil
from pathlib import Path

from .host import need_program, privileged


@privileged()
def old_kernel(sandbox):
    """Variables for a command of this sandbox; see old_kernel.c."""
    folder = sandbox.directory("old-kernel", 0o777)
    source = shutil.copy(Path(__file__).with_suffix(".c"), folder)
    sandbox.run(need_program("cc"), "-shared", "-fPIC", source,
                "-o", folder / "preload.so")
    return {"LD_PRELOAD": folder / "preload.so",
            "ASAN_OPTIONS": "verify_asan_link_order=0:"
            + sandbox.env["ASAN_OPTIONS"]}
