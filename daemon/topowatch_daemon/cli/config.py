"""`--config FILE`: a TOML file whose keys are the options of `serve`, or of the command that reads it."""

from collections.abc import Mapping
from difflib import get_close_matches
from os.path import expanduser
from pathlib import Path
from typing import Any

import click

from topowatch.errors import InputError

_PLACES = {"FILE", "DIR", "MAP", "CASE"}  # how an option that takes text shows that it may be a path


class ConfigOption(click.Option):
    """Turns the file into the command's defaults, before any other option is read."""

    def __init__(self, *names: Any, rival: str | None = None, **settings: Any) -> None:
        """`rival` is the option that the command takes instead of `--broker`."""
        super().__init__(*names, is_eager=True, expose_value=False, **settings)
        self._rival = rival

    def handle_parse_result(
        self, ctx: click.Context, opts: Mapping[str, Any], args: list[str]
    ) -> tuple[Any, list[str]]:
        path, args = super().handle_parse_result(ctx, opts, args)
        if "config" in opts:
            ctx.default_map = defaults = _defaults(path, ctx, typed=opts)
            if self._rival in opts:
                defaults.pop("url", None)
            elif self._rival and ("url" in opts or "url" in defaults):
                defaults.pop(self._rival, None)
        return path, args


def _defaults(path: Path, ctx: click.Context, typed: Mapping[str, Any]) -> dict[str, Any]:
    root, own = ctx.find_root().command, _options(ctx.command)
    serve = root.get_command(ctx, "serve") if isinstance(root, click.Group) else None
    known, defaults = (_options(serve) if serve else {}) | own, {}
    spelled: dict[str, str] = {}
    for key, value in _read(path).items():
        name = key.replace("_", "-")
        if "password" in name.lower():
            raise InputError(
                f"{path}: {key} does not belong in this file; remove it, and set TOPOWATCH_PASSWORD "
                "or TOPOWATCH_PASSWORD_FILE in the environment"
            )
        if isinstance(value, dict):
            raise InputError(f"{path}: {key} is a table; put each key at the top level, with no [{key}] line")
        if name not in known:
            near = get_close_matches(name.lower(), known, n=1)
            hint = f"did you mean {near[0]!r}?" if near else f"the keys are {', '.join(sorted(known))}"
            raise InputError(f"{path}: there is no key {key!r}; {hint}")
        if spelled.setdefault(name, key) != key:
            raise InputError(f"{path}: {spelled[name]} and {key} are one key; keep one of them")
        option = known[name]
        if name in own and option.name not in typed:
            try:
                defaults[option.name or name] = value = _value(option, value, path.parent)
                option.type_cast_value(ctx, value)
            except click.BadParameter as error:
                raise InputError(f"{path}: {key}: {error.message}") from None
    return defaults


def _options(command: click.Command) -> dict[str, click.Option]:
    return {
        name.removeprefix("--"): option
        for option in command.params
        if isinstance(option, click.Option) and option.expose_value
        for name in option.opts
        if name.startswith("--")
    }


def _read(path: Path) -> dict[str, Any]:
    import tomllib

    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f'{path}: {error}; write TOML, with a line like model = "ac" for each key') from None
    except (OSError, UnicodeError, RecursionError):
        raise InputError(f"{path} cannot be read as TOML; save it as UTF-8 text") from None


def _value(option: click.Option, value: Any, folder: Path) -> Any:
    if option.multiple:
        return [_single(option, one, folder) for one in (value if isinstance(value, list) else [value])]
    if isinstance(value, list) and option.name in ("payoffs", "actions", "inputs", "sources"):
        if all(isinstance(row, list) for row in value):
            return ";".join(",".join(map(str, row)) for row in value)
        return ",".join(map(str, value))
    return _single(option, value, folder)


def _single(option: click.Option, value: Any, folder: Path) -> Any:
    """click would take 2.5 for a count, and true for a number."""
    if option.is_flag:
        fits, wanted = type(value) is bool, "true or false, without quotes"
    elif isinstance(option.type, click.types.IntParamType):
        fits, wanted = type(value) is int, "a whole number, without quotes"
    elif isinstance(option.type, click.types.FloatParamType):
        fits, wanted = type(value) in (int, float), "a number, without quotes"
    else:
        fits, wanted = type(value) is str and "\0" not in value, "text in quotes"
    if not fits:
        raise click.BadParameter(f"the value has the wrong type; give {wanted}")
    forms = (option.metavar or "").split("|")
    if not isinstance(value, str) or value in forms:
        return value
    if "CASE" in forms and value.isalnum() and not (folder / value).exists():  # a bundled network
        return value
    if isinstance(option.type, click.Path) or _PLACES.intersection(forms):
        return str(folder / expanduser(value))
    return value
