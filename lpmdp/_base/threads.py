"""Threads: to share sweeps among cores, and to keep Ctrl-C alive during long foreign calls."""

import atexit
import os
import threading
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from queue import SimpleQueue
from typing import Generic, TypeVar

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


def in_parallel(
    work: Callable[..., object], shared: tuple[object, ...], parts: Sequence[tuple[object, ...]]
) -> None:
    """Call work(*shared, *part) for all parts at once. The calling thread takes the first."""
    others = [_pool(os.getpid()).submit(work, *shared, *part) for part in parts[1:]]
    work(*shared, *parts[0])
    for other in others:
        other.result()


def interruptible(call: Callable[[], _Result], long: bool = True) -> _Result:
    """Make a call that releases the GIL but never looks at signals, and wait where Ctrl-C lands.

    After Ctrl-C the call runs on in the background and its result is dropped.
    """
    if not long:
        return call()
    future: Future[_Result] = Future()
    threading.Thread(target=_fulfil, args=(future, call), daemon=True).start()
    return _await(future)


class Resident(Generic[_Result]):
    """As `interruptible`, for a result that must be freed on the thread that made it.

    SciPy tracks SuperLU's memory by thread: factors dropped on another one leak, and a thread that
    ends first may free them. So the thread stays while this object lives, and Python's exit waits
    for it. Do not keep `value` for longer than the object.
    """

    def __init__(self, make: Callable[[], _Result], long: bool):
        box: list[_Result] = []
        self._box = box
        if not long:
            box.append(make())
            return
        made: Future[None] = Future()
        dropped: SimpleQueue[None] = SimpleQueue()  # unlike an event, safe to signal in a finaliser

        def reside() -> None:
            _fulfil(made, lambda: box.append(make()))
            if box:
                dropped.get()
            box.clear()
            atexit.unregister(leave)

        def leave() -> None:
            dropped.put(None)
            thread.join()

        thread = threading.Thread(target=reside, daemon=True)
        weakref.finalize(self, dropped.put, None)
        thread.start()
        atexit.register(leave)
        _await(made)

    @property
    def value(self) -> _Result:
        return self._box[0]


def _fulfil(future: Future[_Result], call: Callable[[], _Result]) -> None:
    try:
        future.set_result(call())
    except BaseException as error:
        future.set_exception(error)


def _await(future: Future[_Result]) -> _Result:
    while not future.done():
        wait([future], timeout=0.1)
    return future.result()
