"""The log of a long-lived command, on standard error."""

import logging


def start_logging(level: int = logging.INFO) -> None:
    """The level is for our own lines. Libraries log only their errors."""
    logging.basicConfig(level=logging.ERROR, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger(__package__).setLevel(level)
