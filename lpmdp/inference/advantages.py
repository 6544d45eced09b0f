"""A deterministic policy's advantages, as a linear function of the costs."""

from functools import cached_property

import numpy as np
from scipy import sparse

from lpmdp._base.arrays import Floats, Ints, Sparse
from lpmdp.exact.chain import Chain
from lpmdp.linalg.sparse import Factors, fills_in
from lpmdp.model.dynamics import Dynamics

_PROBES = 16
_PROBE_ACCURACY = 0.03  # well inside the probes' own scatter
_MOST_SWEEPS = 200
_SWEEPS_A_CHECK = 4


class Advantages:
    """The matrix K that takes costs to advantages, for a deterministic policy π.

    A pair's advantage is how much more it costs than π's own action in its state, if π is followed
    afterwards: Kc = c - c_π + β(P - P_π)v, where v = c_π + βP_π v. K is dense, so it is never
    formed whole. Where the chain's factors would be dense too, sweeps stand in for its solves.
    """

    def __init__(self, dynamics: Dynamics, choice: Ints):
        self.dynamics = dynamics
        self.choice = choice
        self.chain = Chain(dynamics, dynamics.indicator(choice))
        self.own = dynamics.spread(choice)  # π's pair in each pair's state
        self._moves = dynamics.discount * self.chain.matrix
        if not self.chain.is_finite:  # stop where an endless loop begins, as in a dead end
            self._moves = sparse.diags_array(1.0 * (self.chain.classes < 0)) @ self._moves
        self.is_sweeping = fills_in(self._moves)

    @cached_property
    def _system(self) -> Factors:
        return Factors(sparse.eye_array(len(self.choice)) - self._moves)

    @cached_property
    def _detours(self) -> Sparse:
        """β(P - P_π): how each pair changes where the next step begins."""
        transitions = self.dynamics.transitions
        return self.dynamics.discount * (transitions - transitions[self.own])

    def of(self, costs: Floats) -> Floats:
        """Kc, to rounding error. The policy's totals must be finite."""
        q_values = self.dynamics.lookahead(costs, self.chain.values(costs))
        advantages: Floats = q_values - q_values[self.own]
        return advantages

    def errors(self, errors: Floats, signs: Floats, shared: Floats | None = None) -> Floats:
        """Roughly √(K²·errors²): the advantages' standard errors, given those of the costs.

        K² has the squares of K's entries. A product with it is the mean square of K's products
        with `random_signs`. The two terms of each pair's own state are added exactly. `shared`
        holds draws, one for each column of `signs`, of further errors that are correlated.
        """
        probes = signs[self.choice] * errors[self.choice, None]
        if shared is not None:
            probes += shared[self.choice]
        values = self._solve(probes, transposed=False, accuracy=_PROBE_ACCURACY)[0]
        effects = self._detours @ values
        effects -= probes[self.dynamics.pair_states]
        if shared is not None:
            effects += shared
        variances = errors**2 + mean_square(effects)
        variances[self.choice] = 0.0
        return np.sqrt(variances)

    def influence(self, weights: Floats, signs: Floats) -> Floats:
        """Roughly (K²)ᵀ·weights: how much each cost's variance adds to the weighted advantages'."""
        return mean_square(self.transposed_times(signs * np.sqrt(weights)[:, None]))

    def transposed_times(self, probes: Floats) -> Floats:
        """Roughly Kᵀ·probes, written over the probes. Those of π's own pairs must be 0."""
        arrivals = self._detours.T @ probes
        effects = self._solve(arrivals, transposed=True, accuracy=_PROBE_ACCURACY)[0]
        probes[self.choice] = effects - self.dynamics.by_state(np.ones(len(probes))) @ probes
        return probes

    def rows(self, pairs: Ints, accuracy: float) -> tuple[Floats, Floats]:
        """The rows of K for these pairs, on π's own pairs, each as a column; and what is left out.

        A true row is the one given, plus the visits that follow from the arrivals left out.
        """
        arrivals = self._detours[pairs].T.toarray()
        rows, left_out = self._solve(arrivals, transposed=True, accuracy=accuracy)
        rows[self.dynamics.pair_states[pairs], np.arange(len(pairs))] -= 1.0
        return rows, left_out

    def most_delayed(self, totals: Floats) -> Floats:
        """The most that β|(P - P_π)v| can be, where |v| is at most `totals`."""
        effects: Floats = abs(self._detours) @ totals
        return effects

    def _solve(self, term: Floats, transposed: bool, accuracy: float) -> tuple[Floats, Floats]:
        """b + βMb + (βM)²b + … for M = P_π or its transpose, and the first term left out."""
        if not self.is_sweeping:
            if not term.any():
                return np.zeros_like(term), np.zeros_like(term)
            return self._system.solve(term, transposed=transposed), np.zeros_like(term)
        matrix = self._moves.T if transposed else self._moves
        # If nothing ends, a cost common to all states changes no advantage. Without that part the
        # terms shrink as fast as the chain mixes, whatever the discount.
        is_centred = not transposed and not self.dynamics.can_end
        enough = accuracy**2 * np.einsum("ij,ij", term, term)
        total = np.zeros_like(term)
        for sweep in range(1, _MOST_SWEEPS + 1):
            total += term
            term = matrix @ term
            if sweep % _SWEEPS_A_CHECK:
                continue
            if is_centred:
                term -= term.mean(axis=0)
            if np.einsum("ij,ij", term, term) <= enough:
                break
        return total, term


def random_signs(size: int, rng: np.random.Generator) -> Floats:
    """A few columns of ±1, with which to probe K."""
    signs: Floats = 2.0 * rng.integers(2, size=(size, _PROBES), dtype=np.int8) - 1.0
    return signs


def mean_square(probes: Floats) -> Floats:
    squares: Floats = np.einsum("ij,ij->i", probes, probes) / probes.shape[1]
    return squares
