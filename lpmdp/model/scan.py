"""One compiled pass that copies a large transition matrix and vouches for it.

It only says yes or no. `probabilities` names what is wrong with a matrix, or mends it.
"""

import numpy as np
from scipy import sparse

from lpmdp._base.arrays import Floats, Ints, Sparse, read_only
from lpmdp._base.jit import kernel
from lpmdp._base.tolerances import EPSILON


def copy_if_sound(given: Sparse, ending: Floats) -> Sparse | None:
    """A copy, if every row has ascending states and positive entries that sum to 1."""
    starts = given.indptr.astype(np.int32)
    columns = np.empty(given.nnz, dtype=np.int32)
    values = np.empty(given.nnz)
    # Read-only views, so that one compiled copy serves writable and read-only input alike.
    old_columns = read_only(np.ascontiguousarray(given.indices))
    old_values = read_only(np.ascontiguousarray(given.data))
    n_states = given.shape[1]
    if not _copy_rows(starts, old_columns, old_values, ending, n_states, columns, values):
        return None
    matrix = sparse.csr_array((values, columns, starts), shape=given.shape)
    matrix.has_canonical_format = True
    return matrix


@kernel
def _copy_rows(
    starts: Ints,
    old_columns: Ints,
    old_values: Floats,
    ending: Floats,
    n_states: int,
    columns: Ints,
    values: Floats,
) -> bool:
    for row in range(len(ending)):
        total = 0.0
        previous = -1
        # Unsigned positions spare Numba its check for negative ones.
        for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            column = old_columns[entry]
            value = old_values[entry]
            if column <= previous or not value > 0:
                return False
            columns[entry] = column
            values[entry] = value
            total += value
            previous = column
        terms = starts[row + 1] - starts[row] + 1
        if previous >= n_states or abs(total + ending[row] - 1) > (terms + 1) * EPSILON:
            return False
    return True
