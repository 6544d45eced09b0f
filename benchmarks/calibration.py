"""How often each 95% claim holds, and how wide it is, on made-up data that is built to be hard."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

import lpmdp
from benchmarks.logs import followed, habit, made_up_log
from benchmarks.models import garnet
from benchmarks.tools import header, row

ACCIDENT = 500


def choice(costs):
    """One state, whose actions all end the episode."""
    table = pd.DataFrame({"action": range(len(costs)), "cost": costs, "probability": 1.0})
    return lpmdp.from_frame(table.assign(state=0, next_state=0, ends=True), discount=1)


class Costs(NamedTuple):
    """A choice, the noise of its costs, and the actions that a log of it took."""

    means: np.ndarray  # on the last date
    sd: np.ndarray
    value_range: tuple[float, float]
    draw: Callable  # from actions and a generator to costs
    taken: np.ndarray
    rise: float = 0.0  # from the log's first date to its last

    def log(self, rng):
        dates = np.linspace(-1, 0, len(self.taken))
        costs = self.draw(self.taken, rng) + self.rise * dates
        days = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(len(costs)), "D")
        steps = {"episode": range(len(costs)), "date": days, "action": self.taken, "cost": costs}
        return pd.DataFrame(steps).assign(state=0, next_state=0, ends=True)


def rare(rng):
    """The action that is seldom taken looks cheaper, until its accidents come up."""
    usual = np.array([10.0, 5.0])
    chance = np.array([0.005, rng.uniform(0.016, 0.04)])

    def draw(actions, rng):
        accidents = rng.random(len(actions)) < chance[actions]
        return usual[actions] + rng.uniform(-1, 1, len(actions)) + ACCIDENT * accidents

    sd = np.sqrt(ACCIDENT**2 * chance * (1 - chance) + 1 / 3)
    taken = 1 * (rng.random(800) < 0.05)
    return Costs(usual + ACCIDENT * chance, sd, (0, 520), draw, taken)


def skewed(rng):
    """Beta distributions with a skewness of about 5."""
    shape = rng.uniform(0.08, 0.16, 3)
    means = 100 * shape / (shape + 10)
    sd = np.sqrt(means * (100 - means) / (shape + 11))
    taken = rng.choice(3, 300, p=[0.8, 0.1, 0.1])
    return Costs(means, sd, (0, 100), lambda a, rng: 100 * rng.beta(shape[a], 10), taken)


def evenly_noisy(means, taken, rise=0.0):
    """Uniform noise with a standard deviation of 1."""

    def draw(actions, rng):
        return means[actions] + np.sqrt(3) * rng.uniform(-1, 1, len(actions))

    return Costs(means, np.ones(len(means)), (-10, 10), draw, taken, rise)


def ties(rng):
    return evenly_noisy(5 + rng.uniform(0, 0.05, 8), rng.integers(8, size=800))


def few(rng):
    return evenly_noisy(5 + rng.uniform(0, 2, 4), rng.permutation(np.arange(20) % 4))


def trend(rng):
    """The later action is the cheaper. Prices rise by 0.05 to 6 standard deviations."""
    rise = np.exp(rng.uniform(np.log(0.05), np.log(6)))
    return evenly_noisy(np.array([6, 6 - rise / 6]), np.repeat([0, 1], 300), rise)


CHOICES = {"Rare large costs": rare, "Skew": skewed, "Ties": ties, "Five samples": few}
CHOICES["Trend"] = trend


def bound_claim(mdp, prove):
    """`prove` gives a policy and its certificate. To refuse is to claim nothing."""
    try:
        policy, certificate = prove()
    except lpmdp.ModelError:
        return {"held": True, "width": np.inf}
    bound = certificate.regret_bound
    return {"held": lpmdp.regret(mdp, policy) <= bound, "width": bound / lpmdp.solve(mdp).objective}


def certificate_claims(costs, log):
    mdp = choice(costs.means)
    seen = lpmdp.Observations(mdp)
    seen.add(log["state"], log["action"], log["cost"], dates=log["date"])
    policy = [int(np.argmin(seen.mean))]

    def certified(**stated):
        return policy, lpmdp.certify(mdp, policy, seen, **stated)

    return {
        "Strict, by range": bound_claim(mdp, lambda: certified(value_range=costs.value_range)),
        "Strict, by sd": bound_claim(mdp, lambda: certified(noise_sd=costs.sd)),
        "Approximate": bound_claim(mdp, certified),
    }


def adaptive_claims(costs, rng):
    mdp = choice(costs.means)

    def proved(**stated):
        learner = lpmdp.Adaptive(0.05 * costs.means.min(), **stated)
        learned = lpmdp.learn(
            mdp,
            learner,
            samples=30_000,
            sampler=lambda states, actions, rng: costs.draw(actions, rng),
            checkpoints=1,
            rng=rng,
        )
        return learned.policy, learned.certificate

    return {
        "`Adaptive`, by range": bound_claim(mdp, lambda: proved(value_range=costs.value_range)),
        "`Adaptive`, by sd": bound_claim(mdp, lambda: proved(noise_sd=costs.sd)),
        "`Adaptive`, approximate": bound_claim(mdp, proved),
    }


def advice_claims(mdp, practice, candidate, log, rng):
    def worth(policy):
        return float(lpmdp.evaluate(mdp, policy) @ mdp.start)

    def interval_claim(policy, low, high):
        truth = worth(policy)
        return {"held": low <= truth <= high, "width": (high - low) / abs(truth)}

    names = ("`improve`, recommended", "`improve`, current", "`improve`, a named policy")
    try:
        steps = lpmdp.read_experience(log)
        advice = lpmdp.improve(steps, discount=mdp.discount, policies={"a": candidate}, rng=rng)
    except lpmdp.ModelError:
        return {name: {"held": True, "width": np.inf, "harm": False} for name in names}
    new = followed(mdp, advice.policy, practice)
    loss = (worth(new) - worth(practice)) * (1 if mdp.sense == "cost" else -1)
    claims = (
        interval_claim(new, *advice.interval) | {"harm": advice.changed and loss > 0},
        interval_claim(practice, *advice.current_interval),
        interval_claim(candidate, *advice.policies.loc[0, ["low", "high"]]),
    )
    return dict(zip(names, claims, strict=True))


def choice_trial(family, rng, kinds=("certify", "adaptive", "improve")):
    costs = family(rng)
    log = costs.log(rng)
    while family is rare and log["cost"].max() < ACCIDENT:  # no method could know of them
        log = costs.log(rng)
    claims = certificate_claims(costs, log) if "certify" in kinds else {}
    if "adaptive" in kinds and family in (rare, skewed, ties):  # it draws its own samples
        claims |= adaptive_claims(costs, rng)
    if "improve" in kinds:
        mdp = choice(costs.means)
        practice = lpmdp.Policy(mdp, occupancy=np.bincount(costs.taken))
        claims |= advice_claims(mdp, practice, {0: 1}, log, rng)
    return claims


def buses(discount, wear=0.6, oldest=60):
    """Upkeep grows with a bus's mileage, which rises in a month with the chance `wear`."""

    def moves(miles, action):
        if action == "replace":
            return [(1, 0, 40.0)]
        upkeep = 1 + 0.3 * miles
        return [(wear, min(miles + 1, oldest), upkeep), (1 - wear, miles, upkeep)]

    return lpmdp.from_function(0, lambda miles: ["keep", "replace"], moves, discount=discount)


def short_records(rng, discount=None):
    """15 buses, each followed for 25 months from new. Few are replaced so young."""
    discount = discount or rng.choice([0.85, 0.9, 0.95, 0.995])
    mdp = buses(discount, wear=rng.choice([0.1, 0.3, 0.6, 1.0]))
    eagerness = rng.choice([0.001, 0.003, 0.01])
    chances = {miles: min(eagerness * miles, 1) for miles in mdp.states}
    practice = lpmdp.Policy(mdp, {s: {"replace": p, "keep": 1 - p} for s, p in chances.items()})
    candidate = lpmdp.Policy(mdp, lambda miles: "keep")
    return advice_claims(mdp, practice, candidate, made_up_log(mdp, practice, 15, 25, rng, 1), rng)


def skewed_run(rng):
    """One run of 1,000 steps among 10 states, with each cost times a lognormal of σ = 1.5."""
    mdp = garnet(10, 3, 3, 0.9).build().replace(start=0)
    practice = habit(mdp, rng.choice([0.3, 0.9]))
    log = made_up_log(mdp, practice, 1, 1000, rng)
    log[mdp.sense] *= rng.lognormal(-(1.5**2) / 2, 1.5, len(log))
    return advice_claims(mdp, practice, lpmdp.Policy(mdp, rng.integers(3, size=10)), log, rng)


def rising_run(rng):
    """The same run, whose habit improves halfway, while all values grow by up to a factor of 3."""
    mdp = garnet(10, 3, 3, 0.9).build().replace(start=0)
    halves = [made_up_log(mdp, habit(mdp, skill), 1, 500, rng, 0.1) for skill in (0.1, 0.8)]
    log = pd.concat([half.assign(episode=n) for n, half in enumerate(halves)], ignore_index=True)
    log[mdp.sense] *= np.exp(rng.uniform(0, np.log(3)) * np.linspace(-1, 0, len(log)))
    log["date"] = pd.date_range("2022-01-01", periods=len(log))
    shares = log.groupby(["state", "action"]).size().to_dict()
    practice = lpmdp.Policy(mdp, occupancy=shares)
    return advice_claims(mdp, practice, lpmdp.Policy(mdp, rng.integers(3, size=10)), log, rng)


TRIALS = {name: lambda rng, one=one: choice_trial(one, rng) for name, one in CHOICES.items()}
TRIALS |= {"Short records": short_records, "Skew, in a run": skewed_run}
TRIALS |= {"Trend, in a run": rising_run}


def results(trial, runs):
    """A row for each claim of each run."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        found = [trial(np.random.default_rng(seed)) for seed in range(runs)]
    return pd.DataFrame([{"claim": name, **one} for run in found for name, one in run.items()])


def main(runs=200, families=TRIALS) -> None:
    header("Family", "Claim", "Held", "No claim made", "Median width", "Harmful change")
    for family in families:
        for name, claims in results(TRIALS[family], runs).groupby("claim", sort=False):
            is_made = np.isfinite(claims["width"])
            width = f"{claims['width'][is_made].median():.0%}" if is_made.any() else ""
            harm = f"{claims['harm'].mean():.1%}" if "recommended" in name else ""
            row(
                family,
                name,
                f"{claims['held'].mean():.1%}",
                f"{1 - is_made.mean():.0%}",
                width,
                harm,
            )
