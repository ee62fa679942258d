"""The estimator for directed dynamics: one equation for each node, from a dictionary of terms."""
