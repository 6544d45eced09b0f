"""`lpmdp compare`: several learners on the same budget."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import lpmdp
from lpmdp._base.errors import ModelError, warn
from lpmdp.cli.inputs import world_of
from lpmdp.cli.report import Report, check_outputs, write_output
from lpmdp.model.mdp import MDP
from lpmdp.tables.output import replacing

_KEEP_LIMITS = ["focused-psgd", "psgd", "plug-in", "two-timescale"]
_WITH_A_MODEL = [*_KEEP_LIMITS, "q-learning"]
_WITH_NO_MODEL = ["model-based", "q-learning", "sarsa"]


def run(options: Namespace) -> Report:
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
    heading = repr(world) if isinstance(world, MDP) else f"{options.model}, with no model"
    return Report(data, f"{heading}\n{result!r}")


def _learners(options: Namespace, world: Any, arguments: dict[str, Any]) -> list[str]:
    if options.learners:
        return [name for names in options.learners for name in names.split(",")]
    if not isinstance(world, MDP):
        return _WITH_NO_MODEL
    return _KEEP_LIMITS if arguments["constraints"] else _WITH_A_MODEL


def _image_format(path: str) -> str:
    from matplotlib.backend_bases import FigureCanvasBase

    suffix = Path(path).suffix[1:].lower()
    if suffix not in FigureCanvasBase.get_supported_filetypes():
        raise ModelError(f"--plot {path} must end in .png, .svg, .pdf or the like.")
    return suffix
