"""Pictures of an estimate, and its corrected case."""
