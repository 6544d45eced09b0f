"""The loop that every method shares."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from lpmdp._base.arrays import Floats, Ints
from lpmdp._base.errors import ModelError, as_count, as_floats
from lpmdp.sa.results import Result

Record: TypeAlias = int | Sequence[int] | Ints


def record_times(record: Record, iterations: int) -> Ints:
    """The given times, or at most that many spread evenly on a log scale; always the last one."""
    if isinstance(record, Sequence | np.ndarray):
        times = [as_count("A time in record", time, 0) for time in record]
        if max(times, default=0) > iterations:
            raise ModelError(f"record goes up to {max(times)}, past the {iterations} iterations.")
        return np.unique([*times, iterations])
    count = as_count("record", record, 2)
    if iterations < count:
        return np.arange(iterations + 1)
    spread = np.round(np.geomspace(iterations, 1, count - 1)).astype(np.int64)
    return np.unique([0, *spread])


def run(
    advance: Callable[[Floats, int], Floats],
    x: Floats,
    iterations: int,
    record: Record,
    projected: Ints | None = None,
) -> Result:
    """x ← advance(x, t) for t = 0, 1, …. A run that diverged is one whose x is NaN.

    If `advance` projects, it keeps each run's count of projections in `projected`.
    """
    times = record_times(record, as_count("iterations", iterations, 0))
    path = np.empty((len(times), *x.shape))
    projections = np.zeros(path.shape[:-1], dtype=np.int64)
    x = x.copy()
    done = 0
    for row, time in enumerate(times.tolist()):
        for t in range(done, time):
            x = advance(x, t)
        done = time
        path[row] = x
        if projected is not None:
            projections[row] = projected
    diverged = np.asarray(np.isnan(x).any(axis=-1))
    return Result(x=x, times=times, path=path, diverged=diverged, projections=projections)


def returned(name: str, value: Any, shape: tuple[int, ...], t: int, finite: bool = True) -> Floats:
    """Check what a user's function returned."""
    array = as_floats(f"What {name} returned", value)
    if array.shape != shape:
        raise ModelError(
            f"{name} returned shape {array.shape}; it must return {shape}. With many runs it is "
            f"called on all rows at once, and each row needs its own noise."
        )
    if finite and not np.isfinite(array).all():
        place = np.argwhere(~np.isfinite(np.atleast_1d(array)))[0].tolist()
        raise ModelError(
            f"{name} returned a value that is not finite at step {t}, position {place}. Check it "
            f"at that point, or use a smaller step."
        )
    return array
