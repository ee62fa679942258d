"""Run a long-lived command until it ends or is told to stop."""

import asyncio
import logging
import os
import signal
import sys
from collections.abc import Callable, Coroutine
from typing import Any, NoReturn

from topowatch.errors import InputError
from topowatch_daemon.logs import start_logging

log = logging.getLogger(__name__)


def run_and_exit(command: Callable[[asyncio.Event], Coroutine[Any, Any, None]], log_level: int) -> NoReturn:
    """`command` gets an event that SIGINT and SIGTERM set."""
    start_logging(log_level)
    loop, stop = asyncio.new_event_loop(), asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, stop.set)
    exit_status = 0
    try:
        loop.run_until_complete(command(stop))
    except SystemExit:  # rich's answer to a closed pipe
        exit_status = 1
    except Exception as fault:
        while isinstance(fault, ExceptionGroup):
            fault = fault.exceptions[0]
        if isinstance(fault, InputError):
            print(f"Error: {fault}", file=sys.stderr, flush=True)
        else:
            log.exception("stopped by a fault in topowatch")
        exit_status = 2 if isinstance(fault, InputError) else 1
    sys.stdout.flush()
    logging.shutdown()
    # A thread may be in the middle of a solve, a compilation or a connection attempt. None can be
    # interrupted, and tearing down the interpreter under compiled code can crash it.
    os._exit(exit_status)
