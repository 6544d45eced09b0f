"""`lpmdp solve`: the best policy, for one of five questions."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from contextlib import suppress
from typing import Any

import numpy as np

import lpmdp
from lpmdp._base.errors import ModelError, Option, warn
from lpmdp.cli.flags import add_repeatable, count, is_given
from lpmdp.cli.inputs import (
    add_features,
    add_log_reading,
    add_model,
    constraints_of,
    features_of,
    measures_of,
    model_of,
    observations_of,
    states_named,
)
from lpmdp.cli.report import Report, add_output, check_outputs, policy_report, printed

_READING_A_LOG = ("skip_missing", "log_sheet", "log_column", "dayfirst")
_WITH_LOG = ("unseen", "value_range", "noise_sd", *_READING_A_LOG, "feature")
_WITH_REACH = ("avoid", "minimise")
_PROVED = "The policy is proved optimal."


def solve_flags(command: ArgumentParser) -> None:
    add_model(command)
    add_output(command, "the policy", page=True)
    question = command.add_argument_group("the question (one of these)")
    one_of = question.add_mutually_exclusive_group()
    add = one_of.add_argument
    methods = "value-iteration, policy-iteration, modified-policy-iteration or lp"
    add("--method", default="auto", help=methods)
    add("--average", action="store_true", help="optimise the long-run average per step")
    add("--horizon", type=count, help="optimise over this many periods")
    add_repeatable(one_of, "--reach", "STATE", "find the best chance of ever arriving there")
    add("--log", metavar="FILE", help="estimate the costs from this log, and certify the policy")

    reaching = command.add_argument_group("with --reach")
    add_repeatable(reaching, "--avoid", "STATE", "a state that must not be met on the way")
    reaching.add_argument("--minimise", "--minimize", action="store_true", help="the worst chance")

    logged = command.add_argument_group("with --log")
    add = logged.add_argument
    add("--unseen", metavar="avoid|VALUE", help="what to do about pairs that the log lacks")
    add("--confidence", type=float, default=0.95, help="default: 0.95")
    add("--value-range", type=float, nargs=2, metavar=("LOW", "HIGH"), help="limits on any value")
    add("--noise-sd", type=float, help="the noise's standard deviation")
    add("--suggest", type=count, default=100, metavar="N", help="samples to plan; default: 100")
    add_features(logged)
    add_log_reading(logged)


def solve(options: Namespace) -> Report:
    _check_flags(options)
    check_outputs(options)
    needs_no_discount = options.average or options.reach or options.horizon is not None
    mdp = model_of(options, 1.0 if needs_no_discount else None)
    if options.log:
        return _from_log(options, mdp)
    solution = _solution(options, mdp)
    facts = {name: getattr(solution, name) for name in ("objective", "error_bound", "converged")}
    return _report(options, mdp, solution, facts)


def _check_flags(options: Namespace) -> None:
    for leader, followers in (("log", _WITH_LOG), ("reach", _WITH_REACH)):
        for name in followers:
            if is_given(getattr(options, name)) and not getattr(options, leader):
                raise ModelError(Option(name), " goes with ", Option(leader), "; give that too.")
    if measures_of(options) and (options.reach or options.horizon is not None):
        raise ModelError("--reach and --horizon take no measures or limits; leave them out.")
    if options.reach and options.discount not in (None, 1):
        warn("--discount plays no part in the chance of ever arriving.")
    if constraints_of(options) and options.log:
        raise ModelError("The bound from --log holds only without limits; leave them out.")


def _solution(options: Namespace, mdp: lpmdp.MDP) -> Any:
    if options.reach:
        return lpmdp.solve_reachability(
            mdp,
            states_named(mdp, options.reach),
            avoid=states_named(mdp, options.avoid),
            minimise=options.minimise,
        )
    if mdp.costs is None:
        raise ModelError(
            f"The model has no {mdp.sense}s; add a column of them, or give --log FILE."
        )
    if options.average:
        return lpmdp.solve_average(mdp, constraints=constraints_of(options))
    if options.horizon is not None:
        return lpmdp.solve_finite_horizon(mdp, options.horizon)
    return lpmdp.solve(mdp, options.method, constraints=constraints_of(options))


def _report(options: Namespace, mdp: lpmdp.MDP, solution: Any, facts: dict[str, Any]) -> Report:
    from lpmdp.plots.boards import board_text

    usage = {name: _usage(options, mdp, solution, name) for name in measures_of(options)}
    if usage:
        facts["usage"] = usage
    if constraints_of(options):
        prices = solution.shadow_prices.tolist()
        facts["shadow_price"] = dict(zip(solution.constraint_names, prices, strict=True))
    board = board_text(mdp, solution.policy, np.zeros(len(mdp.start), dtype=bool))
    return policy_report(options, mdp, facts, solution.to_frame(), board, solution)


def _usage(options: Namespace, mdp: lpmdp.MDP, solution: Any, measure: str) -> float:
    """A measure's expected amount from the start, counted as the objective is."""
    from lpmdp.exact.evaluation import from_start

    evaluate = lpmdp.evaluate_average if options.average else lpmdp.evaluate
    return from_start(mdp, evaluate(mdp, solution.policy, measure=measure))


def _from_log(options: Namespace, mdp: lpmdp.MDP) -> Report:
    value_range = options.value_range and tuple(options.value_range)
    unseen = options.unseen
    with suppress(TypeError, ValueError):
        unseen = float(unseen)
    seen = observations_of(options, mdp, value_range)
    solution = lpmdp.fit(mdp, seen, unseen=unseen, **features_of(options))
    facts: dict[str, Any] = {"objective": solution.objective}
    if solution.unseen_share:
        facts["unseen_share"] = solution.unseen_share
    obstacle = _why_no_bound(mdp, seen, solution)
    if obstacle:
        data, text = _report(options, mdp, solution, facts | {"samples": int(seen.count.sum())})
        data |= {"regret_bound": None, "no_bound": obstacle, "change": solution.change}
        return Report(data, f"{text}\n\nThere is no bound on the regret. {obstacle}")

    noise = {
        "confidence": options.confidence,
        "value_range": value_range,
        "noise_sd": options.noise_sd,
    }
    proof = lpmdp.certify(mdp, solution.policy, seen, **noise)
    plan = lpmdp.suggest(
        mdp, seen, options.suggest, policy=solution.policy, **noise, **features_of(options)
    )

    for name in ("samples", "regret_bound", "confidence", "approximate"):
        facts[name] = getattr(proof, name)
    data, text = _report(options, mdp, solution, facts)
    paragraphs = [text]
    if proof.approximate:
        paragraphs.append(f"The bound {proof.assumption}. For a strict one, give --value-range.")
    paragraphs.append(f"Measure next:\n{printed(plan)}" if len(plan) else _PROVED)
    data |= {"assumption": proof.assumption, "suggestions": plan}
    return Report(data, "\n\n".join(paragraphs))


def _why_no_bound(mdp: lpmdp.MDP, seen: lpmdp.Observations, solution: Any) -> str:
    """Counted probabilities and moving costs rule out a certificate, but not the policy."""
    from lpmdp.inference.certificate import refuse_counted
    from lpmdp.inference.trend import doubt_from_dates

    try:
        refuse_counted(mdp)
        doubt_from_dates(seen)
    except ModelError as error:
        return f"{solution.change} {error}".strip()
    return str(solution.change)
