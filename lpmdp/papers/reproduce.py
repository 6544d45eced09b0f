"""Run the papers' experiments, and set the results beside theirs."""

import os
import zlib
from dataclasses import replace
from functools import partial
from pathlib import Path

from lpmdp._base.arrays import Rng
from lpmdp._base.errors import check_choice
from lpmdp._base.parallel import entropy_of, run_jobs, spawned
from lpmdp.papers import bound_experiments, markov_experiments, rate_experiments, tail_experiments
from lpmdp.papers.findings import FIGURE_SIZE, Finding, Reproduction, Trial

PLANS = {
    plan.experiment.name: plan
    for module in (rate_experiments, tail_experiments, markov_experiments, bound_experiments)
    for plan in module.PLANS
}


def reproduce(
    name: str | None = None,
    *,
    folder: str | os.PathLike[str] | None = None,
    rng: Rng = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Reproduction:
    """Run one of the papers' experiments, or all of them.

    Parameters
    ----------
    name : str, optional
        The experiment. The manual's page on the experiments lists their names and set-ups.
    folder : path, optional
        Where to write a plot of each experiment.
    rng : int or Generator, optional
        The seed. An experiment gives the same result alone as among the others.
    n_jobs, progress
        As in `compare`.

    Returns
    -------
    Reproduction

    Raises
    ------
    ModelError
        If there is no experiment of that name. The message lists those that there are.

    Examples
    --------
    >>> lpmdp.reproduce("bound").to_frame()["measured"].round(4).tolist()
    [0.0, 0.5173, 0.9417, 0.9992]
    """
    if name is not None:
        check_choice("The experiment", name, tuple(PLANS))
    if folder is not None:
        Path(folder).mkdir(parents=True, exist_ok=True)  # fail before the work, not after it
    names = list(PLANS) if name is None else [name]
    entropy = entropy_of(rng)
    trials = [(one, number) for one in names for number in range(len(PLANS[one].trials))]
    jobs = [partial(_run_trial, one, number, entropy) for one, number in trials]

    findings: dict[str, tuple[Finding, ...]] = dict.fromkeys(names, ())
    for (one, _), found in zip(trials, run_jobs(jobs, n_jobs, progress), strict=True):
        findings[one] += tuple(found)
    experiments = [replace(PLANS[one].experiment, findings=findings[one]) for one in names]
    result = Reproduction(experiments=tuple(experiments))
    if folder is not None:
        _write_plots(result, Path(folder))
    return result


def _run_trial(name: str, number: int, entropy: list[int]) -> list[Finding]:
    # The seed comes from the name, so it does not depend on what else is run.
    rng = spawned(entropy, zlib.crc32(f"{name} {number}".encode()))
    trial: Trial = PLANS[name].trials[number]
    return trial(rng)


def _write_plots(result: Reproduction, folder: Path) -> None:
    from matplotlib.figure import Figure

    for experiment in result.experiments:
        figure = Figure(FIGURE_SIZE, layout="constrained")
        result.plot(experiment.name, ax=figure.subplots())
        figure.savefig(folder / f"{experiment.name}.png", dpi=120)
