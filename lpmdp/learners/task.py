"""What a learner is given."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lpmdp._base.arrays import Floats, Ints
from lpmdp._base.display import short
from lpmdp._base.errors import ModelError, as_count
from lpmdp._base.tolerances import EPSILON
from lpmdp.data.experience import Batch, Experience
from lpmdp.data.observations import Observations
from lpmdp.data.source import Source
from lpmdp.model.constraint import Constraint
from lpmdp.model.domains import label_of
from lpmdp.model.mdp import MDP, Sense
from lpmdp.model.outcomes import ENDS
from lpmdp.model.policy import Policy, as_policy
from lpmdp.model.space import Space

MOST_SAMPLES = 10**15  # counts up to here are exact as floats


class Task:
    """A learner's whole view of the problem. `learn` makes it.

    Every sample is charged to the budget and recorded. A task raises `ModelError` for what it
    cannot give: `draw` from a live environment, `mdp` with no model, or more than `remaining`.

    Attributes
    ----------
    samples : int
        The budget.
    has_budget : bool
        False in a `Study`, where `samples` and `remaining` are too large ever to be reached.
    discount : float
    sense : {"cost", "reward"}
        Whether the values are to be minimised or maximised.
    is_live : bool
        Whether the steps are taken in an environment. If so, pairs cannot be drawn at will.
    has_model : bool
        Whether `mdp` and `observations` are at hand.
    rng : numpy.random.Generator
        The only randomness that a learner may use.
    least_batch : int
        The fewest samples worth taking at once. It is above 1 only where workers share them.
    memory : mapping
        In a `Study` that was reopened, what the run's `memory()` last gave. Otherwise it is empty.

    Examples
    --------
    >>> from types import SimpleNamespace
    >>> def start(task):
    ...     print(task.space, task.sense, task.remaining)
    ...     task.draw([0, 1, 2, 3, 4, 5])
    ...     state = task.reset()
    ...     next_state, cost, terminated, truncated = task.step("clockwise")
    ...     print(terminated, task.remaining)
    ...     return SimpleNamespace(step=lambda: True, policy=lambda: ["clockwise"] * 3)
    >>> learned = lpmdp.learn(lpmdp.envs.ring(), SimpleNamespace(start=start), samples=10)
    Space(3 states, 2 actions, 6 pairs) cost 10
    False 3
    """

    def __init__(
        self,
        source: Source,
        mdp: MDP | None,
        samples: int | None,
        discount: float,
        rng: np.random.Generator,
        *,
        constraints: tuple[Constraint, ...] = (),
        features: Mapping[str, Floats] | None = None,
        memory: Mapping[str, Any] | None = None,
        least_batch: int = 1,
    ):
        self.samples = MOST_SAMPLES if samples is None else samples
        self.has_budget = samples is not None
        self.discount = discount
        self.sense: Sense = source.ledger.sense
        self.is_live = source.is_live
        self.has_model = mdp is not None
        self.rng = rng
        self.least_batch = least_batch
        self.memory = dict(memory or {})
        self._source = source
        self._ledger = source.ledger
        self._mdp = mdp
        self._constraints = constraints
        self._features = dict(features or {})
        self._has_shown_constraints = False
        self._has_shown_features = False
        self._choices: dict[int, dict[Any, int]] = {}  # each state's pairs, by action label

    @property
    def mdp(self) -> MDP:
        """The model, without its costs."""
        if self._mdp is None:
            raise _needs_model("the transition probabilities")
        return self._mdp

    @property
    def space(self) -> Space:
        """The states, and the actions that each offers.

        With no model these are the states met so far. New ones join at the end, so positions and
        per-pair arrays stay right.
        """
        return self._source.space

    @property
    def constraints(self) -> tuple[Constraint, ...]:
        """The limits that the policy must keep. `learn` refuses a learner that never reads them."""
        self._has_shown_constraints = True
        return self._constraints

    @property
    def features(self) -> dict[str, Floats]:
        """Each of the user's features, by pair. `learn` refuses a learner that never reads them."""
        self._has_shown_features = True
        return self._features

    @property
    def observations(self) -> Observations:
        """The tally of every value sampled so far, earlier runs' too. It needs a model."""
        if self._ledger.observations is None:
            raise _needs_model("a model's Observations")
        return self._ledger.observations

    @property
    def taken(self) -> Ints:
        """How many samples of each pair there will be, once all that were proposed have come."""
        return self.observations.tally.count + self._ledger.pending

    @property
    def experience(self) -> Experience:
        """The steps taken so far, after those that `learn` was given as `experience`."""
        if self._ledger.has_acted and not self._ledger.keeps_steps:
            raise ModelError("A simulated run this long keeps no steps. Learn from each batch.")
        return self._ledger.experience(self.space)

    @property
    def remaining(self) -> int:
        """The samples left in the budget."""
        return self.samples - self._ledger.used

    def draw(self, pairs: ArrayLike) -> Batch:
        """One independent step from each of `pairs`, which are positions in `space.pairs`."""
        positions = as_positions(self.space, pairs, "draw takes")
        self._check_budget(len(positions))
        return self._source.draw(positions)

    def walk(self, probabilities: Any, steps: int) -> Batch:
        """Act by a policy for some steps, on from where the last walk or `step` stopped.

        `probabilities` is a `Policy`, or the probability of each of `space.pairs` given its state.
        In a state that is met during the walk, every action is as likely. New episodes begin as
        they are needed. In a model they begin in any state, and are cut short one step in fifty,
        so that every state is seen.
        """
        steps = as_count("steps", steps, least=0)
        self._check_budget(steps)
        return self._source.walk(self._checked(probabilities), steps)

    def reset(self) -> Any:
        """Begin an episode, from `mdp.start` or where the environment likes. Returns its state."""
        state = self._source.reset()
        return self._source.space.state_labels[state]

    def step(self, action: Any) -> tuple[Any, float, bool, bool]:
        """Take an action. Returns (next_state, value, terminated, truncated), as Gymnasium does.

        Once either flag is true, call `reset`. A model cuts its episodes short at random, so that
        none lasts for ever. An episode that ends in no state gives None. A terminal state with a
        value takes one more step, by any of its actions, to pay it.
        """
        source = self._source
        if source.state == ENDS:
            raise ModelError("No episode is under way; call task.reset() before task.step().")
        self._check_budget(1)
        next_state, value, terminated, truncated = source.step(self._pair(source.state, action))
        return source.space.state_labels[next_state], value, terminated, truncated

    def _pair(self, state: int, action: Any) -> int:
        try:
            return self._choices[state][action]
        except (KeyError, TypeError):
            space = self.space
        pairs = range(space.first_pair[state], space.first_pair[state + 1])
        choices = {space.action_labels[space.pair_actions[pair]]: pair for pair in pairs}
        self._choices[state] = choices
        label = label_of(action)
        if label not in choices:
            raise ModelError(space.unavailable(state, space.action_labels.position(label)))
        return choices[label]

    def _check_budget(self, wanted: int) -> None:
        if wanted > self.remaining:
            raise ModelError(
                f"The learner asked for {wanted:,} samples with {self.remaining:,} left. "
                f"Ask for at most task.remaining."
            )

    def _checked(self, given: Any) -> Floats:
        space = self.space
        if isinstance(given, Policy):
            return as_policy(self.space, given).probabilities
        # The usual case is checked cheaply. Policy reads the others, and names what is wrong.
        if isinstance(given, np.ndarray) and given.shape == (space.n_pairs,):
            shares = given.astype(float, copy=False)
            if shares.min() >= 0 and np.abs(space.total(shares) - 1).max() <= np.sqrt(EPSILON):
                return shares
        return Policy(self.space, probabilities=given).probabilities


def as_positions(space: Space, pairs: ArrayLike, rule: str) -> Ints:
    """A learner's choice of pairs, checked. `rule` begins the message."""
    positions = np.array(pairs)
    whole = positions.dtype.kind in "iu" or not positions.size
    if positions.ndim != 1 or not whole:
        raise ModelError(f"{rule} a list of positions in task.space.pairs, not {short(pairs)}.")
    if positions.size and (positions.min() < 0 or positions.max() >= space.n_pairs):
        raise ModelError(f"{rule} positions in task.space.pairs, from 0 to {space.n_pairs - 1}.")
    return positions.astype(np.int64, copy=False)


def visits_of(task: Task) -> Ints | None:
    """How often each pair was taken, or None unless every sample was a step that was acted."""
    ledger = task._ledger
    if ledger.has_drawn or not ledger.has_acted:
        return None
    if ledger.keeps_steps:
        return np.bincount(task.experience.pairs, minlength=task.space.n_pairs)
    return task.observations.count


def _needs_model(what: str) -> ModelError:
    return ModelError(
        f"This learner needs {what}, and there is only an environment. Use 'model-based', or give "
        f"learn a model: from_gymnasium(env) reads one from an environment that has a table."
    )
