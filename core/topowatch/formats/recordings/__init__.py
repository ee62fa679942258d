"""Recordings, read as frames and written from them."""
