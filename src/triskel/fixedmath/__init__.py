"""Numbers on shares: casts, scaling, comparisons and non-linear functions."""
