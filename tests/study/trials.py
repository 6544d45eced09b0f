"""Someone who runs a study's trials, and is in no hurry."""

import numpy as np

import lpmdp
from tests.support import mean_by_pair

RING = lpmdp.envs.ring()
BLIND = RING.without_costs()


def measured(mdp, trials, rng, sd=1.0):
    means = dict(zip(mdp.pairs, mean_by_pair(mdp), strict=True))
    pairs = zip(trials["state"], trials["action"], strict=True)
    return np.random.default_rng(rng).normal([means[pair] for pair in pairs], sd)


def late_rounds(study, mdp, rounds, size, seed=0, reopen=lambda study: study):
    """Each round's answers come after the next ask, shuffled, and one in twenty never does."""
    rng = np.random.default_rng(seed)
    late = study.ask(size)
    for _ in range(rounds):
        study = reopen(study)
        late, trials = study.ask(size), late.sample(frac=1, random_state=rng)
        is_lost = rng.random(len(trials)) < 0.05
        study = reopen(study)
        study.cancel(trials[is_lost])
        study.tell(trials[~is_lost], measured(mdp, trials[~is_lost], rng))
    return study
