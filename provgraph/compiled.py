"""The numba settings of all compiled code: cached on disk, and free of the GIL."""

from collections.abc import Callable
from typing import Any, TypeVar

from numba import njit

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function) -> Function:
    """Compile a function that may allocate arrays."""
    return njit(cache=True, nogil=True, error_model="numpy")(function)


def kernel(function: Function) -> Function:
    """Compile a hot loop that allocates nothing.

    Without its runtime, numba does not count references to each array passed to a helper,
    which would cost more than the helpers' own work.
    """
    return njit(cache=True, nogil=True, error_model="numpy", _nrt=False)(function)


def inlined(function: Function) -> Function:
    """Compile a small helper of kernels, to be expanded where it is called."""
    return njit(error_model="numpy", _nrt=False, forceinline=True)(function)
