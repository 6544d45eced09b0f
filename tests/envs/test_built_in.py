import gymnasium
import numpy as np
import pytest

import lpmdp
from tests.support import METHODS, ROOT, assert_same_model, mean_by_pair

LOWEST_STICK = [[17, 13, 13, 12, 12, 12, 17, 17, 17, 17], [19, 18, 18, 18, 18, 18, 18, 18, 19, 19]]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("mdp", [lpmdp.envs.blackjack(), lpmdp.from_gymnasium("Blackjack-v1")])
def test_sutton_and_bartos_blackjack_policy(mdp, method):
    policy = lpmdp.solve(mdp, method).policy
    for (ace, dealer), lowest in np.ndenumerate(LOWEST_STICK):
        assert [policy((total, dealer + 1, ace)) for total in range(12, 22)] == [
            total < lowest for total in range(12, 22)
        ]


def test_a_sampled_hand_is_distributed_as_a_dealt_one():
    mdp, env, dealt = (
        lpmdp.envs.blackjack(),
        gymnasium.make("Blackjack-v1", sab=False).unwrapped,
        [],
    )
    env.reset(seed=0)
    for _ in range(8000):
        env.player, env.dealer = (
            [10, 8],
            [9, gymnasium.envs.toy_text.blackjack.draw_card(env.np_random)],
        )
        dealt.append(env.step(0)[1])
    sampling = lambda s, a: 1e6 if (s, a) == ((18, 9, 0), 0) else 1  # noqa: E731
    with pytest.warns(UserWarning, match="never sampled"):
        seen = lpmdp.learn(
            mdp, lpmdp.PSGD(sampling=sampling, batch_size=50_000), samples=100_000, rng=0
        ).observations
    pair = mdp.pairs.index(((18, 9, 0), 0))
    assert seen.mean[pair] == pytest.approx(np.mean(dealt), abs=0.045)  # four standard errors
    assert seen.variance[pair] == pytest.approx(np.var(dealt), abs=0.025)


@pytest.mark.parametrize("name", ["ring", "blackjack", "inventory"])
def test_samplers_have_the_models_means(name):
    mdp = getattr(lpmdp.envs, name)()
    seen = lpmdp.learn(mdp, "plug-in", samples=2000 * len(mdp.pairs), rng=0).observations
    assert (np.abs(seen.mean - mean_by_pair(mdp)) <= 5 * np.sqrt(seen.variance / 2000) + 0.01).all()
    assert seen.variance.max() > 0.5


def test_inventory_has_an_order_up_to_policy():
    policy = lpmdp.solve(lpmdp.envs.inventory()).policy
    assert len({stock + policy(stock) for stock in range(21) if policy(stock)}) == 1


def test_a_sure_footed_grid_costs_the_distance():
    mdp = lpmdp.envs.grid_world(3, 7, slip=0, discount=1)
    assert lpmdp.solve(mdp).values.tolist() == [row + column - 8 for row, column in mdp.states]


def test_a_short_river_by_hand():
    river = lpmdp.envs.river_swim(3)
    left = [[1, 0, 0], [1, 0, 0], [0, 1, 0]]
    right = [[0.65, 0.35, 0], [0.05, 0.6, 0.35], [0, 0.05, 0.95]]
    assert river.transitions.toarray() == pytest.approx(np.stack([left, right], 1).reshape(6, 3))
    assert river.rewards == pytest.approx([0.005, 0, 0, 0, 0, 1])
    assert river.start.tolist() == [1, 0, 0]


@pytest.mark.parametrize("size", [1, 2, 7])
def test_one_dive_in_two_to_the_size_finds_the_treasure(size):
    sea = lpmdp.envs.deep_sea(size)
    at_random = lpmdp.Policy(sea, probabilities=np.full(len(sea.pairs), 0.5))
    assert lpmdp.solve(sea).objective == pytest.approx(0.99)
    assert lpmdp.evaluate(sea, at_random)[0] == pytest.approx(0.5**size - 0.005)


def test_one_row_of_the_queue():
    rows = lpmdp.envs.tandem_queue(2).to_frame()
    rows = rows[(rows.state == (2, 1)) & (rows.action == ("fast", "slow"))]
    assert dict(zip(rows.next_state, rows.probability, strict=True)) == pytest.approx(
        {(1, 2): 0.37, (2, 0): 0.1, (2, 1): 0.53}
    )
    assert rows.cost.to_numpy() == pytest.approx(0.25 + 0.02 + 0.015 + 0.25)


def test_the_rings_file():
    assert_same_model(
        lpmdp.read_csv(ROOT / "envs/ring.csv", discount=0.9),
        lpmdp.from_frame(lpmdp.envs.ring().to_frame(), discount=0.9),
    )


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("deep_sea", {"size": 10**5}),
        ("forest", {"size": 10**9}),
        ("gambler", {"goal": 10**5}),
        ("grid_world", {"rows": 10**5}),
        ("inventory", {"capacity": 10**5}),
        ("inventory", {"demand": 1e300}),
        ("river_swim", {"size": 10**9}),
        ("tandem_queue", {"places": 10**4}),
    ],
)
def test_a_model_past_the_limit_is_refused_before_it_is_built(name, options):
    with pytest.raises(lpmdp.ModelError, match="more than 15,000,000 transitions"):
        getattr(lpmdp.envs, name)(**options)
