"""Following the grid in time: steps, what is believed after each, and what is published."""
