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
    print()
    header("Command", "First run", "Kernels compiled", "Second run", "First over second")
    for command in ("learn Blackjack-v1", "solve Blackjack-v1"):
        arguments = ("-m", "lpmdp", *command.split())
        with tempfile.TemporaryDirectory() as cache:
            first = python(*arguments, NUMBA_CACHE_DIR=cache)
            compiled = len(list(Path(cache).rglob("*.nbc")))
            second = python(*arguments, NUMBA_CACHE_DIR=cache)
        row(
            f"`lpmdp {command}`", seconds(first), compiled, seconds(second), f"{first / second:.1f}"
        )
