"""`lpmdp improve`: a recommendation from a log of steps."""

from __future__ import annotations

from argparse import ArgumentParser, BooleanOptionalAction, Namespace

import lpmdp
from lpmdp.cli.flags import add_seed
from lpmdp.cli.inputs import add_dayfirst, add_reading, reading_of
from lpmdp.cli.report import Report, add_output, check_outputs, printed, write_output

_FACTS = ("sense", "estimate", "interval", "current", "current_interval", "confidence", "changed")
_WORDS = ("verdict", "assumptions")


def improve_flags(command: ArgumentParser) -> None:
    add = command.add_argument
    add("log", metavar="LOG", help="a CSV file or a workbook, with a row for each step")
    add("--discount", type=float, required=True, help="from 0 to 1")
    add("--confidence", type=float, default=0.95, help="default: 0.95")
    add_seed(command)
    add_output(command, "the recommended changes", page=True)
    reading = add_reading(command)
    add_dayfirst(reading)
    add = reading.add_argument
    add("--sort", action="store_true", help="put the rows in order of episode and step")
    add("--skip-missing", action="store_true", help="cut episodes where a step or value is missing")
    for flag, default, purpose in (
        ("--cut-short", None, "whether episodes stop only because the record does"),
        ("--ordered", True, "--no-ordered says that the rows are separate steps"),
        ("--resets", None, "whether the log shows a vector environment's resets as steps"),
    ):
        add(flag, action=BooleanOptionalAction, default=default, help=purpose)


def improve(options: Namespace) -> Report:
    check_outputs(options)
    steps = lpmdp.read_experience(
        options.log,
        sort=options.sort,
        cut_short=options.cut_short,
        skip_missing=options.skip_missing,
        ordered=options.ordered,
        dayfirst=options.dayfirst,
        resets=options.resets,
        sheet=options.sheet,
        **reading_of(options, options.column),
    )
    advice = lpmdp.improve(
        steps, discount=options.discount, confidence=options.confidence, rng=options.seed
    )
    changes = advice.to_frame()
    write_output(options, changes, advice)

    data = {"log": options.log, "discount": options.discount, "steps": len(steps)}
    data |= {name: getattr(advice, name) for name in _FACTS + _WORDS}
    data |= {"changes": changes, "policy": advice.policy.to_frame()}
    text = f"{steps!r}\n{advice!r}"
    return Report(data, f"{text}\n\n{printed(changes)}" if len(changes) else text)
