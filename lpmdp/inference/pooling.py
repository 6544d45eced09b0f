"""Learning what the costs have in common: cost = Fθ + own.

F has the columns of `features`. θ is Gaussian, with a variance for each shape of each block, and a
pair's own part has the variance τ², or far more if its samples show it to be an exception. The
variances are those that make the samples likeliest (MacKay's evidence). So a shape that explains
nothing switches itself off, and a pair with many samples keeps its own mean.
"""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse

from lpmdp._base.arrays import Floats, Ints, Sparse
from lpmdp._base.tolerances import ACCURATE, NEGLIGIBLE, SIX_DIGITS, TINY
from lpmdp.data.observations import Tally
from lpmdp.inference.belief import (
    FEWEST_MEANS,
    Belief,
    Shared,
    cluster_scores,
    clustered,
    loud_pairs,
    rows_of,
    separately,
    stein_risk,
)
from lpmdp.inference.features import Block, blocks_of
from lpmdp.model.mdp import MDP

_MOST_STUDIED = 10_000  # pairs, from which the variances are learned
_REGROWTH = 1.6  # they are learned again when Σ√n has grown by this factor
_MOST_PASSES = 8
_MOST_STEPS = 4  # of MacKay's, in a pass
_SCEPTICISM = 1.0  # standard errors by which a shape must beat chance
_LEAST_PARAMETERS = 0.02  # a shape that is worth fewer is switched off
_LEAST_OWN = 1e-3  # of the costs' spread, so that the equations keep their digits
_ODDS_AGAINST_EXCEPTION = 300.0
_BORROWED = 10.0  # samples of the noise that is usual for a pair's cost
_LEAST_LEAD = 5.0  # in log likelihood, over the clusters of like costs
FLOOR = [1.0]
CAUT = [1.0, 1.0]
_CHUNK = 4000  # rows of F that are made dense at a time


class Structure(NamedTuple):
    """What has been learned of the variances. Costs are measured from `origin`, in `unit`s."""

    origin: float
    unit: float
    scales: Floats  # each shape's variance
    heights: Floats  # θ, from which the next fit starts
    gauge: Floats  # the noise is taken to vary with F·gauge:
    levels: Floats  # at these levels of it,
    usual: Floats  # a sample usually has these variances
    own: float  # τ², over that variance
    progress: float = 0.0  # Σ√n when it was learned
    is_best: bool = False  # whether it does better than clusters of like costs


class Pool:
    """The belief of one run, which starts each fit from the last one."""

    def __init__(
        self, mdp: MDP, features: Mapping[str, Floats], memory: Mapping[str, Any] | None = None
    ):
        self._mdp = mdp
        self._features = features
        self._structure = Structure(**memory) if memory else None
        self._whole: tuple[list[Block], Sparse] | None = None

    def memory(self) -> dict[str, Any]:
        return self._structure._asdict() if self._structure else {}

    @cached_property
    def _blocks(self) -> list[Block]:
        return blocks_of(self._mdp, self._features)

    @cached_property
    def _all(self) -> Sparse:
        return _columns(self._blocks, np.arange(self._mdp.space.n_pairs))

    def learn(self, tally: Tally, afresh: bool = False, cautious: bool = False) -> None:
        """Learn the variances, unless little has come since the last time."""
        known = None if afresh else self._structure
        progress = float(np.sqrt(tally.count).sum())  # a pair's first samples tell the most
        if known and progress < _REGROWTH * known.progress:
            return
        self._structure = None
        live = self._mdp.dynamics.live_pairs
        seen = live[tally.count[live] > 0]
        if len(seen) < (2 if self._features else FEWEST_MEANS) or not np.ptp(tally.mean[seen]):
            return
        has_unseen = len(seen) < len(live)
        if len(seen) > _MOST_STUDIED:
            # At random, since a stride could fall in step with the actions.
            seen = np.sort(np.random.default_rng(0).choice(seen, _MOST_STUDIED, replace=False))
        is_small = len(tally.count) <= _MOST_STUDIED
        columns = self._all[seen] if is_small else _columns(self._blocks, seen)
        studied = rows_of(tally, seen)
        fit = _Fit(self._blocks, columns, studied, known or _first_guess(self._blocks, studied))
        for _ in range(_MOST_PASSES):
            if fit.improve():
                break
        if cautious:
            fit.allow_for_the_unseen()
        is_best = fit.beats_clusters(has_unseen)
        self._structure = fit.structure._replace(progress=progress, is_best=is_best)

    def belief(self, tally: Tally, is_final: bool = True) -> Belief:
        """The pooled belief, or the clusters of like costs if they foretell the samples as well."""
        structure = self._structure
        if structure and structure.is_best:
            return self.pooled(tally)
        return clustered(separately(self._mdp.dynamics, tally), is_final)

    def pooled(self, tally: Tally) -> Belief:
        dynamics = self._mdp.dynamics
        structure = self._structure
        if structure is None:
            return separately(dynamics, tally)
        blocks, structure = _in_use(self._blocks, structure)
        if self._whole is None or self._whole[0] != blocks:
            self._whole = None  # so that two are never held at once
            self._whole = blocks, _columns(blocks, np.arange(dynamics.n_pairs))
        columns = self._whole[1]
        counted = tally._replace(count=dynamics.zero_if_terminal(tally.count))
        fit = _Fit(blocks, columns, counted, structure)
        fit.solve()
        if fit.has_new_exceptions():
            fit.solve()

        unit = structure.unit
        reliance = dynamics.zero_if_terminal(fit.reliance)
        own_variance = dynamics.zero_if_terminal(fit.own_variance)
        costs = structure.origin + unit * (fit.means - reliance * (fit.means - fit.fitted))
        return Belief(
            mean=dynamics.with_terminal_costs(costs),
            sd=unit * dynamics.zero_if_terminal(np.sqrt(fit.variance)),
            own_sd=unit * np.sqrt(own_variance),
            noise=dynamics.zero_if_terminal(unit * np.sqrt(fit.noise)),
            tally=tally,
            shared=Shared(reliance, columns, unit * fit.root),
            pooled_by=fit.names(),
        )


def _columns(blocks: list[Block], pairs: Ints) -> Sparse:
    return sparse.hstack([block.rows(pairs) for block in blocks], format="csr")


def _places(blocks: list[Block]) -> Iterator[tuple[Block, slice, slice]]:
    """Each block, with its place among the columns and among the shapes."""
    column = shape = 0
    for block in blocks:
        yield block, slice(column, column + block.size), slice(shape, shape + block.n_shapes)
        column += block.size
        shape += block.n_shapes


def _in_use(blocks: list[Block], structure: Structure) -> tuple[list[Block], Structure]:
    """The same without the blocks that are switched off."""
    used = [place for place in _places(blocks) if structure.scales[place[2]].any()]
    return [block for block, _, _ in used], structure._replace(
        scales=np.concatenate([structure.scales[shapes] for _, _, shapes in used]),
        heights=np.concatenate([structure.heights[columns] for _, columns, _ in used]),
        gauge=np.concatenate([structure.gauge[columns] for _, columns, _ in used]),
    )


def _first_guess(blocks: list[Block], tally: Tally) -> Structure:
    """No structure. Medians give the origin and the unit, so that a huge penalty moves neither."""
    origin = float(np.median(tally.mean))
    deviations = np.abs(tally.mean - origin)
    unit = float(np.median(deviations[deviations > 0]))
    scales = np.zeros(sum(block.n_shapes for block in blocks))
    heights = np.zeros(sum(block.size for block in blocks))
    return Structure(origin, unit, scales, heights, heights, np.zeros(1), np.ones(1), 1.0)


class _Fit:
    """A weighted regression of the pairs' sample means on F, in the structure's units."""

    def __init__(self, blocks: list[Block], columns: Sparse, tally: Tally, structure: Structure):
        self.structure = structure
        self._places = list(_places(blocks))
        self._columns = columns
        self._count = tally.count
        self._squares = tally.squares / structure.unit**2
        self._is_loud = loud_pairs(tally)
        self.fitted = columns @ structure.heights
        self.means = np.where(tally.count > 0, (tally.mean - structure.origin) / structure.unit, 0)
        # How far each mean lies from what the others foretell, and that forecast's variance.
        self._surprise = self.means - self.fitted
        self._vagueness = np.zeros(len(self.means))

    def _weigh(self) -> Floats:
        """Each mean's weight, 1/(se² + own), given its noise and whether it stands apart."""
        structure = self.structure
        count = self._count
        usual = np.interp(self._columns @ structure.gauge, structure.levels, structure.usual)
        self._usual = usual
        self._ordinary = structure.own * usual + (_LEAST_OWN * (1 + self.fitted.std())) ** 2
        borrowed = np.where(self._is_loud, 0.0, _BORROWED)
        self.noise = (self._squares + borrowed * usual) / (np.maximum(count - 1, 0) + borrowed)
        # Student's tails, since a few samples of skewed noise can lie far out by chance.
        precision = count / (self.noise + count * (self._ordinary + self._vagueness))
        evidence = (count + 2) / 2 * np.log1p(self._surprise**2 * precision / (count + 2))
        odds = _ODDS_AGAINST_EXCEPTION + np.count_nonzero(count)
        against = odds * np.exp(-np.minimum(evidence, 300))
        self._apart = np.where(count > 0, 1 / (1 + against), 0)
        # An exception's own part is about as large as its surprise.
        as_ordinary = 1 / (self.noise + count * self._ordinary)
        as_exception = 1 / (self.noise + count * (self._ordinary + self._surprise**2))
        mixed = (against * as_ordinary + as_exception) / (1 + against)
        self.reliance = np.minimum(self.noise * mixed, 1.0)
        excess = self._apart * self._surprise**2 * as_exception * self.noise
        self.own_variance = self.reliance * self._ordinary + excess
        weights: Floats = count * mixed
        return weights

    def solve(self, learns_scales: bool = False) -> None:
        """Find θ's posterior, and what it foretells for each pair with and without its samples."""
        weights = self._weights = self._weigh()
        seen = np.flatnonzero(weights)
        gram = np.zeros((self._columns.shape[1],) * 2)
        for begin in range(0, len(seen), _CHUNK):
            pairs = seen[begin : begin + _CHUNK]
            rows = self._columns[pairs].toarray()
            rows *= np.sqrt(weights[pairs, None])
            gram += rows.T @ rows
        self._gram = gram
        self._moments = self._columns.T @ (weights * self.means)
        for _ in range(_MOST_STEPS if learns_scales else 0):
            if self._step():
                break
        self.root, heights = self._posterior()
        self.structure = self.structure._replace(heights=heights)
        self.fitted = self._columns @ heights
        self.doubt = np.concatenate(
            [
                np.square(self._columns[begin : begin + _CHUNK] @ self.root).sum(axis=1)
                for begin in range(0, len(weights), _CHUNK)
            ]
        )
        left = np.maximum(1 - weights * self.doubt, SIX_DIGITS)  # 1 - leverage
        self._surprise = np.where(weights > 0, (self.means - self.fitted) / left, 0.0)
        self._vagueness = self.doubt / left

    def has_new_exceptions(self) -> bool:
        """Judge the pairs again by the new fit, and say whether that would move the fit."""
        before = self._weights
        return bool(np.abs(self._weigh() - before) @ self.doubt > 0.2)

    def _posterior(self) -> tuple[Floats, Floats]:
        """A square root of θ's covariance, (K⁻¹ + FᵀWF)⁻¹, and θ's mean."""
        scales = self.structure.scales
        scales[0] = 100 + scales[1:].sum()  # the constant is always there
        used = [place for place in self._places if scales[place[2]].any()]
        factors = []
        for block, _, shapes in used:
            covariance = (block.covariances.T @ scales[shapes]).T
            covariance.flat[:: block.size + 1] += ACCURATE * scales[shapes].sum()
            factors.append(np.linalg.cholesky(covariance))
        # In terms of u, where θ = Ru and K = RRᵀ, the prior is the identity: K is never inverted.
        places = np.r_[tuple(columns for _, columns, _ in used)]
        prior = linalg.block_diag(*factors)
        precision = prior.T @ self._gram[np.ix_(places, places)] @ prior
        precision.flat[:: len(places) + 1] += 1 + NEGLIGIBLE * precision.max()
        root = np.zeros((len(self._gram), len(places)))
        root[places] = prior @ _lower_inverse(np.linalg.cholesky(precision)).T
        return root, root @ (root.T @ self._moments)

    def _evidence(self) -> tuple[Floats, Floats, Floats]:
        """For each shape: how much of it the residuals show, and that figure's mean and spread.

        With C the covariance of the means y, a = FᵀC⁻¹y and M = FᵀC⁻¹F, they are aᵀKa, tr KM and
        √tr (KM)². The evidence rises with a shape's variance if the first is above the second.
        """
        root, heights = self._posterior()
        pull = self._moments - self._gram @ heights
        explained = self._gram @ root
        figures = []
        for block, columns, _ in self._places:
            left = self._gram[columns, columns] - explained[columns] @ explained[columns].T
            products = block.covariances @ left
            shown = block.covariances @ pull[columns] @ pull[columns]
            figures.append(
                [shown, np.einsum("sii->s", products), np.einsum("sij,sji->s", products, products)]
            )
        shown, expected, squares = np.maximum(np.hstack(figures), TINY)
        return shown, expected, np.sqrt(squares)

    def _step(self) -> bool:
        """One of MacKay's steps, and a first guess for shapes that were off. True if it settled."""
        scales = self.structure.scales
        shown, expected, spread = self._evidence()
        bar = expected + _SCEPTICISM * spread
        new = scales * shown / bar
        is_fading = (new < scales) & (new * expected < _LEAST_PARAMETERS)
        new[is_fading] = 0.0
        scores = np.where(scales > 0, 0.0, (shown - bar) / spread)
        is_due = (scores > 0.5) & (scores >= scores.max() / 2)
        new[is_due] = scores[is_due] / spread[is_due]
        self.structure = self.structure._replace(scales=new)
        return bool((np.abs(new - scales) * expected)[1:].max(initial=0.0) < 0.4)

    def improve(self) -> bool:
        """Learn the shapes' variances, then the noise and τ². True if little is left to change."""
        before = self._weigh()
        self.solve(learns_scales=True)
        self._weigh()
        quiet = ~self._is_loud
        errors = self.noise / self._count
        # What a mean's surprise would be if θ were known. An exception's tells nothing.
        misfit = self._surprise**2 / (1 + self._vagueness / (self._ordinary + errors))
        scatter = _Scatter(
            np.maximum(self._count - 1, 0)[quiet],
            self._squares[quiet],
            1 - self._apart[quiet],
            misfit[quiet],
            (errors / self._usual)[quiet],
        )
        structure = self.structure
        gauges = [np.zeros(len(structure.heights)), structure.heights]
        for block, columns, shapes in self._places[1:]:
            if structure.scales[shapes].any():
                gauges.append(np.zeros(len(structure.heights)))
                gauges[-1][columns] = np.arange(block.size)
        readings = (self._columns @ np.transpose(gauges))[quiet].T
        bins = [scatter.bins(reading) for reading in readings]
        best = int(np.argmax([scatter.fit(groups, structure.own)[0] for groups in bins]))
        own = scatter.own(bins[best])
        self.structure = structure._replace(
            gauge=gauges[best],
            levels=np.bincount(bins[best], readings[best]) / np.bincount(bins[best]),
            usual=scatter.fit(bins[best], own)[1],
            own=own,
        )
        return bool(np.abs(np.log(self._weigh() / before)).mean() < 0.25)

    def allow_for_the_unseen(self) -> None:
        """Give each shape the variance that it could have had without showing in the samples."""
        scales = self.structure.scales
        hidden = np.minimum(CAUT[0] / self._evidence()[2], CAUT[1] * self.means.var())
        self.structure = self.structure._replace(scales=np.maximum(scales, hidden))

    def beats_clusters(self, has_unseen: bool) -> bool:
        """Whether this foretells a pair's mean better than clusters of like costs, and errs less.

        Clusters that lie far apart foretell badly, but are exact once a pair has a few samples.
        """
        if not self.structure.scales[1:].any() or len(self.means) < FEWEST_MEANS:
            return bool(self.structure.scales[1:].any())
        errors = np.sqrt(self.noise / self._count)
        densities, risks = cluster_scores(self.means, errors)
        variances = self._vagueness + errors**2 + self._ordinary
        forecasts = -(self._surprise**2 / variances + np.log(2 * np.pi * variances)) / 2
        moves = self.reliance * (self.means - self.fitted)
        savings = risks - stein_risk(moves / errors, self.variance / errors**2)
        lead, saving = np.clip([forecasts - densities, savings], -5, 5).sum(axis=1)
        return bool(lead > _LEAST_LEAD and (has_unseen or saving > 0))

    @property
    def variance(self) -> Floats:
        """Of each pair's estimate."""
        return self.own_variance + self.reliance**2 * self.doubt

    def names(self) -> tuple[str, ...]:
        """The blocks that move the estimates by more than their noise, the most telling first."""
        heights = self.structure.heights
        totals = self._gram[0]
        sizes = {}
        for block, columns, _ in self._places[1:]:
            part = heights[columns]
            size = (
                part @ self._gram[columns, columns] @ part
                - (totals[columns] @ part) ** 2 / totals[0]
            )
            sizes[block.name] = max(size, sizes.get(block.name, 0.0))
        ranked = sorted(sizes, key=lambda name: -sizes[name])
        return tuple(name for name in ranked if sizes[name] > 9 or name == ranked[0])


def _lower_inverse(lower: Floats) -> Floats:
    """By halves. NumPy has no triangular solver, and SciPy's threads would fight with NumPy's."""
    half = len(lower) // 2
    if half < 20:
        return np.linalg.inv(lower).astype(float, copy=False)
    inverse = np.zeros_like(lower)
    inverse[:half, :half] = top = _lower_inverse(lower[:half, :half])
    inverse[half:, half:] = bottom = _lower_inverse(lower[half:, half:])
    inverse[half:, :half] = -bottom @ lower[half:, :half] @ top
    return inverse


class _Scatter(NamedTuple):
    """What tells of the noise: each pair's samples about their mean, and that about the fit."""

    freedom: Floats
    squares: Floats
    weight: Floats  # of the mean
    misfit: Floats  # its squared distance from the fit
    chance: Floats  # its variance, over the usual one of a sample

    def bins(self, reading: Floats) -> Ints:
        """Up to eight groups of pairs with like readings, each with enough samples to go by."""
        most = np.clip(min(self.freedom.sum() + len(reading), 4 * len(reading)) // 40, 1, 8)
        edges = np.quantile(reading, np.arange(1, most) / most)
        return np.unique(np.searchsorted(edges, reading), return_inverse=True)[1]

    def fit(self, bins: Ints, own: float) -> tuple[float, Floats]:
        """The log likelihood, less a price for each bin; and the bins' likeliest variances."""
        spread = own + self.chance
        squares = np.bincount(bins, self.squares + self.weight * self.misfit / spread)
        count = np.bincount(bins, self.freedom + self.weight)
        usual = (squares + squares.sum() / count.sum()) / (count + 1) + NEGLIGIBLE
        likelihood = -(count @ np.log(usual) + self.weight @ np.log(spread)) / 2
        return likelihood - 2 * len(usual), usual

    def own(self, bins: Ints) -> float:
        """The least τ² that the samples allow: scatter is noise, until repeated samples deny it.

        But it is no smaller than they could have shown, or nothing would look for exceptions.
        """
        least = FLOOR[0] / np.sqrt(np.sum(np.maximum(self.chance, NEGLIGIBLE) ** -2.0))
        tried = least * np.geomspace(1, 1e12, 50)
        likelihoods = np.array([self.fit(bins, own)[0] for own in tried])
        return float(tried[np.argmax(likelihoods > likelihoods.max() - 1)])
