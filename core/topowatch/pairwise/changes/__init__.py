"""Finding the links that have changed, and keeping their past."""
