"""Telling when a link has appeared or vanished."""
