"""`assess`: how often its intervals hold, and its time and memory beside a loop over quantecon."""

from collections import Counter

import numpy as np
from scipy import sparse

import lpmdp
from benchmarks.models import garnet
from benchmarks.tools import allocated, header, megabytes, row, seconds, timed

STATES = 12
FAMILIES = {  # each pair's chance of a failure is log-uniform between these
    "rare failures": (0.002, 0.05),
    "very rare failures": (0.0005, 0.005),
    "like failures": (0.02, 0.021),
    "common failures": (0.03, 0.3),
}


def made_up_truth(family, rng):
    """Twelve states and three actions. Each pair has three ordinary moves, or fails to state 0."""
    pairs = 3 * STATES
    chances = np.zeros((pairs, STATES))
    for pair in range(pairs):
        chances[pair, 1 + rng.choice(STATES - 1, 3, replace=False)] = rng.dirichlet(np.ones(3))
    failing = np.exp(rng.uniform(*np.log(FAMILIES[family]), pairs))
    chances *= 1 - failing[:, None]
    chances[:, 0] = failing
    costs = rng.random(pairs)
    costs[:3] = 50
    return model(chances, costs)


def model(rows, costs, **options):
    states, actions = np.divmod(np.arange(len(costs)), 3)
    start = np.arange(STATES) == 1
    return lpmdp.from_pairs(
        rows, states, actions, costs=costs, discount=0.95, start=1.0 * start, **options
    )


def counted(truth, tries, rng, lists_zeros=True):
    rows = sparse.csr_array(truth.transitions, copy=True)
    rows.data = 1.0 * rng.multinomial(tries, rows.data.reshape(-1, 4)).ravel()
    if not lists_zeros:
        rows.eliminate_zeros()
    return model(rows, truth.costs, counted=True)


def outcome(family, tries, seed, lists_zeros=True, logged=0, draws=400):
    """Whether the first interval "held" its true value, "missed" or was "refused"."""
    rng = np.random.default_rng([seed, tries])
    truth = made_up_truth(family, rng)
    log = None
    if logged:
        log = lpmdp.Observations(truth)
        noisy = np.tile(truth.costs, logged) * rng.gamma(4, 1 / 4, logged * len(truth.costs))
        log.add(*zip(*truth.pairs * logged, strict=True), noisy)
    given = counted(truth, tries, rng, lists_zeros) if tries else truth
    try:
        found = lpmdp.assess(given, observations=log, draws=draws, rng=rng)
    except lpmdp.ModelError:
        return "refused"
    best = found.to_frame().iloc[0]
    return "held" if best.low <= lpmdp.evaluate(truth, found.policy)[1] <= best.high else "missed"


def coverage(truths=100):
    def share(*case, **options):
        seen = Counter(outcome(*case, seed, **options) for seed in range(truths))
        answered = truths - seen["refused"]
        return f"{seen['held']} of {answered}" if answered else "refused"

    header("Truths", "5 counts", "20", "100", "20, no zeros", "100, no zeros", "Log of costs")
    for family in FAMILIES:
        listed = [share(family, tries) for tries in (5, 20, 100)]
        unlisted = [share(family, tries, lists_zeros=False) for tries in (20, 100)]
        row(family, *listed, *unlisted, share(family, 0, logged=5))


def counted_garnet(states):
    mdp = garnet(states, 4, 5, 0.95).build()
    rows = sparse.csr_array(mdp.transitions, copy=True)
    rows.data = 1.0 * np.random.default_rng(0).poisson(30 * rows.data)
    pairs = (mdp.pair_states, mdp.pair_actions)
    return lpmdp.from_pairs(rows, *pairs, costs=mdp.costs, discount=0.95, counted=True)


def quantecon_loop(mdp, policy, draws):
    """Draw each model, solve it from the given policy, and value that policy."""
    from quantecon.markov import DiscreteDP

    rng = np.random.default_rng(0)
    counts = mdp.counts
    pairs = np.repeat(np.arange(counts.shape[0]), np.diff(counts.indptr))
    rewards = mdp.rewards.reshape(-1, 4)
    values = None
    for _ in range(draws):
        rows = np.zeros(counts.shape)
        rows[pairs, counts.indices] = rng.standard_gamma(counts.data + 0.2)
        rows /= rows.sum(axis=1, keepdims=True)
        problem = DiscreteDP(rewards, rows.reshape(*rewards.shape, -1), mdp.discount)
        values = problem.solve("policy_iteration", v_init=values).v
        problem.evaluate_policy(policy)


def race():
    mdp = counted_garnet(50)
    policy = mdp.pair_actions[lpmdp.assess(mdp, rng=0).policy.choice].astype(int)
    calls = (lambda: lpmdp.assess(mdp, rng=0), lambda: quantecon_loop(mdp, policy, 1000))
    ours, theirs = np.min([[timed(call)[0] for call in calls] for _ in range(5)], axis=0)
    header("1,000 draws of 50 states", "Loop over quantecon", "Ratio")
    row(seconds(ours), seconds(theirs), f"{theirs / ours:.1f}")


def memory():
    mdp = counted_garnet(10_000)
    header("Draws of 10⁴ states", "Peak memory")
    for draws in (100, 400):
        row(draws, megabytes(allocated(lambda n=draws: lpmdp.assess(mdp, draws=n, rng=0))))


def main():
    for part in (coverage, race, memory):
        part()
        print()
