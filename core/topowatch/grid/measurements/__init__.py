"""From the feed's readings to one value and one variance for each channel."""
