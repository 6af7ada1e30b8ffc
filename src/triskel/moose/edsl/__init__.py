"""Moose's eDSL and its tracer."""

from triskel.moose.edsl import base
from triskel.moose.edsl.base import *  # noqa: F403
from triskel.moose.edsl.tracer import trace, trace_and_compile

__all__ = ["trace", "trace_and_compile"]
__all__ += base.__all__
