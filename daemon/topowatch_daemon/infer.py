"""`topowatch infer`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import click
import msgspec

from topowatch.errors import InputError
from topowatch.offline import infer, infer_by
from topowatch_daemon.files import write_json
from topowatch_daemon.table import print_estimate


def run(
    files: Sequence[Path],
    form: Literal["table", "json", "events"],
    output: Path | None,
    by: str | None,
    **options: Any,
) -> None:
    if output and any(output.resolve() == file.resolve() for file in files):
        raise InputError(f"--output would overwrite the recording {output}; choose another file")
    estimates = infer_by(list(files), by, **options) if by else {"": infer(list(files), **options)}
    documents = {group: estimate.to_dict() for group, estimate in estimates.items()}
    answer = documents if by else documents[""]
    if output:
        write_json(answer, output)
    if form == "json":
        click.echo(msgspec.json.encode(answer))
    elif form == "events":
        for group, estimate in estimates.items():
            for event in estimate.events:
                click.echo(msgspec.json.encode(event | {"group": group} if by else event))
    else:
        for group, document in documents.items():
            print_estimate(document, f"{by} {group}" if by else None)
