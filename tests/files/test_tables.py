import csv

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from triskel import files
from triskel.errors import StorageError

EXPECTED = [[61, 1.5], [47, -2000.25]]


def read(tmp_path, text, columns=()):
    path = tmp_path / "t.csv"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return files.to_matrix(files.read_table(path, columns, label="t.csv"))


AS_SAVED = {
    "clean": "age,dose\n61,1.5\n47,-2000.25\n",
    "windows": "\ufeffage,dose\r\n61,1.5\r\n47,-2000.25",
    "decimal commas": "age;dose\n61;1,5\n47;-2.000,25\n",
    "tabs": "age\tdose\n61\t1.5\n47\t-2000.25\n",
    "title and empty rows": "Ward 3\n\nage,dose\n61,1.5\n,\n\n47,-2000.25\n,\n",
    "quotes and thousands": '"age","dose"\n"61","1.5"\n"47","-2,000.25"\n',
    "spaces and capitals": " AGE , Dose\n61 , 1.5\n47, -2.00025E3\n",
    "empty columns": ",age,dose,,\n,61,1.5,,\n,47,-2000.25,,\n",
}


@pytest.mark.parametrize("form", AS_SAVED)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, form):
    assert read(tmp_path, AS_SAVED[form]).tolist() == EXPECTED
    assert read(tmp_path, AS_SAVED[form], ("age", "dose")).tolist() == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("1,2\n3,4\n", "line 1 should name the columns"),
        ("a,b\n1,2\n\n3,\n", "line 4, column 'b': the cell is blank"),
        ("a,b\n1,2\n3,n/a\n", "line 3, column 'b': 'n/a' is not a number"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "line 3 has more cells"),
        ("a,b\n1,2\n3\n6,7\n", "line 3 has fewer cells"),
        ('a,b\n1,2\n3,"4\n5,6\n', "line 3 has a stray or unclosed quotation mark"),
        ("a;b\n1;1,234\n2;5,678\n", "line 2, column 'b': '1,234' is ambiguous"),
        ('picks,b\n"1,2",1.234\n3,5.678\n', "line 2, column 'b': '1.234' is ambiguous"),
        ("a;b\n1;1,5\n2;2.5\n", "line 3, column 'b': '2.5' has another decimal mark"),
        ("a,b\n1,2\n3,4\nTotal,6\n", "line 4 starts with 'Total'"),
        ("a\n1\n\n2\n", "line 3 is empty"),
        (",a\n0,5\n1,6\n", "column 1 has data but no name"),
        ("a,b\n1,9007199254740993\n", "does not fit float64"),
        ("é,b\n1,2\n".encode("cp1252"), "not UTF-8"),
    ],
)
def test_a_doubtful_file_is_refused_with_its_cause(tmp_path, text, message):
    with pytest.raises(StorageError, match=message):
        read(tmp_path, text)


def test_columns_that_are_not_asked_for_may_hold_anything(tmp_path):
    text = 'name,age,note\n"Smith, J",61,"two\nlines"\nLee,47,\n'
    assert read(tmp_path, text, ("age",)).tolist() == [[61], [47]]
    name, age, note = files.read_table(tmp_path / "t.csv").columns
    assert name.values.tolist() == ["Smith, J", "Lee"]
    assert age.obstacle is None
    assert note.values.tolist() == ["two\nlines", None]


def test_a_misspelt_or_repeated_name_is_explained(tmp_path):
    with pytest.raises(StorageError, match="Did you mean 'dose'"):
        read(tmp_path, AS_SAVED["clean"], ("doze",))
    with pytest.raises(StorageError, match="2 columns named 'a'"):
        read(tmp_path, "a,a\n1,2\n", ("a",))


@pytest.mark.parametrize("name", ["t.csv", "t.tsv", "t.parquet"])
def test_floats_read_back_exactly(tmp_path, name):
    rng = np.random.default_rng(0)
    matrix = rng.standard_normal((50, 3)) * 10.0 ** rng.integers(-300, 300, (50, 3))
    matrix[0] = np.nan, -np.inf, 5e-324
    for value in (matrix, np.array([[1.234]]), np.empty((0, 2))):
        files.write_matrix(tmp_path / name, value, label=name)
        got = files.to_matrix(files.read_table(tmp_path / name))
        np.testing.assert_array_equal(got, value, strict=True)


def test_other_programs_read_what_is_written(tmp_path):
    for name in ("t.csv", "t.parquet"):
        files.write_matrix(tmp_path / name, np.array(EXPECTED), label=name)
    rows = list(csv.reader((tmp_path / "t.csv").read_text().splitlines()))
    assert rows == [["col_0", "col_1"], ["61.0", "1.5"], ["47.0", "-2000.25"]]
    columns = pq.read_table(tmp_path / "t.parquet").to_pydict()
    assert columns == {"col_0": [61, 47], "col_1": [1.5, -2000.25]}


def test_parquet_from_another_program(tmp_path):
    path = tmp_path / "t.parquet"
    pq.write_table(pa.table({"ill": [True, False], "age": [61, 47], "dose": [1.5, None]}), path)
    assert files.to_matrix(files.read_table(path, ("age", "ill"))).tolist() == [[61, 1], [47, 0]]
    with pytest.raises(StorageError, match="row 2, column 'dose': the cell is blank"):
        files.to_matrix(files.read_table(path))
    path.write_text("a,b\n1,2\n")
    with pytest.raises(StorageError, match="cannot be read as Parquet"):
        files.read_table(path)


def test_npy_in_the_other_byte_order_is_made_native(tmp_path):
    np.save(tmp_path / "x.npy", np.arange(3, dtype=np.dtype(float).newbyteorder()))
    got = files.read_npy(tmp_path / "x.npy", label="x.npy")
    np.testing.assert_array_equal(got, np.arange(3.0), strict=True)


def test_npy_with_a_pickle_or_cut_short_is_refused(tmp_path):
    path = tmp_path / "x.npy"
    np.save(path, np.array([{}], object))
    pickled = path.read_bytes()
    np.save(path, np.arange(100.0))
    for content in (pickled, path.read_bytes()[:-8], b""):
        path.write_bytes(content)
        with pytest.raises(StorageError, match=r"cannot be read as a \.npy"):
            files.read_npy(path, label="x.npy")
