"""Threads: to share sweeps among cores, and to keep Ctrl-C alive during long foreign calls."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from typing import TypeVar

_Result = TypeVar("_Result")


def thread_count() -> int:
    """The cores to use. joblib sets NUMBA_NUM_THREADS in its workers so that they share fairly."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limit = os.environ.get("NUMBA_NUM_THREADS", "")
    # Sweeps are bound by memory, so more than a few threads only queue for it.
    return max(1, min(cores or 1, int(limit) if limit.isdigit() else 8))


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One pool a process, since a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(thread_name_prefix="lpmdp")


def in_parallel(work: Callable[[int], object], parts: int) -> None:
    """Call work(0), ..., work(parts - 1) at once. The calling thread takes the first part."""
    others = [_pool(os.getpid()).submit(work, part) for part in range(1, parts)]
    work(0)
    for other in others:
        other.result()


def interruptible(call: Callable[[], _Result], long: bool = True) -> _Result:
    """Make a call that releases the GIL but never looks at signals, and wait where Ctrl-C lands.

    After Ctrl-C the call runs on in the background and its result is dropped.
    """
    if not long:
        return call()
    future: Future[_Result] = Future()

    def run() -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    while not future.done():
        wait([future], timeout=0.1)
    return future.result()
