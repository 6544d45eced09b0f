"""The user's own source of costs, and how it is called: here, or in pieces on joblib's workers.

Each worker imports this file, so it needs nothing but NumPy.
"""

import inspect
import pickle
import random
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import pairwise, takewhile
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lpmdp._base.errors import ModelError, Option
from lpmdp._base.parallel import as_they_finish

Sampler: TypeAlias = Callable[[NDArray[Any], NDArray[Any], np.random.Generator], ArrayLike]

GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)

# A batch is cut in the same way for any number of workers, so that one seed gives one result.
_MOST_PIECES = 64
_DEEPEST_LOOK = 4  # from a function to a SciPy distribution's generator is three steps
_TAKES_ARRAYS = (
    "A sampler is called as sampler(states, actions, rng), with arrays. If yours is "
    "function(state, action, rng), for one pair at a time, pass lpmdp.per_sample(function)."
)


@dataclass(frozen=True)
class _PerSample:
    function: Callable[[Any, Any, np.random.Generator], float]

    def __call__(
        self, states: NDArray[Any], actions: NDArray[Any], rng: np.random.Generator
    ) -> list[float]:
        return list(self.each(states, actions, rng))

    def each(
        self, states: NDArray[Any], actions: NDArray[Any], rng: np.random.Generator
    ) -> Iterator[float]:
        for state, action in zip(states.tolist(), actions.tolist(), strict=True):
            yield self.function(state, action, rng)


def per_sample(function: Callable[[Any, Any, np.random.Generator], float]) -> Sampler:
    """A sampler from `function(state, action, rng)`, which gives one value at a time.

    If the function raises, or you press Ctrl-C, every value that it has given is kept.

    Parameters
    ----------
    function : function

    Returns
    -------
    function
        What `learn` takes as `sampler=`.

    Examples
    --------
    >>> sampler = lpmdp.per_sample(lambda state, action, rng: rng.exponential(state))
    >>> lpmdp.learn(lpmdp.envs.ring(), samples=5000, sampler=sampler, rng=0).policy(2)
    'anticlockwise'
    """
    return _PerSample(function)


class Piece(NamedTuple):
    """What came back for a run of a batch's pairs. After an error it may cover only the first."""

    places: slice
    values: Any
    error: BaseException | None = None


def call(
    sampler: Sampler,
    states: NDArray[Any],
    actions: NDArray[Any],
    rng: np.random.Generator,
    n_jobs: int | None,
) -> Iterator[Piece]:
    """The pieces as they come back. After an error none is begun, but those under way finish."""
    if n_jobs is None:
        yield _piece(sampler, states, actions, rng, 0)
        return
    count = min(len(states), _MOST_PIECES)
    edges = np.linspace(0, len(states), count + 1).astype(int).tolist()
    seeds = rng.integers(2**63, size=count).tolist()
    work = _piece if n_jobs == 1 else _piece_on_worker
    has_failed = False
    jobs = (
        partial(work, sampler, states[begin:end], actions[begin:end], seed, begin)
        for (begin, end), seed in zip(pairwise(edges), seeds, strict=True)
    )
    wanted = takewhile(lambda _: not has_failed, jobs)
    for piece in as_they_finish(wanted, n_jobs):
        has_failed = has_failed or piece.error is not None
        yield piece


def _piece(
    sampler: Sampler,
    states: NDArray[Any],
    actions: NDArray[Any],
    seed: int | np.random.Generator,
    begin: int,
) -> Piece:
    rng = np.random.default_rng(seed)
    values: Any = []
    try:
        if isinstance(sampler, _PerSample):
            values.extend(sampler.each(states, actions, rng))  # keeps those before an error
        else:
            values = sampler(states, actions, rng)
    except BaseException as error:
        if isinstance(error, TypeError | ValueError) and not isinstance(sampler, _PerSample):
            error.add_note(_TAKES_ARRAYS)
        return Piece(slice(begin, begin + len(values)), values, error)
    return Piece(slice(begin, begin + len(states)), values)


def _piece_on_worker(
    sampler: Sampler, states: NDArray[Any], actions: NDArray[Any], seed: int, begin: int
) -> Piece:
    own = list(generators_in(sampler))
    before = pickle.dumps(own)
    piece = _piece(sampler, states, actions, seed, begin)
    if piece.error is not None:
        # A traceback does not travel between processes.
        lines = traceback.format_tb(piece.error.__traceback__)[1:]
        piece.error.add_note("".join(["It was raised on a worker:\n", *lines]).rstrip())
    elif pickle.dumps(own) != before:
        error = ModelError(
            "The sampler draws from a random generator of its own. Each worker would get a copy, "
            "and repeat the same numbers. Draw from the rng that the sampler is given, or drop ",
            Option("n_jobs"),
            ".",
        )
        return Piece(slice(begin, begin), [], error)
    return piece


def generators_in(thing: Any, depth: int = _DEEPEST_LOOK) -> Iterator[Any]:
    """The seeded generators that an object holds, or that a function reads from outside itself."""
    if isinstance(thing, GENERATORS) and not isinstance(thing, random.SystemRandom):
        yield thing
    elif depth and not inspect.ismodule(thing) and not inspect.isclass(thing):
        parts = [*getattr(thing, "__dict__", {}).values()]
        if inspect.isfunction(thing):
            parts += thing.__defaults__ or ()
            with suppress(ValueError):  # a variable of an outer function has no value yet
                outside = inspect.getclosurevars(thing)
                parts += [*outside.nonlocals.values(), *outside.globals.values()]
        elif isinstance(thing, partial):
            parts += [thing.func, *thing.args, *thing.keywords.values()]
        elif inspect.isroutine(thing):
            parts.append(getattr(thing, "__self__", None))
        for part in parts:
            yield from generators_in(part, depth - 1)
