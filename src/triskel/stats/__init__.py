"""Regression and survival analysis over several owners' tables. See docs/statistics.md."""

# ruff: noqa: E402

from triskel import extras as _extras

_extras.require("stats", "A regression or a survival curve", "formulaic", "pandas")

from triskel.stats._curves import Curves, LogRank
from triskel.stats._methods import fit, survival
from triskel.stats._results import Results
from triskel.tables.sources import Tables

__all__ = ["Curves", "LogRank", "Results", "Tables", "fit", "survival"]
