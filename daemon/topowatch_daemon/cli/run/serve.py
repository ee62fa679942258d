"""`topowatch serve`."""

import asyncio
import logging
import os
import signal
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from topowatch import Tracker
from topowatch.errors import InputError
from topowatch_daemon.bridges.gateways import Gateways
from topowatch_daemon.cli.signals import run_and_exit
from topowatch_daemon.journal.recovery import Recovery
from topowatch_daemon.journal.store import Journal
from topowatch_daemon.logs import start_logging
from topowatch_daemon.mqtt.broker import Broker
from topowatch_daemon.service.daemon import Service
from topowatch_daemon.service.plan import PlanFile
from topowatch_daemon.web import server as web

log = logging.getLogger(__name__)


def run(
    broker: Broker,
    model: str,
    *,
    http: str,
    state_dir: Path,
    ask: str,
    villas: Sequence[str],
    telegraf: Sequence[str],
    quiet: bool,
    **options: Any,
) -> None:
    # Until the service runs there is nothing to finish, and the journal is safe at every moment.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    start_logging(level := logging.WARNING if quiet else logging.INFO)
    allowed = ask if ask in ("all", "none") else _read_ids(Path(ask))
    new_tracker = partial(Tracker, model, ask=allowed, **options)
    tracker = new_tracker()
    gateways = Gateways(villas, telegraf, tracker.options.channels)
    plan = PlanFile(Path(options["planned"]), tracker.options) if options["planned"] else None
    journal = Journal(state_dir)
    listener = web.listen(http)
    log.info("opening the journal in %s", journal.folder)
    recovery = Recovery(journal, new_tracker)
    tracker = recovery.resume(tracker)

    async def serve(stop: asyncio.Event) -> None:
        service = Service(tracker, broker, recovery, gateways, plan)
        async with web.serving(service, listener), service.running():
            log.info("the live page, metrics and the API are at %s", web.url(listener))
            await stop.wait()
        journal.close()
        log.info("stopped")

    run_and_exit(serve, level)


def _read_ids(path: Path) -> list[str]:
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeError):
        advice = "give all, none, or a text file with a node's id on each line"
        raise InputError(f"--ask is {str(path)!r}, which cannot be read; {advice}") from None
    return [line.strip() for line in lines if line.strip()]
