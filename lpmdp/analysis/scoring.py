"""Solving plausible models, and valuing policies in them, a stack at a time.

A trial on a few draws finds the candidates for the best policy. Then every draw is solved, and
every candidate and named policy is valued in it.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lpmdp._base.arrays import Floats, Ints
from lpmdp._base.errors import ModelError
from lpmdp._base.parallel import run_jobs
from lpmdp._base.tolerances import ACCURATE, SIX_DIGITS
from lpmdp.analysis.plausible import (
    Plausible,
    averaged,
    blended,
    naming,
    stacked_policy,
)
from lpmdp.exact.average import evaluate_average, solve_average
from lpmdp.exact.bellman import Bellman
from lpmdp.exact.evaluation import evaluate
from lpmdp.exact.horizon import solve_finite_horizon
from lpmdp.exact.optimise import exact_optimum
from lpmdp.exact.run import cost_scale
from lpmdp.model.mdp import MDP, known_costs, signed
from lpmdp.model.policy import Policy, policy_of

_TRIAL = 100  # draws; twice as many if parameters split them into groups
_CUTS = (0.02, 0.08, 0.25, 0.5, 0.75, 0.92, 0.98)  # decisions most often change in the tails
_COMMONEST = 4  # of the trial's optima are candidates
_STACK_TRANSITIONS = 200_000
_STACK_BUILDS = 25  # calls of a user's function, which may be slow, so that workers can share them
_JOBS = 20
_SWEEPS_A_LEVEL = 6

Periods = tuple[Policy, ...]  # a policy for each period, or one for them all


class _Optimum(NamedTuple):
    values: Floats  # by state, as costs
    choices: Ints  # by period and state
    gaps: Floats  # by period and pair: how much worse it is than its state's best
    tie: float


@dataclass(frozen=True)
class Criterion:
    """The discounted or total cost, unless there is a horizon or the average is asked for."""

    horizon: int | None
    average: bool

    def solve(self, mdp: MDP, n: int = 1) -> _Optimum:
        """The optimum of a stack of n draws."""
        costs = known_costs(mdp, "assess")
        dynamics = mdp.dynamics.resting() if self.horizon or self.average else mdp.dynamics
        if self.horizon:
            plan = solve_finite_horizon(mdp, self.horizon)
            table = signed(mdp, plan.values_by_period)
            values, choices, bound = table[0], plan.choices, plan.error_bound
            ahead = [dynamics.lookahead(costs, later) for later in table[1:]]
        elif self.average:
            found = solve_average(mdp)
            values, choices = signed(mdp, found.gain), found.policy.choice[None]
            bound = found.error_bound
            # An action that leads to a worse average is worse, whatever it saves on the way.
            rise = dynamics.transitions @ values - dynamics.spread(values)
            keeps_gain = rise <= 2 * bound + ACCURATE * cost_scale(costs)
            with_bias = costs + dynamics.transitions @ signed(mdp, found.bias)
            ahead = [np.where(keeps_gain, with_bias, np.inf)]
        else:
            best = exact_optimum(mdp, costs, guess=_head_start(mdp, n), target=_accuracy(costs))
            values, choices, bound = best.values, best.choice[None], best.bound
            ahead = [dynamics.lookahead(costs, values)]
        if not bound <= SIX_DIGITS * (
            cost_scale(costs) + np.abs(values).max(where=np.isfinite(values), initial=0)
        ):
            raise ModelError(f"Its optimum is known only to within {bound:.3g}.")
        with np.errstate(invalid="ignore"):  # in a dead end, every action is as bad
            gaps = [np.fmax(q - dynamics.spread(dynamics.least(q)), 0.0) for q in ahead]
        return _Optimum(values, choices, np.array(gaps), 4 * max(bound, _accuracy(costs)))

    def evaluate(
        self, mdp: MDP, n: int, plan: Sequence[Policy], measure: str | None, near: Floats
    ) -> Floats:
        """The totals from each state: of a measure, or else as costs, which are `near` these."""
        if self.average:
            totals = evaluate_average(mdp, plan[0], measure=measure)
            return totals if measure else signed(mdp, totals)
        if not self.horizon and not measure and plan[0].mixed is None and _can_level(mdp, n):
            bellman = Bellman(mdp.dynamics, known_costs(mdp, "assess"))
            values, error = _levelled(bellman, n, plan[0].choice, near, _accuracy(bellman.costs))
            if error <= _accuracy(bellman.costs):
                return values
        policy = plan if len(plan) > 1 else plan[0]
        totals = evaluate(mdp, policy, horizon=self.horizon, measure=measure)
        return totals if measure else signed(mdp, totals)

    def words(self, mdp: MDP) -> str:
        if self.average:
            return f"long-run average {mdp.sense} per period"
        total = f"{'total' if mdp.discount == 1 else 'discounted total'} {mdp.sense}"
        return f"{total} over {self.horizon:,} periods" if self.horizon else total


def _accuracy(costs: Floats) -> float:
    return 100 * ACCURATE * cost_scale(costs)


def _can_level(mdp: MDP, n: int) -> bool:
    return n > 1 and mdp.discount < 1 and not mdp.dynamics.can_end


def _levelled(
    bellman: Bellman, n: int, choice: Ints, values: Floats, enough: float
) -> tuple[Floats, float]:
    """A policy's values in a stack and their error, by sweeps for as long as those gain fast.

    MacQueen's bounds sum in closed form a change that all states share. In a stack only the states
    of one draw share it, so each draw is moved to the middle of its own bounds.
    """
    ahead = bellman.dynamics.discount / (1 - bellman.dynamics.discount)
    error = np.inf
    while True:
        for _ in range(_SWEEPS_A_LEVEL):
            before, values = values, bellman.follow(choice, values)[0]
        change = (values - before).reshape(n, -1)
        low, high = change.min(axis=1), change.max(axis=1)
        values += np.repeat(ahead * (low + high) / 2, change.shape[1])
        last, error = error, ahead * float((high - low).max()) / 2
        if error <= enough or not error < last / 3:
            return values, error


def _head_start(mdp: MDP, n: int) -> Floats | None:
    """A guess at a stack's optimum, by modified policy iteration while that gains fast."""
    if not _can_level(mdp, n):
        return None
    bellman = Bellman(mdp.dynamics, known_costs(mdp, "assess"))
    values = np.zeros(mdp.space.n_states)
    for digits in (0, 2, 5, 8):  # while actions still change, a rough evaluation will do
        enough = cost_scale(bellman.costs) / 10**digits
        sweep = bellman.improve(values)
        values, error = _levelled(bellman, n, sweep.choice, sweep.values, enough)
        if error > enough:
            break
    return values


class Race(NamedTuple):
    plans: list[Periods]  # those that were given, and then the candidates
    totals: Floats  # from the start; by plan, by the cost and then each measure, and by draw
    optimum: Floats
    is_best: Floats  # by period and pair: the share of the draws in which no action beats it
    tie: float
    mean_model: MDP


def raced(
    source: Plausible,
    criterion: Criterion,
    given: list[Periods],
    order: Ints,
    n_jobs: int | None,
    progress: bool | None,
) -> Race:
    """Value the given plans, and candidates for the best, in every draw. `order` is a shuffle."""
    run = partial(_in_jobs, source, criterion, n_jobs)

    def scored(draws: Ints, plans: list[Periods], bar: bool | None) -> list[_Scores]:
        distinct = list(dict.fromkeys(plans))
        rows = [distinct.index(plan) for plan in plans]
        parts = run(bar, _scores, draws, distinct) if len(draws) else []
        return [part._replace(totals=part.totals[rows]) for part in parts]

    if_slow = None if progress else progress  # the bar that was asked for is the last stage's
    early, late = np.split(order, [2 * _TRIAL if source.parameters else _TRIAL])
    groups = _groups(source.parameters, early, len(order))
    trial = reduce(_together, run(if_slow, _trial, early, groups))
    plans = [*given, *_candidates(source.like, criterion, trial)]
    scores = scored(early, plans, if_slow if len(late) else progress)
    if not source.parameters:  # or else the losers are needed too, for what a parameter is worth
        costs = np.concatenate([part.totals[:, 0] for part in scores], axis=-1)
        rivals = [row for row in range(len(given), len(plans)) if _may_beat(costs[row], costs[-1])]
        kept = [*range(len(given)), *rivals, len(plans) - 1]
        plans = [plans[row] for row in kept]
        scores = [part._replace(totals=part.totals[kept]) for part in scores]
    scores += scored(late, plans, progress)

    back = np.argsort(order)
    totals = np.concatenate([part.totals for part in scores], axis=-1)[..., back]
    optimum = np.concatenate([part.optimum for part in scores])[back]
    tie = max(part.tie for part in scores)
    # Within the solvers' accuracy, a policy is as good as the optimum.
    totals[:, 0] = np.where(totals[:, 0] <= optimum + tie, optimum, totals[:, 0])
    is_best = np.sum([part.is_best for part in scores], axis=0) / len(order)
    return Race(plans, totals, optimum, is_best, tie, trial.mean_model)


def _may_beat(costs: Floats, leader: Floats) -> bool:
    """Whether it is ahead by more than a standard error, on the very draws that proposed it."""
    if not np.isfinite([costs, leader]).all():
        return bool(np.isfinite(costs).all())
    saved = leader - costs
    return bool(saved.mean() > saved.std() / np.sqrt(len(saved)))


def _in_jobs(
    source: Plausible,
    criterion: Criterion,
    n_jobs: int | None,
    progress: bool | None,
    work: Callable[..., Any],
    draws: Ints,
    more: Any,
) -> list[Any]:
    """Cut the draws into blocks and the blocks into jobs, in a way that no worker count alters."""
    from joblib import effective_n_jobs

    size = source.like.transitions.nnz + source.like.space.n_pairs * (criterion.horizon or 1)
    most = max(_STACK_TRANSITIONS // size, 1)
    most = min(most, _STACK_BUILDS) if source.parameters else most
    blocks = np.array_split(draws, -(-len(draws) // most))
    shares = np.array_split(np.arange(len(blocks)), min(_JOBS, len(blocks)))
    jobs = [partial(work, source, criterion, [blocks[i] for i in own], more) for own in shares]
    return run_jobs(jobs, effective_n_jobs(None) if n_jobs is None else n_jobs, progress)


def _solved(
    source: Plausible, criterion: Criterion, blocks: list[Ints]
) -> Iterator[tuple[Ints, MDP, _Optimum]]:
    for block in blocks:
        for draws, stack in source.stacks(block):
            try:
                yield draws, stack, criterion.solve(stack, len(draws))
            except ModelError:
                # A stack's states have no names, so find the draw that is at fault.
                for draw, weights in zip(draws, np.eye(len(draws)), strict=True):
                    try:
                        criterion.solve(averaged(stack, source.like, weights))
                    except ModelError as error:
                        raise ModelError(
                            f"{naming(source.parameters, draw)} cannot be solved. ", error
                        ) from None
                raise


def _groups(parameters: Mapping[str, NDArray[Any]], trial: Ints, draws: int) -> Floats:
    """Rows that mark all of the trial's draws, and slices of them by each parameter."""
    groups = [trial]
    for values in parameters.values():
        ascending = trial[np.argsort(values[trial], kind="stable")]
        groups += np.split(ascending, np.round(np.multiply(_CUTS, len(trial))).astype(int))
    return np.array([np.bincount(group, minlength=draws) for group in groups if len(group)], float)


class _Trial(NamedTuple):
    draws: int
    mean_model: MDP
    gaps: Floats  # summed over each group of draws; by group, period and pair
    optima: Counter[bytes]


def _trial(source: Plausible, criterion: Criterion, blocks: list[Ints], groups: Floats) -> _Trial:
    like = source.like
    trial = None
    for draws, stack, best in _solved(source, criterion, blocks):
        n = len(draws)
        gaps = best.gaps.reshape(len(best.gaps), n, -1)
        choices = best.choices.reshape(len(gaps), n, -1) % like.space.n_pairs
        part = _Trial(
            n,
            averaged(stack, like, np.full(n, 1 / n)),
            np.array([gaps[:, group > 0].sum(axis=1) for group in groups[:, draws]]),
            Counter(choices[:, draw].astype(np.int64).tobytes() for draw in range(n)),
        )
        trial = part if trial is None else _together(trial, part)
    assert trial is not None
    return trial


def _together(one: _Trial, other: _Trial) -> _Trial:
    draws = one.draws + other.draws
    mean_model = blended(one.mean_model, other.mean_model, other.draws / draws)
    optima = Counter(dict((one.optima + other.optima).most_common(10 * _COMMONEST)))
    return _Trial(draws, mean_model, one.gaps + other.gaps, optima)


def _candidates(mdp: MDP, criterion: Criterion, trial: _Trial) -> list[Periods]:
    """The commonest optima, what loses least in each group, and the mean model's optimum."""
    space = mdp.space
    choices: list[Ints] = [
        np.frombuffer(optimum, np.int64).reshape(-1, space.n_states).copy()
        for optimum, times in trial.optima.most_common(_COMMONEST)
        if times > 0.05 * trial.draws
    ]
    choices += [np.array([space.argmin(gaps) for gaps in group]) for group in trial.gaps]
    choices.append(criterion.solve(trial.mean_model).choices)
    return [tuple(policy_of(mdp, choice) for choice in plan) for plan in choices]


class _Scores(NamedTuple):
    """As in `Race`, for one job's draws."""

    totals: Floats
    optimum: Floats
    is_best: Ints
    tie: float


def _scores(
    source: Plausible, criterion: Criterion, blocks: list[Ints], plans: list[Periods]
) -> _Scores:
    totals, optima, ties = [], [], []
    is_best: Any = 0
    for draws, stack, best in _solved(source, criterion, blocks):
        n = len(draws)
        stacked = ([stacked_policy(stack, policy) for policy in plan] for plan in plans)
        kinds = (None, *stack.measures)
        by_state = [
            [criterion.evaluate(stack, n, plan, kind, best.values) for kind in kinds]
            for plan in stacked
        ]
        totals.append(_from_start(stack, n, np.array(by_state)))
        optima.append(_from_start(stack, n, best.values))
        is_best += (best.gaps <= best.tie).reshape(len(best.gaps), n, -1).sum(axis=1)
        ties.append(best.tie)
    return _Scores(np.concatenate(totals, axis=-1), np.concatenate(optima), is_best, max(ties))


def _from_start(stack: MDP, n: int, by_state: Floats) -> Floats:
    """Each draw's mean under its own start. A state that is never a start may be infinite."""
    weighted = np.where(stack.start > 0, by_state, 0.0) * stack.start * n
    return np.asarray(weighted.reshape(*by_state.shape[:-1], n, -1).sum(axis=-1))
