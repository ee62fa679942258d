"""Inference engines. Arrays go in and arrays come out; none knows a model."""
