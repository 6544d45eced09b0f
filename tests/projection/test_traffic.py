"""Costs that respond to the policy."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import lpmdp
from benchmarks import traffic


def two_ways():
    """The bridge takes 10 + 20 × its share and the other way 16, so 30% take the bridge."""
    roads = nx.Graph([("home", "work"), ("home", "village"), ("village", "work")])
    mdp = lpmdp.from_networkx(roads, discount=1, terminal=["work"], start="home")
    bridge = np.array([pair == ("home", "work") for pair in mdp.pairs])
    table = pd.DataFrame(mdp.pairs, columns=["state", "action"])
    others = np.where(table["state"] == "work", 0, 8)
    return mdp, bridge, lambda x: table.assign(cost=np.where(bridge, 10 + 20 * x, others))


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_a_study_settles_where_both_ways_take_as_long(unit):
    mdp, bridge, report = two_ways()
    study = lpmdp.Study(mdp, "psgd")
    for _ in range(30):
        told = report(study.occupancy)
        study.tell(told.assign(cost=unit * told["cost"]))
    assert study.occupancy[bridge] == pytest.approx(0.3, abs=0.01)


def test_steady_costs_do_not_hold_the_steps_back():
    stock = lpmdp.envs.inventory()
    table = pd.DataFrame(stock.pairs, columns=["state", "action"]).assign(cost=stock.costs)
    study = lpmdp.Study(stock, "psgd")
    for _ in range(8):
        study.tell(table)
    assert lpmdp.regret(stock, study.policy) < 1e-9


def test_each_tell_is_one_projected_step():
    mdp, bridge, report = two_ways()
    study = lpmdp.Study(mdp, lpmdp.PSGD(step=0.01))
    assert study.occupancy[bridge] == pytest.approx(2 / 3)  # the least x² + 2(1 - x)²
    study.tell(report(study.occupancy))
    # Moving flow off the bridge changes three pairs, which share the step.
    assert study.occupancy[bridge] == pytest.approx(2 / 3 - 0.01 * (10 + 40 / 3 - 16) / 3)


def test_a_study_reopened_each_day_takes_the_same_steps(tmp_path):
    mdp, _, report = two_ways()
    kept_open = lpmdp.Study(mdp, "psgd")
    lpmdp.Study(mdp, "psgd", path=tmp_path / "town.db")
    for _ in range(4):
        told = report(kept_open.occupancy)
        kept_open.tell(told)
        lpmdp.Study.open(tmp_path / "town.db").tell(told)
    assert lpmdp.Study.open(tmp_path / "town.db").occupancy == pytest.approx(kept_open.occupancy)


def test_at_the_convex_optimum_no_driver_has_a_quicker_way():
    town = traffic.made_up_town(side=3)
    x = lpmdp.solve_convex(town.mdp, town.potential).occupancy
    times = town.potential(x)[1]
    roads = nx.DiGraph()
    for (state, _), row, time in zip(town.mdp.pairs, town.mdp.transitions, times, strict=True):
        roads.add_edge(town.mdp.states[row.indices[0]] if row.nnz else "end", state, weight=time)
    quickest = nx.single_source_dijkstra_path_length(roads, "end")
    assert x @ times == pytest.approx(town.mdp.start @ [*map(quickest.get, town.mdp.states)])
    assert x @ times > 1.1 * town.quickest(town.free[town.road]) @ town.free[town.road]


@pytest.mark.slow
def test_projected_steps_come_closer_than_successive_averages():
    town = traffic.made_up_town(side=4)
    least = lpmdp.solve_convex(town.mdp, town.potential).objective
    _, averaged, projected = (
        traffic.gaps(town, least, method, 0.2, 0, 100)[-1] for method in traffic.METHODS.values()
    )
    assert 0 < projected < min(0.005, averaged / 2)
