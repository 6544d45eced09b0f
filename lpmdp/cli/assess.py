"""`lpmdp assess`: policies side by side, with the doubt that counts and a log leave."""

from __future__ import annotations

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from typing import Any

import lpmdp
from lpmdp._base.errors import ModelError
from lpmdp.cli.flags import add_repeatable, add_seed, count
from lpmdp.cli.inputs import add_log_reading, add_model, constraints_of, model_of, observations_of
from lpmdp.cli.report import Report, add_output, check_outputs, fact_lines, printed, write_output


def assess_flags(command: ArgumentParser) -> None:
    add_model(command)
    add = command.add_argument
    purpose = "a policy of your own, as a table with the columns state and action"
    add_repeatable(command, "--policy", "NAME=FILE", purpose, _name_and_file)
    criterion = command.add_mutually_exclusive_group().add_argument
    criterion("--horizon", type=count, metavar="PERIODS", help="count only this many periods")
    criterion("--average", action="store_true", help="judge by the long-run average per step")
    add("--complete", action="store_true", help="the counts list every move that is possible")
    add("--draws", type=count, default=1000, help="plausible models; default: 1000")
    add("--confidence", type=float, default=0.95, help="default: 0.95")
    add("--jobs", type=int, help="worker processes; default: 1")
    add("--log", metavar="FILE", help="take the costs from this log")
    add_log_reading(command)
    add_seed(command)
    add_output(command, "the policies' figures", page=True)


def _name_and_file(text: str) -> tuple[str, str]:
    name, _, file = text.partition("=")
    if not name or not file:
        raise ArgumentTypeError(f"write {text!r} as NAME=FILE, such as today=practice.csv")
    return name, file


def assess(options: Namespace) -> Report:
    if constraints_of(options):
        raise ModelError("assess keeps no limits. Give a policy from solve --output as --policy.")
    check_outputs(options)
    mdp = model_of(options, 1.0 if options.average or options.horizon else None)
    found = lpmdp.assess(
        mdp,
        _policies(options, mdp),
        observations=observations_of(options, mdp) if options.log else None,
        horizon=options.horizon,
        average=options.average,
        complete=options.complete,
        draws=options.draws,
        confidence=options.confidence,
        rng=options.seed,
        n_jobs=options.jobs,
    )
    table, decisions = found.to_frame(), found.decisions
    write_output(options, table, found)

    facts = {"criterion": found.criterion, "draws": len(found.draws), "evpi": found.evpi}
    parts = ["\n".join([repr(mdp), *fact_lines(facts)]), printed(table), printed(decisions)]
    data = {"model": options.model, "sense": mdp.sense, **facts, "assumptions": found.assumptions}
    data |= {"policies": table, "decisions": decisions, "errors": found.errors}
    return Report(data, "\n\n".join([*parts, "\n".join(found.assumptions)]))


def _policies(options: Namespace, mdp: lpmdp.MDP) -> dict[str, Any]:
    from lpmdp.tables.logs import read_policy

    policies = {}
    for name, file in options.policy:
        if name in policies:
            raise ModelError(f"Two policies are named {name!r}; rename one.")
        policies[name] = read_policy(file, mdp, encoding=options.encoding, decimal=options.decimal)
    return policies
