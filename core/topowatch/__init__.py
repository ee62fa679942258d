"""Which links a network has, how sure that is, and which node to ask next."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from topowatch.errors import InputError
from topowatch.models import Pairwise

if TYPE_CHECKING:
    from topowatch.estimate import Estimate
    from topowatch.offline import infer, interrogate
    from topowatch.tracker import Tracker

__all__ = ["Estimate", "InputError", "Pairwise", "Tracker", "infer", "interrogate"]

# Loaded on first use, so that `topowatch --help` does not wait for numpy and numba.
_HOME = {"Estimate": "estimate", "Tracker": "tracker", "infer": "offline", "interrogate": "offline"}


def __getattr__(name: str) -> Any:
    if name not in _HOME:
        raise AttributeError(f"module 'topowatch' has no attribute {name!r}")
    return getattr(import_module(f"topowatch.{_HOME[name]}"), name)
