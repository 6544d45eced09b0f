"""Import time, and the main job's first and later runs."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.tools import header, row, seconds, timed


def python(*arguments: str, **environment: str) -> float:
    command, variables = [sys.executable, *arguments], {**os.environ, **environment}
    return timed(lambda: subprocess.run(command, env=variables, check=True, capture_output=True))[0]


def main() -> None:
    header("Fresh process", "Time", "× import scipy.sparse")
    statements = (
        "import scipy.sparse",
        "import lpmdp",
        "from lpmdp import from_arrays",
        "from lpmdp import solve",
    )
    times = [min(python("-c", statement) for _ in range(5)) for statement in statements]
    for statement, time in zip(statements, times, strict=True):
        row(f"`{statement}`", seconds(time), f"{time / times[0]:.1f}")
    with tempfile.TemporaryDirectory() as cache:
        for run in ("first run", "second run"):
            known = set(Path(cache).rglob("*.nbc"))
            time = python("-m", "lpmdp", "learn", "Blackjack-v1", NUMBA_CACHE_DIR=cache)
            compiled = len(set(Path(cache).rglob("*.nbc")) - known)
            row(
                f"`lpmdp learn Blackjack-v1`, {run}: {compiled} kernels compiled", seconds(time), ""
            )
