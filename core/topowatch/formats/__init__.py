"""Recordings on disk: the only part of the library that opens a file."""
