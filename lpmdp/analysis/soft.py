"""The best policy when randomness is worth something."""

import numpy as np
from scipy.special import xlogy

from lpmdp._base.arrays import Bools, Floats
from lpmdp._base.display import progress_bar
from lpmdp._base.errors import ModelError, as_number, warn
from lpmdp._base.results import Size
from lpmdp._base.tolerances import is_accurate, rounding_error
from lpmdp.exact.chain import Chain
from lpmdp.exact.evaluation import from_start, optimum
from lpmdp.exact.solution import Solution
from lpmdp.exact.solve import scaled_tolerance
from lpmdp.model.dynamics import Dynamics
from lpmdp.model.mdp import MDP, check_model, known_costs, signed
from lpmdp.model.policy import Policy

_MOST_ROUNDS = 200  # Newton's method takes about ten


class SoftSolution(Solution, kind="soft solution"):
    """The answer of `solve_soft`. The fields not listed here are those of `Solution`.

    Attributes
    ----------
    policy : Policy
        The softmax of `q_values` over the temperature.
    values : ndarray
        The soft values, which count the policy's entropy. `evaluate` gives its totals without.
    temperature : float
    """

    temperature: Size


def solve_soft(
    mdp: MDP, temperature: float, *, tol: float = 1e-6, progress: bool | None = None
) -> SoftSolution:
    """The best policy when each step also earns the temperature times its choice's entropy.

    For rewards r, discount β and temperature τ, it solves V(s) = τ log Σₐ exp(Q(s, a) / τ) with
    Q = r + βPV, and the policy is π(a | s) = exp((Q(s, a) − V(s)) / τ). For costs, the signs of V
    and Q turn. A terminal state has no choice to make, so it earns no entropy. The method is soft
    policy iteration, which is Newton's, from the ordinary optimum.

    Parameters
    ----------
    mdp : MDP
    temperature : float
        Above 0, in the units of the costs. Near 0 the answer is that of `solve`.
    tol : float
        The largest error allowed in any value, as in `solve`.
    progress : bool, optional
        Whether to show a bar. By default a slow run shows one in a terminal or a notebook.

    Returns
    -------
    SoftSolution

    Raises
    ------
    ModelError
        If the costs are unknown or the temperature is not positive. At discount 1, also if
        wandering earns more entropy than it costs, so that the values are not finite.

    Examples
    --------
    >>> soft = lpmdp.solve_soft(lpmdp.envs.ring(), 0.5)
    >>> soft.policy.probabilities.round(2)
    array([0.26, 0.74, 0.87, 0.13, 0.31, 0.69])
    """
    check_model(mdp)
    costs = known_costs(mdp, "solve_soft")
    temperature = as_number("temperature", temperature, 0)
    tol = as_number("tol", tol, 0)
    target = scaled_tolerance(tol, np.append(costs, temperature))
    dynamics = mdp.dynamics
    prices = dynamics.zero_if_terminal(np.full(len(costs), temperature))

    values = optimum(mdp).values
    finite = np.isfinite(values)
    probabilities, _ = _softmax(dynamics, costs, values, temperature)
    with progress_bar(None, "rounds", progress) as bar:
        for rounds in range(1, _MOST_ROUNDS + 1):  # noqa: B007
            chain = Chain(dynamics, probabilities)
            values = chain.values(costs + prices * _log(probabilities))
            if not np.isfinite(values[finite]).all():
                raise _too_hot(mdp, temperature, values)
            steps = _most_steps(dynamics, chain, finite)
            probabilities, updated = _softmax(dynamics, costs, values, temperature)
            residual = np.abs(updated[finite] - values[finite]).max(initial=0.0)
            size = float(np.abs(values[finite]).max(initial=0.0))
            floor = rounding_error(size + temperature, terms=4)
            bound = float(steps * (residual + floor))
            bar.update()
            # The values give the policy through Q / τ, so a low temperature needs more digits.
            if bound <= target * min(1.0, temperature) or residual <= floor:
                break
    converged = is_accurate(bound, size, tol)
    if mdp.discount == 1 and not converged and bound > temperature / 2:
        raise _too_hot(mdp, temperature, values)
    if not converged:
        warn(
            f"solve_soft did not converge: its error bound is {bound:.3g}, above tol={tol:g}. "
            f"Rounding error allows no better: raise tol."
        )
    return SoftSolution(
        policy=Policy(mdp, probabilities=probabilities),
        values=signed(mdp, values),
        objective=from_start(mdp, signed(mdp, values)),
        error_bound=bound,
        converged=converged,
        iterations=rounds,
        temperature=temperature,
        mdp=mdp,
    )


def _softmax(
    dynamics: Dynamics, costs: Floats, values: Floats, temperature: float
) -> tuple[Floats, Floats]:
    """One soft Bellman update, in costs: the policy, and the values −τ log Σ exp(−Q / τ)."""
    q_values = dynamics.lookahead(costs, values)
    least = dynamics.least(q_values)
    # In a dead end every action is infinitely bad, and so as good as any other.
    alive = dynamics.spread(np.isfinite(least))
    gaps = np.subtract(q_values, dynamics.spread(least), out=np.zeros(len(costs)), where=alive)
    with np.errstate(over="ignore"):
        weights = np.exp(-gaps / temperature)
    totals = dynamics.total(weights)
    bonus = np.where(dynamics.terminal, 0.0, temperature * np.log(totals))
    return weights / dynamics.spread(totals), least - bonus


def _log(probabilities: Floats) -> Floats:
    """The logarithm, with 0 for an action that is never taken."""
    logarithms: Floats = xlogy(probabilities > 0, probabilities)
    return logarithms


def _most_steps(dynamics: Dynamics, chain: Chain, finite: Bools) -> float:
    """The most steps over which an error in one update can add up."""
    if dynamics.discount < 1:
        return 1 / (1 - dynamics.discount)
    counted = finite if chain.is_finite else finite & (chain.classes < 0)
    steps = chain.values(dynamics.spread(counted).astype(float))
    return float(np.abs(steps[finite]).max(initial=1.0))


def _too_hot(mdp: MDP, temperature: float, values: Floats) -> ModelError:
    state = mdp.space.state_labels[int(np.argmin(values))]
    return ModelError(
        f"With discount 1 and temperature {temperature:g}, wandering from state {state!r} earns "
        f"more entropy than it costs, so the soft values are not finite. Use a lower temperature, "
        f"or a discount below 1."
    )
