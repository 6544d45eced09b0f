"""What is known of the costs: from each pair's own samples, and from pairs of like cost."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from lpmdp._base.arrays import Bools, Floats, Ints, Sparse
from lpmdp._base.errors import ModelError
from lpmdp._base.tolerances import NEGLIGIBLE
from lpmdp.data.observations import Observations, Tally
from lpmdp.model.dynamics import Dynamics


class Shared(NamedTuple):
    """The doubt that pooled pairs share. Its covariance is LLᵀ, for L = reliance·F·root."""

    reliance: Floats  # how far each pair's estimate rests on the others, from 0 to 1
    columns: Sparse  # F
    root: Floats

    def times(self, weights: Floats) -> Floats:
        """L·weights."""
        product: Floats = self.columns @ (self.root @ weights)
        product *= self.reliance[:, None]
        return product

    def transposed_times(self, probes: Floats) -> Floats:
        product: Floats = self.root.T @ (self.columns.T @ (self.reliance[:, None] * probes))
        return product


@dataclass(frozen=True, eq=False)
class Belief:
    """What is known of each pair's mean cost. A terminal state's pairs are known exactly."""

    mean: Floats
    sd: Floats  # of the mean
    own_sd: Floats  # the part of that which no other pair shares
    noise: Floats  # the standard deviation of one sample
    tally: Tally  # the samples that it rests on. Where some were forgotten, counts are fractions
    shared: Shared | None = None
    pooled_by: tuple[str, ...] = ()

    def draw(self, rng: np.random.Generator) -> Floats:
        """Plausible mean costs."""
        costs = rng.normal(self.mean, self.own_sd)
        if self.shared is not None:
            costs += self.shared.times(rng.normal(size=(len(self.shared.root), 1)))[:, 0]
        return costs

    def covariance_times(self, probes: Floats) -> Floats:
        """The covariance of the means times `probes`, which has a row for each pair."""
        product = self.own_sd[:, None] ** 2 * probes
        if self.shared is not None:
            product += self.shared.times(self.shared.transposed_times(probes))
        return product


def believe(observations: Observations) -> Belief:
    """Each pair's sample mean and its standard error, on which a certificate may rest."""
    return separately(observations.mdp.dynamics, observations.tally)


def separately(dynamics: Dynamics, tally: Tally) -> Belief:
    """The same from a tally. A pair with no samples is given the mean of them all."""
    live = dynamics.live_pairs
    is_seen = tally.count > 0
    noise = np.zeros(dynamics.n_pairs)
    noise[live] = np.sqrt(_variances(rows_of(tally, live)))
    errors = noise / np.sqrt(np.where(is_seen, tally.count, 1))
    overall = np.sum(tally.count * tally.mean) / max(tally.count.sum(), 1)
    costs = dynamics.with_terminal_costs(np.where(is_seen, tally.mean, overall))
    return Belief(costs, errors, errors, noise, tally)


def clustered(belief: Belief, is_final: bool) -> Belief:
    """Draw each mean towards those that it resembles.

    The errors stay those of the sample means: shrunken ones would stop sampling too soon.
    `is_final` says that the estimates are to decide by, not to choose further samples by.
    """
    seen = np.flatnonzero((belief.tally.count > 0) & (belief.sd > 0))
    costs = belief.mean.copy()
    costs[seen] = posterior_means(costs[seen], belief.sd[seen], DECIDING if is_final else EXPLORING)
    return replace(belief, mean=costs)


def rows_of(tally: Tally, pairs: Ints | Bools) -> Tally:
    return Tally._make(column[pairs] for column in tally)


def check_shrinkage(shrinkage: object) -> None:
    if not isinstance(shrinkage, bool | np.bool_):
        raise ModelError(f"shrinkage is {shrinkage!r}; give True or False.")


# Each variance borrows at least this many observations from the other pairs, so that a few equal
# samples do not pass for a cost with no noise.
_LEAST_BORROWED = 2.0
_MOST_BORROWED = 50.0
_LOUD = 1000.0  # times the lower quartile of the variances


def _variances(tally: Tally) -> Floats:
    """Each pair's variance, drawn towards the pairs' mean variance as far as they are alike."""
    is_loud = loud_pairs(tally)
    if is_loud.any():  # they are a class apart, and set no scale for the rest
        variances = np.empty(len(is_loud))
        for group in (is_loud, ~is_loud):
            variances[group] = _moderated(rows_of(tally, group))
        return variances
    return _moderated(tally)


def loud_pairs(tally: Tally) -> Bools:
    """The pairs whose noise is far above the others', and not because of a rare large cost.

    What befell one pair rarely may yet befall the others. A pair with such a cost has most of its
    samples at one end of its range, and that end lies among the other pairs' samples. It is not
    rare if even the least sampled of the others would have met it three times by now.
    """
    own = np.where(tally.count >= 2, tally.squares / np.maximum(tally.count - 1, 1), 0.0)
    if not own.any():
        return np.zeros(len(own), dtype=bool)
    is_wide: Bools = own > _LOUD * np.quantile(own[own > 0], 0.25)
    if not is_wide.any():
        return is_wide
    others = rows_of(tally, ~is_wide & (tally.count > 0))
    low, high = others.lowest.min(), others.highest.max()
    is_low = tally.mean - tally.lowest <= tally.highest - tally.mean
    end = np.where(is_low, tally.lowest, tally.highest)
    is_rare: Bools = (np.abs(end - (low + high) / 2) <= high - low) & (
        (tally.mean - end) ** 2 < 0.6 * own
    )
    # For a cost that is 0 or J, the chance of J is mean²/(mean² + variance).
    squared = (tally.mean - end) ** 2
    could_be_missed = squared * others.count.min() < 3 * (squared + own)
    return np.asarray(is_wide & ~(is_rare & could_be_missed))


def _moderated(tally: Tally) -> Floats:
    measured = rows_of(tally, tally.count >= 2)
    own = measured.squares / (measured.count - 1)
    pooled = own.mean() if len(own) else 0.0
    if not pooled:
        return np.zeros(len(tally.count))
    relative = own / pooled

    # A variance from f degrees of freedom has a relative variance of 2/f by chance. What is left
    # over is a real difference between pairs, and is matched by a prior worth 2/excess samples.
    excess = float(np.var(relative) - np.mean(2 / (measured.count - 1)))
    borrowed = max(2 / max(excess, 2 / _MOST_BORROWED), _LEAST_BORROWED)

    # Where some pairs have shown a rare large cost, the others may only have been lucky. Each
    # borrows one such sample: the part of the farthest that Gaussian noise does not explain.
    farthest = np.maximum(measured.highest - measured.mean, measured.mean - measured.lowest)
    spikes = farthest**2 / pooled - 2 * (np.log(measured.count) + 1) * relative
    borrowed += np.mean(relative * np.maximum(spikes, 0.0))

    freedom = np.maximum(tally.count - 1, 0)
    variances: Floats = (tally.squares + borrowed * pooled) / (freedom + borrowed)
    return variances


# In most models many pairs share a cost, though the learner is not told which. One prior is fitted
# to all the sample means by nonparametric maximum likelihood (Kiefer and Wolfowitz), and each mean
# is replaced by its posterior mean.

# The weight of the prior's flat part, beside the fitted part's 1. It lets a pair be like no other.
# While samples are left to check it with, an unusual mean gets the benefit of the doubt.
EXPLORING = 0.5
DECIDING = 0.01

FEWEST_MEANS = 20  # fewer say too little about a prior
_MOST_FITTED = 2000
_ATOMS = 60
_EM_ROUNDS = 100
_WIDEST_FLAT = 50.0  # standard errors, so that one huge penalty does not thin it to nothing
_BLOCK = 2000  # pairs at a time, so that their likelihoods stay in the processor's cache


class Prior(NamedTuple):
    """A mixture of narrow normal distributions."""

    centres: Floats
    widths: Floats
    weights: Floats


def posterior_means(means: Floats, errors: Floats, flat_weight: float) -> Floats:
    """Shrink sample means, whose standard errors are positive, towards those that they resemble."""
    if len(means) < FEWEST_MEANS:
        return means
    # Work in standard units, so that the costs' own origin and scale make no difference.
    origin = np.median(means)
    unit = np.median(errors)
    means = (means - origin) / unit
    errors = errors / unit

    prior = _fitted_prior(means, errors)
    flat_density = flat_weight / min(np.ptp(means) + 1, _WIDEST_FLAT)
    moves = np.empty(len(means))
    for begin in range(0, len(means), _BLOCK):
        block = slice(begin, begin + _BLOCK)
        density, slope = _likelihoods(prior, means[block], errors[block])
        # Tweedie's formula: the posterior mean is y + se² f′(y)/f(y), for the density f of y.
        score = (density * slope) @ prior.weights / (density @ prior.weights + flat_density)
        moves[block] = errors[block] ** 2 * score
    shrunken: Floats = origin + unit * (means + moves)
    return shrunken


def cluster_scores(means: Floats, errors: Floats) -> tuple[Floats, Floats]:
    """Each mean's log density under the fitted prior, and the `stein_risk` of shrinking it."""
    unit = np.median(errors)
    means = (means - np.median(means)) / unit
    errors = errors / unit
    prior = _fitted_prior(means, errors)
    density, slope = _likelihoods(prior, means, errors)
    total = density @ prior.weights + NEGLIGIBLE
    score = (density * slope) @ prior.weights / total
    bend = (density * (slope**2 - 1 / (errors[:, None] ** 2 + prior.widths**2))) @ prior.weights
    risks = stein_risk(errors * score, 1 + errors**2 * (bend / total - score**2))
    return np.log(total / unit), risks


def stein_risk(moves: Floats, variances: Floats) -> Floats:
    """Stein's unbiased estimate of a posterior mean's squared error. All is in standard errors.

    `moves` are the distances from the sample means, and `variances` the posterior's.
    """
    return moves**2 + 2 * variances - 1


def _fitted_prior(means: Floats, errors: Floats) -> Prior:
    """The likeliest weights, by EM, for atoms at the quantiles of the means."""
    order = np.argsort(means)
    fitted = order[evenly(len(order), _MOST_FITTED)]
    centres = means[order[evenly(len(order), _ATOMS)]]
    # Each atom is as wide as the gap to its nearest neighbour, so that no mean snaps to a grid.
    gaps = np.diff(centres)
    widths = np.minimum(np.append(gaps, np.inf), np.append(np.inf, gaps))
    widths[[0, -1]] = np.minimum(widths[[0, -1]], widths[[1, -2]])
    weights = np.full(len(centres), 1 / len(centres))

    density, _ = _likelihoods(Prior(centres, widths, weights), means[fitted], errors[fitted])
    outlier = 1 / (len(fitted) * (np.ptp(means) + 1))  # the density of a mean far from every atom
    for _ in range(_EM_ROUNDS):
        weights *= (1 / (density @ weights + outlier)) @ density / len(fitted)
    kept = weights > 0.01 / len(fitted)
    return Prior(centres[kept], widths[kept], weights[kept])


def evenly(size: int, most: int) -> Ints:
    """At most `most` evenly spread positions out of `size`, the first and last among them."""
    return np.linspace(0, size - 1, min(size, most)).round().astype(np.int64)


def _likelihoods(prior: Prior, means: Floats, errors: Floats) -> tuple[Floats, Floats]:
    """The density of each mean under each atom, and the derivative of its logarithm."""
    precision = 1 / (errors[:, None] ** 2 + prior.widths**2)
    offset = prior.centres - means[:, None]
    slope = offset * precision
    # The floor keeps the far tails clear of subnormal numbers, on which arithmetic is slow.
    exponent = np.maximum(-offset * slope / 2, -200)
    return np.exp(exponent) * np.sqrt(precision / (2 * np.pi)), slope
