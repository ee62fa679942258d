"""Choosing one node's terms, and the probability of each of its sources."""
