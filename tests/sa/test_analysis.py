import numpy as np
import pytest
from hypothesis import given

from lpmdp import ModelError, sa
from tests.support import seeds


@pytest.mark.parametrize(
    ("step", "total"),
    [
        (sa.PowerSteps(1, 0, 0.6), 1.992530),
        (sa.PowerSteps(1, 0), 0.01005017),
        (sa.LogSteps(1, 0.5, 0), 0.001840641),
        (sa.LogSteps(1, 1, 0), 3.440961e-4),
    ],
)
def test_tail_sums(step, total):
    assert step.tail_sum(100) == pytest.approx(total, rel=1e-6)
    assert sa.check_steps(step) == sa.check_steps(lambda t: step(t)) == []


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([sa.PowerSteps(1, gamma=0.5)], "too slowly"),
        ([sa.LogSteps(1, 2)], "too fast"),
        ([sa.StagedSteps(1)], "too fast"),
        ([lambda t: t], "rises"),
        ([sa.PowerSteps(0.1), sa.PowerSteps(1)], "do not separate"),
    ],
)
def test_step_conditions(steps, message):
    (problem,) = sa.check_steps(*steps)
    assert message in problem


def test_staged_schedules_follow_their_formulas():
    step, iterations = sa.StagedSteps.for_accuracy(8, 0.5, 1, 0.1, E=2, R=5)
    log = np.log(5 * 3 / 0.1)
    assert (step(0), step.length, iterations) == pytest.approx(
        (4 * 0.5 / (2 * log), np.ceil(16 * log), 3 * np.ceil(16 * log))
    )
    assert sa.StagedSteps.practical(8, 0.5, 1) == sa.StagedSteps(0.8, 0.5, 40)


@pytest.mark.parametrize(
    ("contraction", "tau"), [(0.9, 15.162212), (0.5, 4.715353), (0.99, 114.816512)]
)
def test_tau(contraction, tau):
    found = sa.sample_complexity(0.9, M=1, accuracy=0.1, failure=0.1, contraction=contraction)
    assert found.tau == pytest.approx(tau, abs=1e-6)
    assert found.iterations > 10**found.log10_total


@given(seed=seeds)
def test_the_poisson_equation(seed):
    rng = np.random.default_rng(seed)
    chain, field = rng.dirichlet(np.ones(4), 4), rng.normal(size=(4, 2))
    law, solution = sa.stationary_law(chain), sa.poisson_solution(chain, field)
    assert law == pytest.approx(np.linalg.matrix_power(chain, 4096)[0])
    assert solution - chain @ solution == pytest.approx(field - sa.mean_field(chain, field))
    assert law @ solution == pytest.approx(0, abs=1e-10)


def test_several_closed_classes_are_refused():
    with pytest.raises(ModelError, match="2 closed classes"):
        sa.stationary_law(np.eye(2))


def test_the_rates_interval_has_its_coverage():
    rng, times = np.random.default_rng(0), np.geomspace(10, 1000, 15)
    rates = [sa.fit_rate(times, rng.exponential(1 / times[:, None], (15, 20))) for _ in range(300)]
    assert np.mean([rate.low < -1 < rate.high for rate in rates]) == pytest.approx(0.95, abs=0.05)


def test_zero_errors_are_left_out():
    assert sa.fit_rate([0, 1, 2, 4, 8], [9, 1, 0.5, 0.25, 0]).slope == pytest.approx(-1)
    with pytest.raises(ModelError, match="above 0"):
        sa.fit_rate([1, 2, 3], [0, 0, 0])
