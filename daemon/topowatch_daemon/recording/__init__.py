"""Recording a feed, and reading a recording for a replay."""
