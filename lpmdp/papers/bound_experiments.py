"""Karmakar and Bhatnagar's bounds and counts, worked out. Nothing here is random."""

from dataclasses import replace
from functools import partial
from math import e, nan
from typing import Any

import numpy as np
from numpy.random import Generator

from lpmdp import sa
from lpmdp.papers.findings import Finding, computed, curve, plan

HARMONIC = sa.PowerSteps(1, u=0)
SMALL_M = 10.0**-7  # the constant of the paper's Figure 1
# The proof's constant is 1 / (32 e^(2LT) C₀²), which is this for L = T = C₀ = 1.
CONSTANTS: dict[str, Any] = {"delta": 0.1, "K": 1 / (32 * e**2), "C": 1 / (32 * e**2)}


def bound(rng: Generator) -> list[Finding]:
    bound_at = partial(sa.lock_in_bound, HARMONIC, **CONSTANTS)
    references = {10_000: 0, 50_000: 0.517270, 100_000: 0.941744, 200_000: 0.999152}
    findings = [
        computed(f"Bound at n₀ = {start:,}", bound_at(start=start), reference)
        for start, reference in references.items()
    ]
    starts = np.geomspace(1e4, 3e5, 80).astype(int)
    line = curve("steps 1/n", starts, [bound_at(start=start) for start in starts])
    findings[0] = replace(findings[0], curves=(line,))
    return findings


def two_timescale_bound(rng: Generator) -> list[Finding]:
    """The fast step's squares die out later, so the bound says nothing for longer."""
    starts = np.geomspace(1e4, 1e12, 200).astype(int)
    findings = []
    for power, start in ((0.9, 10**7), (0.75, 10**12)):
        fast_step = sa.PowerSteps(1, u=0, gamma=power)
        bound_at = partial(sa.two_timescale_lock_in, HARMONIC, fast_step, **CONSTANTS)
        name = f"Fast step n^-{power}"
        line = curve(name, starts, [bound_at(start=one) for one in starts])
        findings.append(
            computed(f"{name}: bound at n₀ = {start:.0e}", bound_at(start=start), nan, line)
        )
    return findings


def sample_complexity(rng: Generator) -> list[Finding]:
    """The paper's Figures 1 and 2."""
    tau = sa.sample_complexity(0.7, M=1, accuracy=0.1, failure=0.1).tau
    findings = [Finding(figure="τ at α = 0.9", measured=tau, paper=15.16, reference=15.162212)]
    exponents = np.linspace(0.6, 0.97, 75)
    for M, accuracy, totals, best in (
        (SMALL_M, 0.01, {0.7: 2.1994, 0.9: 3.0044}, 0.5012),
        (SMALL_M, 0.001, {0.7: 2.3891, 0.9: 3.7508}, 0.6084),
        (100, 0.01, {0.7: 16.9004, 0.9: 9.6655}, 0.8758),
        (100, 0.001, {0.7: 21.9004, 0.9: 11.5931}, 0.8975),
    ):
        name = f"M = {M:g}, ε = {accuracy:g}"
        problem: dict[str, Any] = {"M": M, "accuracy": accuracy, "failure": 0.1, "tau": 15.16}
        for exponent, total in totals.items():
            found = sa.sample_complexity(exponent, **problem).log10_total
            findings.append(computed(f"{name}: log₁₀N at k = {exponent}", found, total))
        logs = [sa.sample_complexity(exponent, **problem).log10_total for exponent in exponents]
        line = curve(name, exponents, logs)
        findings.append(computed(f"{name}: best k", sa.best_exponent(**problem), best, line))
    return findings


def iterations_needed(rng: Generator) -> list[Finding]:
    """Corollary VI.1 with C = c = 1. Large steps suit a rough answer, and small ones a fine one."""
    needed = partial(sa.iterations_needed, failure=0.1, C=1, c=1, start=2)
    # With steps 1/n, n₀ is 4/ε² and the steps from n₀ to N add up to ln(N/n₀) = τ.
    harmonic_total = np.log10(4 / 0.01**2) + 15.162212 / np.log(10)
    schedules: list[tuple[str, Any, float]] = [
        ("n^-0.6", sa.PowerSteps(1, u=0, gamma=0.6), nan),
        ("n^-0.75", sa.PowerSteps(1, u=0, gamma=0.75), nan),
        ("1/n", HARMONIC, harmonic_total),
        ("10/(n √ln n)", sa.LogSteps(10, 0.5, u=0), nan),
    ]
    accuracies = np.geomspace(1e-3, 1, 13)
    findings = []
    for name, step, reference in schedules:
        totals = [float(needed(step, accuracy=accuracy).total) for accuracy in accuracies]
        line = curve(f"steps {name}", accuracies, totals)
        log_total = np.log10(float(needed(step, accuracy=0.01).total))
        findings.append(computed(f"Steps {name}: log₁₀N at ε = 0.01", log_total, reference, line))
    return findings


BOUND_AXES = {"xlabel": "start n₀", "ylabel": "chance of lock-in, at least", "yscale": "linear"}

PLANS = (
    plan("bound", "The lock-in bound", "ours", bound, **BOUND_AXES),
    plan(
        "two-timescale-bound",
        "The bound on two timescales",
        "ours",
        two_timescale_bound,
        **BOUND_AXES,
    ),
    plan(
        "sample-complexity",
        "Sample complexity with steps n⁻ᵏ",
        "paper",
        sample_complexity,
        xlabel="exponent k",
        ylabel="log₁₀ N",
        xscale="linear",
        yscale="linear",
    ),
    plan(
        "iterations-needed",
        "Iterations for any schedule",
        "ours",
        iterations_needed,
        xlabel="accuracy ε",
        ylabel="iterations N",
    ),
)
