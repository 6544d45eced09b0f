"""The one way in which kernels are compiled."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

from lpmdp._base.arrays import Floats, Ints, Sparse
from lpmdp._base.errors import ModelError

Indices = NDArray[np.uint32]

_Function = TypeVar("_Function", bound=Callable[..., Any])

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: _Function) -> _Function:
    """Compile on first use, and keep the result on disk where that is possible.

    A cached kernel does not notice edits to a callee in another file, so kernels that call each
    other share a file. They take arrays, numbers and module-level NamedTuples, and return a number
    or nothing: anything else misses the cache or can crash the process on Ctrl-C.
    """
    try:
        compiled: Any = numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # no writable cache folder
        return cast(_Function, numba.njit(**_OPTIONS)(function))
    if compiled is not function:  # as it is under NUMBA_DISABLE_JIT
        compiled.compile = partial(_load, compiled.compile, compiled.stats.cache_path)
    return cast(_Function, compiled)


def _load(compile_or_load: Callable[[Any], Any], folder: str, signature: Any) -> Any:
    """A damaged cache fails with whatever error its bytes lead pickle to, which names no file."""
    try:
        return compile_or_load(signature)
    except (numba.NumbaError, ModelError):
        raise
    except Exception as error:
        raise ModelError(
            f"Numba's cache of compiled code in {folder} cannot be used ({type(error).__name__}: "
            f"{error}). Delete the .nbi and .nbc files in that folder, to have them made afresh."
        ) from error


def unsealed(array: NDArray[Any]) -> NDArray[Any]:
    """A writable view of a model's array, for a kernel that only reads it.

    Numba would compile a second copy of the kernel for a read-only array.
    """
    if array.flags.writeable:
        return array
    view = array.view()
    try:
        view.flags.writeable = True
    except ValueError:  # the memory itself is read-only, as in a mapped file
        return array.copy()
    return view


def unsigned(indices: Ints) -> Indices:
    """Unsigned indices spare Numba its check for negative ones."""
    return unsealed(indices.astype(np.int32, copy=False)).view(np.uint32)


class Rows(NamedTuple):
    """A CSR matrix as kernels take it."""

    start: Indices
    column: Indices
    value: Floats


def rows_of(matrix: Sparse) -> Rows:
    return Rows(unsigned(matrix.indptr), unsigned(matrix.indices), unsealed(matrix.data))
