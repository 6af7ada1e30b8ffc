"""Moose's names and file formats. A pymoose program runs after `import triskel.moose as pm`."""

# The subpackage `computation` is imported first, so that the decorator then takes its name.
from triskel.moose.computation.dtypes import *  # noqa: F403, I001
from triskel.moose.computation.types import *  # noqa: F403
from triskel.moose.edsl import *  # noqa: F403
from triskel.moose import predictors as predictors
from triskel.moose.logger import get_logger as get_logger, set_logger as set_logger
from triskel.moose.pymoose import MooseComputation as MooseComputation, elk_compiler as elk_compiler
from triskel.moose.runtime import (
    GrpcMooseRuntime as GrpcMooseRuntime,
    LocalMooseRuntime as LocalMooseRuntime,
)
