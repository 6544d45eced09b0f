"""`assess`: the best policy when the model itself is in doubt, and how sure that is."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lpmdp._base.arrays import Rng
from lpmdp._base.errors import ModelError, Option, as_count, as_generator, as_number
from lpmdp._base.parallel import entropy_of
from lpmdp.analysis.assessment import (
    RESERVED,
    Assessment,
    discounting,
    partial_information,
    standard_error,
)
from lpmdp.analysis.plausible import (
    Plausible,
    built,
    drawn_parameters,
)
from lpmdp.analysis.scoring import Criterion, Periods, raced
from lpmdp.data.observations import Observations, check_observations, unseen_pairs
from lpmdp.exact.evaluation import evaluate, occupancy
from lpmdp.exact.horizon import PlanLike, as_plan
from lpmdp.inference.belief import Belief, believe
from lpmdp.inference.trend import at_last_date
from lpmdp.model.mdp import MDP, check_model, listed_outcomes, signed
from lpmdp.model.policy import Policy

MOST_DRAWS = 1_000_000
_ENOUGH_COUNTS = 50  # a pair; with fewer, even the kinds of accident may not be known
_FAR_SIGHTED = 0.999  # a discount at which any policy's visits are finite


def assess(
    model: MDP | Callable[..., MDP],
    policies: Mapping[str, PlanLike] | None = None,
    *,
    parameters: Any = None,
    observations: Observations | None = None,
    horizon: int | None = None,
    average: bool = False,
    complete: bool = False,
    draws: int = 1000,
    confidence: float = 0.95,
    rng: Rng = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Assessment:
    """The policy that is best in the mean over plausible models, beside policies of your own.

    The doubt can lie in counted probabilities (`mdp.counts`), in a log of costs, in named
    parameters, or in all three. With none of them the result is a plain table of the policies.

    Parameters
    ----------
    model : MDP or function
        A function is called with a keyword argument for each parameter, and returns an MDP.
    policies : mapping
        {name: policy}, each as in `evaluate`.
    parameters : mapping or DataFrame
        {name: a frozen distribution from scipy.stats}, each drawn independently. Or a frame of
        joint draws, with a column for each parameter; every row is then used once.
    observations : Observations
        A log of costs, which takes the place of the model's own. With `parameters`, a pair that is
        not in the log keeps the cost that the function gives it.
    horizon : int
        Count only this many periods. The recommended policy then changes by period.
    average : bool
        Judge by the long-run average per step.
    complete : bool
        Say that the counts list every possible move, although none has a count of 0.
    draws : int
        How many plausible models to draw, up to a million.
    confidence : float
        The share of the draws that each interval holds.
    rng : seed or numpy.random.Generator
        One seed gives one result, for any number of workers.
    n_jobs : int
        The number of joblib's workers; -1 for all cores. By default the work stays in this
        process, unless joblib is configured otherwise, as for a Dask cluster.
    progress : bool
        As in `learn`.

    Returns
    -------
    Assessment

    Raises
    ------
    ModelError
        If a draw builds no valid model; a policy does not fit; some cost is neither known nor in
        the log; or the counts are few and do not say which other moves are possible.

    Examples
    --------
    >>> from scipy.stats import beta
    >>> def choice(p):
    ...     return lpmdp.from_arrays(
    ...         np.ones((1, 2, 1)), costs=[[10, 100 * p]], discount=0, actions=["sure", "risky"]
    ...     )
    >>> found = lpmdp.assess(choice, {"sure": ["sure"]}, parameters={"p": beta(2, 22)}, rng=0)
    >>> found.policy(0), 1.3 < found.evpi < 1.7
    ('risky', True)
    """
    draws = int(as_number("draws", as_count("draws", draws, least=2), 2, MOST_DRAWS, "[]"))
    confidence = as_number("confidence", confidence, 0, 1)
    if average and horizon is not None:
        raise ModelError("Give ", Option("horizon"), " or ", Option("average"), ", not both.")
    criterion = Criterion(None if horizon is None else as_count("horizon", horizon), bool(average))
    generator = as_generator(rng)
    drawn = {} if parameters is None else drawn_parameters(parameters, draws, generator)
    trend = ""
    if isinstance(observations, Observations):
        observations, trend = at_last_date(observations)
    source = _source(model, drawn, observations, entropy_of(generator))
    like = source.like
    named = _named(like, policies, drawn, criterion.horizon)
    if drawn:
        draws = len(next(iter(drawn.values())))
    elif not like.law.is_counted and observations is None:
        draws = 1

    # A frame's rows may be sorted, so the trial takes them at random.
    order = generator.permutation(draws)
    race = raced(source, criterion, list(named.values()), order, n_jobs, progress)
    costs = race.totals[:, 0]
    # Of candidates that tie, the last is the mean model's optimum.
    best = len(costs) - 1 - int(np.argmin(costs.mean(axis=1)[::-1]))
    plan = race.plans[best] * (len(race.is_best) // len(race.plans[best]))
    chances = race.is_best * [policy.probabilities for policy in plan]
    information = np.reshape([partial_information(x, costs, best) for x in drawn.values()], (-1, 2))
    if len(drawn) == 1 and not like.law.is_counted and observations is None:
        regrets = np.nan_to_num(costs[best] - race.optimum, posinf=np.inf)
        information[0] = regrets.mean(), standard_error(regrets)  # it is all there is to know
    information[information < race.tie] = 0.0

    allowance = 0.0
    if like.law.is_counted or observations is not None:
        # The policy was chosen on the same data that value it, and so has had the luck of them.
        # By resampling, that flatters it by about twice what the true data would be worth.
        unexplained = np.mean(costs[best] - race.optimum) - information[:, 0].sum()
        allowance = 2 * float(np.fmax(unexplained, 0.0))
    is_partial = not complete and _lists_no_zero(like)
    if is_partial:
        allowance += _cost_of_unlisted_moves(like, race.mean_model, criterion, plan[0])
    shown = [best, *range(len(named))]
    return Assessment(
        plan=plan,
        names=("recommended", *named),
        values=signed(like, costs[shown]),
        optimum=signed(like, race.optimum),
        measures=dict(zip(like.measures, race.totals[shown, 1:].mean(axis=2).T, strict=True)),
        parameters=drawn,
        agreement=np.array([like.space.total(row) for row in chances]),
        information=information,
        allowance=allowance,
        tie=race.tie,
        confidence=confidence,
        sense=like.sense,
        criterion=criterion.words(like),
        horizon=criterion.horizon,
        assumptions=tuple(filter(None, (*_assumptions(source, criterion, is_partial), trend))),
    )


def _source(
    model: Any, drawn: dict[str, NDArray[Any]], log: Observations | None, entropy: list[int]
) -> Plausible:
    if not callable(model):
        check_model(model)
        if drawn:
            raise ModelError(
                f"parameters= needs a function that builds the model from {', '.join(drawn)}, "
                f"and this is a finished model."
            )
    like = built(model, drawn, 0)
    if log is None and like.costs is None:
        raise ModelError(
            f"This model's {like.sense}s are unknown. Give them when you build it, or a log as ",
            Option("observations"),
            ".",
        )
    belief = None if log is None else _belief(like, log, bool(drawn) and like.costs is not None)
    unlogged = np.zeros(0, dtype=np.int64) if log is None else unseen_pairs(log)
    return Plausible(model if drawn else like, drawn, like, entropy, belief, unlogged)


def _belief(mdp: MDP, log: Observations, has_parameters: bool) -> Belief:
    check_observations(mdp, log)
    unseen = unseen_pairs(log)
    if len(unseen) and not has_parameters:
        raise ModelError(
            f"The log has no {mdp.sense} for {mdp.space.name_pairs(unseen)}. Measure those pairs, "
            f"or build the model in a function that takes their {mdp.sense}s as parameters."
        )
    if log.count.max() < 2:
        raise ModelError("No pair is in the log twice, so it shows nothing of the noise. Log more.")
    return believe(log)


def _assumptions(source: Plausible, criterion: Criterion, is_partial: bool) -> Iterator[str]:
    mdp = source.like
    known = "known, but for the parameters" if source.parameters else "known"
    if mdp.law.is_counted:
        yield "The chances of the moves come from counts. Unlisted moves were taken as impossible."
    else:
        yield f"The chances of the moves are taken as {known}."
    if is_partial:
        yield "No move has a count of 0, so the recommended policy's range allows for unseen ones."
    if source.belief is None and mdp.law.cost_errors is None:
        yield f"The mean {mdp.sense}s are taken as {known}."
    else:
        yield f"The mean {mdp.sense}s come from a log, with the doubt that its noise leaves."
    if len(source.unlogged):
        yield f"The {len(source.unlogged):,} pairs that the log lacks keep the model's {mdp.sense}."
    if source.parameters:
        yield f"These parameters follow the distributions given: {', '.join(source.parameters)}."
    if mdp.discount < 1 and not criterion.average and "discount" not in source.parameters:
        yield discounting(mdp.discount)


def _lists_no_zero(mdp: MDP) -> bool:
    if not mdp.law.is_counted:
        return False
    listed = listed_outcomes(mdp)
    is_live = ~mdp.space.terminal[mdp.space.pair_states[listed.pair]]
    return not (is_live & (listed.count == 0)).any()


def _cost_of_unlisted_moves(mdp: MDP, mean: MDP, criterion: Criterion, policy: Policy) -> float:
    """What the policy would lose, if each pair hid a move as bad as the worst that is known.

    A pair that was tried n times hides one with a chance of about 1/(n + 1). Few tries are refused.
    """
    space = mdp.space
    listed = listed_outcomes(mdp)
    assert listed.count is not None
    is_open = (np.diff(mdp.transitions.indptr) < space.n_states) & ~space.spread(space.terminal)
    hidden = is_open / (np.add.reduceat(listed.count, listed.first[:-1]) + 1)
    mean = mean.replace(discount=min(1.0 if criterion.average else mean.discount, _FAR_SIGHTED))
    visits = occupancy(mean, policy)
    if (visits @ hidden) * _ENOUGH_COUNTS > visits.sum():
        thinnest = np.argsort(-visits * hidden, kind="stable")[: np.count_nonzero(visits * hidden)]
        raise ModelError(
            f"The counts are too few to take unlisted moves as impossible. The best policy would "
            f"rest on {space.name_pairs(thinnest, 3)}, where an accident may just not have come up "
            f"yet. List each move that is possible but was never seen, with a count of 0. If there "
            f"is none, say so with ",
            Option("complete", True),
            ". For a log of steps, use improve.",
        )
    ahead = mean.discount * signed(mean, evaluate(mean, policy))
    on_the_way = listed.cost - listed.mean(listed.cost)[listed.pair]
    outcomes = on_the_way + np.append(ahead, 0.0)[listed.next_state]  # an ending has nothing ahead
    losses = max(outcomes.max(), ahead.max()) - listed.mean(outcomes)
    steps = 1 if criterion.average else min(criterion.horizon or np.inf, visits.sum())
    return float(visits @ (hidden * losses) * steps / visits.sum())


def _named(
    mdp: MDP, policies: Any, parameters: Mapping[str, Any], horizon: int | None
) -> dict[str, Periods]:
    if policies is not None and not isinstance(policies, Mapping):
        raise ModelError("policies must name each policy, as in {'current practice': policy}.")
    names = Counter([*RESERVED, *parameters, *(policies or ())])
    for name, uses in names.items():
        if uses > 1 or not isinstance(name, str):
            raise ModelError(
                f"{name!r} cannot be a name. Give each policy and parameter a text of its own, "
                f"other than {' and '.join(map(repr, RESERVED))}, as in {{'current': policy}}."
            )
    named = {}
    for name, policy in (policies or {}).items():
        try:
            plan = as_plan(mdp, policy, horizon)
        except ModelError as error:
            raise ModelError(f"The policy {name!r} does not fit. ", error) from None
        if plan.horizon != horizon:
            raise ModelError(
                f"The policy {name!r} changes by period; give ",
                Option("horizon", plan.horizon),
                ".",
            )
        named[name] = tuple(plan.policies)
    return named
