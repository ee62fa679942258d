"""`topowatch infer`."""

from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, Literal

import click

from topowatch.cluster import dask_executor
from topowatch.errors import InputError
from topowatch.export import as_json, encoded, output_format
from topowatch.formats.results.plot import as_picture, check_plot
from topowatch.models import find_model
from topowatch.offline import infer, infer_by
from topowatch_daemon.cli.output_files import check_outputs, write_all
from topowatch_daemon.cli.progress import meter


def run(
    files: Sequence[Path],
    form: Literal["table", "json", "events"],
    output: Path | None,
    plot: Path | None,
    by: str | None,
    scheduler: str | None,
    **options: Any,
) -> None:
    inputs = [*files, *(options[name] for name in ("network", "channels", "planned", "prior"))]
    check_outputs({"--output": output, "--plot": plot}, inputs)
    grid_model = find_model(options["model"]).electrical and options["network"] is not None
    suffix = output_format(output, grouped=bool(by), grid_model=grid_model) if output else ""
    picture = check_plot(plot) if plot else ""
    if by and plot:
        raise InputError("--by gives several graphs, and a plot holds one; write JSON or CSV")
    if scheduler and find_model(options["model"]).electrical:
        raise InputError(f"--scheduler does not fit the model {options['model']!r}; leave it out")

    with (
        dask_executor(scheduler) if scheduler else nullcontext() as executor,
        meter(files, compiling=form == "table") as progress,
    ):
        options |= {"executor": executor, "progress": progress}
        estimates = infer_by(list(files), by, **options) if by else {"": infer(list(files), **options)}
    contents = {output: encoded(estimates, suffix)} if output else {}
    write_all(contents | ({plot: as_picture(estimates[""].plot(), picture)} if plot else {}))
    if form == "json":
        click.echo(encoded(estimates, ".json"), nl=False)
    elif form == "events":
        for group, estimate in estimates.items():
            for event in estimate.events:
                click.echo(as_json(event | {"group": group} if by else event), nl=False)
    else:
        from topowatch_daemon.cli.estimate_table import print_estimate

        for group, estimate in estimates.items():
            print_estimate(estimate.to_dict(), f"{by} {group}" if by else None)
