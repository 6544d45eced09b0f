"""Random models, and answers worked out without lpmdp."""

import itertools
from pathlib import Path

import daqp
import numpy as np
import piqp
from hypothesis import strategies as st
from scipy import sparse

import lpmdp

ROOT = Path(__file__).parent.parent
METHODS = ["auto", "value-iteration", "policy-iteration", "modified-policy-iteration", "lp"]
seeds = st.integers(0, 2**31)


def random_arrays(seed, states=6, actions=3, successors=3, ending=0.0):
    """P of shape (S, A, S), whose rows lack up to `ending`, and costs of shape (S, A)."""
    rng = np.random.default_rng(seed)
    rows = np.zeros((states, actions, states))
    for row in rows.reshape(-1, states):
        row[rng.choice(states, successors, replace=False)] = rng.dirichlet(np.ones(successors))
        row *= 1 - ending * rng.uniform(0.2, 1)
    return rows, rng.normal(size=(states, actions))


def model_of(rows, costs, discount, **options):
    flat = rows.reshape(-1, len(rows))
    state, action = np.divmod(np.arange(len(flat)), rows.shape[1])
    ending = np.where(flat.sum(axis=1) < 1 - 1e-12, 1 - flat.sum(axis=1), 0)
    return lpmdp.from_pairs(
        flat, state, action, costs=costs.ravel(), discount=discount, ending=ending, **options
    )


def random_model(seed, discount=0.9, **shape):
    return model_of(*random_arrays(seed, **shape), discount)


def every_policy(rows, costs):
    states = np.arange(len(rows))
    for actions in itertools.product(range(rows.shape[1]), repeat=len(rows)):
        yield rows[states, actions], costs[states, actions]


def brute_force(rows, costs, discount):
    eye = np.eye(len(rows))
    return np.min(
        [np.linalg.solve(eye - discount * p, c) for p, c in every_policy(rows, costs)], axis=0
    )


def qp_projection(y, flow, inflow, rows=(), bounds=()):
    """By DAQP, an active-set solver, which is exact but dense."""
    size, matrix = len(y), np.vstack([flow.toarray(), *rows])
    upper = np.concatenate([np.full(size, 1e30), inflow, bounds])
    lower = np.concatenate([np.zeros(size), inflow, np.full(len(bounds), -1e30)])
    kinds = np.repeat([0, 5, 0], [size, len(inflow), len(bounds)]).astype(np.int32)
    x, _, status, _ = daqp.solve(np.eye(size), -y, matrix, upper, lower, kinds, primal_tol=1e-11)
    assert status > 0
    # Its equalities are only as exact as AAᵀ's condition allows, so refine them on the support.
    free = x > 1e-10
    x[~free] = 0
    tight = matrix[np.abs(matrix @ x - upper[size:]) < 1e-6]
    for _ in range(2):
        miss = upper[size:][np.abs(matrix @ x - upper[size:]) < 1e-6] - tight @ x
        x[free] += np.linalg.lstsq(tight[:, free], miss)[0]
    return x


def sparse_qp_projection(y, flow, inflow):
    solver = piqp.SparseSolver()
    solver.settings.eps_abs = solver.settings.eps_duality_gap_abs = 1e-12
    solver.settings.eps_rel = solver.settings.eps_duality_gap_rel = 1e-15
    identity = sparse.csc_matrix(sparse.eye(len(y)))
    solver.setup(identity, -y, sparse.csc_matrix(flow), inflow.copy(), x_l=np.zeros(len(y)))
    solver.solve()
    return solver.result.x.copy()


def mean_by_pair(mdp):
    """Means in the model's own sign."""
    return lpmdp.occupancy_lp(mdp).c * (1 if mdp.sense == "cost" else -1)


def noisy(mdp, sd=1.0, scale=1.0, shift=0.0):
    """A sampler of the true means plus Gaussian noise, for a model with every action everywhere."""
    table, first = mean_by_pair(mdp).reshape(len(mdp.states), -1), mdp.states[0]

    def sampler(states, actions, rng):
        columns = actions if actions.dtype != object else actions == mdp.actions[1]
        return scale * rng.normal(table[states - first, columns.astype(int)], sd) + shift

    return sampler


def assert_same_model(one, other):
    assert (one.states, one.pairs, one.sense) == (other.states, other.pairs, other.sense)
    np.testing.assert_allclose(one.start, other.start, atol=1e-14)
    left, right = one.to_frame(), other.to_frame()
    assert list(left) == list(right)
    for column in left:
        if left[column].dtype.kind == "f":
            np.testing.assert_allclose(left[column], right[column], atol=1e-12)
        else:
            assert left[column].tolist() == right[column].tolist()
