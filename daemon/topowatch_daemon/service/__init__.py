"""The daemon: a session, a worker and what they publish."""
