"""Where a Markov chain spends its time in the long run, and what that costs."""

import numpy as np

from lpmdp._base.arrays import Floats, Ints, Sparse
from lpmdp._base.tolerances import NEGLIGIBLE
from lpmdp.exact.system import ChainSystem
from lpmdp.linalg.elimination import Elimination, Pattern
from lpmdp.linalg.sparse import fills_in
from lpmdp.model.graph import closed_classes

_RARE = 1000  # a reference state is replaced by one that is visited this many times as often
_HUGE = 1e150  # about the most steps that `Elimination` can count


class LongRun:
    """A chain's averages, periodic or not, and with any number of closed classes.

    Each closed class has a reference state. The chain that stops at those states ends, so one
    linear system gives the stationary shares, the chance of each class, and the bias.

    Parameters
    ----------
    matrix, ending
        The chain. After an ending, nothing costs anything.
    pattern : Pattern
        Of a graph that holds the chain's. By default the chain's own is used, if it is sparse.
    popular : array
        A guess at how often each state is visited. A rare reference would cost the bias its digits.
    iterate : bool
        Whether to iterate rather than eliminate, if a like chain has shown which suits.

    Attributes
    ----------
    stationary : ndarray
        Each state's share of the time in its own class.
    has_one_fate : bool
        Whether every run comes to the same class.
    is_accurate : bool
        False if parts of the chain are linked only by chances below about 10⁻¹⁵⁰.
    """

    def __init__(
        self,
        matrix: Sparse,
        ending: Floats,
        pattern: Pattern | None = None,
        popular: Floats | None = None,
        iterate: bool | None = None,
    ):
        self.classes = closed_classes(matrix, ending)
        self.iterates = (pattern is None and fills_in(matrix)) if iterate is None else iterate
        self.has_one_fate = self.classes.max() == 0 and not ending.any()
        self._matrix = matrix
        self._ending = ending
        self._pattern = pattern
        self._recurrent = np.flatnonzero(self.classes >= 0)
        self._labels = self.classes[self._recurrent]

        ones = np.ones(len(ending))
        visits = self._stop_at_most_visited(matrix.T @ ones if popular is None else popular)
        self.is_accurate = self._is_in_range() and visits.max() < _HUGE
        if not self.is_accurate:
            # The references are rare beyond the range of floats. See where a long run goes.
            fading = Elimination(matrix, ending + NEGLIGIBLE, pattern)
            visits = self._stop_at_most_visited(fading.solve(ones, transposed=True))
            self.is_accurate = self._is_in_range() and visits.max() < _HUGE
        if self.is_accurate and visits.max() > _RARE:
            visits = self._stop_at_most_visited(visits)
        self.stationary = np.fmin(visits, _HUGE)
        self.stationary[self._recurrent] /= self._means(ones)[self._labels]

    def gain(self, costs: Floats) -> Floats:
        """The long-run average of a cost by state, from each state."""
        means = self._means(costs)
        if self.has_one_fate:
            return np.full(len(costs), means[0])
        on_arrival = np.zeros(len(costs))
        on_arrival[self._references] = means
        gain = self._system.solve(on_arrival)
        gain[self._recurrent] = means[self._labels]
        return gain

    def bias(self, costs: Floats, gain: Floats) -> Floats:
        """h with g + h = c + Ph, whose stationary mean is 0 in each class."""
        excess = costs - gain
        excess[self._references] = 0.0
        relative = self._system.solve(excess)
        with np.errstate(invalid="ignore", over="ignore"):  # it can leave the range of floats
            bias: Floats = relative - self.gain(relative)
        return bias

    def shares(self, start: Floats) -> Floats:
        """The long-run share of steps in each state."""
        if self.has_one_fate:
            return self.stationary * float(start.sum())
        chances = np.maximum(self._system.solve(start, transposed=True)[self._references], 0.0)
        shares = self.stationary.copy()
        shares[self._recurrent] *= chances[self._labels]
        return shares

    def _means(self, amounts: Floats) -> Floats:
        weighted = self.stationary[self._recurrent] * amounts[self._recurrent]
        return np.bincount(self._labels, weighted).astype(float)

    def _most_visited(self, visits: Floats) -> Ints:
        """One state of each closed class."""
        scores = visits[self._recurrent]
        most = np.zeros(self.classes.max() + 1)
        np.maximum.at(most, self._labels, scores)
        best = scores == most[self._labels]
        references = np.empty(len(most), dtype=np.int64)
        references[self._labels[best]] = self._recurrent[best]
        return references

    def _stop_at_most_visited(self, guess: Floats) -> Floats:
        """Choose references, and count each recurrent state's visits between returns to its own."""
        self._references = self._most_visited(guess)
        stops = np.zeros(len(guess))
        stops[self._references] = 1.0
        moves = self._matrix.copy()
        moves.data *= np.repeat(1 - stops, np.diff(moves.indptr))
        self._system: Elimination | ChainSystem
        if self.iterates:
            moves.eliminate_zeros()
            self._system = ChainSystem(moves, self._ending + stops, iterate=True)
        else:
            self._system = Elimination(moves, self._ending + stops, self._pattern)
        visits = self._system.solve(self._matrix.T @ stops, transposed=True)
        return np.where(self.classes >= 0, np.maximum(visits, 0.0), 0.0)

    def _is_in_range(self) -> bool:
        """Whether the references are reached soon enough for floats to weigh the ways there."""
        if self.iterates:
            return True
        steps = self._system.solve(np.ones(len(self.classes)))
        return bool((steps[self._recurrent] if self.has_one_fate else steps).max() < _HUGE)
