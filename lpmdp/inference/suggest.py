"""What to measure next."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from lpmdp._base.arrays import Ints, Rng
from lpmdp._base.errors import as_count, as_generator, check_choice
from lpmdp.data.observations import Observations, check_observations, unseen_pairs
from lpmdp.exact.optimise import exact_optimum
from lpmdp.inference.belief import believe, check_shrinkage
from lpmdp.inference.certificate import prove
from lpmdp.inference.focus import Focus, apportion, next_counts, rough_optimum
from lpmdp.inference.intervals import Assumptions
from lpmdp.model.mdp import MDP
from lpmdp.model.policy import PolicyLike, as_policy, policy_of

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
    shrinkage: bool = False,
    rng: Rng = None,
) -> "pd.DataFrame":
    """How to spend `samples` more measurements, for a tighter certificate or a better policy.

    Pairs never seen get one each first. The advice is best taken in several small rounds, with
    a new call after each.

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
        Whether the estimates draw each mean towards those that it resembles, as in `FocusedPSGD`.
        The bound always rests on the raw means.
    rng : seed or numpy.random.Generator
        For "focused", which tries out plausible costs at random.

    Returns
    -------
    DataFrame
        Columns state, action, samples (to take), seen (so far) and share_of_bound, most wanted
        first. It is empty if the policy is already proved optimal.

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
    check_shrinkage(shrinkage)
    generator = as_generator(rng)
    assumptions = Assumptions(confidence, value_range, noise_sd)
    belief = believe(observations, shrinkage, is_final=False)
    if policy is None:
        policy = policy_of(mdp, exact_optimum(mdp, belief.mean).choice)
    parts = prove(mdp, as_policy(mdp, policy), observations, assumptions).parts()

    counts: Ints = np.zeros(len(parts), dtype=np.int64)
    if parts.any():
        unseen = unseen_pairs(observations)
        counts[unseen[np.argsort(-parts[unseen], kind="stable")][:samples]] = 1
    left = samples - int(counts.sum()) if parts.any() else 0
    if left and sampling == "focused":
        shares = Focus(mdp, generator).shares(belief, rough_optimum(mdp, belief))
        counts += next_counts(shares, observations.count + counts, left)
    elif left:
        counts += apportion(parts, left)

    wanted = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    return mdp.space.pair_frame(wanted).assign(
        samples=counts[wanted],
        seen=observations.count[wanted],
        share_of_bound=parts[wanted] / (parts.sum() or 1.0),
    )
