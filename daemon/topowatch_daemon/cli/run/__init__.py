"""The work of the commands, which is imported only when one runs."""
