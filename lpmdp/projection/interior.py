"""Mehrotra's interior-point method, which brings far points within Newton's reach."""

from collections.abc import Callable, Iterator

import numpy as np

from lpmdp._arrays import Floats, Sparse


def interior_multipliers(
    columns: Sparse, inflow: Floats, y: Floats, solve: Callable[[Floats, Floats], Floats]
) -> Iterator[tuple[Floats, Floats]]:
    """Ever better guesses at the multipliers v and the weights W of the projection of y.

    It follows x - y - Aᵀv = s, Ax = ξ, xs = μ down to μ = 0. Each step solves with A W Aᵀ for
    W = x / (x + s), which has Newton's pattern, so `solve(W, b)` shares Newton's linear solver.
    """
    flow, ones = columns.T, np.ones(len(y))
    v = -solve(ones, flow @ y)
    spread = y + columns @ v
    x = np.full(len(y), np.abs(columns @ solve(ones, inflow)).max())
    s = np.maximum(-spread, 0.0) + np.abs(spread).max() + x
    # Newton can finish once μ is small beside the square of a typical entry of x.
    handover = 1e-2 * inflow.mean() * np.sqrt(inflow.mean() * s.mean())
    for _ in range(200):
        mu, weights = x @ s / len(x), x / (x + s)
        if mu < handover:
            yield v, weights
            handover = mu * 1e-3
        if not mu > 1e-40 * inflow.mean() ** 2:
            return
        primal, dual = inflow - flow @ x, y + columns @ v + s - x
        target = -s  # the first pass aims at μ = 0, and the second corrects it
        for predicting in (True, False):
            pull = weights * (dual + target)
            dv = solve(weights, primal - flow @ pull)
            dx = pull + weights * (columns @ dv)
            ds = target - s * dx / x
            length = 1 / max(1.0, -(dx / x).min() / 0.99, -(ds / s).min() / 0.99)
            if predicting:
                reached = (x + length * dx) @ (s + length * ds) / len(x)
                target = (mu * (reached / mu) ** 3 - length * dx * ds) / x - s
        x, s, v = x + length * dx, s + length * ds, v + length * dv
