"""Under a budget, one person's cells never change what another's say."""

from datetime import date

import numpy as np
import pytest

from triskel.files.cellwise import first_fault
from triskel.files.codebook import Codebook, Column
from triskel.files.mended import MendedTable
from triskel.files.typed import TypedTable

NUMBERS = ["1,234", "1.234", "2,5", "2.5", "5%", "7", "$3", "4 €", "(8)", "1 200", "x", "", "NA"]
NUMBERS += ["1e2", "1.234,5", "1,234.5", "-9", "true", "inf", "1e999"]
DATES = ["01/02/2020", "13/02/2020", "02/13/2020", "2020-03-04", "5 Mar 2020", "20200607", "x", ""]
SPAN = date(2000, 1, 1), date(2030, 1, 1)
PERSON = Column("mrn", "integer", range=(0, 99), required=True)


def write(path, cells, separator=",", people=None):
    rows = zip(people or range(len(cells)), cells, strict=True)
    path.write_text(f"mrn{separator}x\n" + "".join(f'{i}{separator}"{x}"\n' for i, x in rows))
    return path


def book(column, **more):
    return Codebook(50, (PERSON, column), person="mrn", **more)


@pytest.mark.parametrize("separator", [",", ";"])
@pytest.mark.parametrize(
    ("cells", "column", "mark"),
    [
        (NUMBERS, Column("x", "number", range=(-10, 2000), missing=("-9",)), None),
        (NUMBERS, Column("x", "decimal", places=3, range=(0, 5)), None),
        (NUMBERS, Column("x", "decimal", places=3, range=(0, 5000)), ","),
        (NUMBERS, Column("x", "category", levels=(2.5, 7, 1234)), None),
        (DATES, Column("x", "date", range=SPAN), None),
        (DATES, Column("x", "date", range=SPAN, format="%m/%d/%Y"), None),
    ],
)
def test_a_cell_reads_alike_in_any_company(tmp_path, cells, column, mark, separator):
    def read(some):
        path = write(tmp_path / "t.csv", some, separator)
        return MendedTable(path, book(column, decimal_mark=mark), "t.csv").column("x").tolist()

    alone, rng = {x: read([x])[0] for x in cells}, np.random.default_rng(0)
    assert len(set(alone.values())) >= 3 and read([]) == []
    for _ in range(15):
        some = rng.choice(cells, 3).tolist()
        assert read(some) == [alone[x] for x in some]


@pytest.mark.parametrize(
    ("cells", "column", "separator"),
    [
        (["1,200", "3.5", "NA"], Column("x", "decimal", places=2), ","),
        (["2,5", "1,234", "1.234,5"], Column("x", "number"), ";"),
        (["$1,200", "($5.00)"], Column("x", "decimal", places=2), ","),
        (["5%", "12.5%"], Column("x", "decimal", places=3, range=(0, 1)), ","),
        (["5%", "12.5%"], Column("x", "number", range=(0, 100)), ","),
        (["01/02/20", "13/02/20"], Column("x", "date", range=SPAN, format="%d/%m/%y"), ","),
        (["5 Mar 2020", "15 Apr 2020"], Column("x", "date"), ","),
    ],
)
def test_a_file_in_one_notation_reads_as_it_does_with_no_noise(tmp_path, cells, column, separator):
    given = write(tmp_path / "t.csv", cells, separator), book(column), "t.csv"
    assert MendedTable(*given).column("x").tolist() == TypedTable(*given).column("x").tolist()
    assert first_fault(*given) is None


@pytest.mark.parametrize(
    ("cells", "column", "remedy"),
    [
        (["01/02/2020", "13/02/2020"], Column("x", "date"), "`format`"),
        (["1,234", "2,5"], Column("x", "number"), "`decimal_mark`"),
        (["1"] * 51, Column("x", "number"), "Raise `rows`"),
    ],
)
def test_an_owner_hears_what_a_noisy_answer_would_lose(tmp_path, cells, column, remedy):
    assert remedy in first_fault(write(tmp_path / "t.csv", cells), book(column), "t.csv")


def test_an_id_outside_its_range_is_not_made_another_persons(tmp_path):
    path = write(tmp_path / "t.csv", ["1", "2"], people=[500, 99])
    table = MendedTable(path, book(Column("x", "integer"), keys=(("mrn",),)), "t.csv")
    assert (table.column("mrn").tolist(), table.column("x").tolist()) == ([99], [2])
