"""The `ac` model with no network model: the links, from voltages and currents alone."""
