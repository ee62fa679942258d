"""`topowatch serve`."""

import asyncio
import logging
from pathlib import Path
from typing import Any

from topowatch.errors import InputError
from topowatch.tracking.tracker import Tracker
from topowatch_daemon import web
from topowatch_daemon.broker import Broker
from topowatch_daemon.process import run_and_exit
from topowatch_daemon.service import Service

log = logging.getLogger(__name__)


def run(broker: Broker, model: str, http: str, ask: str, quiet: bool, options: dict[str, Any]) -> None:
    tracker = Tracker(model, ask=ask if ask in ("all", "none") else _read_ids(Path(ask)), **options)
    listener = web.listen(http)

    async def serve(stop: asyncio.Event) -> None:
        service = Service(tracker, broker)
        async with web.serving(service, listener), service.running():
            log.info("metrics and the API are at %s", web.url(listener))
            await stop.wait()
        log.info("stopped")

    run_and_exit(serve, logging.WARNING if quiet else logging.INFO)


def _read_ids(path: Path) -> list[str]:
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeError):
        advice = "give all, none, or a text file with a node's id on each line"
        raise InputError(f"--ask is {str(path)!r}, which cannot be read; {advice}") from None
    return [line.strip() for line in lines if line.strip()]
