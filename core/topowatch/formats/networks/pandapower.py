"""pandapower nets. A file is read as plain JSON: pandapower's own loader imports whatever the file names."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from topowatch.errors import InputError
from topowatch.formats.networks.pandapower_elements import Case
from topowatch.network import Network

_TABULAR = ("tap_dependency_table", "tap_dependent_impedance", "step_dependency_table")
_RESAVE = "load it in a recent pandapower, and save it with to_json"


def read_json(path: Path) -> Network:
    try:
        saved = json.loads(path.read_bytes())
        net = _unwrapped(saved) if saved["_class"] == "pandapowerNet" else None
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}, line {error.lineno}: this is cut short, or not JSON; save it again"
        ) from None
    except (KeyError, TypeError, ValueError, RecursionError):
        net = None
    if not isinstance(net, dict):
        raise InputError(f"{path}: this is not a pandapower net; give a file written by pandapower's to_json")
    return from_net(net, str(path))


def from_net(net: Mapping[str, Any], where: str = "the pandapower net") -> Network:
    kind = "sn_mva"
    try:
        case = Case(where, float(_unwrapped(net["sn_mva"])), float(_unwrapped(net["f_hz"])))
        for kind, add in case.readers().items():
            for index, row in _rows(net.get(kind)):
                if row.get("in_service", True) and any(row.get(flag) for flag in _TABULAR):
                    raise InputError(
                        f"{where}: {kind} {index} takes its values from a characteristic table; "
                        "write the present step's values into its own row"
                    )
                add(f"{kind}-{index}", row)
    except InputError:
        raise
    except KeyError as error:
        raise InputError(f"{where}: {kind} needs {error}, which is missing; add it, or {_RESAVE}") from None
    except (ArithmeticError, AttributeError, TypeError, ValueError, RecursionError) as error:
        raise InputError(f"{where}: {kind} cannot be used ({error}); correct it, or {_RESAVE}") from None
    return case.network()


def _unwrapped(saved: Any) -> Any:
    inner = saved.get("_object", saved) if isinstance(saved, dict) else saved
    return json.loads(inner) if isinstance(inner, str) else inner


def _rows(table: Any) -> list[tuple[int, dict[str, Any]]]:
    """Each row's index, and its cells that are not empty."""
    if table is None:
        return []
    split = (
        json.loads(table.to_json(orient="split", double_precision=15, default_handler=str))
        if hasattr(table, "iloc")
        else _unwrapped(table)
    )
    return [
        (
            int(index),
            {name: cell for name, cell in zip(split["columns"], cells, strict=True) if cell is not None},
        )
        for index, cells in zip(split["index"], split["data"], strict=True)
    ]
