"""The errors that a user can cause. Each is also the built-in that Python code would expect."""


class TriskelError(Exception):
    """The base of every error that a user can cause."""


class ArgumentError(TriskelError, ValueError):
    """An argument has a value that cannot be used."""


class ArgumentTypeError(TriskelError, TypeError):
    """An argument has a type that cannot be used."""
