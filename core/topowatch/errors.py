"""The error that bad input raises."""


class InputError(ValueError):
    """Data or options that cannot be used. The message gives the cause and the fix."""
