"""Experiments on Law, Walton and Yang's theory of sharpness, and of the error's distribution."""

from functools import partial
from math import nan

import numpy as np
from numpy.random import Generator

from lpmdp import envs, sa
from lpmdp._base.arrays import Floats
from lpmdp.model.lp import occupancy_lp
from lpmdp.papers import problems
from lpmdp.papers.findings import Finding, computed, curve, estimated, mean_of, plan, slope
from lpmdp.sa.markov import share_of

NOISE_SD = 4
TAIL_STEP = 1e-3
SETTLING_TIME = 300  # steps after which the error on the sharp problem has its limiting law


def settled_errors(step: float, over: sa.Box | None, runs: int, rng: Generator) -> Floats:
    """Errors on (x + 1)² at a constant step: smooth on the line, and sharp in a box from 0 up."""
    optimum = 0.0 if over else -1.0
    result = sa.psgd(
        lambda x, rng: 2 * (x + 1) + NOISE_SD * rng.standard_normal(x.shape),
        np.full((runs, 1), optimum),
        over=over,
        step=step,
        iterations=SETTLING_TIME if over else int(2 / step),
        record=2,
        rng=rng,
    )
    return np.abs(result.x[:, 0] - optimum)


def scaling(
    over: sa.Box | None, rng: Generator, *, paper: float, reference: float
) -> list[Finding]:
    window = (3e-4, 1e-2)
    steps = np.geomspace(*window, 6)
    errors = np.array([settled_errors(float(step), over, 4000, rng) for step in steps])
    label = "Sharp" if over else "Smooth"
    return [slope(label, steps, errors, window, paper=paper, reference=reference)]


def tail(rng: Generator) -> list[Finding]:
    """A reflected walk with drift μ and noise σ has the tail rate 2μ/σ², which is 0.25 here."""
    errors = settled_errors(TAIL_STEP, sa.Box(0), 100_000, rng)
    fit = sa.fit_tail(errors, TAIL_STEP)
    measured = curve("measured", fit.levels, fit.survival)
    walk = (1 - fit.at_zero) * np.exp(-0.25 * fit.levels)
    theory = curve("a reflected walk's\nrate, 0.25", fit.levels, walk, dashed=True)
    return [
        estimated("Tail rate", (fit.rate, fit.low, fit.high), 0.253, measured, theory),
        estimated("Share at 0", share_of(errors == 0), 0.53),
    ]


def tail_bound(rng: Generator) -> list[Finding]:
    """Lemma 9 on the problem of `tail`, in a box that bounds the gradient's mean by 2.6."""
    from scipy.stats import norm

    errors = settled_errors(TAIL_STEP, sa.Box(0, 0.3), 20_000, rng)
    # (C1): from x ≥ αB, a step with gradient g goes down by α·min(g, B) at least.
    B = 10
    kappa = norm(2, NOISE_SD).expect(lambda g: min(g, B)) / 2
    # (C2): a step moves x by at most α|g|.
    lam = 0.04
    steepest = norm(2.6, NOISE_SD)
    mean_of_Z = steepest.expect(abs) + kappa / 2
    D = steepest.expect(lambda g: np.exp(lam * (abs(g) + kappa / 2)))
    E = (D - 1 - lam * mean_of_Z) / lam**2
    levels = np.arange(301)
    bound = sa.tail_bound(
        levels * TAIL_STEP, TAIL_STEP, SETTLING_TIME, kappa=kappa, B=B, lam=lam, D=D, E=E, F=0
    )

    fit = sa.fit_tail(errors, TAIL_STEP)
    measured = curve("measured", fit.levels, fit.survival)
    theory = curve("Lemma 9's bound", levels, bound, dashed=True)
    return [
        estimated("Tail rate", (fit.rate, fit.low, fit.high), 0.253, measured),
        computed("The bound's rate", np.log(bound[-2] / bound[-1]), nan, theory),
        computed("Level that the bound puts at 1%", levels[np.argmax(bound <= 0.01)]),
    ]


def geometric(rng: Generator) -> list[Finding]:
    """Section 3.4: x ≥ 0 goes up by a step with probability p, and else down."""

    def walk(p: float, runs: int) -> Floats:
        result = sa.psgd(
            lambda x, rng: np.where(rng.random(x.shape) < p, -1.0, 1.0),
            np.zeros((runs, 1)),
            over=sa.Box(0),
            step=1,
            iterations=300,
            record=2,
            rng=rng,
        )
        return result.x[:, 0]

    # With p < ½ the limit is geometric: P(x > k) = r^(k+1), where r = p / (1 - p).
    settled = walk(1 / 3, 40_000)
    levels = np.linspace(0, 10, 501)
    survival = 1 - np.searchsorted(np.sort(settled), levels, side="right") / len(settled)
    measured = curve("measured, p = 1/3", levels, survival)
    exact = curve("geometric", levels, 0.5 ** (np.floor(levels) + 1), dashed=True)
    # With the printed p > ½ there is no limit: the mean is (2p - 1)t + (1 - p)/(2p - 1).
    escaping = walk(2 / 3, 2000)
    return [
        estimated("p = 1/3: share at 0", share_of(settled == 0), 0.5, measured, exact),
        mean_of("p = 1/3: mean of error / step", settled, 1),
        mean_of("p = 2/3, as printed: mean at step 300", escaping, 101),
    ]


def projections(rng: Generator) -> list[Finding]:
    """Proposition 3. The cone's tip, (7, 7), is 9.9 from the centre of the disc."""
    findings = []
    for place, radius, expected_late in (("inside", 10, 0), ("on the edge", 9.8, nan)):
        problem = problems.cone(7, 7, over=sa.Ball([0, 0], radius))
        result = sa.psgd(
            problem.gradient,
            problem.starts(200),
            over=problem.over,
            step=sa.PowerSteps(2),
            iterations=5000,
            record=[*np.geomspace(1, 5000, 100).astype(int), 1000],
            rng=rng,
        )
        counts = result.projections
        early = counts[result.times == 1000][0]
        line = curve(f"optimum {place}", result.times, counts.mean(axis=1))
        findings += [
            mean_of(f"Optimum {place}: projections to step 1,000", early, nan, line),
            mean_of(f"Optimum {place}: in the next 4,000", counts[-1] - early, expected_late),
        ]
    return findings


def sharpness(rng: Generator) -> list[Finding]:
    """Lemma 11. As the cost turns, κ falls towards 0 wherever two corners tie."""
    region = problems.POLYTOPE.over
    degrees = np.arange(0.25, 90, 0.5)
    costs = 52**0.5 * np.column_stack([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))])
    line = curve("costs as long as (4, 6)", degrees, [sa.sharpness(cost, region) for cost in costs])
    lp = occupancy_lp(envs.ring())
    return [
        computed("κ of the polytope", sa.sharpness([4, 6], region), 2 / 5**0.5, line),
        computed("κ of the ring", sa.sharpness(lp.c, lp)),
    ]


TAIL_AXES = {"xlabel": "error / step", "ylabel": "share of runs above", "xscale": "linear"}

PLANS = (
    plan(
        "sharpness",
        "The polytope's sharpness",
        "ours",
        sharpness,
        xlabel="direction of the cost, in degrees",
        ylabel="κ",
        xscale="linear",
        yscale="linear",
    ),
    plan(
        "scaling",
        "Error at a constant step",
        "ours",
        partial(scaling, None, paper=0.5, reference=0.50),
        partial(scaling, sa.Box(0), paper=1.0, reference=0.98),
        xlabel="step size",
    ),
    plan("tail", "A sharp problem's tail", "ours", tail, **TAIL_AXES),
    plan("tail-bound", "The bound on the tail", "ours", tail_bound, **TAIL_AXES),
    plan("geometric", "A limit that is geometric", "changed", geometric, **TAIL_AXES),
    plan(
        "projections",
        "Projections that move the point",
        "ours",
        projections,
        ylabel="mean count so far",
    ),
)
