"""Whether a recording is long or wide, and which of its columns are which."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from topowatch.errors import InputError
from topowatch.formats.recordings.channel_map import Channel
from topowatch.formats.tables.layout import ROW_INDEX, Layout, OtherColumns, Selection, Table, folded, listed
from topowatch.frames import FLAGS
from topowatch.options import Options

Renames = str | Mapping[str, str] | None

GROUP = "by"
_KEYS = ("t", "node", "branch", "device", "series")
# What a historian calls the columns of an export that has a row for each time and tag.
_TAG_COLUMNS = {
    "tag": r"(tag|point|signal|channel|measurement|item|variable)_?(name|id|key|path|tag)?|name|id|_field",
    "value": r"_?v(al(ue)?)?|reading",
    "quality": r"quality(_?code)?|status(_?code)?|q",
}
_ROW_NUMBERS = ("", "unnamed:_0", ROW_INDEX)  # as pandas leaves them
_TIME = re.compile(
    r"t|(unix_?|utc_?|date_?|local_?)?time(_?stamp)?(_?\(?([mun]?s|sec|seconds|utc)\)?)?|\(time_index\)"
)
_COUNTER = re.compile(
    r"|t_?[\[(]?[mun]?s[\])]?|ts|utc|epoch|\(?index\)?|unnamed:_0|(step|round|frame|sample|tick|sec|second|minute|hour"
    r"|day|week|month|year)s?|(.*[^a-z])?(date|time)(time|stamp|point)?([^a-z].*)?"
)


@dataclass(frozen=True)
class RecordingLayout:
    options: Options
    long: Layout
    renamed: frozenset[str]
    file: str = ""

    @classmethod
    def parse(cls, options: Options, renames: Renames, by: str | None) -> "RecordingLayout":
        names = (*_KEYS, *options.model.spellings)
        given = _parse_renames(renames, (*names, *(_TAG_COLUMNS if options.channels else ())))
        taken = {header.casefold() for header in given.values()}
        headers = {name: name for name in names if name not in taken} | given
        if not options.model.electrical:
            headers.pop("device", None)
        if by is not None:
            headers[GROUP] = headers.get(by, by)
        numeric = [name for name in options.model.spellings if name not in ("action", *FLAGS)]
        required = ["t", "node", *given, *([] if by is None else [GROUP])]
        return cls(options, Layout(headers, required, numeric), frozenset(given))

    @property
    def _is_plain(self) -> bool:
        """Whether one number is all that the model needs of a node, so that a column can be a node."""
        return len(self.options.required) == 1 and not self.options.model.electrical

    def score(self, header: Sequence[str]) -> tuple[int, ...]:
        known = len(self.long.locate(header))
        if self.options.channels is not None:
            return known + len(self._mapped(header)) + len(self._tag_places(header)), len(header) > 1
        if not self._is_plain:
            return known, len(header) > 1
        filled = sum(1 for cell in header if cell.strip())
        worded = filled > 1 and not _is_reading(header[0])
        return worded, filled > 1 and known > 1, filled > 2 and any(map(is_time_name, header)), filled

    def select(self, where: str, header: Sequence[str]) -> Selection:
        found, model, mapped = self.long.locate(header), self.options.model, self._mapped(header)
        has_fields = any(name in found for name in model.spellings if name not in FLAGS or "node" in found)
        if self.options.channels is not None and (mapped or not ("node" in found and has_fields)):
            if not any(mapped.values()) and {"tag", "value"} <= (tags := self._tag_places(header)).keys():
                states = {cell_name(name): [cell.strip() for cell in header].index(name) for name in mapped}
                taken = [*tags.values(), *states.values()]
                return Selection(self._key_places(where, header, taken) | tags | states, {"value"}, {})
            if not mapped:
                raise OtherColumns(
                    f"{where}: {self.options.channels.name} names none of the columns {listed(header)}; "
                    "correct the map, or, if each row has a tag, give columns tag=NAME,value=NAME"
                )
            return self._wide(where, header, mapped)
        if self._is_plain and not has_fields and "node" not in (*found, *self.renamed):
            return self._wide(where, header, None)
        layout = self.long
        if "t" not in (*found, *self.renamed) and len(times := _times(header)) == 1:
            layout = replace(layout, headers={**layout.headers, "t": header[times[0]]})
        if "node" not in (*found, *self.renamed) and not has_fields and len(header) > 3:
            advice = "say which it is with columns node=NAME, or, for a column per channel, give channels"
            layout = replace(layout, required=["node"], advice=advice)
        return layout.select(where, header)._replace(fields={name: name for name in layout.numeric})

    def _mapped(self, header: Sequence[str]) -> dict[str, Channel | None]:
        """The columns that the channel map names, each with its channel; None for a status."""
        if (channels := self.options.channels) is None:
            return {}
        located = channels.locate([cell.strip() for cell in header], self.file)
        found = {own: channel for channel, (own, _) in zip(channels.channels, located, strict=True)}
        return {name: c for name, c in (found | {s: None for _, s in located}).items() if name is not None}

    def _tag_places(self, header: Sequence[str]) -> dict[str, int]:
        found = {name: places[0] for name, places in self.long.locate(header).items()}
        names = [folded(cell) for cell in header]
        for name, pattern in _TAG_COLUMNS.items():
            places = [at for at, called in enumerate(names) if re.fullmatch(pattern, called)]
            if places and name not in self.renamed:  # of `id` and `tag_name`, the one that says more
                found[name] = max(places, key=lambda at: (name in names[at], len(names[at])))
        return {name: at for name, at in found.items() if name in _TAG_COLUMNS}

    def _key_places(self, where: str, header: Sequence[str], taken: Collection[int]) -> dict[str, int]:
        """Where the time is, and the series and the group if there are any."""
        keys = {name: called for name, called in self.long.headers.items() if name in ("series", GROUP)}
        if "t" in self.renamed:
            keys["t"] = self.long.headers["t"]
        required = [name for name in keys if name in self.long.required]
        places = dict(Layout(keys, required, ()).select(where, header).places)
        if "t" in places:
            return places
        if not (free := sorted(set(range(len(header))) - {*taken, *places.values()})):
            raise InputError(f"{where}: there is no time column; add one before the others")
        return places | _time_places([cell.strip() for cell in header], free)

    def _wide(
        self, where: str, header: Sequence[str], wanted: Mapping[str, Channel | None] | None
    ) -> Selection:
        if not header or (_is_reading(header[0]) and wanted is None):
            raise OtherColumns(f"{where}: there is no header; name the time column and each other column")
        names = [cell.strip() for cell in header]
        places = self._key_places(where, header, [at for at, n in enumerate(names) if n in (wanted or ())])
        numeric, fields, counts = set(), {}, Counter(names)
        taken = set(places.values())
        for at, name in enumerate(names):
            if name in wanted if wanted is not None else at not in taken and folded(name) not in _ROW_NUMBERS:
                if counts[name] > 1:
                    raise InputError(f"{where}: {counts[name]} columns are called {name!r}; keep one")
                places[cell_name(name)] = at
                channel = wanted[name] if wanted else None
                if wanted is None or (channel and channel.field not in ("action", *FLAGS)):
                    numeric.add(cell_name(name))
                if channel and abs(channel.scale) == 1:
                    fields[cell_name(name)] = channel.field
        if wanted is None and not numeric:
            raise OtherColumns(
                f"{where}: the columns are {listed(header)}; give a time column and a column for each node, "
                f"or the columns t, node and {self.options.model.fields[0]}"
            )
        return Selection(places, numeric, fields)


def cell_name(header: str) -> str:
    """What a wide table's own column is called among its cells, and so in messages."""
    return f"column {header!r}"


def own_columns(table: Table) -> list[str]:
    return [name for name in table.places if name.startswith("column ")]


def is_time_name(name: str) -> bool:
    return bool(_TIME.fullmatch(folded(name)) or _COUNTER.fullmatch(folded(name)))


def _times(header: Sequence[str]) -> list[int]:
    return [at for at, name in enumerate(header) if _TIME.fullmatch(folded(name))]


def _time_places(names: Sequence[str], free: Sequence[int]) -> dict[str, int]:
    """The first column, unless it only numbers the rows or is not called a time, and a later one is."""
    first = free[0]
    free = [first, *(at for at in free[1:] if names[at] != "T")]  # more likely a temperature, or a gene
    times = [at for at in _times(names) if at in free]
    dates = [at for at in free if folded(names[at]) == "date"]
    if (
        dates
        and times
        and folded(names[times[0]]).startswith("time")
        and "stamp" not in folded(names[times[0]])
    ):
        return {"t": times[0], "date": dates[0]}
    times = times or dates
    if folded(names[first]) in _ROW_NUMBERS:
        later = [at for at in free[1:2] if at == first + 1 and names[at] and is_time_name(names[at])]
        return {"t": [*later, *times, first][0]}
    return {"t": first if is_time_name(names[first]) or not times else times[0]}


def _is_reading(cell: str) -> bool:
    return bool(re.match(r"\s*[+-]?[.,]?[0-9]", cell))


def _parse_renames(renames: Renames, names: tuple[str, ...]) -> dict[str, str]:
    advice = "give NAME=HEADER pairs, like t=round,node=player"
    if isinstance(renames, str):
        pairs = [part.partition("=")[::2] for part in renames.split(",") if part.strip()]
    elif renames is None or isinstance(renames, Mapping):
        pairs = list((renames or {}).items())
    else:
        raise InputError(f"columns is {renames!r}; {advice}")
    given = {str(name).strip(): str(header).strip() for name, header in pairs}
    if not all(given.values()) or len({header.casefold() for header in given.values()}) < len(pairs):
        raise InputError(f"columns is {renames!r}; {advice}, using each name and header once")
    for name in given:
        if name not in names:
            raise InputError(f"columns renames {name!r}, which is not one of {', '.join(names)}; {advice}")
    return given
