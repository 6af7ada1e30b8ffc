"""The logger named "moose"."""

import logging

_logger = logging.getLogger("moose")


def get_logger() -> logging.Logger:
    return _logger


def set_logger(logger: logging.Logger) -> None:
    global _logger
    _logger = logger
