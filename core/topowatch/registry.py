"""Which estimator serves each model and method."""

from importlib import import_module

from topowatch.options import Options
from topowatch.tracking.estimator import Estimator

_PAIRWISE = {"auto": "pairwise.joint:Joint", "ep": "pairwise.node_by_node:NodeByNode"}
_ESTIMATORS = {
    (model, method): home
    for model in ("sine", "ultimatum", "matrix-game")
    for method, home in _PAIRWISE.items()
}


def estimator_for(options: Options) -> Estimator:
    # Imported on demand: each brings compiled kernels that the others do not need.
    module, name = _ESTIMATORS[options.model.name, options.method].split(":")
    estimator: Estimator = getattr(import_module(f"topowatch.{module}"), name)(options)
    return estimator
