"""Measurements against a known truth. Run one with `python -m topowatch_sim.experiments NAME`."""
