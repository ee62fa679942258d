"""The daemon's durable state: a checkpoint, the inputs since, the events, and the readings around them."""

from topowatch_daemon.journal.contents import Contents, read_journal

__all__ = ["Contents", "read_journal"]
