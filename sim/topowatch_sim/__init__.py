"""Scenarios with known truth, nodes that answer, experiments and benchmarks."""
