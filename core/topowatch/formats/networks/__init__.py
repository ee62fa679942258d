"""The user's own model of the network, from the file or object that they have."""

import os
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path

import numpy as np

from topowatch.errors import InputError
from topowatch.formats.networks.matpower import BUNDLED, bundled, from_case
from topowatch.network import Network

_READERS = {
    ".m": "matlab:read_m",
    ".mat": "matlab:read_mat",
    ".raw": "psse:read_raw",
    ".json": "pandapower:read_json",
    **dict.fromkeys((".zip", ".xiidm", ".iidm", ".jiidm", ".biidm", ".xml", ".xiidm.gz"), "cim:read_cim"),
}
_TABLES = (".csv", ".tsv", ".txt", ".gz", ".parquet", ".xlsx", ".xls", ".xlsb", ".ods")
_CHOICES = (
    "give a MATPOWER .m or .mat, PSS/E .raw, pandapower .json or XIIDM file, a CGMES .zip or folder, "
    f"a branch table or edge list in .csv, or one of {', '.join(BUNDLED)}"
)


@np.errstate(invalid="ignore", over="ignore")  # what is not finite is refused, with its place
def read_network(given: object) -> Network:
    """`given` is a path, a bundled name, a MATPOWER dictionary, a DataFrame, or another library's network."""
    if isinstance(given, Network):
        return given
    if isinstance(given, Mapping):
        return _call("pandapower:from_net", given) if "line" in given else from_case("the case", given)
    if hasattr(given, "iloc"):
        return _call("tables:read_branches", given)
    if hasattr(given, "get_busbar_sections"):
        return _call("cim:from_iidm", given)
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"a network cannot be a {type(given).__name__}; {_CHOICES}")
    if (name := os.fspath(given).lower().replace("-", "")) in BUNDLED:
        return bundled(name)
    path = Path(given)
    if os.path.isdir(given):
        return _call("cim:read_cim", path)
    try:
        with path.open("rb"):
            pass
    except OSError as error:
        raise InputError(f"{given}: {error.strerror}; {_CHOICES}") from None
    if (suffix := next(filter(path.name.lower().endswith, (*_READERS, *_TABLES)), None)) is None:
        raise InputError(f"{given}: the name does not end like a network file's; {_CHOICES}")
    return _call(_READERS.get(suffix, "tables:read_branches"), path)


def _call(reader: str, given: object) -> Network:
    # Imported on demand, since some need pandas or SciPy.
    module, name = reader.split(":")
    network: Network = getattr(import_module(f"{__name__}.{module}"), name)(given)
    return network
