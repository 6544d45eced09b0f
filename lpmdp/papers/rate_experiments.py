"""Law, Walton and Yang's experiments on how fast the error of a sharp problem falls."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import nan
from typing import Any

import numpy as np
from numpy.random import Generator

from lpmdp import envs, sa
from lpmdp.exact.solve import solve
from lpmdp.learners.learn import learn
from lpmdp.learners.psgd import PSGD
from lpmdp.model.lp import occupancy_lp
from lpmdp.model.mdp import MDP
from lpmdp.papers import problems
from lpmdp.papers.findings import Finding, curve, estimated, plan, slope
from lpmdp.sa.markov import share_of
from lpmdp.sa.schedules import Schedule

GAP = "mean gap in the objective"
HARMONIC = sa.PowerSteps(1)
MDP_BATCH = 200


@dataclass(frozen=True)
class ErrorRate:
    """A trial that runs one method on one problem, and fits the slope of its error."""

    problem: problems.Problem
    method: str  # "PSGD", "Frank-Wolfe" or "KW"
    reference: float
    paper: float = nan
    window: tuple[int, int] = (100, 10_000)
    runs: int = 20
    batch: int = 10
    step: Schedule = HARMONIC
    width: float = 1.0  # of KW's differences
    prefix: str = ""

    def __call__(self, rng: Generator) -> list[Finding]:
        methods: dict[str, Any] = {
            "PSGD": partial(sa.psgd, self.problem.gradient),
            "Frank-Wolfe": partial(sa.frank_wolfe, self.problem.gradient),
            "KW": partial(sa.kiefer_wolfowitz, self.problem.value, width=self.width),
        }
        result = methods[self.method](
            self.problem.starts(self.runs),
            over=self.problem.over,
            step=self.step,
            iterations=self.window[1],
            batch=self.batch,
            record=1001,
            rng=rng,
        )
        finding = slope(
            self.prefix + self.method,
            result.times,
            self.problem.error(result.path),
            self.window,
            paper=self.paper,
            reference=self.reference,
            linear=isinstance(self.step, sa.StagedSteps),
        )
        return [finding]


@dataclass(frozen=True)
class OccupancyRate:
    """A trial that runs the paper's PSGD on an MDP's LP, and fits the slope of its gap."""

    model: Callable[[], MDP]
    a: float  # the step is a / (1 + t)
    runs: int
    window: tuple[int, int]
    reference: float
    paper: float = nan
    label: str = "PSGD"

    def __call__(self, rng: Generator) -> list[Finding]:
        mdp = self.model()
        costs = occupancy_lp(mdp).c
        best = solve(mdp, "policy-iteration").occupancy
        learner = PSGD(step=sa.PowerSteps(self.a), batch_size=MDP_BATCH, gradient="importance")
        samples = MDP_BATCH * self.window[1]
        gaps = []
        for _ in range(self.runs):
            learned = learn(mdp, learner, samples=samples, checkpoints=800, rng=rng, progress=False)
            iterates = np.array([point.iterate for point in learned.history])
            gaps.append(np.maximum((iterates - best) @ costs, 0))
        times = learned.history.samples // MDP_BATCH
        errors = np.transpose(gaps)
        return [
            slope(
                self.label, times, errors, self.window, paper=self.paper, reference=self.reference
            )
        ]


def bandit(rng: Generator) -> list[Finding]:
    """Arm i = 1, …, 10 costs i on average."""
    result = sa.bandit(
        lambda arms, rng: rng.normal(arms + 1.0),
        np.full((100, 10), 0.1),
        step=HARMONIC,
        iterations=10_000,
        rng=rng,
    )
    gaps = result.path @ np.arange(10.0)
    return [slope("Bandit", result.times, gaps, (100, 10_000), paper=-0.475, reference=-0.53)]


def stages(rng: Generator) -> list[Finding]:
    """Theorem 5's schedules, as corrected and as printed, for the same number of steps."""
    problem = problems.cone(0, 0)
    distance = 50**0.5
    accuracy = 0.01
    E = 4
    corrected, iterations = sa.StagedSteps.for_accuracy(distance, 1, accuracy, 0.05, E=E, R=1)
    printed_length = int(np.ceil(corrected.length / E))
    schedules: dict[str, Schedule] = {
        "5(a)": corrected,
        "5(a) as printed": sa.StagedSteps(corrected.first, length=printed_length),
        "5(b), length 20": sa.GrowingStages(distance / 4, length=20),
        "5(b) as printed": sa.GrowingStages(distance / 4, length=1),
        "Practical rule": sa.StagedSteps.practical(distance, 1, 2**0.5),
    }
    starts = problem.starts(1000)
    findings = []
    for name, step in schedules.items():
        result = sa.psgd(
            problem.gradient, starts, over=None, step=step, iterations=iterations, rng=rng
        )
        errors = problem.error(result.path)
        arrived = share_of(errors[-1] <= accuracy)
        line = curve(name, result.times, errors.mean(axis=1))
        findings.append(estimated(f"{name}, share within 0.01", arrived, nan, line))
    return findings


on_ring = partial(OccupancyRate, envs.ring, runs=20, window=(100, 3000))
on_circle = partial(ErrorRate, problems.CIRCLE, step=sa.PowerSteps(0.9))
on_polytope = partial(ErrorRate, problems.POLYTOPE, window=(100, 1000), runs=1000, batch=5)
on_simplex = partial(ErrorRate, problems.SIMPLEX, window=(100, 1000), runs=100, batch=1)
halving_on_spheres = partial(
    ErrorRate, problems.SPHERES, window=(1, 400), step=sa.StagedSteps(1), prefix="Spheres, "
)

PLANS = (
    plan(
        "ring",
        "Three-state ring",
        "changed",
        on_ring(a=10, paper=-1.29, reference=-1.02, label="PSGD, a = 10"),
        on_ring(a=0.1, paper=-1.29, reference=-0.02, label="PSGD, the paper's a = 0.1"),
        ylabel=GAP,
    ),
    plan(
        "blackjack",
        "Blackjack",
        "changed",
        OccupancyRate(
            envs.blackjack, a=0.1, runs=3, window=(1000, 10_000), paper=-1.23, reference=-0.88
        ),
        ylabel=GAP,
    ),
    plan(
        "circle",
        "Distance to a point inside a circle",
        "paper",
        on_circle("PSGD", paper=-1.00, reference=-1.00),
        on_circle("Frank-Wolfe", paper=-1.00, reference=-1.00),
        on_circle("KW", paper=-1.10, reference=-1.08, window=(10, 1000), batch=1, width=0.8),
    ),
    plan(
        "spheres",
        "Three spheres",
        "changed",
        ErrorRate(problems.SPHERES, "PSGD", paper=-1.01, reference=-1.01),
        ErrorRate(problems.SPHERES, "KW", paper=-1.00, reference=-1.00),
    ),
    plan(
        "ridge",
        "Non-negative ridge regression",
        "paper",
        ErrorRate(problems.RIDGE, "PSGD", paper=-1.00, reference=-0.98),
        ErrorRate(problems.RIDGE, "KW", paper=-1.00, reference=-1.02),
    ),
    plan(
        "polytope",
        "A linear program in two variables",
        "changed",
        on_polytope("PSGD", paper=-1.02, reference=-0.98),
        on_polytope("KW", paper=-1.05, reference=-1.05),
    ),
    plan(
        "simplex",
        "The simplex in 50 dimensions",
        "paper",
        on_simplex("PSGD", paper=-1.01, reference=-1.01),
        on_simplex("KW", paper=-1.01, reference=-0.98),
        ylabel=GAP,
    ),
    plan("bandit", "A bandit with ten arms", "changed", bandit, ylabel=GAP),
    plan(
        "linear",
        "Linear convergence in stages",
        "changed",
        halving_on_spheres("PSGD", reference=-0.0334),
        halving_on_spheres("KW", reference=-0.0336, width=10),
        ErrorRate(
            problems.CORNER,
            "PSGD",
            reference=-0.0477,
            window=(1, 300),
            runs=100,
            batch=1,
            step=sa.StagedSteps(1, factor=1 / 1.1, length=2),
            prefix="Corner, ",
        ),
        xscale="linear",
    ),
    plan("stages", "Theorem 5's schedules on a cone", "ours", stages, xscale="linear"),
)
