"""A recommendation from a log of what was done."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np

from lpmdp._base.arrays import Floats, Ints, Rng
from lpmdp._base.display import figure, progress_bar
from lpmdp._base.errors import ModelError, Option, as_generator, as_number, listing
from lpmdp._base.results import ByState, Result, Share, along
from lpmdp._base.tolerances import NEGLIGIBLE, SIX_DIGITS
from lpmdp.data.experience import Experience
from lpmdp.inference.counts import check_steps
from lpmdp.inference.valuation import FOLDS, MOST_BEYOND, FoldedLog, Measured
from lpmdp.model.inputs import labelled
from lpmdp.model.mdp import Sense, signed
from lpmdp.model.policy import Policy, PolicyLike, policy_of
from lpmdp.model.space import NO_ACTION, Space

if TYPE_CHECKING:
    import pandas as pd

_FEWEST_STEPS = 10
_STATE_HOLDS_ALL = "This assumes that the state holds all that the decision maker saw."


class Improvement(Result, kind="improvement"):
    """The result of `improve`, in the log's own sign, from where its episodes began.

    Attributes
    ----------
    policy : Policy
        The recommendation. In a state where the log cannot tell, it is current practice: each
        action as often as the log took it. In a state never met, it makes no claim.
    estimate : float
        What the recommendation should earn, or cost, in expected discounted total.
    interval : (float, float)
        The limits of that at the stated confidence. They are infinite if the log cannot value the
        policy. The estimate is then only the count model's guess, and the `verdict` says why.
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
    candidates : tuple of (name, estimate, low, high)
        The figures of `policies`.
    gaps : tuple of str
        What the log could not value, and why, as the `verdict` tells it.
    trend : str
        What was done about a trend, as the `assumptions` tell it. Empty if there was none.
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
    candidates: tuple[tuple[Any, ...], ...] = ()
    gaps: tuple[str, ...] = ()
    trend: str = ""

    @property
    def policies(self) -> "pd.DataFrame":
        """What the policies that you named are worth: policy, estimate, low and high."""
        import pandas as pd

        return pd.DataFrame(self.candidates, columns=["policy", "estimate", "low", "high"])

    @property
    def verdict(self) -> str:
        """The advice in plain sentences, with anything that the log could not value."""
        advice = "Keep current practice: this log cannot tell that any policy is better."
        if self.changed:
            advice = f"Change {len(self._changes()):,} of {len(self.advantages):,} states."
        return " ".join((advice, *self.gaps))

    @property
    def assumptions(self) -> tuple[str, ...]:
        """What the advice rests on, in plain sentences."""
        unseen = "No interval allows for a kind of event that is nowhere in the log."
        if self.changed:
            pair = self.policy.choice[self._changes()[:1]]
            state, action = self.policy.space.pair_labels(pair[0])
            unseen = (
                f"The main change is to {action!r} in state {state!r}, which the log tried "
                f"{self.counts[pair[0]]:,} times. That can miss an event with a chance of "
                f"{figure(100 * self._missed(pair)[0], 2)}%, and one that cost "
                f"{figure(self._reversed_by(pair)[0], 3)} would reverse the change."
            )
        return tuple(filter(None, (_STATE_HOLDS_ALL, self.trend, unseen)))

    def to_frame(self) -> "pd.DataFrame":
        """A row for each state where the recommendation differs, those that matter most first.

        `action` is to have the `new_share` of the visits in place of its `old_share`. The log took
        it `times_tried` times in the state's `visits`. `usual_action` is the commonest in the log,
        with its `usual_share`. The `advantage` would be undone by an event that cost `reversed_by`,
        if that were as common as it can be without having come up in those tries.
        """
        space = self.policy.space
        states = self._changes()
        recommended = self.policy.choice[states]
        usual = self.current_policy.choice[states]
        habit = self.current_policy.probabilities
        return space.pair_frame(recommended).assign(
            old_share=habit[recommended],
            new_share=self.policy.probabilities[recommended],
            usual_action=space.action_labels.take(space.pair_actions[usual]),
            usual_share=habit[usual],
            visits=space.total(self.counts.astype(float))[states].astype(np.int64),
            times_tried=self.counts[recommended],
            advantage=self.advantages[states],
            reversed_by=self._reversed_by(recommended),
        )

    def _changes(self) -> Ints:
        space = self.policy.space
        same = space.every(self.policy.probabilities == self.current_policy.probabilities)
        states = np.flatnonzero(~same)
        gains = space.total(self.counts.astype(float)) * self.advantages
        return states[np.argsort(-gains[states], kind="stable")]

    def _missed(self, pairs: Ints) -> Floats:
        """The greatest chance of an event that these pairs' tries may have missed: about 3/n."""
        return np.asarray(-np.expm1(np.log1p(-self.confidence) / self.counts[pairs]))

    def _reversed_by(self, pairs: Ints) -> Floats:
        """Current practice would meet the event too, as often as it takes the action."""
        added = self._missed(pairs) * (1 - self.current_policy.probabilities[pairs])
        gains = self.advantages[self.policy.space.pair_states[pairs]]
        return np.asarray(np.maximum(gains, 0.0) / added)

    def _facts(self) -> dict[str, str]:
        def worth(value: float, low: float, high: float) -> str:
            if np.isinf([low, high]).all():
                return "cannot be valued from this log"
            limits = f"{100 * self.confidence:g}% interval {figure(low, 4)} to {figure(high, 4)}"
            return f"{self.sense} {figure(value, 4)} ({limits})"

        return {
            "recommended": worth(self.estimate, *self.interval),
            "current practice": worth(self.current, *self.current_interval),
            **{f"policy {name!r}": worth(*figures) for name, *figures in self.candidates},
        }

    def _note(self) -> str:
        return " ".join((self.verdict, *self.assumptions))

    def __repr__(self) -> str:
        lines = [f"{name}: {fact}" for name, fact in self._facts().items()]
        lines += [f"verdict: {self.verdict} {self.assumptions[0]}", *self.assumptions[1:]]
        return "Improvement(\n" + "".join(f"  {line}\n" for line in lines) + ")"


def improve(
    experience: Experience,
    *,
    discount: float,
    policies: Mapping[str, PolicyLike] | None = None,
    confidence: float = 0.95,
    rng: Rng = None,
    progress: bool | None = None,
) -> Improvement:
    """Recommend a policy from a log of steps, and say what it and current practice are worth.

    Each rarely tried action is shrunk towards current practice in its state and penalised for its
    doubt, and policy iteration then starts from current practice. The result is judged by
    cross-fitting, on steps that played no part in choosing it. Unless that shows a gain, the
    recommendation is to keep current practice.

    The intervals allow for a surprise seen under one action to come up under another, and for the
    share of the total that lies in states never seen. If that is over a tenth, they are infinite.
    If the costs rise or fall with the log's dates, they are brought to the last date's level.

    The state must hold all that the decision maker saw. If something left out of the log swayed
    both the actions and their outcomes, no method can tell its effect from that of the actions.

    Parameters
    ----------
    experience : Experience
        From `read_experience`, `simulate` or `learned.experience`.
    discount : float
        From 0 to 1. It can be 1 only if the log's episodes end.
    policies : mapping
        Your own candidates by name, each a Policy, a mapping or a function of the state. They are
        valued in the result's `policies`. A mapping keeps current practice in states it leaves out.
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
        If the log has fewer than ten steps, the discount is 1 and no episode ends, or the costs
        move with the dates in a way that the pairs do not share.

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
    space = experience.space
    candidates = _candidates(space, {} if policies is None else policies)
    log = FoldedLog(experience, discount, as_generator(rng))
    model = log.model
    proposal = model.better_policy()
    with progress_bar(FOLDS, "folds", progress) as bar:
        found = log.value(proposal, list(candidates.values()), bar.update)

    is_gain = found.saving.limits(confidence)[0] > 0 and found.saving.beyond <= MOST_BEYOND
    changed = bool(is_gain and not np.array_equal(proposal, model.practice))
    shares = proposal if changed else model.practice
    q_values = model.appraise(shares, is_wary=True).q_values
    allowed = log.allowed()
    allowed += NEGLIGIBLE * np.abs(allowed) * [-1, 1]

    def figures(measured: Measured) -> tuple[float, float, float]:
        """The estimate and its limits, in the user's terms."""
        limits = np.clip(measured.limits((1 + confidence) / 2), *allowed)
        if measured.beyond > MOST_BEYOND or model.span == 0:
            limits = np.array([-np.inf, np.inf])
        low, high = np.sort(signed(experience, log.unit * limits)).tolist()
        return float(signed(experience, log.unit * np.clip(measured.value, *allowed))), low, high

    new = found.new if changed else found.copy
    named = dict(zip(candidates, found.candidates, strict=True))
    estimate, low, high = figures(new)
    current, current_low, current_high = figures(found.current)
    return Improvement(
        policy=_as_policy(space, shares, log.whole.tries),
        estimate=estimate,
        interval=(low, high),
        current=current,
        current_interval=(current_low, current_high),
        current_policy=_as_policy(space, model.practice, log.whole.tries),
        changed=changed,
        confidence=confidence,
        sense=experience.sense,
        counts=log.whole.tries.astype(np.int64),
        advantages=log.unit * space.total((model.practice - shares) * q_values),
        candidates=tuple((name, *figures(measured)) for name, measured in named.items()),
        gaps=_gaps(experience, log, found.current, named, candidates),
        trend=log.trend,
    )


def _gaps(
    experience: Experience,
    log: FoldedLog,
    current: Measured,
    named: Mapping[str, Measured],
    candidates: Mapping[str, Floats],
) -> tuple[str, ...]:
    """Why each infinite interval is so."""
    sense = experience.sense
    space = experience.space
    if log.model.span == 0:
        return (f"Every step has the same {sense}, so nothing shows how much another may differ.",)
    gaps = []
    if current.beyond > MOST_BEYOND:
        steps, cost = log.opening()
        opening = float(signed(experience, np.array(log.unit * cost)))
        gaps.append(
            f"The log cannot value current practice: about {current.beyond:.0%} of its total lies "
            f"beyond the records, in states never or hardly seen. It can value the steps up to "
            f"number {steps:,}, whose {sense} is {figure(opening, 4)}. Follow the episodes for "
            f"longer, or use a lower discount."
        )
    for name, measured in named.items():
        if measured.beyond > MOST_BEYOND:
            lacking = space.total(candidates[name] * (log.whole.tries > 0)) < 1 - SIX_DIGITS
            untried = np.flatnonzero(lacking & (log.model.visits > 0))
            states = listing((repr(space.state_labels[s]) for s in untried), len(untried), 3, ", ")
            why = f"It takes actions that were never tried in the states {states}."
            if not len(untried):
                why = "It leads to states that were never or hardly seen, or it never ends."
            gaps.append(f"The log cannot value the policy {name!r}. {why}")
    return tuple(gaps)


def _candidates(space: Space, policies: Mapping[str, PolicyLike]) -> dict[str, Floats]:
    if not isinstance(policies, Mapping) or not all(isinstance(name, str) for name in policies):
        raise ModelError("policies must map names to policies, such as {'always repair': policy}.")
    candidates = {}
    for name, given in policies.items():
        try:
            candidates[name] = _probabilities(space, _decisions(space, given))
        except ModelError as error:
            raise ModelError(f"In the policy {name!r}: ", error) from None
    return candidates


def _decisions(space: Space, given: Any) -> Mapping[Any, Any]:
    """A policy as {state: action} or {state: {action: probability}}, in the log's states."""
    acting = space.state_labels.take(np.unique(space.pair_states[space.pair_actions != NO_ACTION]))
    if isinstance(given, Policy):
        rows: dict[Any, dict[Any, float]] = {}
        for pair in given.support:
            state, action = given.space.pair_labels(pair)
            if given.claims is None or given.claims[given.space.state_of(pair)]:
                rows.setdefault(state, {})[action] = given.probabilities[pair]
        return rows
    if callable(given):
        return {state: given(state) for state in acting.tolist()}
    given = labelled(given, space.state_labels) if getattr(given, "ndim", 0) == 1 else given
    if not isinstance(given, Mapping):
        return _decisions(space, Policy(space, given))
    strange = [state for state in given if space.state_labels.find(state) is None]
    if strange and any(
        state not in given for state in acting.tolist() if len(space.actions_in(state)) > 1
    ):
        # The state may be one that the log never met, but as likely it misspells one left out.
        raise ModelError(f"{space.state_labels.missing(strange[0])} Or give every state's action.")
    return given


def _probabilities(space: Space, decisions: Mapping[Any, Any]) -> Floats:
    """Of each of the log's pairs: NaN in a state left out. Actions never tried are left out."""
    shares = np.full(space.n_pairs, np.nan)
    for label, decision in decisions.items():
        state = space.state_labels.find(label)
        if state is None:
            continue
        row = decision if isinstance(decision, Mapping) else {decision: 1.0}
        chances = [as_number("a probability", chance, 0, 1, "[]") for chance in row.values()]
        if abs(sum(chances) - 1) > SIX_DIGITS:
            raise ModelError(f"The probabilities in state {label!r} must sum to 1.")
        pairs = space.pairs_of(state)
        actions = space.pair_actions[pairs]
        shares[pairs] = 0.0
        for action, chance in zip(row, chances, strict=True):
            position = NO_ACTION if action is None else space.action_labels.find(action)
            shares[pairs] += chance * (actions == position)
    if np.isnan(shares).all():
        raise ModelError("It names none of the log's states. Use the same labels as the log.")
    return shares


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
    acts = (tries > 0) & (space.pair_actions != NO_ACTION)
    commonest = int(np.bincount(space.pair_actions[acts], tries[acts], minlength=1).argmax())
    mixed = shares if np.count_nonzero(shares) > space.n_states else None
    return policy_of(space, space.argmin(-shares), mixed, commonest, claims=space.total(tries) > 0)
