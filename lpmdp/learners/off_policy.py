"""Off-policy evaluation with linear features: TD(0), TDC and GTD2."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from numpy.typing import ArrayLike

from lpmdp._base.arrays import Floats, Ints, Rng, first
from lpmdp._base.errors import ModelError, as_count, as_finite, as_generator, check_choice, warn
from lpmdp._base.jit import kernel
from lpmdp._base.results import Result, along
from lpmdp.data.samplers import Sampler
from lpmdp.data.source import Ledger
from lpmdp.exact.chain import Chain
from lpmdp.learners.learn import source_of
from lpmdp.learners.trajectory import Steps, steps_of
from lpmdp.model.inputs import is_frame, places_of
from lpmdp.model.mdp import MDP, known_costs, signed
from lpmdp.model.outcomes import ENDS
from lpmdp.model.policy import PolicyLike, as_policy
from lpmdp.sa.loop import Record, record_times
from lpmdp.sa.markov import DIVERGED_AT
from lpmdp.sa.schedules import PowerSteps, Schedule, check_schedule, step_sizes

if TYPE_CHECKING:
    import pandas as pd

METHODS = ("td", "tdc", "gtd2")
_TD, _TDC, _GTD2 = range(3)


class OffPolicyResult(Result, kind="off-policy result"):
    """The answer of `evaluate_off_policy`.

    Attributes
    ----------
    weights, values : ndarray
        θ, and the value φ(s)ᵀθ of each of `mdp.states`. NaN if the run diverged.
    times, path : ndarray
        `path[i]` is θ after `times[i]` steps.
    errors : ndarray or None
        The root-mean-square projected Bellman error along the path, if the model has costs.
    diverged : bool
    """

    weights: Annotated[Floats, along("features")]
    values: Annotated[Floats, along(None)]
    times: Annotated[Ints, along("times")]
    path: Annotated[Floats, along("times", "features")]
    errors: Annotated[Floats, along("times")] | None
    diverged: bool

    def to_frame(self) -> "pd.DataFrame":
        """A row for each recorded time: steps, the error if it is known, and each weight.

        Returns
        -------
        pandas.DataFrame
        """
        import pandas as pd

        errors = {} if self.errors is None else {"error": self.errors}
        weights = {f"weight {number}": path for number, path in enumerate(self.path.T)}
        return pd.DataFrame({"steps": self.times, **errors, **weights})

    def _facts(self) -> dict[str, Any]:
        error = {} if self.errors is None else {"error": self.errors[-1]}
        return {"steps": self.times[-1], **error, "diverged": self.diverged}


@kernel
def gradient_td_updates(
    method: int,
    features: Floats,
    discount: float,
    states: Ints,
    steps: Steps,
    ratios: Floats,
    slow: Floats,
    fast: Floats,
    theta: Floats,
    helper: Floats,
) -> None:
    for t in range(len(states)):
        ends = steps.next_states[t] == ENDS
        here = features[states[t]]
        there = features[states[t] if ends else steps.next_states[t]]
        ahead = 0.0 if ends else discount
        rho = ratios[steps.pairs[t]]
        delta = steps.costs[t]
        guess = 0.0
        for i in range(len(theta)):
            delta += (ahead * there[i] - here[i]) * theta[i]
            guess += here[i] * helper[i]
        # The three rules differ only in what multiplies φ and φ′.
        pull = guess if method == _GTD2 else delta
        correction = 0.0 if method == _TD else ahead * guess
        for i in range(len(theta)):
            theta[i] += slow[t] * rho * (pull * here[i] - correction * there[i])
            if method != _TD:
                helper[i] += fast[t] * (rho * delta - guess) * here[i]


def evaluate_off_policy(
    mdp: MDP,
    target: PolicyLike,
    behaviour: PolicyLike | None = None,
    *,
    features: ArrayLike | Callable[[Any], ArrayLike],
    samples: int,
    method: str = "tdc",
    slow_step: Schedule | None = None,
    fast_step: Schedule | None = None,
    initial_weights: ArrayLike | None = None,
    sampler: Sampler | None = None,
    env: Any = None,
    record: Record = 100,
    rng: Rng = None,
) -> OffPolicyResult:
    """Fit the values of `target` as φ(s)ᵀθ, from one trajectory of `behaviour`.

    With the TD error δ, the ratio ρ of the two policies' probabilities, and steps α and b:

    - "td": θ += αρδφ. It can diverge off-policy.
    - "tdc": θ += αρ(δφ - βφ′ φᵀw).
    - "gtd2": θ += αρ(φ - βφ′) φᵀw.

    The last two also have w += b(ρδ - φᵀw)φ. Episodes begin at `mdp.start`.

    Parameters
    ----------
    behaviour : policy
        Uniform by default. It must take every action that `target` takes.
    features : array, DataFrame or function
        A row for each of `mdp.states`, by label in a frame, or `features(state)`.
    slow_step, fast_step : schedule or float
        α and b, by step. By default they scale themselves to the features and the ratios.
    sampler, env, rng
        As in `learn`.

    Returns
    -------
    OffPolicyResult

    Raises
    ------
    ModelError
        If the target takes an action that the behaviour never does, or a feature is not finite.

    Examples
    --------
    >>> ring = lpmdp.envs.ring(discount=0.5)
    >>> best = lpmdp.solve(ring)
    >>> fitted = lpmdp.evaluate_off_policy(
    ...     ring, best.policy, features=np.eye(3), samples=200_000, rng=0
    ... )
    >>> np.allclose(fitted.values, best.values, atol=0.2)
    True
    """
    check_choice("method", method, METHODS)
    check_schedule("slow_step", slow_step)
    check_schedule("fast_step", fast_step)
    samples = as_count("samples", samples)
    wanted = as_policy(mdp, target).probabilities
    dynamics = mdp.dynamics
    acting = dynamics.uniform() if behaviour is None else as_policy(mdp, behaviour).probabilities
    ratios = _ratios(mdp, wanted, acting)
    phi = _feature_table(mdp, features)
    safe_step = 1 / (ratios.max() * ((phi**2).sum(axis=1).max() or 1.0))
    hold = 100.0 * len(phi)  # the steps for which the sizes stay about level
    slow_step = slow_step or PowerSteps(0.2 * safe_step * hold**0.7, hold, 0.7)
    fast_step = fast_step or PowerSteps(0.5 * safe_step * hold**0.55, hold, 0.55)

    restarts = mdp.start * ~dynamics.over
    if not restarts.any():
        raise ModelError("Every episode starts in a terminal state; give the model another start.")
    ledger = Ledger(mdp.sense, None, keeps_steps=False)
    source = source_of(mdp, dynamics, ledger, as_generator(rng), sampler, env, restarts, 0.0)
    theta = np.zeros(phi.shape[1])
    helper = np.zeros(phi.shape[1])
    if initial_weights is not None:
        theta = signed(mdp, as_finite("initial_weights", initial_weights, theta.shape))
    times = record_times(record, samples)
    path = np.full((len(times), len(theta)), np.nan)
    scale = max(1.0, np.abs(theta).max())
    for number, time in enumerate(times):
        while ledger.used < time:
            clock = np.arange(ledger.used, min(time, ledger.used + 2**14))
            steps = steps_of(mdp, source.walk(acting, len(clock)))
            scale = max(scale, np.abs(steps.costs).max())
            gradient_td_updates(
                METHODS.index(method),
                phi,
                mdp.discount,
                dynamics.pair_states[steps.pairs],
                steps,
                ratios,
                step_sizes(slow_step, clock),
                step_sizes(fast_step, clock),
                theta,
                helper,
            )
        diverged = not np.abs(theta).max() <= DIVERGED_AT * scale
        if diverged:
            warn(f"{method!r} diverged by step {time:,}. Use 'tdc' or 'gtd2', with small steps.")
            break
        path[number] = theta
    errors = None if mdp.costs is None else _projected_errors(mdp, wanted, acting, phi, path)
    path = signed(mdp, path)
    return OffPolicyResult(
        weights=path[-1],
        values=phi @ path[-1],
        times=times,
        path=path,
        errors=errors,
        diverged=diverged,
    )


def _ratios(mdp: MDP, target: Floats, behaviour: Floats) -> Floats:
    uncovered = first(mdp.dynamics.zero_if_terminal(target * (behaviour == 0)) > 0)
    if uncovered is not None:
        raise ModelError(
            f"The target takes {mdp.space.name_pairs([uncovered])}, which the behaviour never "
            f"does. Mix some exploration into the behaviour."
        )
    ratios: Floats = np.divide(target, behaviour, out=np.zeros(len(target)), where=behaviour > 0)
    return ratios


def _feature_table(mdp: MDP, features: Any) -> Floats:
    table = as_finite("features", [*map(features, mdp.states)] if callable(features) else features)
    if table.ndim != 2 or len(table) != len(mdp.start) or table.size == 0:
        raise ModelError(
            f"features has shape {table.shape}; give a row for each of the {len(mdp.start)} states."
        )
    if is_frame(features):
        table = table[np.argsort(places_of("features", features.index, mdp.space.state_labels))]
    return np.ascontiguousarray(table * ~mdp.dynamics.over[:, None])


def _projected_errors(
    mdp: MDP, target: Floats, behaviour: Floats, phi: Floats, path: Floats
) -> Floats:
    """‖Π(Tv - v)‖ for each θ, weighted by how often the behaviour is in each state."""
    dynamics = mdp.dynamics
    shares = Chain(dynamics, behaviour).time_shares(mdp.start) * ~dynamics.over
    root = np.sqrt(shares / shares.sum())[:, None]
    chain = Chain(dynamics, target)
    system = np.column_stack(
        [chain.mix @ known_costs(mdp, "errors"), mdp.discount * (chain.matrix @ phi) - phi]
    )
    projected = root * phi @ np.linalg.lstsq(root * phi, root * system)[0]
    small = np.asarray(np.linalg.qr(projected, mode="r"))
    errors: Floats = np.linalg.norm(small[:, :1] + small[:, 1:] @ path.T, axis=0)
    return errors
