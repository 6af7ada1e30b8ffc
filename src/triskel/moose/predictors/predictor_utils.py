"""The predictors' default dtypes."""

from triskel.moose.computation import dtypes

DEFAULT_FLOAT_DTYPE = dtypes.float64
DEFAULT_FIXED_DTYPE = dtypes.fixed(24, 40)
