"""CGMES and XIIDM files, which pypowsybl opens."""

import io
import logging
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from topowatch.errors import InputError
from topowatch.formats.networks.cim_elements import Case
from topowatch.network import Network

_LARGEST = 2**31  # bytes of XML
_HEADER = 2**14  # bytes in which a CGMES file names its profile
_WHOLE = "give a .zip or a folder with the model's EQ, SSH, TP and boundary files"


def read_cim(path: Path) -> Network:
    powsybl = _library(path)
    try:
        files = _cgmes_files(path)
        if not files:
            return from_iidm(powsybl.network.load(path), str(path))
        profiles = b"".join(content[:_HEADER] for content in files.values())
        if b"SteadyStateHypothesis" not in profiles:
            raise InputError(f"{path}: there is no SSH file, which says what switches are open; {_WHOLE}")
        archive = io.BytesIO()
        with zipfile.ZipFile(archive, "w") as flat:
            for name, content in files.items():
                flat.writestr(name, content)
        model = powsybl.network.load_from_binary_buffer(archive)
        return Case(str(path), model, dict(_places(files.values()))).reduced()
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError) as error:
        raise InputError(f"{path}: this cannot be unpacked ({error}); copy it again, or unpack it") from None
    except powsybl.PyPowsyblError as error:
        raise InputError(
            f"{path}: pypowsybl cannot read this ({error}); give an XIIDM file, or {_WHOLE[5:]}"
        ) from None


def from_iidm(model: Any, where: str = "the pypowsybl network") -> Network:
    per_unit, model.per_unit = model.per_unit, False
    try:
        return Case(where, model, {}).reduced()
    finally:
        model.per_unit = per_unit


def _library(path: Path) -> Any:
    logger = logging.getLogger("powsybl")
    logger.disabled = True  # on import it warns of its own extras, which are not needed here
    try:
        import pypowsybl
    except ImportError:
        raise InputError(
            f"{path}: CGMES and XIIDM models need the extra cim; install it with pip install '.[cim]'"
        ) from None
    finally:
        logger.disabled = False
    return pypowsybl


def _cgmes_files(path: Path) -> dict[str, bytes]:
    """By name. Each profile often has a .zip of its own, in a folder or in another .zip."""
    files, room = dict[str, bytes](), _LARGEST

    def members(name: str, file: Any, depth: int) -> Iterator[tuple[str, Any]]:
        if name.lower().endswith(".xml") and not name.startswith("."):
            yield name, file
        elif name.lower().endswith(".zip") and not name.startswith(".") and depth < 2:
            with zipfile.ZipFile(file) as archive:
                for member in archive.namelist():
                    with archive.open(member) as inner:
                        yield from members(member.rpartition("/")[2], inner, depth + 1)

    for found in sorted(one for one in path.iterdir() if one.is_file()) if path.is_dir() else [path]:
        with found.open("rb") as outer:
            for name, file in members(found.name, outer, 0):
                if b"rdf-syntax-ns" not in (head := file.read(_HEADER)):
                    continue
                content = head + b"".join(_chunks(file, room))
                if (room := room - len(content)) < 0:
                    raise InputError(f"{path}: there is more than {_LARGEST >> 30} GB of XML; give one model")
                if files.setdefault(name, content) != content:
                    raise InputError(f"{path}: two files that differ are named {name}; give one model")
    if path.is_dir() and not files:
        raise InputError(f"{path}: this folder has no CGMES files; give a network file, or {_WHOLE[5:]}")
    return files


def _places(files: Iterable[bytes]) -> Iterator[tuple[str, tuple[float, float]]]:
    """Latitude and longitude by id. Asked for them, pypowsybl 1.17 gives none, and drops the SSH file."""
    for content in (content for content in files if b"GeographicalLocation" in content[:_HEADER]):
        with suppress(ElementTree.ParseError, KeyError, ValueError):  # a map is no reason to refuse a model
            root = ElementTree.fromstring(content)
            located = {
                _reference(location): _reference(resource)
                for location in root.iterfind("{*}Location")
                for resource in location.iterfind("{*}Location.PowerSystemResources")
            }
            for point in root.iterfind("{*}PositionPoint"):
                y, x = (float(point.findtext(f"{{*}}PositionPoint.{axis}Position", "")) for axis in "yx")
                for location in point.iterfind("{*}PositionPoint.Location"):
                    yield located[_reference(location)], (y, x)


def _reference(element: ElementTree.Element) -> str:
    """Its rdf:ID, rdf:about or rdf:resource, as an mRID."""
    return next(iter(element.attrib.values()), "").removeprefix("urn:uuid:").lstrip("#").removeprefix("_")


def _chunks(file: Any, most: int) -> Iterator[bytes]:
    while most >= 0 and (chunk := file.read(2**24)):
        most -= len(chunk)
        yield chunk
