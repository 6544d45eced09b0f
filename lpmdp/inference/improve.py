"""A recommendation from a log of what was done."""

from typing import TYPE_CHECKING, Annotated

import numpy as np

from lpmdp._base.arrays import Bools, Floats, Ints, Rng
from lpmdp._base.display import html_card, progress_bar
from lpmdp._base.errors import ModelError, Option, as_generator, as_number
from lpmdp._base.results import ByState, Result, Share, along
from lpmdp.data.experience import Experience
from lpmdp.inference.cautious import FOLDS, FoldedLog, Measured, ShrunkenModel
from lpmdp.inference.counts import check_steps
from lpmdp.model.mdp import Sense, signed
from lpmdp.model.policy import Policy, policy_of
from lpmdp.model.space import Space

if TYPE_CHECKING:
    import pandas as pd

_FEWEST_STEPS = 10
# Each fold's policy was chosen on the other folds, so the folds' errors are not independent.
_DEPENDENCE = np.sqrt(2)
_ASSUMPTION = "This assumes that the state holds all that the decision maker saw."


class Improvement(Result, kind="improvement"):
    """The result of `improve`, in the log's own sign, from where its episodes began.

    Attributes
    ----------
    policy : Policy
        The recommendation. In a state where the log cannot tell, it is current practice: each
        action as often as the log took it. In a state never met, it takes the commonest action.
    estimate : float
        What the recommendation should earn, or cost, in expected discounted total.
    interval : (float, float)
        The limits of that at the stated confidence.
    current, current_interval
        The same for what the log itself did.
    current_policy : Policy
        Each action as often as the log took it.
    changed : bool
        False if the log cannot tell any policy from current practice, which is then kept whole.
    confidence : float
    sense : {"cost", "reward"}
    counts : ndarray
        How often the log took each of `policy.space.pairs`.
    advantages : ndarray
        For each state, by how much the recommended action should beat current practice there, once.
        It is the fitted model's own claim, and is there to rank the changes.
    """

    policy: Policy
    estimate: float
    interval: tuple[float, float]
    current: float
    current_interval: tuple[float, float]
    current_policy: Policy
    changed: bool
    confidence: Share
    sense: Sense
    counts: Annotated[Ints, along("pairs")]
    advantages: ByState

    def to_frame(self) -> "pd.DataFrame":
        """A row for each state where the recommendation differs, those that matter most first.

        `action` is recommended, and the log took it `times_tried` times in the state's `visits`.
        `usual_action` is the commonest in the log, with its `usual_share` of the visits.
        """
        space = self.policy.space
        visits = space.total(self.counts.astype(float))
        same = space.every(self.policy.probabilities == self.current_policy.probabilities)
        states = np.flatnonzero(~same)
        states = states[np.argsort(-(visits * self.advantages)[states], kind="stable")]
        recommended = self.policy.choice[states]
        usual = self.current_policy.choice[states]
        return space.pair_frame(recommended).assign(
            usual_action=space.action_labels.take(space.pair_actions[usual]),
            usual_share=self.counts[usual] / visits[states],
            visits=visits[states].astype(np.int64),
            times_tried=self.counts[recommended],
            advantage=self.advantages[states],
        )

    def _facts(self) -> dict[str, str]:
        def worth(value: float, interval: tuple[float, float]) -> str:
            low, high = interval
            level = f"{100 * self.confidence:g}%"
            return f"{self.sense} {value:.4g} ({level} interval {low:.4g} to {high:.4g})"

        verdict = "Keep current practice: this log cannot tell that any policy is better."
        if self.changed:
            verdict = f"Change {len(self.to_frame()):,} of {len(self.advantages):,} states."
        return {
            "recommended": worth(self.estimate, self.interval),
            "current practice": worth(self.current, self.current_interval),
            "verdict": f"{verdict} {_ASSUMPTION}",
        }

    def __repr__(self) -> str:
        lines = (f"  {name}: {fact}\n" for name, fact in self._facts().items())
        return f"Improvement(\n{''.join(lines)})"

    def _repr_html_(self) -> str:
        facts = self._facts()
        verdict = facts.pop("verdict")
        table = self.to_frame()
        header = list(table) if len(table) else []
        rows = table.itertuples(index=False)
        return html_card("Improvement", facts, header, rows, len(table), note=verdict)


def improve(
    experience: Experience,
    *,
    discount: float,
    confidence: float = 0.95,
    rng: Rng = None,
    progress: bool | None = None,
) -> Improvement:
    """Recommend a policy from a log of steps, and say what it and current practice are worth.

    Each rarely tried action is shrunk towards current practice in its state and penalised for its
    doubt, and policy iteration then starts from current practice. The result is judged by
    cross-fitting, on steps that played no part in choosing it. Unless that shows a gain, the
    recommendation is to keep current practice.

    The state must hold all that the decision maker saw. If something left out of the log swayed
    both the actions and their outcomes, no method can tell its effect from that of the actions.

    Parameters
    ----------
    experience : Experience
        From `read_experience`, `simulate` or `learned.experience`.
    discount : float
        From 0 to 1. It can be 1 only if the log's episodes end.
    confidence : float
        Of the intervals, which are approximate, and of the test for a gain.
    rng : seed or numpy.random.Generator
        It shares the episodes out among the folds.
    progress : bool
        By default a bar shows in a terminal or a notebook, once the work is slow.

    Returns
    -------
    Improvement

    Raises
    ------
    ModelError
        If the log has fewer than ten steps, or the discount is 1 and no episode ends.

    Examples
    --------
    >>> ring = lpmdp.envs.ring()
    >>> habit = lpmdp.Policy(ring, probabilities=[0.5] * 6)
    >>> log = lpmdp.simulate(ring, habit, episodes=200, steps=200, rng=0).experience
    >>> lpmdp.improve(log, discount=0.9, rng=0).policy
    Policy({1: 'clockwise', 2: 'anticlockwise', 3: 'clockwise'}, ...)
    """
    check_steps(experience)
    discount = as_number("discount", discount, 0, 1, "[]")
    confidence = as_number("confidence", confidence, 0, 1)
    _check_log(experience, discount)
    log = FoldedLog(experience, discount, as_generator(rng))
    with progress_bar(FOLDS, "folds", progress) as bar:
        verdict = log.verdict(bar.update)

    model = ShrunkenModel(log.whole)
    proposal = model.better_policy()
    is_gain = verdict.saving.value > verdict.saving.margin(confidence) * _DEPENDENCE
    changed = is_gain and not np.array_equal(proposal, model.practice)
    current = verdict.current._replace(value=float(log.start @ model.current.values))
    shares = proposal if changed else model.practice
    q_values = model.appraise(shares).q_values
    space = experience.space

    def interval(measured: Measured, widening: float) -> tuple[float, float]:
        margin = widening * measured.margin((1 + confidence) / 2)
        if model.span == 0:
            margin = np.inf  # a log with no differences shows nothing of their size
        ends = measured.value + np.array([-margin, margin + measured.unmet * model.span])
        low, high = np.sort(signed(experience, log.unit * ends)).tolist()
        return low, high

    def in_user_terms(measured: Measured) -> float:
        return float(signed(experience, np.array(log.unit * measured.value)))

    new = verdict.new if changed else current
    return Improvement(
        policy=_as_policy(experience.space, shares, log.whole.tries),
        estimate=in_user_terms(new),
        interval=interval(new, _DEPENDENCE),
        current=in_user_terms(current),
        current_interval=interval(current._replace(unmet=0.0), 1.0),
        current_policy=_as_policy(experience.space, model.practice, log.whole.tries),
        changed=bool(changed),
        confidence=confidence,
        sense=experience.sense,
        counts=log.whole.tries.astype(np.int64),
        advantages=log.unit * space.total((model.practice - shares) * q_values),
    )


def _check_log(experience: Experience, discount: float) -> None:
    if len(experience) < _FEWEST_STEPS:
        raise ModelError(
            f"The log has {len(experience)} steps. It needs at least {_FEWEST_STEPS}, since a "
            f"recommendation is judged on steps that played no part in choosing it."
        )
    if discount == 1 and not experience.terminated.any():
        raise ModelError(
            "No episode of this log ends, so its totals are endless at discount 1. Give ",
            Option("discount", 0.99),
            " or the like, or mark the steps that end an episode in a column named ends.",
        )


def _as_policy(space: Space, shares: Floats, tries: Floats) -> Policy:
    acts: Bools = tries > 0
    commonest = int(np.bincount(space.pair_actions[acts], tries[acts]).argmax())
    mixed = shares if np.count_nonzero(shares) > space.n_states else None
    return policy_of(space, space.argmin(-shares), mixed, commonest)
