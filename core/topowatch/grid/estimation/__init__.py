"""State estimation: the branch model, the topology processor and weighted least squares."""
