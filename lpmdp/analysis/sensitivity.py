"""How far each cost can move before the best policy changes."""

from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

import numpy as np

from lpmdp._base.arrays import Bools, Floats, Ints
from lpmdp._base.display import figure, progress_bar
from lpmdp._base.errors import ModelError
from lpmdp._base.jit import Rows, kernel, rows_of
from lpmdp._base.threads import thread_count
from lpmdp._base.tolerances import ACCURATE, SIX_DIGITS, is_zero, rounding_error
from lpmdp.exact.chain import Chain
from lpmdp.exact.evaluation import optimum
from lpmdp.exact.solve import scaled_tolerance
from lpmdp.model.dynamics import Dynamics
from lpmdp.model.mdp import MDP, check_model, known_costs, signed
from lpmdp.model.policy import Policy, PolicyLike, as_policy, policy_of

if TYPE_CHECKING:
    import pandas as pd

_BLOCK = 32  # pairs at a time, so that one reading of the model serves them all
_ROUNDINGS = 8  # in a solve, a product and a difference, for each step that the chain takes


def sensitivity(
    mdp: MDP, policy: PolicyLike | None = None, *, progress: bool | None = None
) -> "pd.DataFrame":
    """Each pair's range of costs or rewards over which a policy stays optimal in every state.

    One cost moves at a time, and the others stay as they are. A pair that the policy does not take
    stays out until its cost falls by its advantage, Q(s, a) − V(s). A pair that it takes moves
    every advantage, and its range ends where the first of them reaches 0. That takes one linear
    solve for each state. `plots.sensitivity` draws the tightest ranges.

    Parameters
    ----------
    mdp : MDP
    policy : policy, optional
        An optimal policy, which is found if none is given. It matters only where actions tie.
    progress : bool, optional
        Whether to show a bar. By default a slow run shows one in a terminal or a notebook.

    Returns
    -------
    DataFrame
        A row for each of `mdp.pairs`: state, action, `taken` (whether the policy takes it), `cost`
        or `reward`, `low` and `high` (the ends of its range, which may be infinite), and `margin`
        (the distance to the nearer end, 0 for a tie). At discount 1, a state that the policy never
        ends from has no finite total to compare, and its ranges are NaN.

    Raises
    ------
    ModelError
        If the costs are unknown, or the policy is not optimal in some state.

    Examples
    --------
    >>> ranges = lpmdp.sensitivity(lpmdp.envs.maintenance())
    >>> ranges.nsmallest(2, "margin").round(2)
       state action  taken  cost   low  high  margin
    3      3    run   True   0.0  -inf  0.38    0.38
    0      1    run   True   0.0 -0.51  1.90    0.51
    """
    check_model(mdp)
    costs = known_costs(mdp, "sensitivity")
    chosen = policy_of(mdp, optimum(mdp).choice) if policy is None else as_policy(mdp, policy)
    # A free loop stops being terminal as soon as its cost moves, so it stays a loop here.
    dynamics = mdp.given
    probabilities = chosen.probabilities
    chain = Chain(dynamics, probabilities)
    values = chain.values(costs)
    if policy is not None:
        _require_optimal(mdp, chosen, values)

    endless = ~np.isfinite(values)
    if not chain.is_finite:
        endless |= chain.classes >= 0
    advantages = _advantages(dynamics, costs, values)
    advantages[probabilities > 0] = 0.0
    ranging = _Ranging(dynamics, chain, probabilities, advantages, endless)

    fall = advantages.copy()
    rise = np.full(len(costs), np.inf)
    taken = np.flatnonzero((probabilities > 0) & ~dynamics.spread(endless))
    blocks = [taken[begin : begin + _BLOCK] for begin in range(0, len(taken), _BLOCK)]
    # Threads can share factors, which are only read, but not an iteration's workings.
    threads = thread_count() if chain.system.is_exact else 1
    with progress_bar(len(taken), "pairs", progress) as bar, ThreadPoolExecutor(threads) as pool:
        for pairs, room in zip(blocks, pool.map(ranging.room, blocks), strict=True):
            fall[pairs], rise[pairs] = room
            bar.update(len(pairs))
    fall[dynamics.spread(endless)] = np.nan
    rise[dynamics.spread(endless)] = np.nan

    cheapest = signed(mdp, costs - fall)
    dearest = signed(mdp, costs + rise)
    frame = mdp.space.to_frame()
    frame["taken"] = probabilities > 0
    frame[mdp.sense] = signed(mdp, costs)
    frame["low"] = np.minimum(cheapest, dearest)
    frame["high"] = np.maximum(cheapest, dearest)
    frame["margin"] = np.minimum(fall, rise)
    return frame


def _require_optimal(mdp: MDP, policy: Policy, values: Floats) -> None:
    """Accept any policy that `solve` could have returned at its usual tolerance."""
    costs = known_costs(mdp, "sensitivity")
    best = optimum(mdp)
    finite = np.isfinite(best.values)
    losses = np.subtract(values, best.values, out=np.zeros(len(values)), where=finite)
    allowed = 2 * scaled_tolerance(SIX_DIGITS, costs) + best.bound + ACCURATE * np.abs(best.values)
    losing = losses > allowed
    if not losing.any():
        return
    dynamics = mdp.given
    mistakes = _advantages(dynamics, costs, best.values)[policy.choice]
    state = int(np.argmax(np.where(losing, mistakes, -1.0)))
    label, better = mdp.space.pair_labels(best.choice[state])
    raise ModelError(
        f"The policy is not optimal, so it has no range in which it stays so: from state {label!r} "
        f"it loses {figure(losses[state])}, and the best action there is {better!r}. Leave the "
        f"policy out to use the optimal one."
    )


def _advantages(dynamics: Dynamics, costs: Floats, values: Floats) -> Floats:
    """Q − V, with exactly 0 for a tie, and infinite for a pair that may lead to a dead end."""
    doomed = ~np.isfinite(values)
    values = np.where(doomed, 0.0, values)
    advantages: Floats = dynamics.lookahead(costs, values) - dynamics.spread(values)
    sizes = dynamics.lookahead(np.abs(costs), np.abs(values)) + dynamics.spread(np.abs(values))
    advantages[(advantages < 0) | is_zero(advantages, sizes, _ROUNDINGS)] = 0.0
    advantages[dynamics.transitions @ doomed.astype(float) > 0] = np.inf
    return advantages


class _Ranging:
    """The ratio test of the simplex method, for each pair that the policy takes."""

    def __init__(
        self,
        dynamics: Dynamics,
        chain: Chain,
        probabilities: Floats,
        advantages: Floats,
        endless: Bools,
    ):
        self._dynamics = dynamics
        self._probabilities = probabilities
        self._system = chain.system
        steps = self._system.solve(np.ones(dynamics.n_states))
        self._noise = rounding_error(_ROUNDINGS, terms=steps.max())

        # A rival is a pair whose advantage can turn negative. A state's only choice has none.
        shared = dynamics.spread(dynamics.total(np.ceil(probabilities)) > 1)
        can_win = np.isfinite(advantages) & ~dynamics.spread(endless)
        self._rivals = np.flatnonzero(((probabilities == 0) | shared) & can_win)
        with np.errstate(divide="ignore"):
            self._nearness = 1 / advantages[self._rivals]
        self._flow = rows_of(dynamics.flow_columns()[self._rivals])
        self._place = np.full(dynamics.n_pairs, -1)
        self._place[self._rivals] = np.arange(len(self._rivals))

    def room(self, pairs: Ints) -> tuple[Floats, Floats]:
        """How far each pair's cost can fall, and rise, before some advantage is negative."""
        paid = np.zeros((self._dynamics.n_states, len(pairs)))
        paid[self._dynamics.pair_states[pairs], np.arange(len(pairs))] = self._probabilities[pairs]
        visits = np.ascontiguousarray(self._system.solve(paid))
        speeds = np.zeros((2, len(pairs)))
        noise = self._noise * visits.max(axis=0)
        _fastest_drops(self._flow, self._nearness, visits, self._place[pairs], noise, speeds)
        with np.errstate(divide="ignore"):
            fall, rise = 1 / np.abs(speeds)
        return fall, rise


@kernel
def _fastest_drops(
    flow: Rows, nearness: Floats, visits: Floats, own: Ints, noise: Floats, speeds: Floats
) -> None:
    """For each column, the least and the greatest drop of a rival, as a share of its advantage.

    A unit rise in a cost raises the values by `visits`, and lowers the advantages by flow @ visits.
    A pair that shares its state is its `own` rival, and pays the rise itself.
    """
    width = np.uint64(len(noise))  # with unsigned indices, the inner loops use vector instructions
    drops = np.empty(len(noise))
    for rival in range(len(nearness)):
        for j in range(width):
            drops[j] = -1.0 if own[j] == rival else 0.0
        for entry in range(flow.start[rival], flow.start[rival + 1]):
            state, share = flow.column[entry], flow.value[entry]
            for j in range(width):
                drops[j] += share * visits[state, j]
        near = nearness[rival]
        for j in range(width):
            speed = drops[j] * near if abs(drops[j]) > noise[j] else 0.0
            speeds[0, j] = speed if speed < speeds[0, j] else speeds[0, j]
            speeds[1, j] = speed if speed > speeds[1, j] else speeds[1, j]
