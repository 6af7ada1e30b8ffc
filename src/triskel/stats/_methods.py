"""`fit` and `survival`, as Python calls them."""

from __future__ import annotations

from collections.abc import Sequence

from triskel.sql.requests import open_request
from triskel.stats._curves import Curves
from triskel.stats._options import FitOptions, SurvivalOptions, check_confidence
from triskel.stats._requests import FIT, SURVIVAL, stated
from triskel.stats._results import Results
from triskel.tables.sources import Tables

Names = str | Sequence[str] | None


def fit(
    formula: str,
    tables: Tables,
    *,
    family: str | None = None,
    to: Names = None,
    offset: str | None = None,
    weights: str | None = None,
    strata: Names = None,
    robust: bool = False,
    cluster_by: str | None = None,
    l2: float = 0.0,
    missing: str = "drop",
    iterations: int | None = None,
    min_count: int | None = None,
    confidence: float = 0.95,
) -> Results:
    """Fit a regression to the joint table, and reveal only its table of coefficients.

    Args:
        formula: As in statsmodels, such as "death ~ age + C(stage) * sex". For Cox regression,
            "Surv(time, event) ~ ...".
        tables: The owners' files.
        family: "gaussian", "binomial", "poisson", "gamma", "negative-binomial" or "cox". By
            default it is gaussian, or cox if the response is `Surv`.
        to: The host that learns the result, or a list. With one owner, it may be left out.
        offset: A column or an expression whose coefficient is 1, such as "log(years)".
        weights: A column or an expression, as statsmodels' `var_weights`.
        strata: For Cox, columns whose values each have their own baseline hazard.
        robust: Give sandwich errors (HC0).
        cluster_by: Give sandwich errors that allow for rows which agree in this column.
        l2: Take this times half the squared coefficients, per standard deviation, off the log
            likelihood; for gaussian, it is `alpha` in scikit-learn's `Ridge`.
        missing: "drop" leaves out rows with a blank. "mean" fills in blank predictors.
        iterations: The Newton steps, all of which are taken: 10, or 14 for negative-binomial.
        min_count: A coefficient that rests on fewer rows is withheld on shares. 0 turns that off.
            By default it is the owners' own threshold, or else 10.
        confidence: The level of the intervals.

    Warns:
        UserWarning: Naming each term that has no estimate, and the cause.
    """
    options = FitOptions(
        formula,
        family=family,
        offset=offset,
        weights=weights,
        strata=strata,  # type: ignore[arg-type]
        robust=robust,
        cluster_by=cluster_by,
        l2=l2,
        missing=missing,
        iterations=iterations,
    )
    confidence = check_confidence(confidence)
    with open_request(FIT, tables, stated(options), to=to, min_count=min_count) as job:
        return job.plan.results(job.run(), confidence)


def survival(
    tables: Tables,
    *,
    duration: str,
    event: str,
    by: Names = None,
    to: Names = None,
    times: Sequence[float] | None = None,
    min_count: int | None = None,
    confidence: float = 0.95,
) -> Curves:
    """Kaplan-Meier curves of the joint table, and the log-rank test between its groups.

    Args:
        tables: The owners' files.
        duration: A column or an expression: the time to the event, or to the end of follow-up.
        event: A column of 0 and 1, or a condition such as "status == 2".
        by: A column or a condition that splits the rows into groups, or a list of them.
        to: The host that learns the result, or a list. With one owner, it may be left out.
        times: When to show the curves. By default, up to 20 round times that span the follow-up.
        min_count: No figure, and no change between two times, rests on fewer rows. By default it
            is the owners' own threshold, or else 10.
        confidence: The level of the intervals.
    """
    options = SurvivalOptions(duration, event, by=by, times=times)  # type: ignore[arg-type]
    confidence = check_confidence(confidence)
    with open_request(SURVIVAL, tables, stated(options), to=to, min_count=min_count) as job:
        return job.plan.curves(job.run(), confidence)
