"""The curve of the best objective against a second quantity."""

import heapq
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from copy import copy
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import numpy as np

from lpmdp._base import drawing
from lpmdp._base.arrays import Floats, Ints, typical_size
from lpmdp._base.display import figure, progress_bar
from lpmdp._base.errors import ModelError, as_count, warn
from lpmdp._base.results import ErrorBound, Result, along
from lpmdp._base.threads import thread_count
from lpmdp._base.tolerances import NEGLIGIBLE, rounding_error
from lpmdp.exact.average import Average
from lpmdp.exact.criterion import Criterion, Discounted
from lpmdp.exact.optimise import NoOptimum
from lpmdp.model.constraint import Constraint, Usage, usage_array
from lpmdp.model.graph import Graph, ending_dynamics
from lpmdp.model.mdp import MDP, Sense, check_model, known_costs, signed
from lpmdp.model.policy import Policy, policy_of

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

# By default the corners times the states stay under this, which bounds both time and memory.
_WORK = 1_000_000
_FEWEST_CORNERS = 100
_MOST_MARKERS = 60
_MOST_THREADS = 2  # each holds the factors of a chain


class ParetoCurve(Result, kind="pareto curve"):
    """The answer of `pareto`: the corners of a piecewise linear curve, in order of usage.

    Between two corners the best policy mixes theirs, so `np.interp(limit, curve.usage,
    curve.objective)` is the optimum under any limit. `len` counts the corners.

    Attributes
    ----------
    usage, objective : ndarray
        Each corner's expected usage and objective, from `mdp.start`.
    policies : tuple of Policy
        A deterministic policy for each corner.
    name : str
        The measure's name, or "usage".
    sense : {"cost", "reward"}
        What the objective is.
    average : bool
        Whether the figures are long-run averages per step.
    error_bound : float
        At no usage is the true optimum better than this curve by more.
    converged : bool
        False if `max_corners` left corners out.
    """

    usage: Annotated[Floats, along("corners")]
    objective: Annotated[Floats, along("corners")]
    policies: Annotated[tuple[Policy, ...], along("corners")]
    name: str
    sense: Sense
    average: bool
    error_bound: ErrorBound
    converged: bool

    def __len__(self) -> int:
        return len(self.usage)

    def to_frame(self) -> "pd.DataFrame":
        """A row for each corner: usage, objective, and the `slope` from there to the next corner.

        The slope is the change in the objective for each further unit of usage, which is the shadow
        price of a limit between the two corners.
        """
        import pandas as pd

        slopes = np.append(np.diff(self.objective) / np.diff(self.usage), np.nan)
        columns = {"usage": self.usage, "objective": self.objective, "slope": slopes}
        return pd.DataFrame(columns).rename_axis("corner")

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the curve on `ax`, or on a new figure, and return the axes."""
        ax = drawing.axes(ax)
        style = "o-" if len(self) <= _MOST_MARKERS else "-"
        ax.plot(self.usage, self.objective, style, color=drawing.colour(0), markersize=5)
        unit = " per step" if self.average else ""
        ax.set_xlabel(drawing.literal(self.name, 60) + unit)
        ax.set_ylabel(f"best expected {self.sense}{unit}")
        ax.grid(alpha=0.25)
        if not self.converged:
            within = figure(self.error_bound, 2)
            ax.set_title(f"{len(self):,} corners, within {within} of the whole curve")
        return ax

    def _facts(self) -> dict[str, Any]:
        span = f"{self.name} from {figure(self.usage[0])} to {figure(self.usage[-1])}"
        return {"corners": len(self), "usage": span, **super()._facts()}


def pareto(
    mdp: MDP,
    usage: Usage,
    *,
    maximise: bool = False,
    average: bool = False,
    max_corners: int | None = None,
    progress: bool | None = None,
) -> ParetoCurve:
    """The best objective for every limit on a usage, with the policy at each corner.

    The curve runs from the least usage that any policy attains to that of the unconstrained
    optimum. Each corner is optimal for the costs c + λu at some price λ. Given two corners, the
    price at which they tie either finds a new corner between them or proves that there is none, so
    a curve takes about two solves a corner.

    Parameters
    ----------
    mdp : MDP
    usage : str, function, array or mapping
        The name of one of `mdp.measures`, or any other usage that `Constraint` takes.
    maximise : bool
        Whether more of the usage is better, as with output or years of life. The limits are then
        lower ones, and the curve runs from the unconstrained optimum to the most usage.
    average : bool
        Count both as long-run averages per step, as `solve_average` does, and not as totals.
    max_corners : int, optional
        The most corners to keep. The widest gaps are filled first, and `error_bound` says what was
        left out. By default it is a million over the number of states, and at least 100.
    progress : bool, optional
        Whether to show a bar. By default a slow run shows one in a terminal or a notebook.

    Returns
    -------
    ParetoCurve

    Raises
    ------
    ModelError
        If the costs are unknown or the usage cannot be read. At discount 1, also if a loop improves
        the objective or the usage for ever.

    Examples
    --------
    >>> machine = lpmdp.envs.maintenance()
    >>> curve = lpmdp.pareto(machine, lambda state, action: state >= 5)  # time spent broken down
    >>> curve.to_frame().round(3)
            usage  objective  slope
    corner
    0       0.492     16.377 -9.791
    1       1.007     11.331 -1.121
    2       1.662     10.597    NaN
    """
    check_model(mdp)
    costs = known_costs(mdp, "pareto")
    if isinstance(usage, Constraint):
        raise ModelError("pareto tries every limit, so it takes no Constraint; pass its usage.")
    amounts = usage_array(mdp, usage)
    if max_corners is None:
        max_corners = max(_FEWEST_CORNERS, _WORK // len(mdp.start))
    most = as_count("max_corners", max_corners, least=2)
    name = usage if isinstance(usage, str) else "usage"

    # Inside, less is better on both axes.
    sign = -1.0 if maximise else 1.0
    criterion = Average(mdp) if average else Discounted(mdp)
    amounts = sign * amounts
    if mdp.discount == 1 and not average:
        # A dead end that used nothing would pass for an ending when only the usage counts.
        safe = Graph(ending_dynamics(mdp)).safe_pairs()
        amounts = np.where(safe, amounts, typical_size(amounts))
    pool = ThreadPoolExecutor(min(thread_count(), _MOST_THREADS))
    tracer = _Tracer(criterion, costs, amounts, name, pool)
    with progress_bar(most, "corners", progress) as bar:
        try:
            converged = tracer.trace(most, bar.update)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        bar.total = bar.n
    corners = _corners(tracer.points)
    if maximise:
        corners.reverse()
    curve = ParetoCurve(
        usage=np.array([sign * corner.usage + 0.0 for corner in corners]),
        objective=signed(mdp, np.array([corner.cost for corner in corners])),
        policies=tuple(policy_of(mdp, corner.choice) for corner in corners),
        name=name,
        sense=mdp.sense,
        average=bool(average),
        error_bound=tracer.error_bound,
        converged=converged,
    )
    if not converged:
        warn(
            f"pareto stopped at {most:,} corners, and the whole curve is within "
            f"{figure(curve.error_bound, 3)} of them. Raise max_corners for more."
        )
    return curve


class _Point(NamedTuple):
    """A policy that is best when a unit of usage costs `price`."""

    usage: float
    cost: float
    usage_noise: float  # how far rounding may have moved each of the two
    cost_noise: float
    price: float
    slack: float  # by how much another policy might beat it at that price
    choice: Ints
    costs: Floats | None  # its totals from each state, if they came cheap
    usages: Floats | None

    def priced(self, price: float) -> float:
        return self.cost + price * self.usage


class _Segment(NamedTuple):
    """Two points that may have corners between them. A heap gives the deepest segment first."""

    minus_depth: float
    number: int  # breaks ties, so that points are never compared
    left: _Point
    right: _Point


class _Tracer:
    """Finds the corners by splitting segments, and keeps a bound on what it has not found."""

    def __init__(
        self,
        criterion: Criterion,
        costs: Floats,
        amounts: Floats,
        name: str,
        pool: ThreadPoolExecutor,
    ):
        self._criterion = criterion
        self._costs = costs
        self._amounts = amounts
        self._name = name
        self._pool = pool
        self._ahead: dict[int, Future[_Point]] = {}  # by the segment's number
        self._segments: list[_Segment] = []
        self._made = 0
        self.points: list[_Point] = []
        self.error_bound = 0.0

    def trace(self, most: int, report: Callable[[int], object]) -> bool:
        """Find up to `most` corners, and return whether that is all of them."""
        cheapest = self._best_at(self._criterion, 0.0)
        leanest = self._best_at(self._criterion, np.inf)
        self.points = [leanest, cheapest]
        self.error_bound = cheapest.slack
        self._queue(leanest, cheapest)
        report(2)
        while self._segments:
            self._work_ahead()
            minus_depth, number, left, right = heapq.heappop(self._segments)
            price = _tying_price(left, right)
            ahead = self._ahead.pop(number, None)
            found = ahead.result() if ahead else self._split(self._criterion, left, right)
            if not _is_below(found, left, right):
                missed = left.priced(price) - found.priced(price) + found.slack
                self.error_bound = max(self.error_bound, missed)
                continue
            if len(self.points) >= most and len(_corners([*self.points, found])) > most:
                self.error_bound = max(self.error_bound, -minus_depth)
                return False
            self.points.append(found)
            self._queue(left, found)
            self._queue(found, right)
            report(1)
        return True

    def _work_ahead(self) -> None:
        """Start on the deepest segments in threads, if that pays. The order of use is the same."""
        if not self._criterion.is_dear:
            return
        for _, number, left, right in heapq.nsmallest(2 * _MOST_THREADS, self._segments):
            # A search that starts from the ends' values has no need of the one before it.
            if number not in self._ahead and left.costs is not None and right.costs is not None:
                own = copy(self._criterion)
                self._ahead[number] = self._pool.submit(self._split, own, left, right)

    def _split(self, criterion: Criterion, left: _Point, right: _Point) -> _Point:
        price = _tying_price(left, right)
        return self._best_at(criterion, price, _values_between(left, right, price))

    def _best_at(self, criterion: Criterion, price: float, near: Floats | None = None) -> _Point:
        """The best policy at a price. At an infinite one, only the usage counts."""
        priced = self._amounts if np.isinf(price) else self._costs + price * self._amounts
        # Each solve starts from the last one's values, which helps only if they are of like size.
        unit = typical_size(priced)
        try:
            choice, lower = criterion.best(
                priced / unit, 0.0, None if near is None else near / unit
            )
        except NoOptimum:
            if price == 0:
                raise
            raise ModelError(
                f"With discount 1, a loop improves {self._name} for ever, so the curve has no "
                f"end. Use a discount below 1."
            ) from None
        visits = criterion.occupancy(criterion.dynamics.indicator(choice))
        # A free loop that ends an episode is visited for ever, and adds nothing.
        visits = np.where((self._costs != 0) | (self._amounts != 0), visits, 0.0)
        if not np.isfinite(visits).all():
            raise ModelError(
                f"With discount 1, the best policy for {self._name} can go on for ever, so its "
                f"totals are not finite. Use a discount below 1."
            )

        def total(amounts: Floats) -> float:
            return float((amounts * visits).sum())  # BLAS's threads would compete with ours

        precision = NEGLIGIBLE + rounding_error(1.0, terms=visits.sum())
        return _Point(
            usage=total(self._amounts),
            cost=total(self._costs),
            usage_noise=precision * total(np.abs(self._amounts)),
            cost_noise=precision * total(np.abs(self._costs)),
            price=price,
            slack=0.0 if np.isinf(price) else max(total(priced) - unit * lower, 0.0),
            choice=choice,
            costs=criterion.latest_values(self._costs),
            usages=criterion.latest_values(self._amounts),
        )

    def _queue(self, left: _Point, right: _Point) -> None:
        """Note a segment, with the depth of the triangle that the curve must stay in.

        The curve lies below the segment, and above the line through each end whose slope is that
        end's price.
        """
        if not (_uses_less(left, right) and _costs_less(right, left)):
            return
        price = _tying_price(left, right)
        flatter = max(price - right.price, 0.0)
        steeper = max(left.price - price, 0.0)
        depth = (right.usage - left.usage) * flatter
        if 0 < steeper < np.inf:
            depth *= steeper / (steeper + flatter)
        depth += max(left.slack, right.slack)
        self._made += 1
        heapq.heappush(self._segments, _Segment(-depth, self._made, left, right))


def _values_between(left: _Point, right: _Point, price: float) -> Floats | None:
    """A guess at the optimal values at a price between two points' prices.

    Each point gives the values at its own price, and its usages are their slope there. So a cubic
    through both is very near.
    """
    if left.costs is None or left.usages is None or right.costs is None or right.usages is None:
        return None
    width = left.price - right.price
    if not 0 < width < np.inf:
        return np.minimum(left.costs + price * left.usages, right.costs + price * right.usages)
    t = (price - right.price) / width
    at_right = right.costs + right.price * right.usages
    at_left = left.costs + left.price * left.usages
    from_right = (1 + 2 * t) * at_right + t * width * right.usages
    from_left = (3 - 2 * t) * at_left - (1 - t) * width * left.usages
    return np.asarray((1 - t) ** 2 * from_right + t**2 * from_left)


def _uses_less(one: _Point, other: _Point) -> bool:
    return one.usage + one.usage_noise < other.usage - other.usage_noise


def _costs_less(one: _Point, other: _Point) -> bool:
    return one.cost + one.cost_noise < other.cost - other.cost_noise


def _tying_price(left: _Point, right: _Point) -> float:
    return (left.cost - right.cost) / (right.usage - left.usage)


def _is_below(middle: _Point, left: _Point, right: _Point) -> bool:
    """Whether a point is under the line through two others, by more than rounding explains."""
    price = _tying_price(left, right)
    noise = max(point.cost_noise + price * point.usage_noise for point in (left, middle, right))
    return middle.priced(price) < left.priced(price) - noise


def _corners(points: list[_Point]) -> list[_Point]:
    """The points that no other point, and no mix of two, is as good as. Ties leave such extras."""
    hull: list[_Point] = []
    for point in sorted(points, key=lambda point: (point.usage, point.cost)):
        if hull and not _costs_less(point, hull[-1]):
            continue
        while hull and not _uses_less(hull[-1], point):
            hull.pop()
        while len(hull) >= 2 and not _is_below(hull[-1], hull[-2], point):
            hull.pop()
        hull.append(point)
    return hull
