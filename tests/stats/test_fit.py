"""`fit` against statsmodels on the pooled rows, and each way in which a fit can fail."""

import numpy as np
import patsy
import pytest
import statsmodels.formula.api as smf
from sklearn.linear_model import LogisticRegression
from stats_accuracy import LIMIT, fit_error, pooled_fit, public, split

import triskel as tk
from triskel.files.codebook import Column
from triskel.stats._formulas import code, factor_of, parse_formula


@pytest.fixture
def fit(cohort, owners):
    def run(formula, frame=cohort, how="rows", **options):
        tables = owners(frame, f"{formula} {list(options.values())}", how)
        return tk.stats.fit(formula, tables, to="a", **options)

    return run


@pytest.mark.parametrize(
    ("formula", "how", "options"),
    [
        ("cost ~ a * arm + I(income ** 2)", "rows", {"weights": "w", "cluster_by": "site"}),
        ("cost ~ a + income", "columns", {"family": "gamma"}),
        ("visits ~ a + arm", "rows", {"family": "poisson", "offset": "np.log(w)", "robust": True}),
        ("visits ~ a + np.log(income)", "columns", {"family": "negative-binomial"}),
        ("Surv(days, died) ~ a + I(income / w)", "columns", {"strata": "arm"}),
    ],
)
def test_a_fit_is_statsmodels(cohort, fit, formula, how, options):
    pooled = cohort.assign(income=cohort.income / 1e7)
    params, bse, llf = pooled_fit(pooled, formula, **options)
    # statsmodels cannot take the square of 5e7, so it gets smaller units.
    if "log(income)" not in formula:
        units = [1e14 if "** 2" in x else 1e7 if "income" in x else 1 for x in params.index]
        params, bse = params / units, bse / units
    else:
        params, bse, llf = pooled_fit(cohort, formula, **options)
    assert fit_error(fit(formula, how=how, **options), params, bse, llf) < LIMIT


def test_public_data_through_the_real_protocols(tmp_path):
    formula = "outcome ~ rx + age + risk"
    frame, runtime = public("medicaldata/indo_rct", formula), {}

    class Kept(tk.LocalRuntime):
        def evaluate_computation(self, *args, **options):
            runtime["outputs"] = super().evaluate_computation(*args, **options)
            return runtime["outputs"]

    tables = split(frame, "columns", tmp_path, Kept, codebooks=True)
    ours = tk.stats.fit(formula, tables, family="binomial", to="a")
    assert fit_error(ours, *pooled_fit(frame, formula, "binomial")) < LIMIT
    assert runtime["outputs"].report.rounds < 1400
    assert max(np.size(x) for x in runtime["outputs"].values()) == len(ours.params)


def test_coxs_robust_errors_are_each_rows_influence(cohort, fit):
    """With ties and weights there is no library to ask, so the likelihood is differentiated."""
    frame = cohort.dropna()[:60]
    x, days, died, w = (frame[name].to_numpy() for name in ("a", "days", "died", "w"))

    def llf(beta, w):
        total, risk = (w * died) @ x * beta, w * np.exp(x * beta)
        for day in set(days[died == 1]):
            tied = (days == day) & (died == 1)
            gone = np.arange(tied.sum()) / tied.sum() * risk[tied].sum()
            total -= w[tied].mean() * np.log(risk[days >= day].sum() - gone).sum()
        return total

    def score(beta, w):
        return llf(beta + 1e-20j, w.astype(complex)).imag / 1e-20

    ours = fit("Surv(days, died) ~ a", frame, weights="w", robust=True)
    beta, h = ours.params["a"], 1e-6
    information = (score(beta - h, w) - score(beta + h, w)) / (2 * h)
    influence = [(score(beta, w * (1 + h * e)) - score(beta, w)) / h for e in np.eye(len(w))]
    assert abs(score(beta, w)) < 1e-5
    assert ours.llf == pytest.approx(llf(beta, w))
    assert ours.bse["a"] == pytest.approx(np.linalg.norm(influence) / information, rel=1e-4)


def test_a_penalty_and_filled_blanks_are_scikit_learns(cohort, fit):
    ours = fit("ill ~ a + w", family="binomial", l2=5, missing="mean")
    x = cohort[["a", "w"]].fillna(cohort.a.mean())
    theirs = LogisticRegression(C=1 / 5, tol=1e-10).fit((x - x.mean()) / x.std(ddof=0), cohort.ill)
    np.testing.assert_allclose(ours.params[1:], theirs.coef_[0] / x.std(ddof=0), rtol=1e-4)


def test_separation_and_a_dependent_term_are_named_and_the_rest_is_fitted(cohort, fit):
    frame = cohort.assign(ill=cohort.ill * (cohort.arm != "none"), both=cohort.a + cohort.w)
    with pytest.warns(UserWarning) as caught:
        ours = fit("ill ~ arm + a + w + both", frame, family="binomial")
    dependent, separated = (str(x.message) for x in caught)
    assert "Dependent terms: 'both'" in dependent
    assert "no finite fit exists for 'arm[T.none]'" in separated
    params, *_ = pooled_fit(frame[frame.arm != "none"], "ill ~ arm + a + w", "binomial")
    np.testing.assert_allclose(ours.params.dropna(), params, rtol=1e-3)
    assert not ours.converged


def test_a_fit_that_has_not_converged_reveals_no_step(fit):
    with pytest.warns(UserWarning, match="did not converge in 1 iteration"):
        ours = fit("ill ~ a", family="binomial", iterations=1)
    assert ours.params.isna().all() and np.isnan(ours.llf)


def test_a_term_that_rests_on_few_rows_is_withheld_on_shares(cohort, owners):
    formula, seen = f"cost ~ a + I(w > 8.9) + I(w + (income == {cohort.income[1]})) + w", {}
    tables = owners(cohort, formula)
    run = tables.runtime.evaluate_computation
    tables.runtime.evaluate_computation = lambda graph, *_, **__: seen.update(run(graph)) or seen
    with pytest.warns(UserWarning, match="Withheld"):
        ours = tk.stats.fit(formula, tables, to="a")
    hidden = (ours.status == "withheld").to_numpy()
    assert list(hidden) == [False, True, False, True, True]
    assert not any(np.any(seen[x][hidden]) for x in ("negative", "log_estimate", "log_error"))


def test_the_rows_of_a_query_whose_first_level_is_filtered_out(cohort, owners):
    tables = owners(cohort, "cost a arm site", "columns", codebooks=True)
    rows = tk.sql.rows("SELECT cost, a, arm, site FROM data WHERE arm <> 'high'", tables)
    ours = tk.stats.fit("cost ~ a + arm", rows, to="a", cluster_by="site")
    kept = cohort[cohort.arm != "high"]
    assert fit_error(ours, *pooled_fit(kept, "cost ~ a + arm", cluster_by="site")) < LIMIT
    assert ours.nobs == len(kept.dropna())


def test_p_values_and_intervals_and_a_rare_word(cohort, fit):
    frame = cohort.assign(arm=["odd", *cohort.arm[1:]])
    with pytest.warns(UserWarning, match="value of arm that is not among its known levels"):
        ours = fit("cost ~ arm", frame)
    theirs = smf.ols("cost ~ arm", frame[1:]).fit()
    np.testing.assert_allclose(ours.pvalues, theirs.pvalues, rtol=1e-5)
    np.testing.assert_allclose(ours.conf_int(0.1), theirs.conf_int(0.1), rtol=1e-6)


@pytest.mark.parametrize(
    "right",
    ["arm * site", "0 + arm:site", "a:arm + site", "a + a:arm", 'C(arm, Treatment("low")) / a'],
)
def test_terms_have_statsmodels_names(cohort, right):
    frame = cohort.assign(site=cohort.site.str[-1] < "5").astype({"site": str})
    fields = {
        x: Column(x, "category", levels=tuple(sorted(set(frame[x])))) for x in ("arm", "site")
    }
    find = (fields | {"a": Column("a", "number")}).get
    terms = [
        tuple(factor_of(x, find) for x in t) for t in parse_formula(f"y ~ {right}", list).terms
    ]
    names = [name for each in code(terms) for name in each.names]
    assert names == patsy.dmatrix(right, frame).design_info.column_names


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ open('notes.txt')", "no function 'open'"),
        ("y ~ I([x for x in a])", "cannot stand in a formula"),
        ("y ~ I(a ^ 2)", r"x\*\*2"),
        ("y ~ (a + b) ** 40", "too many terms"),
        ("y ~ " + "*".join("abcdefghijklmnopqrstuvwx"), "too many terms"),
        ("y ~ I(" + "-" * 100 + "a)", "nests"),
        ("a + b", "one response"),
        ("y ~ a +", "cannot be read"),
        ("y ~ C(a, Sum)", "Treatment"),
        ("Surv(t, e) ~ strata(a)", "--strata"),
    ],
)
def test_a_formula_is_only_parsed_and_a_bad_one_refused(formula, message):
    with pytest.raises(tk.ArgumentError, match=message):
        parse_formula(formula, list)


@pytest.mark.parametrize(
    ("formula", "family", "message"),
    [("cost ~ log(visits)", None, "has no value"), ("visits ~ a", "binomial", "neither 0 nor 1")],
)
def test_data_that_a_model_cannot_take_stops_the_run(fit, formula, family, message):
    with pytest.raises(tk.TriskelError, match=message):
        fit(formula, family=family)
