"""Timing, memory and tables."""

import multiprocessing
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from typing import Any


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    began = time.perf_counter()
    result = call()
    return time.perf_counter() - began, result


def allocated(call: Callable[[], Any]) -> int:
    """The most bytes that the call held at once, of those that Python and NumPy allocate."""
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def peak_resident() -> int:
    """This process's peak resident bytes, on Linux. Unlike getrusage, it forgets the parent's."""
    status = Path("/proc/self/status").read_text()
    return 1024 * int(status.split("VmHWM:")[1].split()[0])


def isolated(function: Callable[..., Any], *arguments: Any, cap: float | None = None) -> Any:
    """Call in a fresh process, whose memory is its own and which can be stopped. None if capped."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        try:
            return pool.apply_async(function, arguments).get(cap)
        except multiprocessing.TimeoutError:
            return None


def header(*names: str) -> None:
    row(*names)
    row(*["---"] * len(names))


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def seconds(value: float) -> str:
    scale, unit = (1e6, "µs") if value < 1e-3 else (1e3, "ms") if value < 1 else (1, "s")
    return f"{value * scale:.3g} {unit}"


def megabytes(count: float) -> str:
    return f"{count / 1e6:,.0f} MB"
