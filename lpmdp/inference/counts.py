"""The model that a log's counts suggest."""

import numpy as np

from lpmdp._base.arrays import Floats, Ints
from lpmdp._base.errors import ModelError, listing, warn
from lpmdp.data.experience import Experience, check_experience
from lpmdp.model.build import Setting, model_from_outcomes
from lpmdp.model.mdp import MDP
from lpmdp.model.outcomes import ENDS


def estimate(experience: Experience, *, discount: float) -> MDP:
    """The count model: each probability is a frequency in the log, and each value a mean.

    The model has only the pairs that were tried, and starts where the log's episodes did. A state
    in which the log never acts is terminal. If an episode was only cut short there, that is a
    guess, and there is a warning.

    Solving this model picks the luckiest of the rarely tried actions, and promises far more than
    they earn. For a recommendation, use `improve`.

    Parameters
    ----------
    experience : Experience
    discount : float
        From 0 to 1.

    Returns
    -------
    MDP

    Raises
    ------
    ModelError
        If the experience has no steps.

    Examples
    --------
    >>> import pandas as pd
    >>> log = pd.DataFrame({"state": [*"aaab"], "action": "go", "cost": [1, 2, 3, 5]})
    >>> steps = lpmdp.read_experience(log.assign(next_state=[*"aaba"]))
    >>> model = lpmdp.estimate(steps, discount=0.9)
    >>> model.costs, model.transitions.toarray().round(2)
    (array([2., 5.]), array([[0.67, 0.33], [1.  , 0.  ]]))
    """
    check_steps(experience)
    space = experience.space
    after = successors(experience)
    outcome, pair, next_state = distinct(experience.pairs, after, space.n_states)
    count = np.bincount(outcome)
    tries = np.bincount(pair, count, space.n_pairs).astype(float)

    idle = np.flatnonzero(space.total(tries) == 0)
    unknown = np.intersect1d(idle, next_state)
    if len(unknown):
        names = listing(
            (repr(space.state_labels[state]) for state in unknown), len(unknown), 3, ", "
        )
        warn(
            f"The log reaches but never acts in the states {names}, so the model takes them for "
            f"terminal and worth 0. Log more steps, or mark the steps that end an episode."
        )
    terminal = [space.state_labels[state] for state in idle]
    start = start_shares(experience)
    setting = Setting(
        space.state_labels,
        space.action_labels,
        discount,
        experience.sense,
        dict(zip(experience.space.states, start, strict=True)),
        terminal,
    )
    return model_from_outcomes(
        setting,
        space.pair_states[pair],
        space.pair_actions[pair],
        next_state,
        count / tries[pair],
        np.bincount(outcome, experience.values) / count,
    )


def check_steps(experience: Experience) -> None:
    check_experience(experience)
    if not len(experience):
        raise ModelError("The experience has no steps, so there is nothing to count.")


def successors(experience: Experience) -> Ints:
    """Each step's next state, or ENDS. A step that was cut short keeps its next state."""
    return np.where(experience.terminated, ENDS, experience.next_states)


def distinct(kinds: Ints, states: Ints, n_states: int) -> tuple[Ints, Ints, Ints]:
    """Number the distinct (kind, state or ENDS). Returns the numbers, and what they stand for."""
    import pandas as pd

    width = n_states + 1
    numbers, keys = pd.factorize(kinds.astype(np.int64) * width + (states - ENDS))
    return numbers, keys // width, keys % width + ENDS


def first_states(experience: Experience) -> Ints:
    """The state in which each episode began."""
    stops = experience.terminated[:-1] | experience.truncated[:-1]
    first_steps = np.append(0, np.flatnonzero(stops) + 1)
    states: Ints = experience.space.pair_states[experience.pairs[first_steps]]
    return states


def start_shares(experience: Experience) -> Floats:
    states = first_states(experience)
    return np.bincount(states, minlength=experience.space.n_states) / len(states)
