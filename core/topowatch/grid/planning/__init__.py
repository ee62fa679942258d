"""What the sensors can see, and where another reading would tell the most."""
