"""Checks on transitions: probabilities whose rows sum to 1, or the counts that give them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from lpmdp._base.arrays import Bools, Floats, Ints, Sparse, first
from lpmdp._base.errors import ModelError, Option, as_floats, listing, warn
from lpmdp._base.tolerances import NEGLIGIBLE, SIX_DIGITS, is_zero, rounding_error
from lpmdp.model.dynamics import sealed

Namer = Callable[[Any], str]  # the words for a row, such as "state 'a', action 'go' (line 3)"

RESCALED = 0.002  # .333 three times is a third; .7 and .2 are a mistake
MOST_TRANSITIONS = 2**31 - 1  # indices have 32 bits
MOST_NAMED = 10  # bad rows in one message
_WORTH_COMPILING = 200_000  # with fewer transitions, NumPy is done before a kernel has loaded
_IF_EMPTY = (
    "If episodes end in that state, name it in ",
    Option("terminal"),
    ". If the action is not available there, leave it out or mark it so.",
)


def as_rows(given: Any, zeros: bool = False) -> Sparse:
    """A CSR array of (pairs, states), which may share the caller's arrays: never change it.

    A dense array's `zeros` are stored if that is asked for. A sparse one keeps those that it has.
    """
    if not sparse.issparse(given):
        given = as_floats("transitions", given)
    if given.ndim != 2 or 0 in given.shape:
        raise ModelError(f"transitions has shape {given.shape}; it must be (pairs, states).")
    if not sparse.issparse(given):
        return stored_rows(given, np.ones(given.shape, dtype=bool) if zeros else given != 0)
    if given.dtype.kind not in "biuf":
        raise ModelError(f"transitions holds {given.dtype}; give real numbers.")
    matrix = sparse.csr_array(given, dtype=np.float64)
    if (matrix.indptr[1:] < matrix.indptr[:-1]).any():
        raise ModelError("transitions is not a valid CSR matrix: its indptr must ascend.")
    return matrix


def stored_rows(rows: Floats, stored: Bools) -> Sparse:
    # SciPy goes by way of coordinates, which takes several times as long.
    starts = np.append(0, np.cumsum(np.count_nonzero(stored, axis=1)))
    kind = np.int32 if starts[-1] <= MOST_TRANSITIONS else np.int64
    columns = np.broadcast_to(np.arange(rows.shape[1], dtype=kind), rows.shape)[stored]
    return sparse.csr_array((rows[stored], columns, starts.astype(kind)), shape=rows.shape)


def without_rows(matrix: Sparse, dropped: Bools) -> Sparse:
    """The matrix with these rows empty, whatever they held."""
    lengths = np.diff(matrix.indptr)
    if not lengths[dropped].any():
        return matrix
    kept = np.repeat(~dropped, lengths)
    starts = np.append(0, np.cumsum(lengths * ~dropped)).astype(matrix.indptr.dtype)
    return sparse.csr_array((matrix.data[kept], matrix.indices[kept], starts), shape=matrix.shape)


def checked_rows(
    given: Sparse, ending: Floats, name: Namer, advice: str = ""
) -> tuple[Sparse, Floats]:
    """Copies of transitions and chances of ending, in which each row sums to 1.

    The matrix is read-only, has 32-bit indices that ascend in each row, and stores no zero.
    """
    ending = checked_probabilities(ending, lambda pair: f"ending in {name(pair)}").copy()
    if _WORTH_COMPILING <= given.nnz <= MOST_TRANSITIONS:
        from lpmdp.model.scan import copy_if_sound

        sound = copy_if_sound(given, ending)
        if sound is not None:
            return sealed(sound), ending

    matrix = tidy_copy(given, name, checked_probabilities)
    matrix.eliminate_zeros()
    lengths = np.diff(matrix.indptr)
    sums = matrix @ np.ones(matrix.shape[1]) + ending
    check_sums(sums, name, advice)
    # A row that is right to rounding stays as it is, so a model's own arrays give an equal model.
    off = np.abs(sums - 1) > rounding_error(1.0, terms=lengths + 1)
    if off.any():
        divisors = np.where(off, sums, 1.0)
        matrix.data /= np.repeat(divisors, lengths)
        ending /= divisors
    return sealed(matrix), ending


def tidy_copy(given: Sparse, name: Namer, check: Callable[[Floats, Namer], Floats]) -> Sparse:
    """A copy with one entry a move, in order. `check` is that of probabilities or of counts."""
    if given.nnz > MOST_TRANSITIONS:
        raise ModelError(f"A model can have at most {MOST_TRANSITIONS:,} transitions.")

    def row_of(entry: int) -> int:
        return int(np.searchsorted(given.indptr, entry, side="right")) - 1

    n_states = given.shape[1]
    wild = first((given.indices < 0) | (given.indices >= n_states))
    if wild is not None:
        raise ModelError(
            f"The row of {name(row_of(wild))} leads to state {given.indices[wild]}; "
            f"states go from 0 to {n_states - 1}."
        )
    data = check(given.data, lambda entry: name(row_of(entry)))
    parts = (data.copy(), given.indices.astype(np.int32), given.indptr.astype(np.int32))
    matrix = sparse.csr_array(parts, shape=given.shape)
    matrix.sum_duplicates()
    return matrix


def checked_probabilities(probabilities: Floats, name: Namer) -> Floats:
    """Finite numbers, at least 0. One that only rounding put below 0, as 1 - .9 - .1, is 0."""
    if probabilities.min(initial=0.0) >= 0 and probabilities.max(initial=0.0) < np.inf:
        return probabilities
    rounded_down = (probabilities < 0) & is_zero(probabilities, 1.0, terms=100)
    probabilities = np.where(rounded_down, 0.0, probabilities)
    return _non_negative(probabilities, name, "probability", "from 0 to 1")


def checked_counts(counts: Floats, name: Namer) -> Floats:
    return _non_negative(counts, name, "count", "a number, at least 0")


def _non_negative(numbers: Floats, name: Namer, what: str, rule: str) -> Floats:
    bad = np.flatnonzero(~np.isfinite(numbers) | (numbers < 0))
    if len(bad):
        places = (f"{name(entry)} is {numbers[entry]:g}" for entry in bad)
        raise ModelError(f"A {what} of {listing(places, len(bad), MOST_NAMED)}; it must be {rule}.")
    return numbers


def shares_of(
    weights: Floats, first_row: Ints, terminal: Bools, counted: bool, name: Namer, advice: str
) -> Floats:
    """Each pair's counts or probabilities over their sum. A terminal pair's sum can be anything."""
    lengths = np.diff(first_row)
    sums = np.zeros(len(lengths))
    sums[lengths > 0] = np.add.reduceat(weights, first_row[:-1][lengths > 0])
    if not counted:
        check_sums(np.where(terminal, 1.0, sums), name, advice)
    elif not sums.all():
        untried = np.flatnonzero(sums == 0)
        raise ModelError(
            f"Nothing was counted for {listing(map(name, untried), len(untried), MOST_NAMED)}, so "
            f"there are no frequencies. ",
            *_IF_EMPTY,
            advice,
        )
    return weights / np.repeat(sums, lengths)


def check_sums(sums: Floats, name: Namer, advice: str) -> None:
    """Refuse rows that are far from summing to 1, and warn once of those that are a little off."""
    off = np.abs(sums - 1)
    wrong = np.flatnonzero(off > RESCALED + NEGLIGIBLE)
    if len(wrong):
        mend: tuple[object, ...]
        if sums[wrong[0]] == 0:
            mend = _IF_EMPTY
        elif abs(sums[wrong[0]] - 100) <= 100 * RESCALED:
            mend = ("If they are percentages, write them with % or divide them by 100.",)
        elif sums[wrong[0]] > 2 and (sums % 1 == 0).all():
            mend = ("If they are counts, say ", Option("counted", True), ".")
        else:
            mend = ("Correct them; a chance that the episode ends must be stated too.",)
        rows = (f"{name(pair)} sum to {sums[pair]:.6g}, not 1" for pair in wrong)
        named = listing(rows, len(wrong), MOST_NAMED)
        raise ModelError(f"The probabilities of {named}. ", *mend, advice)
    rough = np.flatnonzero(off > SIX_DIGITS + NEGLIGIBLE)
    if len(rough):
        rows = (f"{name(pair)} summed to {sums[pair]:.6g}" for pair in rough)
        warn(f"Probabilities were rescaled to sum to 1: {listing(rows, len(rough), 3)}.")
