"""Every criterion on badly scaled models, against exact rational arithmetic.

`python -m tests.exact.trials 10000` prints the counts for that many models. Half of the models mix
numbers from 10⁻¹² to 10¹², and half from 10⁻⁶ to 10⁶. A third of them are at discount 1.
"""

import sys
import warnings
from collections import Counter, defaultdict
from fractions import Fraction

import numpy as np

import lpmdp
from tests.exact.rational import Oracle, badly_scaled, feasible_limits, fractions

RIGHT = "right"
FLAGGED = "flagged"  # with a warning, and a bound that holds
NOT_STATIONARY = "not stationary"  # refused: the optimum needs a policy that changes with time
WRONG = "WRONG"


def warned_call(function, *arguments, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        warnings.simplefilter("error", RuntimeWarning)
        return function(*arguments, **options), bool(caught)


def within(numbers, exact, bound):
    if bound == np.inf:
        return True
    errors = [abs(a - b) for a, b in zip(fractions(numbers), exact, strict=True)]
    return max(errors) <= bound


def verdict(solution, warned, holds):
    if not holds or warned == solution.converged:
        return WRONG
    return FLAGGED if warned else RIGHT


def some_policy(mdp, oracle, seed):
    policies = list(oracle.policies())
    shares = policies[np.random.default_rng(seed).integers(len(policies))]
    return shares, lpmdp.Policy(mdp, probabilities=shares)


def check_solve(mdp, oracle, seed, digits):
    solution, warned = warned_call(lpmdp.solve, mdp)
    return verdict(
        solution, warned, within(solution.values, oracle.optimal_values(), solution.error_bound)
    )


def check_regret(mdp, oracle, seed, digits):
    """`regret` states no bound: it must have six digits, or be lost in the ninth of the values."""
    shares, policy = some_policy(mdp, oracle, seed)
    try:
        loss = lpmdp.regret(mdp, policy)
    except lpmdp.ModelError as error:
        return FLAGGED if "too long for the arithmetic" in str(error) else WRONG
    exact = oracle.regret(shares)
    size = oracle.objective(shares, np.abs(mdp.costs))
    return RIGHT if within([loss], [exact], exact / 10**6 + size / 10**9) else WRONG


def check_evaluation(mdp, oracle, seed, digits):
    """Nine digits of the costs paid, from each state, for the total and for the average."""
    shares, policy = some_policy(mdp, oracle, seed)
    for function, exactly in (
        (lpmdp.evaluate, oracle.values),
        (lpmdp.evaluate_average, oracle.gain),
    ):
        found, warned = warned_call(function, mdp, policy)
        if warned:
            return FLAGGED
        sizes = exactly(shares, np.abs(mdp.costs))
        for value, exact, size in zip(found, exactly(shares), sizes, strict=True):
            if not within([value], [exact], size / 10**9):
                return WRONG
    return RIGHT


def check_horizon(mdp, oracle, seed, digits):
    horizon = 1 + seed % 7
    plan, warned = warned_call(lpmdp.solve_finite_horizon, mdp, horizon)
    return verdict(
        plan, warned, within(plan.values, oracle.horizon_values(horizon), plan.error_bound)
    )


def check_average(mdp, oracle, seed, digits):
    solution, warned = warned_call(lpmdp.solve_average, mdp)
    best = oracle.optimal_gain()
    earned = oracle.gain(solution.policy.probabilities)
    loss = max(own - least for own, least in zip(earned, best, strict=True))
    holds = within(solution.gain, best, solution.error_bound) and loss <= solution.error_bound
    return verdict(solution, warned, holds)


def check_constraints(mdp, oracle, seed, digits, average=False):
    """The limits can be kept. The policy keeps them, and earns the optimum within the bound."""
    usages, limits = feasible_limits(mdp, seed, digits, average)
    constraints = list(map(lpmdp.Constraint, usages, limits))
    solver = lpmdp.solve_average if average else lpmdp.solve
    try:
        solution, warned = warned_call(solver, mdp, constraints=constraints)
    except lpmdp.ModelError as error:
        return NOT_STATIONARY if "no stationary policy" in str(error) else WRONG
    shares = solution.policy.probabilities
    for usage, limit in zip(usages, limits, strict=True):
        excess = oracle.objective(shares, usage, average) - Fraction(limit)
        if excess > oracle.objective(shares, np.abs(usage), average) / 10**9:
            return WRONG
    exact = [oracle.constrained(usages, limits, average), oracle.objective(shares, None, average)]
    return verdict(solution, warned, within([solution.objective] * 2, exact, solution.error_bound))


def check_constrained_average(mdp, oracle, seed, digits):
    return check_constraints(mdp, oracle, seed, digits, average=True)


CHECKS = {
    "solve": check_solve,
    "evaluate": check_evaluation,
    "regret": check_regret,
    "horizon": check_horizon,
    "average": check_average,
    "constraints": check_constraints,
    "constrained average": check_constrained_average,
}


def trial(name, seed):
    """The range of one model's numbers, in digits, and the outcome of one check on it."""
    digits = 6 if seed % 2 else 12
    total = seed % 3 == 0
    mdp = badly_scaled(seed, digits, total)
    if total and "average" in name:  # where every policy ends, every average is 0
        mdp = badly_scaled(seed, digits)
    return digits, CHECKS[name](mdp, Oracle(mdp), seed, digits)


def main(models, names):
    print("| Check | Range | Right | Flagged | Not stationary | Wrong |\n" + "| --- " * 6 + "|")
    for name in names:
        seeds = defaultdict(list)
        for seed in range(models):
            seeds[trial(name, seed)].append(seed)
        counts = Counter({outcome: len(found) for outcome, found in seeds.items()})
        for digits in (6, 12):
            cells = [counts[digits, outcome] for outcome in (RIGHT, FLAGGED, NOT_STATIONARY, WRONG)]
            print(f"| {name} | 1e±{digits} |", " | ".join(map(str, cells)), "|", flush=True)
        wrong = seeds[6, WRONG] + seeds[12, WRONG]
        if wrong:
            print(f"Seeds that {name} gets wrong: {wrong[:20]}", file=sys.stderr)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:] or CHECKS)
