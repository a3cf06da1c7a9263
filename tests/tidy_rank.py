"""Runs a script, or `-m` and a module, as one rank, and fails if gloo's threads outlive it.

They abort an interpreter that is shutting down, but too seldom for an exit status to show it.
"""

import contextlib
import runpy
import sys
import time
from pathlib import Path


def gloo_threads():
    names = []
    for path in Path("/proc/self/task").glob("*/comm"):
        with contextlib.suppress(OSError):  # the thread has just ended
            names.append(path.read_text())
    return [name for name in names if "gloo" in name]


if __name__ == "__main__":
    is_module = sys.argv[1] == "-m"
    del sys.argv[: 1 + is_module]
    sys.path[0] = str(Path.cwd() if is_module else Path(sys.argv[0]).parent)
    run = runpy.run_module if is_module else runpy.run_path
    try:
        # Kept, as a script's own variables are until the interpreter shuts down.
        variables = run(sys.argv[0], run_name="__main__")
    except SystemExit as end:
        if end.code:
            raise
    # Linux lists a thread for a moment after it has been joined.
    deadline = time.monotonic() + 20
    while left := gloo_threads():
        assert time.monotonic() < deadline, f"still running: {left}"
        time.sleep(0.01)
