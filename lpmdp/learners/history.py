"""What `learn` returns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from lpmdp._base.arrays import Floats, Ints
from lpmdp._base.display import html_card
from lpmdp._base.results import ByPair, Result
from lpmdp.data.experience import Experience
from lpmdp.data.observations import Observations
from lpmdp.exact.evaluation import evaluate, from_start, occupancy, optimal_share, regret
from lpmdp.exact.solve import solve
from lpmdp.inference.certificate import Certificate
from lpmdp.inference.estimates import Estimates, estimates_of
from lpmdp.model.constraint import Constraint, usage_array
from lpmdp.model.mdp import MDP
from lpmdp.model.policy import Policy, PolicyResult, as_policy

if TYPE_CHECKING:
    import pandas as pd


class Checkpoint(PolicyResult, kind="checkpoint"):
    """A run at one moment.

    Attributes
    ----------
    samples, steps : int
        The samples drawn and the batches learned from so far.
    seconds : float
        The time that a run which stopped here would have taken.
    policy : Policy
    iterate : ndarray or None
        An LP learner's occupancy, for models of up to 50,000 pairs.
    details : mapping
        The learner's own figures, such as how far its last batch moved each iterate.
    """

    samples: int
    steps: int
    seconds: float
    iterate: ByPair | None = None
    details: Mapping[str, float] = field(default_factory=dict)


class History(Result, Sequence[Checkpoint], kind="history"):
    """A run's checkpoints, spread evenly on a log scale. The last is where the run ended.

    Attributes
    ----------
    mdp : MDP or None
        The model that `learn` was given.
    checkpoints : tuple of Checkpoint
    constraints : tuple of Constraint
        The limits that the run kept.
    """

    mdp: MDP | None
    checkpoints: tuple[Checkpoint, ...]
    constraints: tuple[Constraint, ...] = ()

    def __len__(self) -> int:
        return len(self.checkpoints)

    def __getitem__(self, index: Any) -> Any:
        return self.checkpoints[index]

    @property
    def samples(self) -> Ints:
        """The samples drawn at each checkpoint."""
        return np.array([checkpoint.samples for checkpoint in self])

    def to_frame(self, truth: MDP | None = None) -> "pd.DataFrame":
        """A row a checkpoint: samples, steps, seconds and the learner's details.

        If the model has costs, or `truth` is a like model that has, `regret` and `optimal_share`
        (of states with a best action) are added. Under constraints they refer to the constrained
        optimum, and `excess` is the most by which the policy passes a limit.

        Returns
        -------
        pandas.DataFrame

        Raises
        ------
        ModelError
            If `truth` has no costs, or lacks a state or an action that a policy takes.
        """
        import pandas as pd

        if truth is None and self.mdp is not None and self.mdp.costs is not None:
            truth = self.mdp
        judge = None if truth is None else _judge(truth, self.constraints)
        rows = []
        for point in self:
            row = {"samples": point.samples, "steps": point.steps, "seconds": point.seconds}
            scores = {} if judge is None else judge(point.policy)
            rows.append({**row, **scores, **point.details})
        return pd.DataFrame(rows)

    def _facts(self) -> dict[str, Any]:
        return {"checkpoints": len(self), "samples": self[-1].samples}

    def _repr_html_(self) -> str:
        return html_card("History", self._facts())  # its table takes many solves


def with_arrays(mdp: MDP | None, constraints: tuple[Constraint, ...]) -> tuple[Constraint, ...]:
    """The same limits with each usage as an array, since a function cannot be pickled or saved."""
    if mdp is None:
        return ()
    return tuple(replace(limit, usage=usage_array(mdp, limit.usage)) for limit in constraints)


def _judge(mdp: MDP, constraints: tuple[Constraint, ...]) -> Callable[[Policy], dict[str, float]]:
    def judge_freely(policy: Policy) -> dict[str, float]:
        return {"regret": regret(mdp, policy), "optimal_share": optimal_share(mdp, policy)}

    if not constraints:
        return judge_freely
    best = solve(mdp, constraints=constraints)
    sign = 1 if mdp.sense == "cost" else -1
    visited = mdp.dynamics.total(best.occupancy) > 0

    def judge_within_limits(given: Policy) -> dict[str, float]:
        policy = as_policy(mdp, given)
        loss = sign * (from_start(mdp, evaluate(mdp, policy)) - best.objective)
        is_used = best.occupancy[policy.choice] > 0
        visits = occupancy(mdp, policy)
        return {
            "regret": loss if loss > best.error_bound else 0.0,
            "optimal_share": float(is_used[visited].mean()),
            "excess": max(_excess(limit, visits) for limit in constraints),
        }

    return judge_within_limits


def _excess(limit: Constraint, visits: Floats) -> float:
    amounts = np.asarray(limit.usage)
    used = amounts != 0
    usage = float(amounts[used] @ visits[used])
    above = 0.0 if limit.at_most is None else usage - limit.at_most
    below = 0.0 if limit.at_least is None else limit.at_least - usage
    return max(above, below, 0.0)


class Learned(PolicyResult, kind="learned"):
    """The result of `learn`, whichever learner ran. A field that it has no use for is None.

    Attributes
    ----------
    policy : Policy
        Deterministic, unless there were constraints. With no model it covers the states that were
        met, and in any other takes the action that it takes most.
    samples : int
        The samples that this run drew.
    history : History
    observations : Observations
        The tally of a model's costs. It is the object that was passed in, if one was.
    experience : Experience
        The steps of a learner that acts, earlier ones too. A simulated run of more than a million
        steps keeps none.
    iterate : ndarray
        An LP learner's last occupancy, in the order of `policy.space.pairs`.
    stochastic_policy : Policy
        The policy x(s, a) / Σ x(s, ·) of that occupancy.
    certificate : Certificate
        What `Adaptive` proved.
    q_values : ndarray
        The learner's estimate of what each of `policy.space.pairs` is worth.
    belief : Estimates
        What is known of a model's costs; `estimates` is its table.
    guessed : int
        How many of a model's pairs were never sampled, and have no estimate from like pairs either.
        If there are any, the policy rests on a guess.
    """

    samples: int
    history: History
    observations: Observations | None
    experience: Experience | None = None
    iterate: ByPair | None = None
    stochastic_policy: Policy | None = None
    certificate: Certificate | None = None
    q_values: ByPair | None = None
    belief: Estimates | None = None
    guessed: int = 0

    @property
    def estimates(self) -> "pd.DataFrame | None":
        """A row a pair: its samples, their mean, the estimate of its cost, and that one's sd."""
        if self.belief is not None:
            return self.belief.to_frame()
        return None if self.observations is None else estimates_of(self.observations).to_frame()

    @property
    def change(self) -> str:
        """A sentence that says when the costs changed, or "" if no change was found."""
        return "" if self.belief is None else self.belief.change

    def to_frame(self) -> "pd.DataFrame":
        """The policy's table, with how often each of its pairs was sampled.

        Returns
        -------
        pandas.DataFrame
        """
        pairs = self.policy.support
        counts: Ints = np.zeros(self.policy.space.n_pairs, dtype=np.int64)
        if self.observations is not None:
            counts = self.observations.count
        elif self.experience is not None:
            counts = np.bincount(self.experience.pairs, minlength=len(counts))
        return self.policy.to_frame().assign(samples=counts[pairs])

    def _facts(self) -> dict[str, Any]:
        guessed = {"pairs never sampled": self.guessed} if self.guessed else {}
        return {"samples": self.samples, **guessed}

    def _note(self) -> str:
        proof = repr(self.certificate) if self.certificate else ""
        return f"{proof} {self.belief._note() if self.belief else ''}".strip()

    def __repr__(self) -> str:
        guessed = f"{self.guessed:,} pairs never sampled, " if self.guessed else ""
        text = f"Learned({self.samples:,} samples, {guessed}{self.certificate or self.policy})"
        return f"{text}\n{self.change}" if self.change else text
