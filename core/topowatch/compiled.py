"""How the inner loops are compiled, and where the result is kept."""

import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# Sums may be reordered, so that they vectorise; NaN and infinity keep their meaning.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "no_cfunc_wrapper": True,  # nothing calls them from C, and it takes time to compile
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "arcp", "nsz"},
}
_STEP_OPTIONS: dict[str, Any] = _OPTIONS | {"_nrt": False, "forceinline": True}


def compiled(function: Function) -> Function:
    return _compile(function, _OPTIONS)


def compiled_step(function: Function) -> Function:
    """For a function that allocates nothing, where counting references would cost more than its work."""
    return _compile(function, _STEP_OPTIONS)


def _compile(function: Function, options: dict[str, Any]) -> Function:
    dispatcher = numba.njit(**options)(function)
    try:
        dispatcher.enable_caching()
    except RuntimeError:  # neither the install nor the home folder can be written to
        with suppress(OSError, RuntimeError):  # with nowhere at all, each run compiles
            numba.config.CACHE_DIR = _private_folder()  # type: ignore[attr-defined]
            dispatcher.enable_caching()
    return cast(Function, dispatcher)


def _private_folder() -> str:
    """A cache holds code, so it must be one that no other user could have written."""
    folder = Path(tempfile.gettempdir(), f"topowatch-{os.getuid()}")
    folder.mkdir(0o700, exist_ok=True)
    found = folder.lstat()
    if found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise PermissionError(folder)
    return str(folder)
