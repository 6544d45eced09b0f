"""Independent jobs through joblib, with seeds that do not depend on the workers."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import TypeVar

import numpy as np

from lpmdp._base.arrays import Rng
from lpmdp._base.display import progress_bar
from lpmdp._base.errors import ModelError, as_generator, collected_warnings, warn

_Result = TypeVar("_Result")


def entropy_of(rng: Rng) -> list[int]:
    return [int(word) for word in as_generator(rng).integers(2**32, size=4)]


def spawned(entropy: list[int], number: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(entropy, spawn_key=(number,)))


def check_jobs(n_jobs: object) -> None:
    if n_jobs is not None and (not isinstance(n_jobs, int | np.integer) or n_jobs == 0):
        raise ModelError(f"n_jobs is {n_jobs!r}; give a number of workers, or -1 for all cores.")


def as_they_finish(jobs: Iterable[Callable[[], _Result]], n_jobs: int) -> Iterator[_Result]:
    """Results in any order. Jobs are taken only a little ahead of the workers."""
    import joblib

    backend, _ = joblib.parallel.get_active_backend()
    parallel = joblib.Parallel(
        n_jobs=n_jobs,
        return_as="generator_unordered" if backend.supports_return_generator else "list",
        batch_size=1,
        max_nbytes=None,
    )
    yield from parallel(joblib.delayed(job)() for job in jobs)


def run_jobs(
    jobs: Sequence[Callable[[], _Result]], n_jobs: int | None, progress: bool | None
) -> list[_Result]:
    """Results in order. By default all local cores work, unless joblib is configured otherwise."""
    import joblib

    check_jobs(n_jobs)
    backend, configured = joblib.parallel.get_active_backend()
    parallel = joblib.Parallel(
        n_jobs=1 if len(jobs) == 1 else n_jobs or configured or -1,
        return_as="generator" if backend.supports_return_generator else "list",
        max_nbytes=None,  # memory maps are read-only, and would compile every kernel again
    )
    results = []
    messages = []
    with progress_bar(len(jobs), "runs", progress) as bar:
        # A job carries its own data. Dask would scatter arguments, and lose them with a worker.
        for result, said in parallel(joblib.delayed(partial(_recording, job))() for job in jobs):
            results.append(result)
            messages += said
            bar.update()
    for message in list(dict.fromkeys(messages))[:3]:
        warn(message)
    return results


def _recording(job: Callable[[], _Result]) -> tuple[_Result, list[str]]:
    """A worker's warnings would never reach the user, so bring them back."""
    with collected_warnings() as messages:
        return job(), messages
