"""`lpmdp learn`, `compare` and `reproduce`: the commands that run learners."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

import numpy as np

import lpmdp
from lpmdp._base.errors import ModelError, warn
from lpmdp.cli.flags import add_jobs, add_seed, count
from lpmdp.cli.inputs import add_features, add_model, measures_of, world_of
from lpmdp.cli.report import (
    Report,
    add_output,
    check_outputs,
    fact_lines,
    heading,
    policy_report,
    printed,
    write_output,
)

_LAST_EPISODES = 100
_KEEP_LIMITS = ["focused-psgd", "psgd", "plug-in", "two-timescale"]
_WITH_A_MODEL = [*_KEEP_LIMITS, "q-learning"]
_WITH_NO_MODEL = ["model-based", "q-learning", "sarsa"]


def learn_flags(command: ArgumentParser) -> None:
    add_model(command)
    _add_samples(command)
    add_features(command)
    command.add_argument("--learner", help="default: focused-psgd, or model-based with no table")
    add_output(command, "the policy", page=True)


def learn(options: Namespace) -> Report:
    from lpmdp.learners.learn import default_learner

    check_outputs(options)
    world, arguments = world_of(options)
    has_model = isinstance(world, lpmdp.MDP)
    learner = options.learner or default_learner(can_draw=has_model)
    learned = lpmdp.learn(world, learner, rng=options.seed, **arguments)
    facts = {"learner": learner, "samples": learned.samples}
    if learned.change:
        facts["change"] = learned.change
    if has_model:
        return _against_the_truth(options, world, learned, arguments["constraints"], facts)
    return _without_a_model(options, learned, facts)


def _against_the_truth(
    options: Namespace,
    mdp: lpmdp.MDP,
    learned: lpmdp.Learned,
    constraints: list[Any],
    facts: dict[str, Any],
) -> Report:
    from lpmdp.exact.evaluation import from_start, optimal_share
    from lpmdp.plots.boards import board_text
    from lpmdp.plots.policies import mistakes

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
    board = board_text(mdp, policy, wrong)
    if board and policy.mixed is None and not (options.json or options.output):
        return Report({}, "\n".join([*heading(mdp, facts), board]))  # which spares loading pandas
    return policy_report(options, mdp, facts, policy.to_frame(), board, learned)


def _without_a_model(options: Namespace, learned: lpmdp.Learned, facts: dict[str, Any]) -> Report:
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
    write_output(options, table, learned)
    lines = [f"{options.model}, learned with no model", *fact_lines(facts), "", printed(table)]
    return Report({"model": options.model, **facts, "policy": table}, "\n".join(lines))


def compare_flags(command: ArgumentParser) -> None:
    add_model(command)
    _add_samples(command)
    add_features(command)
    add = command.add_argument
    add("--learners", nargs="+", metavar="NAME", help="default: the main ones that suit the model")
    add("--repeats", type=count, default=10, help="default: 10")
    add("--plot", metavar="FILE", help="write the curves as an image")
    add_output(command, "the summary")
    add_jobs(command)


def compare(options: Namespace) -> Report:
    check_outputs(options)
    image_format = None if options.plot is None else _image_format(options.plot)
    world, arguments = world_of(options)
    if options.measure:
        warn("compare reports no measures; --measure only keeps a column for the model.")
    result = lpmdp.compare(
        world,
        _learners(options, world, arguments),
        repeats=options.repeats,
        rng=options.seed,
        n_jobs=options.jobs,
        **arguments,
    )

    summary = result.summary().reset_index()
    write_output(options, summary)
    if image_format is not None:
        from matplotlib.figure import Figure

        from lpmdp.tables.output import replacing

        figure = Figure((7.2, 4.0), layout="constrained")
        result.plot(figure.subplots())
        with replacing(options.plot) as file:
            figure.savefig(file, format=image_format, dpi=120)

    data = {
        "model": options.model,
        "optimum": result.optimum,
        "summary": summary,
        "failures": [failure._asdict() for failure in result.failures],
    }
    title = repr(world) if isinstance(world, lpmdp.MDP) else f"{options.model}, with no model"
    return Report(data, f"{title}\n{result!r}")


def _learners(options: Namespace, world: Any, arguments: dict[str, Any]) -> list[str]:
    if options.learners:
        return [name for names in options.learners for name in names.split(",")]
    if not isinstance(world, lpmdp.MDP):
        return _WITH_NO_MODEL
    return _KEEP_LIMITS if arguments["constraints"] else _WITH_A_MODEL


def _image_format(path: str) -> str:
    from matplotlib.backend_bases import FigureCanvasBase

    suffix = Path(path).suffix[1:].lower()
    if suffix not in FigureCanvasBase.get_supported_filetypes():
        raise ModelError(f"--plot {path} must end in .png, .svg, .pdf or the like.")
    return suffix


def reproduce_flags(command: ArgumentParser) -> None:
    add = command.add_argument
    add("name", nargs="?", metavar="NAME", help="one experiment; all by default")
    add("--folder", default="lpmdp-plots", help="for the plots; default: lpmdp-plots")
    add_seed(command)
    add_jobs(command)


def reproduce(options: Namespace) -> Report:
    result = lpmdp.reproduce(
        options.name, folder=options.folder, rng=options.seed, n_jobs=options.jobs
    )
    text = f"{result!r}\n\nlow and high are a 95% interval. The plots are in {options.folder}."
    return Report({"figures": result.to_frame(), "folder": options.folder}, text)


def _add_samples(command: ArgumentParser) -> None:
    command.add_argument("--samples", type=count, help="default: 2e6, or 1e5 with no table")
    add_seed(command)
