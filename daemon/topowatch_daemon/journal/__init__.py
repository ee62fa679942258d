"""The daemon's durable state: a checkpoint, the inputs since, and the events."""

from topowatch_daemon.journal.recorded import read_recorded

__all__ = ["read_recorded"]
