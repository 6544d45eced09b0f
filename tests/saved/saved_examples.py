"""One of each kind that can be saved. `python -m tests.saved.saved_examples` makes fixtures.

Run it once for a new format version. Never write an old version's fixtures again.
"""

import json
from collections import namedtuple
from dataclasses import replace
from datetime import date
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
from gymnasium import spaces
from scipy import sparse

import lpmdp
from lpmdp import sa
from lpmdp.model.policy import policy_of
from lpmdp.papers.findings import Curve, Experiment, Finding
from lpmdp.saved.kinds import VERSION
from tests.saved.contents import contents

FIXTURES = Path(__file__).parent.parent / "fixtures"
Cell = namedtuple("Cell", "row column")


def model():
    """It has every part that a model can have, but for those of `counted_model`."""
    day = pd.Timestamp("2024-03-01")
    rows = [
        (Cell(0, 0), "walk", Cell(0, 0), 0.5, -1.0, False, 1.0),
        (Cell(0, 0), "walk", day, 0.5, -2.0, False, 0.0),
        (Cell(0, 0), "ride", "home", 1.0, -9.0, False, 3.0),
        (day, "walk", "home", 0.75, -1.0, False, 0.0),
        (day, "walk", date(2024, 3, 2), 0.25, 4.0, True, 0.0),
    ]
    columns = ["state", "action", "next_state", "probability", "reward", "ends", "noise"]
    frame = pd.DataFrame(rows, columns=columns)
    return lpmdp.from_frame(frame, discount=0.9, terminal={"home": 5}, measures=["noise"])


def counted_model():
    """A move that was never seen has a cost, and so does one that is not even listed."""
    counts = sparse.csr_array(([8.0, 0.0, 1.0, 4.0], [0, 1, 0, 2], [0, 2, 4, 4]), shape=(3, 3))
    costs = np.array([[1, 50, 1], [2, 7, 2], [0, 0, 0]])
    options = {"first_axis": "action", "terminal": {2: 0}, "discount": 0.9}
    return lpmdp.from_arrays([counts], costs=[costs], counted=True, **options)


class Doors(gymnasium.Env):
    """Its observations have a part of every form, and its mask forbids one door."""

    action_space = spaces.Discrete(3, start=1)
    observation_space = spaces.Dict(
        lamps=spaces.MultiBinary(2),
        sign=spaces.Tuple([spaces.Text(2, charset="ab"), spaces.Discrete(2)]),
    )

    def reset(self, *, seed=None, options=None):
        return {"lamps": np.array([0, 1]), "sign": ("ab", 1)}, {"action_mask": [1, 1, 0]}

    def step(self, action):
        observation, info = self.reset()
        return observation, float(action), True, False, info


def quick_examples():
    mdp = model()
    ring = lpmdp.envs.ring()
    seen = lpmdp.Observations(ring)
    seen.add([1, 1], ["clockwise"] * 2, [0.5, 1.5])
    claims = np.array([True, False, True])
    return {
        "model": mdp,
        "counted": counted_model(),
        "no-claim": policy_of(ring, np.array([1, 2, 5]), otherwise=1, claims=claims),
        "masked": lpmdp.learn(Doors(), "q-learning", samples=20, rng=0).policy,
        "grid": lpmdp.envs.grid_world(2),
        "space": mdp.space,
        "policy": lpmdp.Policy(ring, probabilities=[0.2, 0.8] * 3),
        "observations": seen,
        "solution": lpmdp.solve(mdp),
        "horizon": lpmdp.solve_finite_horizon(mdp, 2),
        "simulation": lpmdp.simulate(mdp, lambda state: "walk", episodes=5, rng=0),
    }


def examples():
    mdp = model()
    ring = lpmdp.envs.ring()
    limit = lpmdp.Constraint(lambda state, action: action == "clockwise", at_most=0.5, name="cw")
    proved = lpmdp.learn(ring, lpmdp.Adaptive(0.5, noise_sd=1), samples=1e6, checkpoints=2, rng=0)
    lake = gymnasium.make("FrozenLake-v1", desc=["SF", "HG"])
    modelless = lpmdp.learn(lake, samples=200, checkpoints=2, rng=0)
    log = lpmdp.simulate(ring, np.full((3, 2), 0.5), episodes=20, steps=100, rng=0).experience
    steps = modelless.experience
    days = pd.date_range("2024-03-01", periods=6)
    diary = ring.space.to_frame().assign(date=days, cost=np.arange(6.0))
    curve = Curve(label="mean", x=np.arange(3.0), y=np.ones(3))
    finding = Finding(figure="slope", measured=-1.0, curves=(curve,))
    experiment = Experiment(name="made-up", title="Made up", set_up="None.", findings=(finding,))
    return {
        **quick_examples(),
        "cards": lpmdp.envs.blackjack().without_costs().space,
        "average": lpmdp.solve_average(ring, constraints=[limit]),
        "reachability": lpmdp.solve_reachability(mdp, ["home"]),
        "soft": lpmdp.solve_soft(ring, 0.5),
        "convex": lpmdp.solve_convex(ring, lambda x: (x @ x, 2 * x)),
        "pareto": lpmdp.pareto(mdp, "noise"),
        "adaptive": proved,
        "certificate": proved.certificate,
        "history": proved.history,
        "checkpoint": proved.history[0],
        "constrained": lpmdp.learn(ring, samples=600, constraints=[limit], checkpoints=2, rng=0),
        "modelless": modelless,
        "experience": replace(steps, times=np.arange(len(steps), dtype=float)),
        "dated": lpmdp.read_observations(diary, ring),
        "estimates": proved.belief,
        "fitted": lpmdp.fit(ring.without_costs(), proved.observations),
        "improvement": lpmdp.improve(log, discount=0.9, rng=0),
        "off-policy": lpmdp.evaluate_off_policy(
            ring, proved.policy, features=np.eye(3), samples=9, rng=0
        ),
        "comparison": lpmdp.compare(ring, ["plug-in"], samples=60, repeats=2, rng=0, n_jobs=1),
        "failure": lpmdp.Failure("psgd", 3, "ValueError: made up"),
        "assessment": assessment(),
        "reproduction": lpmdp.Reproduction(experiments=(experiment,)),
        **sa_examples(),
    }


def assessment():
    def build(season, repair):
        costs = [[1, repair], [9 if season == "wet" else 4, repair]]
        counts = [[[8, 2], [5, 0]], [[0, 6], [3, 1]]]
        return lpmdp.from_arrays(counts, counted=True, costs=costs, discount=0.9)

    draws = pd.DataFrame({"season": ["wet", "dry"] * 20, "repair": np.linspace(5, 15, 40)})
    return lpmdp.assess(build, {"never repair": [0, 0]}, parameters=draws, draws=40, rng=0)


def sa_examples():
    steps = sa.PowerSteps(1)
    options = {"iterations": 50, "record": 10, "rng": 0}
    runs = sa.psgd(
        lambda x, rng: x + rng.normal(size=x.shape),
        np.ones((4, 1)),
        over=sa.Box([-2], [2]),
        step=steps,
        **options,
    )
    two = sa.TwoTimescaleResult(**vars(runs), w=runs.x, w_path=runs.path)
    errors = np.random.default_rng(0).exponential(size=500)
    return {
        "sa-result": runs,
        "sa-two-timescale": two,
        "sa-tail": sa.fit_tail(errors, 0.1),
        "sa-rate": sa.Rate(-1.0, -1.1, -0.9, 2.0),
        "sa-probability": sa.Probability(0.5, 0.4, 0.6),
        "sa-complexity": sa.sample_complexity(0.8, M=1, accuracy=0.1, failure=0.1),
        "sa-iterations": sa.iterations_needed(steps, accuracy=0.1, failure=0.1, C=1, c=1),
    }


if __name__ == "__main__":
    folder = FIXTURES / f"v{VERSION}"
    folder.mkdir()
    things = examples()
    for name, thing in things.items():
        lpmdp.save(folder / f"{name}.lpmdp", thing)
    recorded = {name: contents(thing) for name, thing in things.items()}
    (folder / "contents.json").write_text(json.dumps(recorded, separators=(",", ":")))
