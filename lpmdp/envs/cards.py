"""Blackjack with an infinite deck. The dealer stands on soft 17 and does not peek."""

from collections import Counter
from collections.abc import Iterator
from functools import cache
from itertools import product
from typing import Any

from lpmdp.model.functions import Record, from_records
from lpmdp.model.mdp import MDP, with_layout
from lpmdp.model.space import CardTable

STICK = 0
HIT = 1
BUST = 22
_CARDS = {card: (4 if card == 10 else 1) / 13 for card in range(1, 11)}
_HANDS = [(total, 0) for total in range(4, 22)] + [(total, 1) for total in range(12, 22)]


def blackjack(discount: float = 1.0) -> MDP:
    """The 290-state Blackjack of Law, Walton and Yang, with a uniform start and no natural bonus.

    A state is (sum, dealer's card, usable ace). Sum 22 is bust: it pays -1 and ends. Action 0
    sticks and 1 hits. A sampled reward is that of a dealt hand: -1, 0 or 1. For the game as
    Gymnasium deals it, use `from_gymnasium("Blackjack-v1")`.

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
    >>> round(lpmdp.solve(lpmdp.envs.blackjack()).objective, 7)
    0.0180983
    """
    hands = sorted([*_HANDS, (BUST, 0)], key=lambda hand: hand[::-1])
    states = [(total, dealer, ace) for total, ace in hands for dealer in _CARDS]
    records: list[Record] = []
    for state in states:
        if state[0] == BUST:
            records += [Record(state, action, None, 1.0, -1.0) for action in (STICK, HIT)]
        else:
            records += [*_stick(state), *_hit(state, bust_is_state=True)]
    mdp = from_records(records, states, discount=discount, sense="reward")
    return with_layout(mdp, CardTable())


def gymnasium_blackjack(sab: bool, natural: bool, discount: float) -> MDP:
    """Gymnasium's game. Where a natural pays differently it is (21, dealer, 1, "natural")."""
    states: list[Any] = [(total, dealer, ace) for total, ace in _HANDS for dealer in _CARDS]
    naturals = [(21, dealer, 1, "natural") for dealer in _CARDS] if sab or natural else []
    start: dict[Any, float] = dict.fromkeys(states + naturals, 0.0)
    for one, two, dealer in product(_CARDS, repeat=3):
        total, ace = _add(*_add(0, 0, one), two)
        hand = naturals[dealer - 1] if naturals and total == 21 else (total, dealer, ace)
        start[hand] += _CARDS[one] * _CARDS[two] * _CARDS[dealer]
    records = [record for state in states for record in _stick(state)]
    records += [record for state in naturals for record in _stick_on_natural(state, sab)]
    records += [record for state in start for record in _hit(state, bust_is_state=False)]
    mdp = from_records(records, start, discount=discount, sense="reward", start=start)
    return with_layout(mdp, CardTable())


def _add(total: int, ace: int, card: int) -> tuple[int, int]:
    """A hand after one more card. An ace counts 11 while that does not bust it."""
    hard = total - 10 * ace + card
    return (hard + 10, 1) if (ace or card == 1) and hard <= 11 else (min(hard, BUST), 0)


@cache
def _dealer_totals(total: int, ace: int) -> dict[int, float]:
    if total >= 17:
        return {total: 1.0}
    finals: dict[int, float] = {}
    for card, chance in _CARDS.items():
        for final, share in _dealer_totals(*_add(total, ace, card)).items():
            finals[final] = finals.get(final, 0.0) + chance * share
    return finals


def _stick(state: Any) -> Iterator[Record]:
    total, dealer = state[:2]
    chances: Any = Counter()
    for final, share in _dealer_totals(*_add(0, 0, dealer)).items():
        wins = final == BUST or final < total
        loses = not wins and final > total
        chances[float(wins - loses)] += share
    return (Record(state, STICK, None, chance, reward) for reward, chance in chances.items())


def _stick_on_natural(state: Any, sab: bool) -> list[Record]:
    """By Sutton and Barto's rules only a natural ties with it. Otherwise a win pays 1.5."""
    dealer = state[1]
    if sab:
        tie = {1: _CARDS[10], 10: _CARDS[1]}.get(dealer, 0.0)
    else:
        tie = _dealer_totals(*_add(0, 0, dealer))[21]
    win = Record(state, STICK, None, 1 - tie, 1.0 if sab else 1.5)
    return [win, Record(state, STICK, None, tie, 0.0)]


def _hit(state: Any, bust_is_state: bool) -> Iterator[Record]:
    for card, chance in _CARDS.items():
        total, ace = _add(state[0], state[2], card)
        if total == BUST and not bust_is_state:
            yield Record(state, HIT, None, chance, -1.0)
        else:
            yield Record(state, HIT, (total, state[1], ace), chance, 0.0)
