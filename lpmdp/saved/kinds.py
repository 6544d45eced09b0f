"""Every kind of object that the current format holds."""

import numpy as np

from lpmdp.analysis.assessment import Assessment
from lpmdp.analysis.compare import Comparison, Failure
from lpmdp.analysis.convex import ConvexSolution
from lpmdp.analysis.pareto import ParetoCurve
from lpmdp.analysis.simulation import Simulation
from lpmdp.analysis.soft import SoftSolution
from lpmdp.data.experience import Experience
from lpmdp.exact.horizon import HorizonSolution
from lpmdp.exact.reachability import ReachabilitySolution
from lpmdp.exact.solution import AverageSolution, Solution
from lpmdp.inference.certificate import Certificate
from lpmdp.inference.estimates import Estimates
from lpmdp.inference.fit import Fitted
from lpmdp.inference.improve import Improvement
from lpmdp.learners.history import Checkpoint, History, Learned
from lpmdp.learners.off_policy import OffPolicyResult
from lpmdp.model.outcomes import ENDS
from lpmdp.papers.findings import Curve, Experiment, Finding, Reproduction
from lpmdp.sa import results as sa
from lpmdp.saved import models
from lpmdp.saved.parts import declared, require

VERSION = 3


def _check_horizon(plan: HorizonSolution) -> None:
    models.check_choices(plan.mdp.space, plan.choices)
    is_whole = len(plan.values_by_period) == len(plan.choices) + 1
    require(is_whole, "the periods of the values and of the policies differ")


def _check_experience(steps: Experience) -> None:
    space = steps.space
    models.check_positions(steps.pairs, 0, space.n_pairs, "pair")
    models.check_positions(steps.next_states, ENDS, space.n_states, "next state")
    models.check_positions(steps.next_states[~steps.terminated], 0, space.n_states, "next state")
    require(np.isfinite(steps.values).all(), "a step's value is not finite")


# These stand in a file only as parts of something else.
INNER = (
    models.CARD_TABLE,
    models.CONSTRAINT,
    models.DATED,
    models.DOMAIN,
    models.GRID,
    models.INTERFACE,
    models.OUTCOMES,
    declared(Curve),
    declared(Experiment),
    declared(Finding),
)
WHOLE = (
    models.MODEL,
    models.OBSERVATIONS,
    models.POLICY,
    models.SPACE,
    declared(Assessment),
    declared(AverageSolution),
    declared(Certificate),
    declared(Checkpoint),
    declared(Comparison),
    declared(ConvexSolution),
    declared(Estimates),
    declared(Experience, verify=_check_experience),
    declared(Failure, "failure"),
    declared(Fitted),
    declared(History),
    declared(HorizonSolution, verify=_check_horizon),
    declared(Improvement),
    declared(Learned),
    declared(OffPolicyResult),
    declared(ParetoCurve),
    declared(ReachabilitySolution),
    declared(Reproduction),
    declared(Simulation),
    declared(SoftSolution),
    declared(Solution),
    declared(sa.IterationsNeeded, "sa iterations needed"),
    declared(sa.Probability, "sa probability"),
    declared(sa.Rate, "sa rate"),
    declared(sa.Result),
    declared(sa.SampleComplexity, "sa sample complexity"),
    declared(sa.Tail),
    declared(sa.TwoTimescaleResult),
)

BY_TYPE = {kind.type: kind for kind in INNER + WHOLE}
DECODERS = {kind.name: kind.decode for kind in INNER + WHOLE}


def is_whole(thing: object) -> bool:
    return any(type(thing) is kind.type for kind in WHOLE)
