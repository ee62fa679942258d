"""Before going live: checking a recording, and where another sensor would tell the most."""
