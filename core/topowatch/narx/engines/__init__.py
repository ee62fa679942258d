"""Sparse regression on grouped columns. It takes arrays and knows no model."""
