"""What to measure next."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from lpmdp._base.arrays import Ints, Rng
from lpmdp._base.errors import ModelError, Option, as_count, as_generator, check_choice
from lpmdp.data.observations import Observations, check_observations, unseen_pairs
from lpmdp.exact.optimise import exact_optimum
from lpmdp.inference.belief import check_shrinkage, separately
from lpmdp.inference.certificate import prove
from lpmdp.inference.drift import Memory
from lpmdp.inference.features import Features, as_features
from lpmdp.inference.focus import Focus, apportion, next_counts
from lpmdp.inference.intervals import Assumptions
from lpmdp.inference.pooling import Pool
from lpmdp.model.mdp import MDP
from lpmdp.model.policy import PolicyLike, as_policy, policy_of
from lpmdp.projection.loops import without_gaining_loops

if TYPE_CHECKING:
    import pandas as pd


def suggest(
    mdp: MDP,
    observations: Observations,
    samples: int,
    *,
    policy: PolicyLike | None = None,
    confidence: float = 0.95,
    value_range: tuple[float, float] | None = None,
    noise_sd: ArrayLike | None = None,
    sampling: str = "certificate",
    shrinkage: bool | None = None,
    features: Features = None,
    rng: Rng = None,
) -> "pd.DataFrame":
    """How to spend `samples` more measurements, for a tighter certificate or a better policy.

    Pairs never seen get one each first, unless focused sampling can foretell them from the others.
    The advice is best taken in several small rounds, with a new call after each.

    Parameters
    ----------
    mdp : MDP
    observations : Observations
    samples : int
    policy : Policy, or anything that Policy takes
        The policy whose certificate is meant. By default it is the best for the estimates.
    confidence, value_range, noise_sd
        As in `certify`.
    sampling : {"certificate", "focused"}
        "certificate" shares the samples out by each pair's part in the regret bound. "focused"
        follows the doubtful decisions, as a round of `FocusedPSGD` does, to lower the regret.
    shrinkage : bool
        Whether the estimates pool what the costs have in common, as in `FocusedPSGD`. By default
        they do for "focused" and with `features`. The bound always rests on the raw means.
    features : mapping or list of str
        Known quantities that may foretell a pair's cost, as in `learn`.
    rng : seed or numpy.random.Generator
        For "focused", which tries out plausible costs at random.

    Returns
    -------
    DataFrame
        Columns state, action, samples (to take), seen (so far) and share_of_bound, most wanted
        first. It is empty if the policy is already proved optimal. Where the samples allow no
        certificate, "focused" still gives its advice, and share_of_bound is NaN.

    Raises
    ------
    ModelError
        As `certify` does, or if an option is not one of those above.

    Examples
    --------
    >>> ring = lpmdp.envs.ring()
    >>> seen = lpmdp.learn(ring, "plug-in", samples=60, rng=0).observations
    >>> int(lpmdp.suggest(ring, seen, 100, noise_sd=1)["samples"].sum())
    100
    >>> int(lpmdp.suggest(ring, seen, 100, sampling="focused", rng=0)["samples"].sum())
    100
    """
    check_observations(mdp, observations)
    mdp = mdp.without_costs()
    samples = as_count("samples", samples)
    check_choice("sampling", sampling, ("certificate", "focused"))
    named = as_features(mdp, features)
    is_focused = sampling == "focused"
    if shrinkage is None:
        shrinkage = is_focused or bool(named)
    check_shrinkage(shrinkage)
    if named and not shrinkage:
        raise ModelError("features are used only with shrinkage; leave one of the two out.")
    generator = as_generator(rng)
    assumptions = Assumptions(confidence, value_range, noise_sd)
    assumptions.stated_sd(mdp)

    memory = Memory(observations)
    belief = separately(mdp.dynamics, memory.tally)
    if shrinkage:
        pool = Pool(mdp, named)
        pool.learn(memory.tally)
        belief = pool.belief(memory.tally, is_final=False)
    belief = replace(belief, mean=without_gaining_loops(mdp, belief.mean, belief.sd))
    best = exact_optimum(mdp, belief.mean)
    meant = policy_of(mdp, best.choice) if policy is None else as_policy(mdp, policy)
    try:
        if memory.change:
            raise ModelError(
                f"{memory.change} A certificate needs means that stay put; use ",
                Option("sampling", "focused"),
                ".",
            )
        parts = prove(mdp, meant, observations, assumptions).parts()
    except ModelError:
        if not is_focused:
            raise
        parts = np.full(len(belief.mean), np.nan)  # focused advice needs no certificate

    counts: Ints = np.zeros(len(parts), dtype=np.int64)
    if parts.any() and not (is_focused and belief.shared):
        unseen = np.union1d(unseen_pairs(observations), np.flatnonzero(memory.outdated))
        counts[unseen[np.argsort(-parts[unseen], kind="stable")][:samples]] = 1
    left = samples - int(counts.sum()) if parts.any() else 0
    if left and is_focused:
        shares = Focus(mdp, generator).shares(belief, best)
        counts += next_counts(shares, memory.tally.count + counts, left, generator)
    elif left:
        counts += apportion(parts, left)

    wanted = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    return mdp.space.pair_frame(wanted).assign(
        samples=counts[wanted],
        seen=observations.count[wanted],
        share_of_bound=parts[wanted] / (parts.sum() or 1.0),
    )
