"""The model that a log's counts suggest, and what may lie beyond them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lpmdp._base.arrays import Bools, Floats, Ints
from lpmdp._base.display import figure
from lpmdp._base.errors import ModelError, Option, as_number, listing, warn
from lpmdp._base.tolerances import is_zero
from lpmdp.data.experience import Experience, check_experience
from lpmdp.model.build import Setting, model_from_outcomes
from lpmdp.model.mdp import MDP, signed, with_law
from lpmdp.model.outcomes import ENDS
from lpmdp.model.space import Space

_WELL_TRIED = 10


def estimate(experience: Experience, *, discount: float) -> MDP:
    """The count model: each probability is a frequency in the log, and each value a mean.

    The model has only the pairs that were tried, and starts where the log's episodes did. It keeps
    the `counts`, for `assess`.

    A state in which the log never acts is terminal. If records only stop there, the log cannot say
    what it is worth. So that leading out of the log is not free, it is taken for worse than any
    step seen, repeated for ever. A warning gives the value. Where a single record stops, after an
    action that is otherwise well known, the state gets the log's average instead.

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
        If the experience has no steps, or at discount 1 leads out of the log and never ends.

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
    discount = as_number("discount", discount, 0, 1, "[]")
    space = experience.space
    after = successors(experience)
    outcome, pair, next_state = distinct(experience.pairs, after, space.n_states)
    count = np.bincount(outcome).astype(float)
    tries = np.bincount(pair, count, space.n_pairs).astype(float)
    totals = np.bincount(outcome, experience.values).astype(float)

    is_idle = space.total(tries) == 0
    strays = np.flatnonzero((next_state != ENDS) & is_idle[next_state])
    worth = np.zeros(space.n_states)
    if len(strays):
        unknown, arrival = np.unique(next_state[strays], return_inverse=True)
        names = listing((repr(space.state_labels[s]) for s in unknown), len(unknown), 3, ", ")
        gap = f"The log reaches but never acts in the states {names}"
        if discount == 1 and (next_state != ENDS).all():
            raise ModelError(
                f"{gap}, and no episode ends, so at discount 1 nothing says what they are worth. "
                f"Mark the steps that end an episode in a column named ends, or give ",
                Option("discount", 0.99),
                " or the like.",
            )
        costs = signed(experience, totals)
        beyond = beyond_the_log(space, discount, pair, next_state, count, costs)
        # A step from a pair that is little known is as telling as a second arrival.
        is_chance = np.bincount(arrival, count[strays] + (tries[pair[strays]] < _WELL_TRIED)) == 1
        worth[unknown] = signed(experience, np.where(is_chance, beyond.typical, beyond.worst))
        warn(
            f"{gap}, so the model makes them terminal, at a cautious {experience.sense} of "
            f"{', '.join(map(figure, worth[unknown[:3]]))}. If episodes end there, say so in a "
            f"column named ends. For your own value, add a step there that pays it and ends."
        )
    setting = Setting(
        space.state_labels,
        space.action_labels,
        discount,
        experience.sense,
        dict(zip(space.states, start_shares(experience), strict=True)),
        {space.state_labels[state]: worth[state] for state in np.flatnonzero(is_idle)},
        counted=True,
    )
    states, actions = space.pair_states[pair], space.pair_actions[pair]
    mdp = model_from_outcomes(setting, states, actions, next_state, count, totals / count)
    scatter = experience.values - (totals / count)[outcome]
    if is_zero(scatter, np.abs(experience.values), count.max()).all():
        return mdp
    # Each pair's noise borrows two steps' worth of the whole log's, since it may have had only one.
    squares = np.bincount(experience.pairs, scatter**2, space.n_pairs)
    freedom = np.bincount(pair, count - 1, space.n_pairs)
    variances = (squares + 2 * squares.sum() / freedom.sum()) / (freedom + 2)
    errors = np.zeros(mdp.space.n_pairs)
    errors[mdp.space.require_pairs(states, actions)] = np.sqrt(variances[pair] / tries[pair])
    return with_law(mdp, replace(mdp.law, cost_errors=errors))


class Beyond(NamedTuple):
    """What a state that a log has not seen may be worth, in costs."""

    best: float
    typical: float
    worst: float


def beyond_the_log(
    space: Space, discount: float, pair: Ints, next_state: Ints, count: Floats, total: Floats
) -> Beyond:
    """From each outcome's count and total cost.

    Costs often go on rising where a log leaves off, as with age. So at the worst, each step there
    is dearer than the dearest pair by as much again as the pairs differ.
    """
    ends = next_state == ENDS
    felt = 1 - discount * (1 - count[ends].sum() / count.sum())
    steps = 1 / max(felt, 1 / count.sum()) if discount == 1 else 1 / felt
    typical = steps * total.sum() / count.sum()

    def means(outcomes: Bools) -> Floats:
        tries = np.bincount(pair[outcomes], count[outcomes])
        found: Floats = np.bincount(pair[outcomes], total[outcomes])[tries > 0] / tries[tries > 0]
        return found

    def worst(going: Floats, ending: Floats) -> float:
        dearest = going.max() if len(going) else 0.0
        rise = np.ptp(going) if len(going) else 0.0
        if not rise and space.n_pairs > space.n_states:
            rise = abs(dearest)  # or a way out of the log would tie with a way that is known
        step = dearest + rise if dearest > 0 else min(dearest + rise, 0.0)  # a gain is no loss
        return float(ending.max(initial=steps * step + ending.max(initial=0.0)))

    going, ending = means(~ends), means(ends)
    return Beyond(
        min(-worst(-going, -ending), typical), typical, max(worst(going, ending), typical)
    )


def check_steps(experience: Experience) -> None:
    check_experience(experience)
    if not len(experience):
        raise ModelError("The experience has no steps, so there is nothing to count.")


def successors(experience: Experience) -> Ints:
    """Each step's next state, or ENDS. A step that was cut short keeps its next state.

    A state in which episodes end and nothing is ever done ends those that are cut short there too.
    """
    space = experience.space
    after = experience.next_states
    is_final = np.zeros(space.n_states + 1, dtype=bool)  # the last entry serves ENDS
    is_final[after[experience.terminated]] = True
    is_final[:-1] &= space.every(np.bincount(experience.pairs, minlength=space.n_pairs) == 0)
    return np.where(experience.terminated | is_final[after], ENDS, after)


def distinct(kinds: Ints, states: Ints, n_states: int) -> tuple[Ints, Ints, Ints]:
    """Number the distinct (kind, state or ENDS). Returns the numbers, and what they stand for."""
    import pandas as pd

    width = n_states + 1
    numbers, keys = pd.factorize(kinds.astype(np.int64) * width + (states - ENDS))
    return numbers, keys // width, keys % width + ENDS


def first_steps(experience: Experience) -> Ints:
    """Where each episode begins."""
    return np.flatnonzero(np.append(True, (experience.terminated | experience.truncated)[:-1]))


def start_shares(experience: Experience) -> Floats:
    states = experience.space.pair_states[experience.pairs[first_steps(experience)]]
    return np.bincount(states, minlength=experience.space.n_states) / len(states)
