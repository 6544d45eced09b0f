"""Models from operations research."""

import math
from itertools import product

import numpy as np

from lpmdp._base.errors import as_count, as_number
from lpmdp.envs.classics import check_size
from lpmdp.model.build import Setting, model_from_outcomes
from lpmdp.model.functions import Record, from_records
from lpmdp.model.labels import Labels
from lpmdp.model.mdp import MDP


def maintenance(discount: float = 0.95) -> MDP:
    """Machine maintenance, from Tijms, *A First Course in Stochastic Models*, Example 6.1.1.

    States 1 to 4 are conditions from best to worst. "run" is free and wears the machine. "repair"
    costs 7, 7 or 5 in states 2, 3 and 4. State 5 is a breakdown, which forces a "repair" at cost
    10; the "repair" goes on for a second, free period in state 6.

    Parameters
    ----------
    discount : float

    Returns
    -------
    MDP

    Raises
    ------
    ModelError
        If the discount is not from 0 to 1.

    Examples
    --------
    >>> round(lpmdp.solve_average(lpmdp.envs.maintenance()).objective, 4)
    0.4338
    """
    wear = {
        1: {1: 0.9, 2: 0.1},
        2: {2: 0.8, 3: 0.1, 4: 0.05, 5: 0.05},
        3: {3: 0.7, 4: 0.1, 5: 0.2},
        4: {4: 0.5, 5: 0.5},
    }
    records = [
        Record(state, "run", after, chance, 0)
        for state, chances in wear.items()
        for after, chance in chances.items()
    ]
    records += [Record(state, "repair", 1, 1, cost) for state, cost in ((2, 7), (3, 7), (4, 5))]
    records += [Record(5, "repair", 6, 1, 10), Record(6, "repair", 1, 1, 0)]
    return from_records(records, range(1, 7), discount=discount, sense="cost")


def inventory(
    capacity: int = 20,
    *,
    demand: float = 4.0,
    order_cost: float = 8.0,
    unit_cost: float = 1.0,
    holding_cost: float = 0.5,
    shortage_cost: float = 6.0,
    discount: float = 0.95,
) -> MDP:
    """Stock control with Poisson demand and lost sales. The default figures are made up.

    The state is the stock, and the action an order, which arrives at once.

    Parameters
    ----------
    capacity : int
        The most that can be in stock.
    demand : float
        The mean demand in a period.
    order_cost, unit_cost : float
        What a period costs if anything is ordered, and for each unit ordered.
    holding_cost, shortage_cost : float
        What it costs for each unit left at its end, and for each sale lost.
    discount : float

    Returns
    -------
    MDP

    Raises
    ------
    ModelError
        If an argument is out of range, or the model would be too large.

    Examples
    --------
    >>> lpmdp.envs.inventory(5)
    MDP(6 states, 6 actions, 21 pairs, discount 0.95, known costs)
    """
    capacity = as_count("capacity", capacity)
    mean = as_number("demand", demand, 0)
    order_cost = as_number("order_cost", order_cost)
    unit_cost = as_number("unit_cost", unit_cost)
    holding_cost = as_number("holding_cost", holding_cost)
    shortage_cost = as_number("shortage_cost", shortage_cost)
    # Demand beyond twelve standard deviations is below rounding error.
    n_demands = int(mean + 12 * math.sqrt(mean)) + 12
    n_pairs = (capacity + 1) * (capacity + 2) // 2
    check_size(f"inventory({capacity:,}, demand={mean:g})", n_pairs * n_demands)
    chance = np.exp([k * math.log(mean) - mean - math.lgamma(k + 1) for k in range(n_demands)])

    # A row for each stock, each level that an order can raise it to, and each demand.
    stocks, levels = np.triu_indices(capacity + 1)
    stock = np.repeat(stocks.astype(np.int32), n_demands)
    level = np.repeat(levels.astype(np.int32), n_demands)
    wanted = np.tile(np.arange(n_demands, dtype=np.int32), n_pairs)
    order = level - stock
    left = np.maximum(level - wanted, 0)
    cost = order_cost * (order > 0) + unit_cost * order + holding_cost * left
    cost += shortage_cost * np.maximum(wanted - level, 0)
    sizes = range(capacity + 1)
    setting = Setting(Labels("state", sizes), Labels("action", sizes), discount, "cost")
    return model_from_outcomes(setting, stock, order, left, chance[wanted], cost)


def tandem_queue(places: int = 10, *, arrival: float = 0.25, discount: float = 0.999) -> MDP:
    """Two queues in a row, each of 0 to `places` jobs. A state is the two lengths.

    An action sets each server to "slow", "normal" or "fast": it finishes a job with probability
    0.1, 0.25 or 0.37, at cost 0, 0.05 or 0.25. One thing happens in a step, and a full queue admits
    nothing. A job costs 0.01 a step in the first queue and 0.015 in the second, and a full first
    queue costs 0.25 more.

    Parameters
    ----------
    places : int
        The most jobs in each queue.
    arrival : float
        The chance that a job arrives in a step, at most 0.26.
    discount : float

    Returns
    -------
    MDP

    Raises
    ------
    ModelError
        If an argument is out of range, or the model would be too large.

    Examples
    --------
    >>> lpmdp.envs.tandem_queue(3)
    MDP(16 states, 9 actions, 144 pairs, discount 0.999, known costs)
    """
    places = as_count("places", places)
    arrival = as_number("arrival", arrival, 0, 0.26, "[]")
    size = places + 1
    check_size(f"tandem_queue({places:,})", 36 * size * size)
    speeds = np.array([0.1, 0.25, 0.37])
    prices = np.array([0.0, 0.05, 0.25])
    # The events are an arrival, the first server finishing, the second finishing, and nothing.
    rows = np.indices((size, size, 3, 3, 4), dtype=np.int32).reshape(5, -1)
    one, two, speed_one, speed_two, event = rows
    idle = np.maximum(1 - arrival - speeds[speed_one] - speeds[speed_two], 0)
    probability = np.choose(event, [arrival, speeds[speed_one], speeds[speed_two], idle])
    arrives = (event == 0) & (one < places)
    moves = (event == 1) & (one > 0) & (two < places)
    leaves = (event == 2) & (two > 0)
    after = (one + arrives - moves) * size + two + moves - leaves
    cost = prices[speed_one] + prices[speed_two] + 0.01 * one + 0.015 * two + 0.25 * (one == places)
    setting = Setting(
        Labels("state", tuple(product(range(size), repeat=2))),
        Labels("action", tuple(product(("slow", "normal", "fast"), repeat=2))),
        discount,
        "cost",
    )
    return model_from_outcomes(
        setting, one * size + two, 3 * speed_one + speed_two, after, probability, cost
    )
