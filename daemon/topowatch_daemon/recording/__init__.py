"""Recording a feed, and replaying one."""
