"""Stochastic approximation for any problem. Nothing here knows of MDPs.

A start of shape (d,) is one run. A start of shape (R, d) is R independent runs, and your functions
are then called on all rows at once.
"""

from lpmdp.sa.bounds import best_exponent, lock_in_bound, sample_complexity
from lpmdp.sa.chains import mean_field, poisson_solution, stationary_law
from lpmdp.sa.diagnostics import fit_rate, fit_tail
from lpmdp.sa.intersection import Intersection
from lpmdp.sa.markov import lock_in_probability, markov_noise, two_timescale
from lpmdp.sa.methods import bandit, frank_wolfe, kiefer_wolfowitz, psgd
from lpmdp.sa.polytope import Polytope
from lpmdp.sa.schedules import GrowingStages, LogSteps, PowerSteps, StagedSteps, check_steps
from lpmdp.sa.sets import Ball, Box, ConvexSet, Simplex

__all__ = [
    "Ball",
    "Box",
    "ConvexSet",
    "GrowingStages",
    "Intersection",
    "LogSteps",
    "Polytope",
    "PowerSteps",
    "Simplex",
    "StagedSteps",
    "bandit",
    "best_exponent",
    "check_steps",
    "fit_rate",
    "fit_tail",
    "frank_wolfe",
    "kiefer_wolfowitz",
    "lock_in_bound",
    "lock_in_probability",
    "markov_noise",
    "mean_field",
    "poisson_solution",
    "psgd",
    "sample_complexity",
    "stationary_law",
    "two_timescale",
]
