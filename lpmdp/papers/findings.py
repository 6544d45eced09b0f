"""What an experiment finds, and how its figures are worked out."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lpmdp import sa
from lpmdp._base import drawing
from lpmdp._base.arrays import Floats
from lpmdp._base.errors import ModelError, check_choice
from lpmdp._base.results import Result, along

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


FIGURE_SIZE = (7.4, 4.0)
_COLUMNS = ("figure", "measured", "low", "high", "paper", "reference")


class Curve(Result, kind="curve"):
    """A line of a plot. A dashed one is a fit or a theory, and is drawn in black."""

    label: str
    x: Annotated[NDArray[Any], along("points")]
    y: Annotated[NDArray[Any], along("points")]
    dashed: bool = False


class Finding(Result, kind="finding"):
    """A measured figure with its 95% interval, beside the paper's and an independent one."""

    figure: str
    measured: float
    low: float = math.nan
    high: float = math.nan
    paper: float = math.nan
    reference: float = math.nan
    curves: tuple[Curve, ...] = ()


class Experiment(Result, kind="experiment"):
    """An experiment's findings, and how to draw them.

    `set_up` is "paper" if it follows a paper as far as the paper says, "changed" if it departs
    from one, and "ours" if the paper has the theory but no such experiment.
    """

    name: str
    title: str
    set_up: str
    xlabel: str = "step t"
    ylabel: str = "mean distance to the optimum"
    xscale: str = "log"
    yscale: str = "log"
    findings: tuple[Finding, ...] = ()


class Reproduction(Result, kind="reproduction"):
    """The result of `reproduce`: measured figures beside the published ones, and their plots.

    Attributes
    ----------
    experiments : tuple
        A record of each experiment that was run, with its `name`, `title` and `findings`.

    Examples
    --------
    >>> result = lpmdp.reproduce("bound")
    >>> result.to_frame()["set_up"].unique().tolist()
    ['ours']
    >>> result.plot().get_xlabel()
    'start n₀'
    """

    experiments: tuple[Experiment, ...]

    def to_frame(self) -> "pd.DataFrame":
        """The figures as a table.

        Returns
        -------
        DataFrame
            A row a figure. `measured` has the 95% interval from `low` to `high`. `paper` is the
            published figure, if there is one, and `reference` an exact or independent one.
            `set_up` says whether the experiment is the "paper"'s, "changed" from it, or "ours".
        """
        import pandas as pd

        rows = []
        for experiment in self.experiments:
            for finding in experiment.findings:
                figures = [getattr(finding, column) for column in _COLUMNS]
                rows.append([experiment.name, *figures, experiment.set_up])
        return pd.DataFrame(rows, columns=["experiment", *_COLUMNS, "set_up"])

    def plot(self, name: str | None = None, *, ax: "Axes | None" = None) -> "Axes":
        """Draw one experiment. Dashed lines are fits or theory.

        Parameters
        ----------
        name : str, optional
            The experiment, which need not be named if only one was run.
        ax : Axes, optional
            Where to draw; a new figure by default.

        Returns
        -------
        Axes

        Raises
        ------
        ModelError
            If `name` is not that of an experiment that was run.
        """
        experiment = self._named(name)
        ax = drawing.axes(ax, FIGURE_SIZE)
        curves = [curve for finding in experiment.findings for curve in finding.curves]
        solid_lines = 0
        for curve in curves:
            (line,) = ax.plot(curve.x, curve.y, label=curve.label or None, linewidth=1.2)
            if curve.dashed:
                line.set(color="black", linestyle="--")
            else:
                line.set(color=drawing.colour(solid_lines))
                solid_lines += 1
        mark = " (our own set-up)" if experiment.set_up == "ours" else ""
        ax.set(title=experiment.title + mark, xlabel=experiment.xlabel, ylabel=experiment.ylabel)
        ax.set(xscale=experiment.xscale, yscale=experiment.yscale)
        ax.grid(alpha=0.25)
        drawing.side_legend(ax, *ax.get_legend_handles_labels())
        return ax

    def _named(self, name: str | None) -> Experiment:
        names = [experiment.name for experiment in self.experiments]
        if name is None and len(names) > 1:
            raise ModelError(f"Name the experiment to plot: one of {', '.join(names)}.")
        name = name or names[0]
        check_choice("name", name, names)
        return self.experiments[names.index(name)]

    def __repr__(self) -> str:
        return str(self.to_frame().to_string(index=False, na_rep="", float_format="%.4g"))

    def _repr_html_(self) -> str:
        return str(self.to_frame().to_html(index=False, na_rep="", float_format="%.4g"))


Trial: TypeAlias = Callable[[np.random.Generator], list[Finding]]


class Plan(NamedTuple):
    """An experiment that has no findings yet, and the trials that make them in parallel."""

    experiment: Experiment
    trials: tuple[Trial, ...]


def plan(name: str, title: str, set_up: str, *trials: Trial, **axes: Any) -> Plan:
    return Plan(Experiment(name=name, title=title, set_up=set_up, **axes), trials)


def curve(label: str, x: ArrayLike, y: ArrayLike, *, dashed: bool = False) -> Curve:
    return Curve(label=label, x=np.array(x, float), y=np.array(y, float), dashed=dashed)


def computed(figure: str, value: float, reference: float = math.nan, *curves: Curve) -> Finding:
    """A figure that has no interval."""
    return Finding(figure=figure, measured=float(value), reference=reference, curves=curves)


def estimated(
    figure: str, estimate: tuple[float, ...], reference: float = math.nan, *curves: Curve
) -> Finding:
    """A figure from a tuple that begins with an estimate and the two ends of its interval."""
    measured, low, high = estimate[:3]
    return Finding(
        figure=figure, measured=measured, low=low, high=high, reference=reference, curves=curves
    )


def mean_of(figure: str, values: Any, reference: float = math.nan, *curves: Curve) -> Finding:
    """The mean over the runs, with Student's interval."""
    from scipy.stats import sem, t

    mean = float(np.mean(values))
    margin = float(t.ppf(0.975, len(values) - 1) * sem(values))
    return estimated(figure, (mean, mean - margin, mean + margin), reference, *curves)


def slope(
    label: str,
    times: Any,
    errors: Floats,
    window: tuple[float, float],
    *,
    paper: float = math.nan,
    reference: float,
    linear: bool = False,
) -> Finding:
    """The rate at which the mean error falls, with its curve and the fitted line."""
    rate = sa.fit_rate(times, errors, window=window, linear=linear)
    means = errors.mean(axis=1)
    shown = (times > 0) & (means > 0)
    places = np.array(window) if linear else np.log(window)
    fitted = np.exp(rate.intercept + rate.slope * places)
    return Finding(
        figure=f"{label}, slope",
        measured=rate.slope,
        low=rate.low,
        high=rate.high,
        paper=paper,
        reference=reference,
        curves=(
            curve(f"{label}: {rate.slope:.3g}", times[shown], means[shown]),
            curve("", window, fitted, dashed=True),
        ),
    )
