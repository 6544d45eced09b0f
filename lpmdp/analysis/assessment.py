"""What `assess` finds: how each policy fares over the draws, and what more data would be worth."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from numpy.typing import NDArray

from lpmdp._base import drawing
from lpmdp._base.arrays import Bools, Floats
from lpmdp._base.display import figure
from lpmdp._base.results import Result, Share, Size, along
from lpmdp.model.mdp import Sense, signed
from lpmdp.model.policy import Policy

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

RESERVED = ("recommended", "optimum")  # columns of `draws`

_MOST_LEVELS = 12  # a parameter with no more values than this may act as a category
_PIECES = (1, 2, 4, 8, 16)  # of the broken lines that are fitted to a number
_DRAWS_A_TERM = 10


class ByPeriod(tuple[Policy, ...]):
    """A policy for each period."""

    def __call__(self, state: Any, period: int = 0) -> Any:
        return self[period](state)


class Assessment(Result, kind="assessment"):
    """The result of `assess`. Totals are from `mdp.start`, in the model's sign.

    Attributes
    ----------
    confidence : float
    criterion : str
        What was added up, in words.
    horizon : int or None
    assumptions : tuple of str
        What was taken as known, and what as impossible.
    """

    plan: Annotated[tuple[Policy, ...], along("periods")]
    names: Annotated[tuple[str, ...], along("policies")]
    values: Annotated[Floats, along("policies", "draws")]
    optimum: Annotated[Floats, along("draws")]
    measures: Mapping[str, Annotated[Floats, along("policies")]]
    parameters: Mapping[str, Annotated[NDArray[Any], along("draws")]]
    agreement: Annotated[Floats, along("periods", "states")]  # the chance that the action is best
    information: Annotated[Floats, along(None, None)]  # each parameter's evppi, and its error
    allowance: Size  # by which the bad end of the recommended policy's interval is moved out
    tie: Size  # totals that are this close count as equal
    confidence: Share
    sense: Sense
    criterion: str
    horizon: int | None
    assumptions: tuple[str, ...]

    @property
    def policy(self) -> Any:
        """The `Policy` with the best mean over the draws, of the candidates that were tried.

        With a horizon it is a tuple with a policy for each period, which can also be called as
        `policy(state, period)`.
        """
        return self.plan[0] if self.horizon is None else ByPeriod(self.plan)

    @property
    def evpi(self) -> float:
        """The expected value of perfect information: what knowing the true model would save."""
        return float(self._regrets()[0].mean())

    @property
    def drivers(self) -> "pd.DataFrame":
        """Columns parameter and evppi, largest first: what knowing that one would save."""
        import pandas as pd

        worth = np.minimum(self.information[:, 0], self.evpi)
        table = pd.DataFrame({"parameter": list(self.parameters), "evppi": worth})
        return table.sort_values("evppi", ascending=False, kind="stable", ignore_index=True)

    @property
    def decisions(self) -> "pd.DataFrame":
        """Columns state, action and chance_best: that no action is better there.

        With a horizon there is a row for each period and state.
        """
        choices = np.concatenate([policy.choice for policy in self.plan])
        space = self.plan[0].space
        table = space.pair_frame(choices).assign(chance_best=self.agreement.flatten())
        if self.horizon is not None:
            table.insert(0, "period", np.repeat(np.arange(self.horizon), space.n_states))
        return table

    @property
    def draws(self) -> "pd.DataFrame":
        """A row for each plausible model: its parameters, each policy's total, and its optimum."""
        import pandas as pd

        totals = dict(zip(self.names, self.values, strict=True))
        columns = {**self.parameters, **totals, "optimum": self.optimum}
        return pd.DataFrame(columns, copy=True).rename_axis("draw")

    @property
    def errors(self) -> "pd.DataFrame":
        """The Monte Carlo standard errors, in columns figure, of, value and error.

        They come from the limited number of draws, and four times the draws halves them.
        """
        import pandas as pd

        by_draw = {"mean": self.values, "regret": self._regrets(), "chance_best": self._unbeaten()}
        rows = [
            (kind, name, row.mean(), standard_error(row))
            for kind, table in by_draw.items()
            for name, row in zip(self.names, table, strict=True)
        ]
        rows.append(("evpi", "everything", self.evpi, standard_error(self._regrets()[0])))
        for name, (worth, error) in zip(self.parameters, self.information, strict=True):
            rows.append(("evppi", name, min(worth, self.evpi), error))
        return pd.DataFrame(rows, columns=["figure", "of", "value", "error"])

    def to_frame(self) -> "pd.DataFrame":
        """A row for the recommended policy, and one for each that you named.

        `mean` is over the draws, and `low` to `high` holds the share `confidence` of them. `regret`
        is the mean shortfall from each draw's own optimum. `chance_best` is the chance that no
        other policy in the table does better. Each measure has a column with its mean total.

        A policy that was chosen on counts or a log has had the luck of them, so the recommended
        policy's interval reaches further on its bad side.

        Returns
        -------
        pandas.DataFrame
        """
        import pandas as pd

        tail = (1 - self.confidence) / 2
        low = np.quantile(self.values, tail, axis=1, method="lower")
        high = np.quantile(self.values, 1 - tail, axis=1, method="higher")
        if self.sense == "cost":
            high[0] += self.allowance
        else:
            low[0] -= self.allowance
        columns = {
            "policy": list(self.names),
            "mean": self.values.mean(axis=1),
            "low": low,
            "high": high,
            "regret": self._regrets().mean(axis=1),
            "chance_best": self._unbeaten().mean(axis=1),
        }
        for name, totals in self.measures.items():
            columns[f"total_{name}" if name in columns else name] = totals
        return pd.DataFrame(columns, copy=True)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Each policy's mean and interval, with its chance of being best.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional

        Returns
        -------
        matplotlib.axes.Axes
        """
        table = self.to_frame()
        ax = drawing.intervals(table["policy"], table["mean"], table["low"], table["high"], ax)
        is_sure = len(self.optimum) == 1
        span = "" if is_sure else f": mean and {100 * self.confidence:g}% interval"
        ax.set_xlabel(f"{self.criterion}{span}")
        if not is_sure and len(table) > 1:
            beside = ax.secondary_yaxis("right")
            beside.set_yticks(range(len(table)), [f"{one:.0%}" for one in table["chance_best"]])
            beside.set_ylabel("chance best")
        return ax

    def _regrets(self) -> Floats:
        with np.errstate(invalid="ignore"):  # where the optimum is infinite, so is every policy
            return np.fmax(signed(self, self.values - self.optimum), 0.0)

    def _unbeaten(self) -> Bools:
        costs = signed(self, self.values)
        return np.asarray(costs <= costs.min(axis=0) + self.tie)

    def _facts(self) -> dict[str, Any]:
        if len(self.optimum) == 1:
            return {"criterion": self.criterion}
        evpi = f"{figure(self.evpi, 3)} ± {figure(standard_error(self._regrets()[0]), 2)}"
        return {"criterion": self.criterion, "draws": len(self.optimum), "evpi": evpi}

    def _note(self) -> str:
        return " ".join(self.assumptions)

    def __repr__(self) -> str:
        table = self.to_frame().to_string(index=False, float_format=lambda x: figure(x, 4))
        return "\n".join([super().__repr__(), table, *self.assumptions])


def discounting(discount: float) -> str:
    """What a discount means, in a sentence."""
    if discount == 1:
        return "Later periods count as much as the present one."
    return f"Each period counts {100 * discount:.6g}% as much as the one before it."


def standard_error(by_draw: NDArray[Any]) -> float:
    if not np.isfinite(by_draw).all():
        return np.inf
    return float(by_draw.std() / np.sqrt(max(len(by_draw) - 1, 1)))


def partial_information(parameter: NDArray[Any], costs: Floats, chosen: int) -> tuple[float, float]:
    """What knowing one parameter would save, and the standard error of that.

    `costs` has a row for each policy and a column for each draw. A regression on the parameter
    gives what each policy is expected to save over the chosen one, if only that were known (Strong,
    Oakley and Brennan, 2014). Savings are free of whatever moves all the policies alike.
    """
    finite = np.asarray(np.isfinite(costs).all(axis=1))
    if not finite[chosen]:
        return np.nan, np.nan
    savings = costs[chosen] - costs[finite]
    expected = _regressed(parameter, savings)
    switch = (expected.argmax(axis=0), np.arange(len(parameter)))
    return max(float(expected[switch].mean()), 0.0), standard_error(savings[switch])


def _regressed(x: NDArray[Any], rows: Floats) -> Floats:
    """Each row's mean given x, from whichever of a few ever finer fits has the best BIC."""
    n = len(x)
    levels, codes = np.unique(x, return_inverse=True)
    bases = [np.ones((n, 1))]
    if 2 * len(levels) <= n and (len(levels) <= _MOST_LEVELS or x.dtype.kind == "U"):
        bases.append(np.eye(len(levels))[codes])
    if x.dtype.kind in "iuf" and len(levels) > 2:
        for pieces in (one for one in _PIECES if one == 1 or one * _DRAWS_A_TERM <= n):
            knots = np.unique(np.quantile(x, np.linspace(0, 1, pieces + 1)))
            bases.append(np.transpose([np.interp(x, knots, hat) for hat in np.eye(len(knots))]))
    fits = np.array([(basis @ np.linalg.lstsq(basis, rows.T)[0]).T for basis in bases])
    # BIC is n·ln(squares) + terms·ln(n). This is in the same order, and takes squares of 0.
    penalties = np.array([n ** (basis.shape[1] / n) for basis in bases])
    scores = ((fits - rows) ** 2).sum(axis=2) * penalties[:, None]
    return np.asarray(fits[scores.argmin(axis=0), np.arange(len(rows))])
