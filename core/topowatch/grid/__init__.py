"""The estimator for `ac` with a network model: what has changed from that model."""
