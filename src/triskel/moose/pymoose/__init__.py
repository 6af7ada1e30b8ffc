"""What Moose has in its native module: the compiler and the local runtime."""

from triskel.moose.pymoose import elk_compiler, moose_runtime
from triskel.moose.pymoose.elk_compiler import MooseComputation

__all__ = ["MooseComputation", "elk_compiler", "moose_runtime"]
