"""Each figure of a query rests on enough people, however its aggregate is spelled."""

import pytest
from querying import Folder

JOINED = "FROM patients JOIN visits USING (mrn)"


@pytest.fixture(scope="module")
def clinic(tmp_path_factory, write_tables):
    """`own` is the visits as the clinic's table, so that no join needs a sort on shares."""
    root = tmp_path_factory.mktemp("clinic")
    write_tables(root, root)
    tables = {"patients": [("a", "patients.csv")], "visits": [("b", "visits.csv")]}
    return Folder(root, tables | {"own": [("a", "visits.csv")]})


SINGLING_OUT = [
    "sum(cost) FILTER (WHERE age = 97)",
    "count(*) FILTER (WHERE age = 97)",
    "count(*) FILTER (WHERE age = 98)",  # Or a 0 would tell the two apart.
    "count(*) FILTER (WHERE age <> 97)",
    "count(DISTINCT CASE WHEN age = 97 THEN cost END)",
    "count_if(age > 90)",
    "coalesce(sum(cost) FILTER (WHERE age = 97), 0)",
    "sum(CASE WHEN age = 97 THEN cost ELSE 0 END)",
    "sum(CASE WHEN age < 97 THEN 1 WHEN age < 98 THEN cost ELSE 1 END)",
    "avg(cost * (age = 97)::INT)",
    "sum(cost * (age // 97))",
    "sum(1 + cost * (age // 97))",
    "sum(cost * greatest(0, 1 - abs(age - 97)))",
    "sum(greatest(age, 96))",
    "avg(rare)",
    "sum(coalesce(rare, 1))",
    "median(cost) FILTER (WHERE age = 97)",
    "quantile_disc(age, 0.99)",
    "bool_or(age = 97)",
]
HONEST = [
    "count(*)",
    "sum(cost) FILTER (WHERE age < 60)",
    "sum(CASE WHEN arm = 'active' THEN cost ELSE 2 * cost END)",
    "avg(least(cost, 4000))",
    "avg(cost / weight)",
    "avg(died)",
    "avg(coalesce(weight, 75))",
    "stddev(cost)",
    "median(age)",
    "quantile_disc(age, 0.9)",
]


def test_a_figure_of_one_person_is_null_and_the_rest_of_its_row_is_given(clinic):
    rows = "FROM patients JOIN own USING (mrn)"
    withheld = ["NULL"] * len(SINGLING_OUT)
    sql, oracle = (f"SELECT {', '.join([*HONEST, *x])} {rows}" for x in (SINGLING_OUT, withheld))
    assert "a figure is NULL" in str(clinic.check(sql, 10, oracle))


def test_the_people_are_counted_on_shares_in_each_group(clinic):
    # The patient of 97 has 15 visits, and so would pass if rows were counted.
    figures = "arm, sum(cost) FILTER (WHERE age > 60), {}"
    sql, oracle = (
        f"SELECT {figures.format(x)} {JOINED} GROUP BY arm"
        for x in ("sum(cost) FILTER (WHERE age > 90)", "NULL")
    )
    clinic.check(sql, 10, oracle)


@pytest.mark.parametrize("least", [6, 7])
def test_the_threshold_is_exact(clinic, least):
    six = f"SELECT sum(cost) FILTER (WHERE mrn < 6 AND cost > 0 AND age > 0) {JOINED}"
    clinic.check(six, least, six if least == 6 else "SELECT NULL")


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT count(*) FROM patients HAVING sum(income) FILTER (WHERE age = 97) > 0",
        "SELECT coalesce(s, 0) FROM (SELECT sum(income) FILTER (WHERE age = 97) s FROM patients)",
        "SELECT sum(s) FROM (SELECT arm, sum(income * (age // 97)) s FROM patients GROUP BY arm)",
        "SELECT sum(sum(rare)) OVER () FROM patients GROUP BY arm",
        "SELECT DISTINCT sum(rare) FROM patients GROUP BY arm",
        "SELECT sum(rare) FROM patients UNION ALL SELECT sum(rare) FROM patients",
        "SELECT count(*), (SELECT sum(rare) FROM patients) FROM own",
    ],
)
def test_a_row_that_is_made_of_such_a_figure_is_withheld(clinic, sql):
    assert clinic.run(sql, 10).rows == []


@pytest.mark.parametrize(
    "inner",
    [
        "SELECT income * (age = 97)::INT s FROM patients",
        "SELECT sum(income * (age = 97)::INT) s FROM patients GROUP BY mrn",
        "SELECT sum(income) FILTER (WHERE age = 97) OVER (PARTITION BY mrn) s FROM patients",
        "SELECT income s FROM patients WHERE age = 97 UNION ALL SELECT 0 FROM patients",
    ],
)
def test_a_subquery_does_not_hide_the_condition(clinic, inner):
    assert clinic.run(f"SELECT sum(s) FROM ({inner})", 10).rows == [(None,)]


def test_small_groups_still_add_up_to_a_large_one(clinic):
    ages = "SELECT age, sum(income) FILTER (WHERE died = 1) s FROM patients GROUP BY age"
    clinic.check(f"SELECT sum(s) FROM ({ages})", 10)


def test_a_join_of_many_to_many_is_still_planned(clinic):
    clinic.check(
        "SELECT sum(a.cost * b.cost), avg(b.cost) FROM own a JOIN visits b USING (mrn)", 10
    )


@pytest.mark.parametrize("join", ["JOIN", "LEFT JOIN"])
def test_filtered_counts_of_distinct_values_agree_with_duckdb(clinic, join):
    tests = ["cost > 400", "cost IS NULL", "cost > 300 AND age > 50", "cost > age * 8"]
    counts = ", ".join(f"count(DISTINCT age) FILTER (WHERE {test})" for test in tests)
    some = "(SELECT * FROM visits WHERE cost > 150) v"
    rows = f"FROM patients {join} {some} USING (mrn) GROUP BY arm"
    clinic.check(f"SELECT arm, count(DISTINCT age), {counts} {rows}")
