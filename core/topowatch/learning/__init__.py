"""Findings for the estimators that learn their links from the data, and report shifts in them."""
