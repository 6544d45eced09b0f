"""`lpmdp ask` and `lpmdp tell`: a study, through sheets that someone fills in."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import lpmdp
from lpmdp._base.errors import ModelError
from lpmdp.cli.flags import add_seed, count, is_given
from lpmdp.cli.inputs import (
    add_features,
    add_log_reading,
    add_model,
    add_reading,
    constraints_of,
    model_of,
    observations_of,
    reading_of,
)
from lpmdp.cli.report import Report, add_output, check_outputs, fact_lines, policy_report, printed

if TYPE_CHECKING:
    import pandas as pd

_FOR_A_NEW_STUDY = (
    *("model", "discount", "start", "terminal", "worth", "sense", "counted", "at_most"),
    *("at_least", "learner", "log", "feature", "seed"),
)


def ask_flags(command: ArgumentParser) -> None:
    add = command.add_argument
    add("study", metavar="STUDY", help="the study's file; give MODEL too to begin a new one")
    which = command.add_mutually_exclusive_group(required=True)
    which.add_argument("--trials", type=count, metavar="N", help="how many new trials")
    which.add_argument("--pending", action="store_true", help="those that are pending, again")
    add("--output", required=True, metavar="FILE", help="the sheet to fill in: .csv or .xlsx")
    add_model(command, optional=True)
    add("--learner", help="focused-psgd (the default), psgd, plug-in or adaptive")
    add("--log", metavar="FILE", help="earlier costs to build on")
    add_log_reading(command)
    add_features(command)
    add_seed(command)


def ask(options: Namespace) -> Report:
    from lpmdp.tables.output import write_table

    if Path(options.output).expanduser().is_file():
        raise ModelError(
            f"{options.output} exists, and may hold values that were never told. Choose another "
            f"name for the sheet, or remove it."
        )
    check_outputs(options)
    study = _opened(options) if Path(options.study).expanduser().exists() else _begun(options)
    trials = study.pending if options.pending else study.ask(options.trials)
    facts = {"trials": len(trials), "pending": len(study.pending)}
    if trials.empty:
        reason = "The learner wants no more trials." if options.trials else "There are no trials."
        return Report(facts | {"sheet": None}, f"{reason} No sheet was written.")
    try:
        write_table(trials.assign(**{study.mdp.sense: np.nan}), options.output)
    except (ModelError, OSError) as error:
        raise ModelError(
            f"{error} The trials are pending; --pending writes their sheet again."
        ) from error
    next_step = f"Fill in the {study.mdp.sense}s in {options.output}, and give it to lpmdp tell."
    return Report(facts | {"sheet": options.output}, "\n".join([*fact_lines(facts), next_step]))


def _opened(options: Namespace) -> lpmdp.Study:
    study = lpmdp.Study.open(options.study)
    for name in _FOR_A_NEW_STUDY:
        if is_given(getattr(options, name)):
            flag = "MODEL" if name == "model" else f"--{name.replace('_', '-')}"
            raise ModelError(
                f"{options.study} has begun, and keeps its own model and options. Leave out "
                f"{flag}, or choose another name for a new study."
            )
    return study


def _begun(options: Namespace) -> lpmdp.Study:
    if options.model is None:
        raise ModelError(f"There is no study {options.study}. To begin one, give MODEL after it.")
    mdp = model_of(options)
    return lpmdp.Study(
        mdp,
        options.learner,
        path=options.study,
        observations=None if options.log is None else observations_of(options, mdp),
        features=options.feature or None,
        constraints=constraints_of(options),
        rng=options.seed,
    )


def tell_flags(command: ArgumentParser) -> None:
    add = command.add_argument
    add("study", metavar="STUDY", help="the study's file")
    add("answers", nargs="?", metavar="SHEET", help="as filled in; with none, nothing is told")
    add("--cancel", nargs="+", type=count, default=[], metavar="TRIAL", help="stop waiting for it")
    add_output(command, "the policy", page=True)
    add_reading(command)


def tell(options: Namespace) -> Report:
    check_outputs(options)
    study = lpmdp.Study.open(options.study)
    held = int(study.observations.count.sum())
    before = None
    with suppress(ModelError):  # the new samples may be just what a policy was lacking
        before = study.policy if held else None
    _tell_and_cancel(options, study)

    samples = int(study.observations.count.sum())
    learned = study.result()
    pending = study.pending
    changes = _changes(learned.policy if before is None else before, learned.policy)
    facts: dict[str, Any] = {"new_samples": samples - held, "samples": samples}
    if learned.guessed:
        facts["unseen_pairs"] = learned.guessed
    if learned.certificate is not None:
        facts["regret_bound"] = learned.certificate.regret_bound
    options.model = options.study
    report = policy_report(options, study.mdp, facts, learned.to_frame(), result=learned)

    lines = [report.text, ""]
    if learned.certificate is not None:
        lines.append(repr(learned.certificate))
    if learned.change:
        lines.append(learned.change)
    if before is not None:
        lines += _listed(changes, "The policy changed in these states:", "No action changed.")
    lines += _listed(pending, f"Pending trials ({len(pending):,}):", "No trials are pending.")
    more = {"change": learned.change, "changes": changes, "pending": pending}
    return Report(report.data | more, "\n".join(lines))


def _tell_and_cancel(options: Namespace, study: lpmdp.Study) -> None:
    """Either both are done or neither. A trial that has a value in the sheet is not cancelled."""
    pending = set(study.pending["trial"])
    # The others are cancelled already, or else refused, so this changes nothing.
    study.cancel([trial for trial in options.cancel if trial not in pending])
    if options.answers is not None:
        study.tell(options.answers, sheet=options.sheet, **reading_of(options, options.column))
    study.cancel(set(study.pending["trial"]).intersection(options.cancel))


def _changes(before: lpmdp.Policy, now: lpmdp.Policy) -> pd.DataFrame:
    """The states whose likeliest action is another than it was."""
    changed = before.choice != now.choice
    table = now.space.pair_frame(now.choice[changed])
    return table.assign(was=now.space.pair_frame(before.choice[changed])["action"])


def _listed(table: pd.DataFrame, heading: str, otherwise: str) -> list[str]:
    return [otherwise] if table.empty else [heading, printed(table)]
