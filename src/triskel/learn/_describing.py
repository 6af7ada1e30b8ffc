"""`describe` in Python."""

from collections.abc import Sequence

from triskel.learn import _paper
from triskel.learn._methods import DESCRIBE, describe_options
from triskel.learn._summary import Summary
from triskel.tables.requests import open_request
from triskel.tables.sources import FilePath, Tables


def describe(
    tables: Tables,
    *,
    by: str | Sequence[str] | None = None,
    to: str | Sequence[str] | None = None,
    min_count: int | None = None,
    full: bool = False,
    quantiles: float | Sequence[float] = (),
    tests: str | Sequence[str] = (),
    out: FilePath | None = None,
) -> Summary:
    """Counts, means, deviations, histograms and correlations of the joint table.

    Args:
        tables: The owners' files.
        by: A column whose values split the rows into groups, or a list of such columns.
        to: The host that learns the result, or a list. With one owner, it may be left out.
        min_count: A figure from fewer rows is suppressed on shares, so nobody learns it. By
            default it is the owners' own threshold, or else 10.
        full: Add sums, missing counts, percentages and standardised differences. Each of the
            next three implies it.
        quantiles: Their probabilities, such as `[0.25, 0.5, 0.75]`. They take a sort on shares.
        tests: Any of "t", "chi-squared" and "mann-whitney", or "all". Mann-Whitney takes a sort.
        out: A .xlsx, .csv, .tsv or .md file on this machine, for a paper's first table.
    """
    options = describe_options(by, full or out is not None, quantiles, tests)
    with open_request(DESCRIBE, tables, options, to=to, min_count=min_count) as job:
        if out is not None:
            _paper.check_path(out, tables)
        summary = job.plan.summary(job.run())
    if out is not None:
        _paper.save(summary, out)
    return summary
