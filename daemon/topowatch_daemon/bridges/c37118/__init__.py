"""An IEEE C37.118.2 client. `framing`, `configuration` and `stream` do no I/O."""
