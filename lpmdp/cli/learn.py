"""`lpmdp learn`: one run of one learner."""

from argparse import Namespace
from typing import Any

import numpy as np

import lpmdp
from lpmdp.cli.inputs import measures_of, world_of
from lpmdp.cli.report import Report, check_outputs, fact_lines, policy_report, printed, write_output
from lpmdp.exact.evaluation import from_start, optimal_share
from lpmdp.learners.history import Learned
from lpmdp.learners.learn import default_learner
from lpmdp.model.mdp import MDP
from lpmdp.plots.boards import board_text
from lpmdp.plots.policies import mistakes

_LAST_EPISODES = 100


def run(options: Namespace) -> Report:
    check_outputs(options)
    world, arguments = world_of(options)
    has_model = isinstance(world, MDP)
    learner = options.learner or default_learner(can_draw=has_model)
    learned = lpmdp.learn(world, learner, rng=options.seed, **arguments)
    facts = {"learner": learner, "samples": learned.samples}
    if has_model:
        return _against_the_truth(options, world, learned, arguments["constraints"], facts)
    return _without_a_model(options, learned, facts)


def _against_the_truth(
    options: Namespace, mdp: MDP, learned: Learned, constraints: list[Any], facts: dict[str, Any]
) -> Report:
    policy = learned.policy
    value = from_start(mdp, lpmdp.evaluate(mdp, policy))
    best = lpmdp.solve(mdp, constraints=constraints).objective
    facts |= {"learned_value": value, "optimal_value": best}
    if constraints:
        # Under limits, actions are best only as a mix, so no single one is a mistake.
        facts["regret"] = value - best if mdp.sense == "cost" else best - value
        wrong = np.zeros(len(mdp.start), dtype=bool)
    else:
        facts["regret"] = lpmdp.regret(mdp, policy)
        facts["optimal_share"] = optimal_share(mdp, policy)
        wrong = mistakes(mdp, policy)
    for name in measures_of(options):
        amounts = lpmdp.evaluate(mdp, policy, measure=name)
        facts.setdefault("usage", {})[name] = from_start(mdp, amounts)
    return policy_report(options, mdp, facts, policy.to_frame(), board_text(mdp, policy, wrong))


def _without_a_model(options: Namespace, learned: Learned, facts: dict[str, Any]) -> Report:
    """No regret can be known, so the report says what the last episodes earned."""
    facts["states_met"] = len(learned.policy.space.states)
    steps = learned.experience
    if steps is not None:
        finished = np.count_nonzero(steps.terminated | steps.truncated)
        facts["episodes"] = int(finished)
        if finished:
            totals = np.bincount(steps.episodes, steps.values)[:finished]
            facts["recent_return"] = float(totals[-_LAST_EPISODES:].mean())

    table = learned.to_frame()
    write_output(options, table)
    lines = [f"{options.model}, learned with no model", *fact_lines(facts), "", printed(table)]
    return Report({"model": options.model, **facts, "policy": table}, "\n".join(lines))
