"""`topowatch infer`."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, Literal

import click

from topowatch.cluster import dask_executor
from topowatch.errors import InputError
from topowatch.estimate import Estimate
from topowatch.formats.results.export import as_csv, as_graphml, as_json
from topowatch.formats.results.plot import as_picture, check_plot
from topowatch.models import find_model
from topowatch.offline import infer, infer_by
from topowatch_daemon.cli.output_files import check_outputs, write_all
from topowatch_daemon.cli.progress import meter

_DELIMITERS = {".csv": ",", ".tsv": "\t"}
# Any other name gets JSON, but these promise something else.
_OTHER_FORMATS = (".dot", ".gexf", ".gml", ".gz", ".parquet", ".pdf", ".png", ".svg", ".xls", ".xlsx")


def run(
    files: Sequence[Path],
    form: Literal["table", "json", "events"],
    output: Path | None,
    plot: Path | None,
    by: str | None,
    scheduler: str | None,
    **options: Any,
) -> None:
    check_outputs({"--output": output, "--plot": plot}, [*files, options["network"], options["channels"]])
    suffix, picture = output.suffix.lower() if output else "", check_plot(plot) if plot else ""
    if suffix in _OTHER_FORMATS:
        raise InputError(f"--output cannot write {suffix}; end the name in .json, .csv, .tsv or .graphml")
    if by and (plot or suffix == ".graphml"):
        raise InputError("--by gives several graphs, and a plot or GraphML holds one; write JSON or CSV")
    if scheduler and find_model(options["model"]).electrical:
        raise InputError(f"--scheduler does not fit the model {options['model']!r}; leave it out")

    with dask_executor(scheduler) if scheduler else nullcontext() as executor, meter(files) as progress:
        options |= {"executor": executor, "progress": progress}
        estimates = infer_by(list(files), by, **options) if by else {"": infer(list(files), **options)}
    contents = {output: _encoded(estimates, suffix)} if output else {}
    write_all(contents | ({plot: as_picture(estimates[""].plot(), picture)} if plot else {}))
    if form == "json":
        click.echo(_encoded(estimates, ".json"), nl=False)
    elif form == "events":
        for group, estimate in estimates.items():
            for event in estimate.events:
                click.echo(as_json(event | {"group": group} if by else event), nl=False)
    else:
        from topowatch_daemon.cli.estimate_table import print_estimate

        for group, estimate in estimates.items():
            print_estimate(estimate.to_dict(), f"{by} {group}" if by else None)


def _encoded(estimates: Mapping[str, Estimate], suffix: str) -> bytes:
    if suffix in _DELIMITERS:
        return as_csv(estimates, _DELIMITERS[suffix])
    if suffix == ".graphml":
        return as_graphml(estimates[""])
    documents = {group: estimate.to_dict() for group, estimate in estimates.items()}
    return as_json(documents.get("", documents))
