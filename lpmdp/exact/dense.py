"""Small models, on which setting up anything sparse takes longer than the work itself."""

import numpy as np
from scipy.linalg.lapack import dgesv, dtrtrs

from lpmdp._base.arrays import Floats
from lpmdp._base.jit import Indices, Rows, kernel
from lpmdp.exact.bellman import arrays_of
from lpmdp.exact.run import Run
from lpmdp.linalg.elimination import LEAST_PIVOT
from lpmdp.model.dynamics import Dynamics

# Up to these sizes the dense way is no slower, even where sweeps settle fast or factors fill in.
MOST_TO_EVALUATE = 320  # states
MOST_TO_SOLVE = 99  # states; from 100 on, LAPACK also wakes its threads
_MOST_ENTRIES = 300_000  # pairs times states
# In multiply-adds: sweeps that take less time than a round, and what it costs to begin a sweep.
_AHEAD = 10_000
_TURN = 100


def is_small(dynamics: Dynamics) -> bool:
    pairs, states = dynamics.transitions.shape
    return bool(states <= MOST_TO_SOLVE and pairs * states <= _MOST_ENTRIES)


def dense_policy_iteration(run: Run, values: Floats) -> None:
    """Until the run is over, or the values fall no more. It needs a discount below 1.

    The bound comes from the last sweep, whatever values it began with. So any solver will do.
    """
    equations = run.dynamics.kept(_equations)
    bellman = run.bellman
    ahead = 1 + _AHEAD // (bellman.work + _TURN)
    previous = None
    # Sweeps look ahead between evaluations, which most often leaves only one to make.
    while not run.stops_at(bellman.improve(values, ahead)):
        choice = run.sweep.choice
        own = dgesv(equations.take(choice, axis=0), run.costs.take(choice))[2]
        if run.stops_at(bellman.improve(own)):
            return
        if previous is not None and not (own - previous).sum() < 0:
            return
        previous, values = own, run.sweep.values


def _equations(dynamics: Dynamics) -> Floats:
    """Each pair's row of I - βP."""
    rows: Floats = -dynamics.discount * dynamics.transitions.toarray()
    rows[np.arange(len(rows)), dynamics.pair_states] += 1.0
    return rows


@kernel
def _eliminate(
    rows: Rows,
    first_pair: Indices,
    ending: Floats,
    discount: float,
    shares: Floats,
    factors: Floats,
) -> None:
    """I - βP = LU, for the policy that takes each pair with its share, or in a state none.

    `factors` gets L below its diagonal and U from there on, and in a last row the leaks. No terms
    of opposite signs are added, as in `lpmdp.linalg.elimination`, so every entry keeps its digits.
    """
    start, column, chance = rows
    leak = len(factors) - 1
    size = np.uint64(leak)
    one = np.uint64(1)  # with unsigned indices, the long loops use vector instructions
    for i in range(size):
        for j in range(size):
            factors[i, j] = 0.0
        leaving = 1.0 - discount
        stops = 1.0
        for pair in range(first_pair[i], first_pair[i + one]):
            if shares[pair] > 0.0:
                stops = 0.0
                leaving += discount * shares[pair] * ending[pair]
                for entry in range(start[pair], start[pair + 1]):
                    factors[i, column[entry]] -= discount * shares[pair] * chance[entry]
        leaving += discount * stops
        # Replace each move to an earlier state by the moves that follow from there.
        for k in range(i):
            if factors[i, k] < 0.0:
                visits = -factors[i, k] / factors[k, k]
                factors[i, k] = -visits
                leaving += visits * factors[leak, k]
                for j in range(k + one, size):
                    factors[i, j] += visits * factors[k, j]
        factors[leak, i] = leaving
        for j in range(i + one, size):
            leaving -= factors[i, j]
        factors[i, i] = leaving if leaving > LEAST_PIVOT else LEAST_PIVOT


class DenseSystem:
    """As `ChainSystem`, for the policy with these shares. It stops in a state that has none."""

    is_exact = is_thin = True
    iterate = False

    def __init__(self, dynamics: Dynamics, shares: Floats):
        factors = np.empty((dynamics.n_states + 1, dynamics.n_states))
        rows, first_pair, _ = arrays_of(dynamics)
        _eliminate(rows, first_pair, dynamics.ending, dynamics.discount, shares, factors)
        self._flipped = factors[:-1].T  # LAPACK reads by column

    @property
    def surely_ends(self) -> bool:
        """With nothing subtracted, a closed class leaves a pivot of exactly 0."""
        return bool(self._flipped.diagonal().min() > LEAST_PIVOT)

    def solve(self, b: Floats, *, transposed: bool = False, guess: Floats | None = None) -> Floats:
        finite = np.isfinite(b)
        if not finite.all():
            # LAPACK multiplies by the zeros too, which would take an infinity to every state.
            x = self.solve(np.where(finite, b, 0.0), transposed=transposed)
            for sign in (1, -1):
                sources = np.where(sign * b < np.inf, 0.0, 1.0)
                x[self.solve(sources, transposed=transposed) > 0] += sign * np.inf
            return x
        trans = int(not transposed)
        for is_l in (not transposed, transposed):
            b = dtrtrs(self._flipped, b, lower=not is_l, trans=trans, unitdiag=is_l)[0]
        return b
