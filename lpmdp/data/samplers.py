"""The user's own source of costs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lpmdp._base.arrays import Floats, Ints
from lpmdp.data.observations import checked_costs
from lpmdp.model.mdp import MDP

Sampler: TypeAlias = Callable[[NDArray[Any], NDArray[Any], np.random.Generator], ArrayLike]

Rescue: TypeAlias = Callable[[Floats], object]

_SOURCE = "The sampler's result"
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
        values: list[float] = []
        self.fill(values, states, actions, rng)
        return values

    def fill(
        self,
        values: list[float],
        states: NDArray[Any],
        actions: NDArray[Any],
        rng: np.random.Generator,
    ) -> None:
        for state, action in zip(states.tolist(), actions.tolist(), strict=True):
            values.append(self.function(state, action, rng))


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


def ask(
    sampler: Sampler,
    mdp: MDP,
    pairs: Ints,
    rng: np.random.Generator,
    rescue: Rescue,
) -> Floats:
    """The sampler's costs for these pairs. If it fails part way, `rescue` gets the first ones."""
    space = mdp.space
    states = space.state_labels.take(space.pair_states[pairs])
    actions = space.action_labels.take(space.pair_actions[pairs])
    if not isinstance(sampler, _PerSample):
        try:
            returned = sampler(states, actions, rng)
        except (TypeError, ValueError) as error:
            error.add_note(_TAKES_ARRAYS)
            raise
        return checked_costs(mdp, pairs, returned, _SOURCE)
    values: list[float] = []
    try:
        sampler.fill(values, states, actions, rng)
    except BaseException:
        rescue(checked_costs(mdp, pairs[: len(values)], values, _SOURCE))
        raise
    return checked_costs(mdp, pairs, values, _SOURCE)
