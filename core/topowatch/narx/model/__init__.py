"""The frames, the terms that can be made of them, and the prior on equations."""
