"""The user's own model of the network, from the file or object that they have."""

from collections.abc import Mapping

from topowatch.errors import InputError
from topowatch.formats.networks.matpower import BUNDLED, bundled, from_case
from topowatch.network import Network


def read_network(given: object) -> Network:
    if isinstance(given, Network):
        return given
    if isinstance(given, Mapping):
        return from_case("the case", given)
    if isinstance(given, str) and given in BUNDLED:
        return bundled(given)
    raise InputError(f"{given}: give one of {', '.join(BUNDLED)}")
