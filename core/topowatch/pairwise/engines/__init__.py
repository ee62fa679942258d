"""The samplers and priors behind the pairwise models. They take arrays and know no model."""
