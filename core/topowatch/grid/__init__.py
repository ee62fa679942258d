"""`ac` with a network model: a generalised state estimator. docs/grid.md gives the equations."""
