"""Simulations of Karmakar and Bhatnagar's theory of Markov noise. Their paper has none."""

from functools import partial
from math import nan
from typing import Any

import numpy as np
from numpy.random import Generator

from lpmdp import sa
from lpmdp._base.arrays import Floats
from lpmdp.learners.off_policy import evaluate_off_policy
from lpmdp.model.arrays import from_arrays
from lpmdp.model.policy import Policy
from lpmdp.papers.findings import Finding, computed, curve, estimated, mean_of, plan, slope
from lpmdp.sa.markov import share_of

HARMONIC = sa.PowerSteps(1, u=0)
WELL_START = 0.2
# For each n₀, the exact chance that the double well's θ is above 0 at time 20n₀.
EXACT_LOCK_IN = {
    10: 0.777901,
    20: 0.838670,
    40: 0.907751,
    80: 0.965885,
    120: 0.986484,
    160: 0.994460,
}


def signs(mean: Floats, rng: Generator) -> Floats:
    """±1, with this mean."""
    return np.where(2 * rng.random(mean.shape) - 1 < mean, 1.0, -1.0)


def sticky(old: Any, mean: Floats, rng: Generator) -> Floats:
    """±1: the old value half the time, else a fresh draw with this mean."""
    return signs((old + mean) / 2, rng)


def double_well(rng: Generator) -> list[Finding]:
    """θ is the running mean of a chain that leans as θ does, so it has attractors at ±0.96."""
    findings = []
    for start, exact in EXACT_LOCK_IN.items():
        chance = sa.lock_in_probability(
            lambda theta, y, rng: y - theta,
            [WELL_START],
            kernel=lambda theta, y, rng: sticky(y, np.tanh(2 * theta), rng),
            y0=lambda theta, rng: signs(np.tanh(2 * theta), rng),
            step=HARMONIC,
            start=start,
            iterations=19 * start,
            locked=lambda theta: theta[:, 0] > 0,
            runs=40_000,
            rng=rng,
        )
        findings.append(estimated(f"Lock-in from n₀ = {start}", chance, exact))
    scale = [1 / HARMONIC.tail_sum(start) for start in EXACT_LOCK_IN]
    failures = [1 - finding.measured for finding in findings]
    simulated = curve("simulated", scale, failures)
    known = curve("exact", scale, [1 - exact for exact in EXACT_LOCK_IN.values()], dashed=True)
    fit = sa.fit_rate(scale, failures, linear=True)
    findings.append(estimated("ln(failure) against 1/s(n₀), slope", fit, -0.0245, simulated, known))
    return findings


def follow_the_well(theta: Floats, chains: Any, rng: Generator, **times: Any) -> Any:
    """The double well's θ is slow. A fast w, from -1, should track sin(θ)/3."""

    def kernel(theta: Floats, w: Floats, chains: Any, rng: Generator) -> Any:
        slow_chain = sticky(chains[0], np.tanh(2 * theta), rng)
        fast_chain = sticky(chains[1], (np.sin(theta) - w) / 2, rng)
        return slow_chain, fast_chain

    return sa.two_timescale(
        lambda theta, w, chains, rng: chains[0] - theta,
        lambda theta, w, chains, rng: chains[1] - w,
        theta,
        np.full_like(theta, -1.0),
        kernel=kernel,
        y0=chains,
        rng=rng,
        **times,
    )


def tracking_errors(result: sa.TwoTimescaleResult) -> Floats:
    return np.abs(result.w_path - np.sin(result.path) / 3)[..., 0]


def tracking(rng: Generator, *, power: float, reference: float) -> list[Finding]:
    result = follow_the_well(
        np.full((200, 1), 0.5),
        (1.0, 1.0),
        rng,
        slow_step=sa.PowerSteps(1, u=10),
        fast_step=sa.PowerSteps(1, u=10, gamma=power),
        iterations=10_000,
    )
    label = f"Fast step n^-{power}"
    return [slope(label, result.times, tracking_errors(result), (100, 10_000), reference=reference)]


def two_timescale_lock_in(rng: Generator) -> list[Finding]:
    """θ does not depend on w, so its own chance of locking in is the double well's."""
    slow_findings = []
    joint_findings = []
    for start, exact in EXACT_LOCK_IN.items():
        theta = np.full((10_000, 1), WELL_START)
        result = follow_the_well(
            theta,
            (signs(np.tanh(2 * theta), rng), 1.0),
            rng,
            slow_step=HARMONIC,
            fast_step=sa.PowerSteps(1, u=0, gamma=0.75),
            start=start,
            iterations=19 * start,
            record=2,
        )
        in_the_well = result.x[:, 0] > 0
        on_track = tracking_errors(result)[-1] < 0.15
        slow_findings.append(estimated(f"θ from n₀ = {start}", share_of(in_the_well), exact))
        both = share_of(in_the_well & on_track)
        joint_findings.append(estimated(f"θ and w from n₀ = {start}", both))

    starts = list(EXACT_LOCK_IN)
    slow_failures = [1 - finding.measured for finding in slow_findings]
    joint_failures = [1 - finding.measured for finding in joint_findings]
    lines = [
        curve("θ in the wrong well", starts, slow_failures),
        curve("that, or w off by 0.15", starts, joint_failures),
    ]
    fit = sa.fit_rate(starts, joint_failures, linear=True)
    overall = estimated("ln(failure of either) against n₀, slope", fit, nan, *lines)
    return [*slow_findings, *joint_findings, overall]


def baird(rng: Generator) -> list[Finding]:
    """Baird's seven states, on which TD(0) diverges while TDC and GTD2 converge."""
    dashed = [1 / 6] * 6 + [0]
    solid = [0] * 6 + [1]
    transitions = np.tile([dashed, solid], (7, 1, 1))
    mdp = from_arrays(transitions, rewards=np.zeros(7), discount=0.99, actions=["dashed", "solid"])
    target = ["solid"] * 7
    behaviour = Policy(mdp, probabilities=[6 / 7, 1 / 7] * 7)
    own_features = np.diag([2] * 6 + [1])
    shared_feature = [1] * 6 + [2]
    run = partial(
        evaluate_off_policy,
        mdp,
        target,
        behaviour,
        features=np.column_stack([own_features, shared_feature]),
        initial_weights=[1] * 6 + [10, 1],
        fast_step=0.05,
        rng=rng,
    )
    findings = []
    for name, method, step, samples, reference in (
        ("TD(0)", "td", 0.01, 1000, 98),
        ("TDC", "tdc", 0.005, 5000, 0.008),
        ("GTD2", "gtd2", 0.005, 5000, 0.008),
    ):
        results = [run(method=method, slow_step=step, samples=samples) for _ in range(50)]
        errors = np.array([result.errors for result in results])
        line = curve(name, results[0].times, errors.mean(axis=0))
        figure = f"{name}, error at step {samples:,}"
        findings.append(mean_of(figure, errors[:, -1], reference, line))
    return [computed("Error at the start", errors[0, 0], 8.22), *findings]


PLANS = (
    plan(
        "double-well",
        "Lock-in to one of two wells",
        "ours",
        double_well,
        xlabel="1 / s(n₀)",
        ylabel="chance of the wrong well",
        xscale="linear",
    ),
    plan(
        "tracking",
        "A fast iterate tracks a slow one",
        "ours",
        partial(tracking, power=0.6, reference=-0.303),
        partial(tracking, power=0.75, reference=-0.379),
        ylabel="mean tracking error",
    ),
    plan(
        "two-timescale-lock-in",
        "Lock-in on two timescales",
        "ours",
        two_timescale_lock_in,
        xlabel="start n₀",
        ylabel="chance of failure at time 20n₀",
        xscale="linear",
    ),
    plan(
        "baird",
        "Baird's counterexample",
        "ours",
        baird,
        ylabel="projected Bellman error",
        xscale="linear",
    ),
)
