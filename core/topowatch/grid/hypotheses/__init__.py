"""What could explain the measurements, and the search for the likeliest explanation."""
