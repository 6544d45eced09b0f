import contextlib
import pickle
import sys
import tracemalloc
from collections import namedtuple
from collections.abc import Mapping

import numpy as np
import pytest
from hypothesis import given, settings
from numba.core.dispatcher import Dispatcher
from scipy import sparse

import lpmdp
from lpmdp import ModelError
from tests.support import brute_force, model_of, random_arrays, seeds

RING = lpmdp.envs.ring()
MODELS = {
    **{name: getattr(lpmdp.envs, name) for name in lpmdp.envs.__all__},
    "lake": lambda: lpmdp.from_gymnasium("FrozenLake-v1"),
    "dealt cards": lambda: lpmdp.from_gymnasium("Blackjack-v1"),
    "unknown costs": RING.without_costs,
    "free loop": lambda: lpmdp.from_arrays([[[0.5, 0.5]], [[0, 1]]], costs=[1, 0], discount=1),
    "paid exits": lambda: lpmdp.from_function(
        "in",
        lambda state: ["go"],
        lambda state, action: [(0.3, "won", 1), (0.7, "lost", 1)],
        discount=1,
        terminal={"won": -9, "lost": 2},
        measures={"moves": lambda state, action: 1},
    ),
}


def rebuilt(mdp):
    values = {"costs": mdp.costs} if mdp.sense == "cost" else {"rewards": mdp.rewards}
    return lpmdp.from_pairs(
        mdp.transitions,
        mdp.pair_states,
        mdp.pair_actions,
        **values,
        ending=mdp.ending,
        discount=mdp.discount,
        start=mdp.start,
        states=mdp.states,
        actions=mdp.actions,
        measures=mdp.measures,
    )


@pytest.mark.parametrize("name", MODELS)
def test_a_models_arrays_give_an_equal_model(name):
    mdp = MODELS[name]()
    again = rebuilt(mdp)
    assert again == mdp
    assert hash(again) == hash(mdp)
    assert again.pairs == mdp.pairs
    assert pickle.loads(pickle.dumps(mdp)) == mdp


@settings(max_examples=25)
@given(seeds)
def test_so_do_those_of_rows_that_were_rescaled(seed):
    rows, costs = random_arrays(seed, states=30, successors=30)
    mdp = lpmdp.from_arrays(rows * (1 + 1e-7), costs=costs[..., None] * rows, discount=0.9)
    assert rebuilt(mdp) == mdp


def test_any_difference_makes_models_unequal():
    others = [
        RING.replace(discount=0.5),
        RING.replace(costs=RING.costs + 1),
        RING.replace(rewards=RING.rewards),
        RING.replace(start=1),
        RING.replace(transitions=RING.transitions[::-1]),
        RING.replace(measures={"time": np.ones(6)}),
        RING.without_costs(),
        "ring",
    ]
    assert [other == RING for other in others] == [False] * len(others)


def public_arrays(thing, place):
    """Every array that can be reached by attributes without an underscore, and where."""
    if isinstance(thing, np.ndarray):
        yield place, thing
    elif sparse.issparse(thing):
        yield from ((place, part) for part in (thing.data, thing.indices, thing.indptr))
    elif isinstance(thing, Mapping):
        for part in thing.values():
            yield from public_arrays(part, place)
    elif type(thing).__module__.startswith("lpmdp") and not isinstance(thing, tuple):
        for name in dir(thing):
            if not name.startswith("_"):
                yield from public_arrays(getattr(thing, name), f"{place}.{name}")


@pytest.mark.parametrize("name", ["paid exits", "lake", "free loop"])
def test_no_array_of_a_model_or_a_policy_can_be_written_to(name):
    mdp = MODELS[name]()
    things = [mdp, lpmdp.Policy(mdp, probabilities=mdp.space.uniform())]
    things += [pickle.loads(pickle.dumps(thing, how)) for thing in things for how in (4, 5)]
    arrays = [found for thing in things for found in public_arrays(thing, type(thing).__name__)]
    assert "MDP.dynamics.transitions" in dict(arrays)
    assert [place for place, array in arrays if array.flags.writeable] == []


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
def test_a_new_entry_in_the_transitions_does_not_reach_the_model():
    mdp = lpmdp.envs.forest()
    with contextlib.suppress(ValueError):
        mdp.transitions[1, 2] = 0.5
    assert mdp == lpmdp.envs.forest()


def test_read_only_arrays_compile_no_second_copy_of_a_kernel():
    for name in ("paid exits", "lake", "free loop", "forest"):
        mdp = pickle.loads(pickle.dumps(MODELS[name](), 5))
        for method in ("auto", "value-iteration", "policy-iteration"):
            lpmdp.regret(mdp, lpmdp.solve(mdp, method).policy)
    ours = [module for name, module in sys.modules.items() if name.startswith("lpmdp.")]
    kernels = {one for it in ours for one in vars(it).values() if isinstance(one, Dispatcher)}
    assert any(one.signatures for one in kernels)
    for one in kernels:
        plain = {str([*map(str, types)]).replace("readonly ", "") for types in one.signatures}
        assert len(plain) == len(one.signatures), one


@settings(max_examples=10)
@given(seeds)
def test_replace_gives_the_model_that_a_builder_would(seed):
    rows, costs = random_arrays(seed, states=4, actions=2, ending=0.2)
    wanted = model_of(rows, costs, 0.8)
    changed = model_of(*random_arrays(seed + 1, states=4, actions=2), 0.5).replace(
        transitions=wanted.transitions, ending=wanted.ending, costs=costs, discount=0.8
    )
    assert changed == wanted
    assert lpmdp.solve(changed).values == pytest.approx(brute_force(rows, costs, 0.8), abs=1e-6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"costs": [1, 2]}, "shape"),
        ({"costs": [np.nan] + [1] * 5}, "state 1, action 'anticlockwise' is nan"),
        ({"costs": np.ma.masked_equal(RING.costs, 3)}, "state 3, action 'clockwise' is nan"),
        ({"costs": RING.costs, "rewards": RING.costs}, "Both"),
        ({"discount": 1.5}, "discount is 1.5"),
        ({"ending": [0.5] * 6}, "sum to 1.5"),
        ({"transitions": np.eye(3)}, r"shape \(6, 3\)"),
        ({"start": [1, 1, 1]}, "sums to 3"),
        ({"measures": {"cost": np.ones(6)}}, "cannot be named 'cost'"),
    ],
)
def test_replace_checks_what_it_is_given(change, message):
    with pytest.raises(ModelError, match=message):
        RING.replace(**change)


def wide_model(n_states=25_000, successors=10, **changes):
    """A model large enough for the compiled check. `changes` set one entry of a CSR array."""
    columns = np.arange(n_states * successors, dtype=np.int32) % n_states
    starts = np.arange(0, len(columns) + 1, successors, dtype=np.int32)
    matrix = sparse.csr_array((np.full(len(columns), 1 / successors), columns, starts))
    for name, value in changes.items():
        getattr(matrix, name)[-1] = value
    actions = np.zeros(n_states, dtype=int)
    mdp = lpmdp.from_pairs(matrix, range(n_states), actions, costs=actions + 1, discount=0.5)
    return mdp, matrix


def test_new_costs_copy_no_transitions():
    mdp, matrix = wide_model()
    assert not np.shares_memory(mdp.transitions.data, matrix.data)
    assert (mdp.transitions != matrix).nnz == 0
    costs = 2 * mdp.costs
    tracemalloc.start()
    changed = mdp.replace(costs=costs, discount=0.9)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.shares_memory(changed.transitions.data, mdp.transitions.data)
    assert changed.space is mdp.space
    assert peak < matrix.indices.nbytes


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"data": 0.2}, "state 24999, action 0 sum to 1.1"),
        ({"data": -0.1}, "state 24999, action 0 is -0.1"),
        ({"data": np.nan}, "is nan"),
        ({"data": np.inf}, "is inf"),
        ({"indices": 25_000}, "leads to state 25000"),
        ({"indices": -1}, "leads to state -1"),
    ],
)
def test_the_compiled_check_lets_no_fault_through(change, message):
    with pytest.raises(ModelError, match=message):
        wide_model(**change)


def test_a_large_untidy_matrix_is_tidied():
    mdp, _ = wide_model(indices=24_990)
    last = mdp.transitions[[-1]]
    assert last.indices.tolist() == list(range(24_990, 24_999))
    assert last.data[0] == 0.2


def test_a_space_has_the_labels_and_is_all_that_a_policy_needs():
    space = lpmdp.envs.maintenance().space
    assert space.actions_in(1) == ("run",)
    assert space.actions_in(2) == ("run", "repair")
    assert list(space.to_frame().itertuples(index=False, name=None)) == list(space.pairs)
    assert space == lpmdp.envs.maintenance(discount=0.5).without_costs().space
    assert space != RING.space
    assert lpmdp.Policy(space, dict.fromkeys([2, 3, 4], "repair"))(1) == "run"
    with pytest.raises(ModelError, match="no state 7"):
        space.actions_in(7)


def test_named_tuples_give_a_column_for_each_field():
    Stock = namedtuple("Stock", "shelf cost")
    mdp = lpmdp.from_function(
        Stock(1, 2.5),
        lambda state: ["sell"],
        lambda state, action: [(1, Stock(0, 2.5) if state.shelf else "closed", 1)],
        discount=1,
        terminal=["closed"],
    )
    frame = mdp.to_frame()
    assert frame["shelf"].tolist() == [1, 0, None]
    assert frame["next_shelf"].tolist() == [0, None, None]
    assert frame["state_cost"].tolist() == [2.5, 2.5, None]
    assert frame["cost"].tolist() == [1, 1, 0]
    for table in (mdp.space, lpmdp.solve(mdp).policy):
        assert list(table.to_frame()) == ["state", "shelf", "state_cost", "action"]
    assert lpmdp.from_frame(frame, discount=1) == mdp
