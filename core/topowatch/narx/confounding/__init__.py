"""What else than a link can make one node seem to drive another."""
