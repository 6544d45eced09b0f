"""Tabular Markov decision processes whose dynamics are known and whose costs must be learned."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

__version__ = "0.1.0"

# Each name is imported when first used, which keeps Numba, pandas and Gymnasium out of the import.
_HOMES = {
    "ModelError": "_errors",
    "Constraint": "model.constraint",
    "MDP": "model.mdp",
    "Policy": "model.policy",
    "occupancy_lp": "model.lp",
    "Solution": "exact.solution",
    "evaluate": "exact.evaluation",
    "regret": "exact.evaluation",
    "solve": "exact.solve",
    "solve_average": "exact.average",
    "solve_finite_horizon": "exact.horizon",
    "FlowPolytope": "projection.polytope",
    "ActorCritic": "learning.actor_critic",
    "Adaptive": "learning.adaptive",
    "Learner": "learning.protocol",
    "MarkovPSGD": "learning.markov_psgd",
    "Observations": "learning.observations",
    "PSGD": "learning.psgd",
    "PlugIn": "learning.plug_in",
    "QLearning": "learning.q_learning",
    "Task": "learning.protocol",
    "TwoTimescalePSGD": "learning.two_timescale",
    "certify": "learning.certificate",
    "evaluate_off_policy": "learning.off_policy",
    "fit": "learning.fit",
    "learn": "learning.learn",
    "per_sample": "learning.samplers",
    "suggest": "learning.suggest",
    "from_arrays": "convert.arrays",
    "from_frame": "convert.tables",
    "from_function": "convert.functions",
    "from_networkx": "convert.graphs",
    "from_pairs": "convert.arrays",
    "load": "convert.saving",
    "read_csv": "convert.tables",
    "read_observations": "convert.logs",
    "save": "convert.saving",
    "to_networkx": "convert.graphs",
    "from_gymnasium": "gym.reader",
    "to_gymnasium": "gym.environment",
    "compare": "studies.compare",
    "reproduce": "studies.reproduce",
}
_MODULES = {"envs": "envs", "plots": "studies.plots", "sa": "sa"}

if _TYPE_CHECKING:
    from lpmdp import envs as envs
    from lpmdp import sa as sa
    from lpmdp._errors import ModelError as ModelError
    from lpmdp.convert.arrays import from_arrays as from_arrays
    from lpmdp.convert.arrays import from_pairs as from_pairs
    from lpmdp.convert.functions import from_function as from_function
    from lpmdp.convert.graphs import from_networkx as from_networkx
    from lpmdp.convert.graphs import to_networkx as to_networkx
    from lpmdp.convert.logs import read_observations as read_observations
    from lpmdp.convert.saving import load as load
    from lpmdp.convert.saving import save as save
    from lpmdp.convert.tables import from_frame as from_frame
    from lpmdp.convert.tables import read_csv as read_csv
    from lpmdp.exact.average import solve_average as solve_average
    from lpmdp.exact.evaluation import evaluate as evaluate
    from lpmdp.exact.evaluation import regret as regret
    from lpmdp.exact.horizon import solve_finite_horizon as solve_finite_horizon
    from lpmdp.exact.solution import Solution as Solution
    from lpmdp.exact.solve import solve as solve
    from lpmdp.gym.environment import to_gymnasium as to_gymnasium
    from lpmdp.gym.reader import from_gymnasium as from_gymnasium
    from lpmdp.learning.actor_critic import ActorCritic as ActorCritic
    from lpmdp.learning.adaptive import Adaptive as Adaptive
    from lpmdp.learning.certificate import certify as certify
    from lpmdp.learning.fit import fit as fit
    from lpmdp.learning.learn import learn as learn
    from lpmdp.learning.markov_psgd import MarkovPSGD as MarkovPSGD
    from lpmdp.learning.observations import Observations as Observations
    from lpmdp.learning.off_policy import evaluate_off_policy as evaluate_off_policy
    from lpmdp.learning.plug_in import PlugIn as PlugIn
    from lpmdp.learning.protocol import Learner as Learner
    from lpmdp.learning.protocol import Task as Task
    from lpmdp.learning.psgd import PSGD as PSGD
    from lpmdp.learning.q_learning import QLearning as QLearning
    from lpmdp.learning.samplers import per_sample as per_sample
    from lpmdp.learning.suggest import suggest as suggest
    from lpmdp.learning.two_timescale import TwoTimescalePSGD as TwoTimescalePSGD
    from lpmdp.model.constraint import Constraint as Constraint
    from lpmdp.model.lp import occupancy_lp as occupancy_lp
    from lpmdp.model.mdp import MDP as MDP
    from lpmdp.model.policy import Policy as Policy
    from lpmdp.projection.polytope import FlowPolytope as FlowPolytope
    from lpmdp.studies import plots as plots
    from lpmdp.studies.compare import compare as compare
    from lpmdp.studies.reproduce import reproduce as reproduce
else:
    __all__ = sorted([*_HOMES, *_MODULES])

    def __getattr__(name: str) -> object:
        if name in _HOMES:
            globals()[name] = getattr(_import_module(f"lpmdp.{_HOMES[name]}"), name)
        elif name in _MODULES:
            globals()[name] = _import_module(f"lpmdp.{_MODULES[name]}")
        else:
            raise AttributeError(f"module 'lpmdp' has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
