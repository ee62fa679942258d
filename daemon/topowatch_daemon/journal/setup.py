"""The options that the journal's input was sent under, so that it can be read as it was meant."""

from typing import Any

from topowatch.network import Electrical, Network
from topowatch.options import Options

_KEPT = (
    *("window", "method", "strategy", "seed", "min_probability", "prior"),
    *("payoffs", "actions", "lags", "basis", "inputs", "sources"),
)


def describe(options: Options) -> dict[str, Any]:
    given = {name: value for name in _KEPT if (value := getattr(options, name)) != getattr(Options, name)}
    return {"model": options.model.name, "options": given, "network": options.network}


def arguments(setup: dict[str, Any]) -> dict[str, Any]:
    """Those of `Tracker`, from a description that has been packed and unpacked."""
    if network := setup["network"]:
        electrical = network["electrical"] and Electrical(**network["electrical"])
        network = Network(**network | {"electrical": electrical})
    return {"model": setup["model"], "network": network, **setup["options"]}
