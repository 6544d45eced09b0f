"""What is known of the costs."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lpmdp._base.arrays import Floats, Ints
from lpmdp._base.errors import ModelError
from lpmdp.data.observations import Observations, Tally, mean_costs

# Each variance borrows at least this many observations from the other pairs, so that a few equal
# samples do not pass for a cost with no noise.
_LEAST_BORROWED = 2.0
_MOST_BORROWED = 50.0


@dataclass(frozen=True, eq=False)
class Belief:
    """What is known of each pair's mean cost. A terminal state's pairs are known exactly."""

    mean: Floats
    sd: Floats  # of the mean
    noise: Floats  # the standard deviation of one sample
    pooled_by: tuple[str, ...] = ()

    def draw(self, rng: np.random.Generator) -> Floats:
        """Plausible mean costs."""
        return rng.normal(self.mean, self.sd)

    def covariance_times(self, probes: Floats) -> Floats:
        """The covariance of the means times `probes`, which has a row for each pair."""
        return self.sd[:, None] ** 2 * probes


def believe(observations: Observations, shrinkage: bool = False, is_final: bool = True) -> Belief:
    """The sample means or, with `shrinkage`, posterior means.

    The errors are those of the sample means either way: shrunken ones would stop sampling too soon.
    `is_final` says that the estimates are to decide by, not to choose further samples by.
    """
    dynamics = observations.mdp.dynamics
    tally = observations.tally
    live = dynamics.live_pairs
    noise = np.zeros(dynamics.n_pairs)
    noise[live] = np.sqrt(_variances(Tally._make(column[live] for column in tally)))
    errors = noise / np.sqrt(np.maximum(tally.count, 1))
    costs = mean_costs(observations)
    seen = live[tally.count[live] > 0]
    if shrinkage and errors[seen].all():
        flat_weight = DECIDING if is_final else EXPLORING
        costs[seen] = posterior_means(costs[seen], errors[seen], flat_weight)
    return Belief(costs, errors, noise)


# In most models many pairs share a cost, though the learner is not told which. One prior is fitted
# to all the sample means by nonparametric maximum likelihood (Kiefer and Wolfowitz), and each mean
# is replaced by its posterior mean.

# The weight of the prior's flat part, beside the fitted part's 1. It lets a pair be like no other.
# While samples are left to check it with, an unusual mean gets the benefit of the doubt.
EXPLORING = 0.5
DECIDING = 0.01

_FEWEST_MEANS = 20  # fewer say too little about a prior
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
    if len(means) < _FEWEST_MEANS:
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


def _fitted_prior(means: Floats, errors: Floats) -> Prior:
    """The likeliest weights, by EM, for atoms at the quantiles of the means."""
    order = np.argsort(means)
    fitted = order[_evenly(len(order), _MOST_FITTED)]
    centres = means[order[_evenly(len(order), _ATOMS)]]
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


def _evenly(size: int, most: int) -> Ints:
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


def _variances(tally: Tally) -> Floats:
    """Each pair's variance, drawn towards the pairs' mean variance as far as they are alike."""
    measured = Tally._make(column[tally.count > 1] for column in tally)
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


def check_shrinkage(shrinkage: object) -> None:
    if not isinstance(shrinkage, bool | np.bool_):
        raise ModelError(f"shrinkage is {shrinkage!r}; give True or False.")
