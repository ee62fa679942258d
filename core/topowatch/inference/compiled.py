"""How the inner loops are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# Sums may be reordered, so that they vectorise; NaN and infinity keep their meaning.
_OPTIONS: dict[str, Any] = {
    "cache": True,
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "arcp", "nsz"},
}
_STEP_OPTIONS: dict[str, Any] = _OPTIONS | {"_nrt": False, "forceinline": True}


def compiled(function: Function) -> Function:
    return cast(Function, numba.njit(**_OPTIONS)(function))


def compiled_step(function: Function) -> Function:
    """For a function that allocates nothing, where counting references would cost more than its work."""
    return cast(Function, numba.njit(**_STEP_OPTIONS)(function))
