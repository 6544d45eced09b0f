"""`check_learner` passes the built-in learners, and catches each way to break the contract."""

import random
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest

import lpmdp
from lpmdp.learners.learn import LEARNERS


@pytest.mark.parametrize("name", LEARNERS)
def test_every_built_in_learner_passes(name):
    assert lpmdp.check_learner(name) is None


@dataclass
class Averaging:
    """A sound learner, but for the fault that it is given."""

    fault: str = ""
    totals: object = None

    def start(self, task):
        if self.totals is None or self.fault != "remembers":
            self.totals = np.zeros((2, len(task.space.pairs)))
        return AveragingRun(task, self.fault, self.totals)


class AveragingRun:
    def __init__(self, task, fault, totals):
        self.task = task
        self.fault = fault
        self.totals = totals
        own = {"unseeded": np.random.default_rng(), "fixed seed": np.random.default_rng(0)}
        self.rng = own.get(fault, task.rng)

    def step(self):
        size = 50 if self.fault == "overspends" else min(50, self.task.remaining)
        pairs = self.rng.integers(self.totals.shape[1], size=size)
        if self.fault == "global":
            random.shuffle(pairs)
        batch = self.task.draw(pairs)
        np.add.at(self.totals[0], batch.pairs, 1)
        np.add.at(self.totals[1], batch.pairs, batch.values)

    def policy(self):
        means = self.totals[1] / np.maximum(self.totals[0], 1)
        is_cost = self.task.sense == "cost" or self.fault == "sign"
        fitted = self.task.mdp.replace(costs=means if is_cost else -means)
        return None if self.fault == "no policy" else lpmdp.solve(fitted).policy


def test_a_sound_learner_of_ones_own_passes():
    assert lpmdp.check_learner(Averaging()) is None


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("overspends", "asked for 50 samples with 11 left"),
        ("remembers", "keeps state between runs"),
        ("unseeded", "task.rng"),
        ("global", "task.rng"),
        ("fixed seed", "same whatever the seed"),
        ("sign", "must be maximised"),
        ("no policy", "Averaging failed"),
    ],
)
def test_a_fault_is_caught_and_named(fault, message):
    with pytest.raises(lpmdp.ModelError, match=message):
        lpmdp.check_learner(Averaging(fault))


def proposer(**methods):
    """Each pair in turn, but for the methods that are given. None takes one away."""

    def start(task):
        sound = {
            "propose": lambda n: np.argsort(task.taken, kind="stable").repeat(200)[:n],
            "update": lambda batch: None,
            "policy": lambda: lpmdp.fit(task.mdp, task.observations, unseen=0).policy,
        }
        return SimpleNamespace(**sound | methods)

    return SimpleNamespace(start=start)


def test_a_sound_proposer_of_ones_own_passes():
    assert lpmdp.check_learner(proposer()) is None


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"update": None}, r"either propose\(n\) with update\(batch\), or step\(\)"),
        ({"policy": None}, r"a run that has policy\(\)"),
        ({"propose": lambda n: [0] * 50}, r"propose\(11\) returned 50 pairs"),
        ({"propose": lambda n: [("new", "coast")]}, "propose must return a list of positions"),
        ({"propose": lambda n: None}, "propose must return a list of positions.*not None"),
        ({"propose": lambda n: [6]}, "propose must return positions.*from 0 to 5"),
        ({"propose": lambda n: []}, "takes no samples"),
    ],
)
def test_a_fault_of_a_proposer_is_caught_and_named(methods, message):
    with pytest.raises(lpmdp.ModelError, match=message):
        lpmdp.check_learner(proposer(**methods))


class Impatient:
    """A proposer that does well in `learn`, but for a fault that only a study brings out."""

    def __init__(self, fault, task=None):
        self.fault = fault
        self.task = task
        if task is not None:
            self.totals = np.zeros((2, 6))
            self.turn = 0
            if fault == "forgets":
                self.memory = lambda: {"totals": self.totals}
                self.totals = task.memory.get("totals", self.totals)

    def start(self, task):
        return Impatient(self.fault, task)

    def propose(self, n):
        self.asked = (self.turn + np.arange(min(n, 1001))) % 6
        self.turn += len(self.asked) + 1
        return self.asked

    def update(self, batch):
        if self.fault == "waits" and len(batch) != len(self.asked):
            self.totals[1] = [0, 1, 0, 1, 0, 1]
            return
        pairs = self.asked if self.fault == "trusts the order" else batch.pairs
        np.add.at(self.totals[0], pairs, 1)
        np.add.at(self.totals[1], pairs, batch.values * (1 if self.task.sense == "cost" else -1))

    def policy(self):
        means = self.totals[1] / np.maximum(self.totals[0], 1)
        return lpmdp.solve(self.task.mdp.replace(costs=means)).policy


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("trusts the order", "failed with no budget, and values that came late"),
        ("waits", "wait for no round to end"),
        ("forgets", r"starts from memory\(\) goes on differently"),
    ],
)
def test_a_proposer_that_could_not_serve_a_study_is_caught(fault, message):
    with pytest.raises(lpmdp.ModelError, match=message):
        lpmdp.check_learner(Impatient(fault))
