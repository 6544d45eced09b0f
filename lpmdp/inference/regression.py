"""The regression that pools the pairs: cost = Fθ + own.

F has the columns of `features`. θ is Gaussian, with a variance for each shape of each block, and a
pair's own part has the variance τ², or far more if its samples show it to be an exception. The
variances are those that make the samples likeliest (MacKay's evidence). So a shape that explains
nothing switches itself off, and a pair with many samples keeps its own mean.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import linalg

from lpmdp._base.arrays import Bools, Floats, Ints, Sparse
from lpmdp._base.tolerances import ACCURATE, NEGLIGIBLE, SIX_DIGITS, TINY
from lpmdp.data.observations import Tally
from lpmdp.inference.belief import loud_pairs
from lpmdp.inference.features import Block

_VAGUE = 100.0  # the variance of the constant, and of the slope of a user's feature
_MOST_PASSES = 8
_MOST_STEPS = 4  # of MacKay's, in a pass
_SCEPTICISM = 1.0  # standard errors by which a shape must beat chance
_ENTRY = 2.0  # and so many more to be switched on
_BREAK_ENTRY = 7.0  # far more, since some of so many breaks look real by chance
_LEAST_PARAMETERS = 0.05  # a shape that is worth fewer is switched off
_LEAST_OWN = 1e-3  # τ over the costs' spread, so that the equations keep their digits
_HIDDEN_OWN = 0.2  # τ² over its standard error: so much could be there and not show
_ODDS_AGAINST_EXCEPTION = 300.0  # and one more for each pair
_TRUSTED = 50.0  # with so many samples, a pair's own variance counts as much as the usual one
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


def _places(blocks: list[Block]) -> Iterator[tuple[Block, slice, slice]]:
    """Each block, with its place among the columns and among the shapes."""
    column = shape = 0
    for block in blocks:
        yield block, slice(column, column + block.size), slice(shape, shape + block.n_scales)
        column += block.size
        shape += block.n_scales


def in_use(blocks: list[Block], structure: Structure) -> tuple[list[Block], Structure]:
    """The same without the blocks that are switched off."""
    used = [place for place in _places(blocks) if structure.scales[place[2]].any()]
    return [block for block, _, _ in used], structure._replace(
        scales=np.concatenate([structure.scales[shapes] for _, _, shapes in used]),
        heights=np.concatenate([structure.heights[columns] for _, columns, _ in used]),
        gauge=np.concatenate([structure.gauge[columns] for _, columns, _ in used]),
    )


def _fixed(blocks: list[Block]) -> Bools:
    """The shapes that are always there: the constant, and the slopes of the user's features."""
    firsts = [
        np.arange(block.n_scales) < (block.is_given or block is blocks[0]) for block in blocks
    ]
    return np.concatenate(firsts)


def first_guess(blocks: list[Block], tally: Tally) -> Structure:
    """No structure. Medians give the origin and the unit, so that a huge penalty moves neither."""
    origin = float(np.median(tally.mean))
    deviations = np.abs(tally.mean - origin)
    unit = float(np.median(deviations[deviations > 0]))
    heights = np.zeros(sum(block.size for block in blocks))
    return Structure(
        origin,
        unit,
        np.where(_fixed(blocks), _VAGUE, 0.0),
        heights,
        heights,
        np.zeros(1),
        np.ones(1),
        1.0,
    )


class Regression:
    """A weighted regression of the pairs' sample means on F, in the structure's units.

    Attributes
    ----------
    means, fitted, doubt : ndarray
        The sample means, Fθ, and the variance of Fθ.
    noise : ndarray
        The variance of one sample.
    reliance, own_variance : ndarray
        The weight of Fθ in each estimate, and the variance that would be left if θ were known.
    root : ndarray
        A square root of θ's covariance.
    """

    def __init__(self, blocks: list[Block], columns: Sparse, tally: Tally, structure: Structure):
        self.structure = structure
        self._places = list(_places(blocks))
        ranks = [np.arange(block.n_scales) for block in blocks]
        self._is_break = np.hstack([r >= len(b.shapes) for r, b in zip(ranks, blocks, strict=True)])
        self._entry = np.where(self._is_break, _BREAK_ENTRY, _ENTRY)
        self._is_fixed = _fixed(blocks)
        self._columns = columns
        self._count = tally.count
        self._squares = tally.squares / structure.unit**2
        self._is_loud = loud_pairs(tally)
        self.fitted = columns @ structure.heights
        self.means = np.where(tally.count > 0, (tally.mean - structure.origin) / structure.unit, 0)
        # How far each mean lies from what the others foretell, and that forecast's variance.
        self._surprise = self.means - self.fitted
        self._vagueness = np.zeros(len(self.means))

    def learn(self, is_cautious: bool) -> None:
        """Learn all the variances. Caution is for a log, which cannot go and look."""
        for _ in range(_MOST_PASSES):
            before = self._weigh()
            self._solve(_SCEPTICISM * (1 + is_cautious))
            self._learn_noise()
            if np.abs(np.log(self._weigh() / before)).mean() < 0.25:
                break
        if is_cautious:
            # Where shapes that nobody vouched for were needed, others may hide beyond the log.
            scales = self.structure.scales
            hidden = np.minimum(1 / self._evidence()[2], scales[~self._is_fixed].sum())
            hidden[self._is_break] = 0.0
            self.structure = self.structure._replace(scales=np.maximum(scales, hidden))

    def estimate(self) -> None:
        """Fit with the variances as they are: twice, if the first fit shows other exceptions."""
        self._solve()
        before = self._weights
        if np.abs(self._weigh() - before) @ self.doubt > 0.2:
            self._solve()

    @property
    def estimates(self) -> Floats:
        estimates: Floats = self.means - self.reliance * (self.means - self.fitted)
        return estimates

    @property
    def variances(self) -> Floats:
        """Those of the estimates."""
        variances: Floats = self.own_variance + self.reliance**2 * self.doubt
        return variances

    @property
    def log_densities(self) -> Floats:
        """How well the other pairs foretell each mean."""
        variances = self._vagueness + self.noise / self._count + self._ordinary
        densities: Floats = -(self._surprise**2 / variances + np.log(2 * np.pi * variances)) / 2
        return densities

    def _weigh(self) -> Floats:
        """Each mean's weight, 1/(se² + own), given its noise and whether it stands apart."""
        structure = self.structure
        count = self._count
        usual = np.interp(self._columns @ structure.gauge, structure.levels, structure.usual)
        self._usual = usual
        self._ordinary = structure.own * usual + (_LEAST_OWN * (1 + self.fitted.std())) ** 2
        # Under skewed noise a high mean comes with a high variance, so weights from a few samples
        # of a pair's own would bias the fit. But they do speak against its being an exception.
        freedom = np.maximum(count - 1, 0)
        measured = self._squares / np.maximum(freedom, 1)
        trust = np.where(self._is_loud, 1.0, freedom**2 / (freedom**2 + _TRUSTED**2))
        self.noise = trust * measured + (1 - trust) * usual
        widest = np.maximum(self.noise, measured)
        # Student's tails, since a few samples of skewed noise can lie far out by chance.
        precision = count / (widest + count * (self._ordinary + self._vagueness))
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

    def _solve(self, scepticism: float | None = None) -> None:
        """Find θ's posterior, and what it foretells for each pair with and without its samples.

        With a `scepticism`, the shapes' variances are learned first.
        """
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
        for _ in range(_MOST_STEPS):
            if scepticism is None or self._step(scepticism):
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

    def _posterior(self) -> tuple[Floats, Floats]:
        """A square root of θ's covariance, (K⁻¹ + FᵀWF)⁻¹, and θ's mean."""
        scales = self.structure.scales
        used = [place for place in self._places if scales[place[2]].any()]
        factors = []
        for block, _, shapes in used:
            covariance = block.covariance(scales[shapes])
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
            squares = np.einsum("sij,sji->s", products, products)
            figures.append([shown, np.einsum("sii->s", products), squares])
            local = np.einsum("ib,ib->b", block.breaks, left @ block.breaks)
            figures.append([(pull[columns] @ block.breaks) ** 2, local, local**2])
        shown, expected, squares = np.maximum(np.hstack(figures), TINY)
        return shown, expected, np.sqrt(squares)

    def _step(self, scepticism: float) -> bool:
        """One of MacKay's steps, and a first guess for shapes that were off. True if it settled."""
        scales = self.structure.scales
        shown, expected, spread = self._evidence()
        bar = expected + scepticism * spread
        new = scales * shown / bar
        new[(new < scales) & (scales * expected < _LEAST_PARAMETERS)] = 0.0
        # A shape that is off may come in, if the samples could have shown it and do.
        scores = (shown - bar) / spread
        is_shown = (scales == 0) & (spread * _VAGUE > _LEAST_PARAMETERS) & (scores > self._entry)
        scores = np.where(is_shown, scores, 0.0)
        for block, _, shapes in self._places:
            # One a block, since they overlap; and a break only where the whole shapes fall short.
            own = scores[shapes]
            whole = own[: len(block.shapes)]
            best = shapes.start + np.argmax(whole if whole.any() else own)
            if scores[best] and own.max() > scores.max() / 4:
                new[best] = scores[best] / spread[best]
        new[self._is_fixed] = _VAGUE
        self.structure = self.structure._replace(scales=new)
        return bool((np.abs(new - scales) * expected).max() < 0.4)

    def _learn_noise(self) -> None:
        """Learn τ², and the usual noise: as a function of the cost, or of one block's part."""
        self._weigh()
        quiet = ~self._is_loud
        errors = self.noise / self._count
        # A mean tells of the noise as far as the fit has not followed it, and it is no exception.
        left = 1 / (1 + self._vagueness / (self._ordinary + errors))
        scatter = _Scatter(
            np.maximum(self._count - 1, 0)[quiet],
            self._squares[quiet],
            (left * (1 - self._apart))[quiet],
            (left * self._surprise**2)[quiet],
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

    def names(self) -> tuple[str, ...]:
        """The blocks that move the estimates by more than their noise, the most telling first."""
        heights = self.structure.heights
        totals = self._gram[0]
        sizes: dict[str, float] = {}
        for block, columns, _ in self._places[1:]:
            part = heights[columns]
            mean = totals[columns] @ part / totals[0]
            size = part @ self._gram[columns, columns] @ part - totals[0] * mean**2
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
        lacking = max(1 - count.sum(), 0.0)  # with nothing to go by, noise is as wide as the costs
        overall = (squares.sum() + lacking) / (count.sum() + lacking)
        usual = (squares + overall) / (count + 1) + NEGLIGIBLE
        likelihood = -(count @ np.log(usual) + self.weight @ np.log(spread)) / 2
        return likelihood - 2 * len(usual), usual

    def own(self, bins: Ints) -> float:
        """The least τ² that the samples allow: scatter is noise, until repeated samples deny it.

        But it is never 0, so that a pair with enough samples always keeps its own mean.
        """
        least = _HIDDEN_OWN / np.sqrt(np.sum(np.maximum(self.chance, NEGLIGIBLE) ** -2.0))
        tried = least * np.geomspace(1, 1e12, 50)
        likelihoods = np.array([self.fit(bins, own)[0] for own in tried])
        return float(tried[np.argmax(likelihoods > likelihoods.max() - 1)])
