"""What the demo prints: what happens to a simulated network, and what the daemon makes of it."""
