"""Which estimator serves each model and method."""

from importlib import import_module

from topowatch.frames import MAX_NODES
from topowatch.learning.adapter import LearnedLinks
from topowatch.models import MODELS
from topowatch.options import Options
from topowatch.tracking.estimator import Estimator

_PAIRWISE = {"auto": "pairwise.joint:JointEstimator", "ep": "pairwise.node_by_node:NodeByNode"}
_ESTIMATORS = {
    **{
        (model, method): home
        for model in ("sine", "ultimatum", "matrix-game", "pairwise")
        for method, home in _PAIRWISE.items()
    },
    **{("narx", method): "narx.estimator:Narx" for method in MODELS["narx"].methods},
    ("ac", "auto"): "grid.monitoring.monitor:GridMonitor",
}
_WITHOUT_NETWORK = {"ac": "admittance.estimator:AdmittanceEstimator"}


def estimator_for(options: Options) -> Estimator:
    # Imported on demand: each brings compiled kernels that the others do not need.
    home = _ESTIMATORS[options.model.name, options.method]
    if options.network is None:
        home = _WITHOUT_NETWORK.get(options.model.name, home)
    module, name = home.split(":")
    made = getattr(import_module(f"topowatch.{module}"), name)(options)
    estimator: Estimator = made if options.grid else LearnedLinks(made, options)
    return estimator


def most_nodes(options: Options) -> int:
    """How many the estimator can take. A live feed's further nodes are refused."""
    if not options.model.directed:
        return MAX_NODES
    narx = import_module("topowatch.narx.estimator")
    return int(min(narx.MAX_NODES, narx.MAX_NODE_LAGS // (options.lags or 1)))
