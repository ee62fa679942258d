"""`topowatch report`."""

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from topowatch.offline import infer_with_recording
from topowatch.recorded import blocks, within
from topowatch_daemon.cli.output_files import check_outputs, write_all
from topowatch_daemon.cli.progress import meter
from topowatch_daemon.web.report import incident_report


def from_files(files: Sequence[Path], output: Path, **options: Any) -> None:
    inputs = [*files, *(options[name] for name in ("network", "channels", "planned", "prior"))]
    check_outputs({"--output": output}, inputs)
    with meter(files) as progress:
        estimate, parsed, recording = infer_with_recording(list(files), progress=progress, **options)
    html = incident_report(
        estimate,
        estimate.events,
        lambda start, until: blocks(within(recording, start, until)),
        parsed,
        [Path(path).name for path in inputs if path],
    )
    write_all({output: html.encode()})


def from_journal(state_dir: Path, output: Path, start: float | None, until: float | None) -> None:
    """The times limit the events. What stands at the end is always the journal's last estimate."""
    # Not above, since the journal needs fcntl, and files do not.
    from topowatch_daemon.journal import read_journal
    from topowatch_daemon.journal.excerpts import between

    check_outputs({"--output": output}, state_dir.iterdir())
    journal = read_journal(state_dir)
    first, last = -math.inf if start is None else start, math.inf if until is None else until
    html = incident_report(
        journal.estimate,
        [event for event in journal.events if event["t"] is None or first <= event["t"] <= last],
        partial(between, journal.readings),
        journal.options,
        [f"the journal in {state_dir.resolve().name}"],
    )
    write_all({output: html.encode()})
