import csv
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import skl2onnx
from rehearsing import Rehearsing
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression

import triskel as tk
from triskel.files import learned, read_table
from triskel.files.results import write_columns
from triskel.learn._methods import open_prediction

GOLDEN = Path(__file__).parent / "data"
INPUTS = ["income", "smoker", "dose", "age"]


@pytest.fixture(scope="module")
def trained(patients, tmp_path_factory):
    folder = tmp_path_factory.mktemp("training")
    patients[[*INPUTS, "ill"]].to_csv(folder / "a.csv", index=False)
    data = tk.learn.Tables({"a": "a.csv"}, runtime=Rehearsing(dict.fromkeys("abc", folder)))
    return tk.learn.LogisticRegression(epochs=6).fit(data, "ill")


@pytest.fixture
def model(trained, tmp_path):
    trained.save(tmp_path / "model.onnx")
    return trained


def test_columns_match_by_name_and_scores_match_onnxruntime(model, tables, patients, tmp_path):
    left = patients[["id", "age", "cost", "smoker"]][40:].rename(columns=str.upper)[::-1]
    data = tables(
        patients[["dose", "id", "income"]][:200], left, id="id", join="inner", shares=True
    )
    ours = tk.learn.predict(data, ("c", "model.onnx"), to="b")
    rows = patients[40:200][::-1]
    assert list(ours) == ["id", "prediction", "probability_no", "probability_yes"]
    assert ours["id"].tolist() == rows["id"].tolist()
    x = pd.get_dummies(rows[INPUTS], prefix_sep="=")[model.feature_names_in_].to_numpy(np.float32)
    [expected] = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"input": x})
    np.testing.assert_allclose(ours["probability_yes"], expected[:, 1], atol=1e-6)
    assert ours["prediction"].tolist() == model.classes_[expected.argmax(1)].tolist()
    onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)


def test_an_outsider_gets_matched_ids_in_no_owners_order(model, tables, patients):
    parts = patients[["id", "dose", "income"]][:50][::-1], patients[["id", "age", "smoker"]]
    ours = tk.learn.predict(tables(*parts, id="id", join="inner"), ("a", "model.onnx"), to="e")
    assert ours["id"].tolist() == patients["id"][:50].tolist()


def test_an_inner_join_tells_nobody_a_rows_place_in_anothers_file(model, tables, patients):
    left, right = patients[["id", "dose", "income"]][:9][::-1], patients[["id", "age", "smoker"]]
    data = tables(left[:5], left[5:], right[1:8], id="id", join="inner")
    with open_prediction(data, ("a", "model.onnx"), "b", None) as job:
        shown = job.run()
    # Its own rows come in its own order, and the others by id.
    assert job.plan.scores(shown)["id"].tolist() == [f"P00{i}" for i in (3, 2, 1, 4, 5, 6, 7)]
    assert sorted(shown["scores 1"]) == [5, 6, 7, 9, 9, 9, 9]


def test_rows_with_no_ids_are_numbered(model, tables, patients):
    ours = tk.learn.predict(tables(patients[:2], patients[2:3]), ("a", "model.onnx"), to="a")
    assert list(zip(ours["owner"], ours["row"], strict=True)) == [("a", 1), ("a", 2), ("b", 1)]


def test_a_secret_model_reaches_nobody_and_predicts_alike(model, tables, patients, tmp_path):
    table = patients[[*INPUTS, "ill"]]
    secret = tk.learn.LogisticRegression(epochs=6)
    parts = patients[["id", "income", "smoker"]], patients[["id", "dose", "age", "ill"]]
    data = tables(*parts, id="id", shares=True, helpers=["c"])
    secret.fit(data, "ill", to="d", out="m.secret")
    assert not hasattr(secret, "coef_")
    assert "Log odds" not in str(secret.summary_)
    with pytest.raises(tk.ArgumentError, match="secret"):
        secret.save(tmp_path / "leak.onnx")
    found = secret.predict_proba(tables(table, shares=True), to="a")
    np.testing.assert_allclose(found, model.predict_proba(tables(table)), atol=1e-4)


def test_ids_stay_text(model, tables, patients, tmp_path):
    ids = ["=1+1", "@SUM(A1)", "+cmd", "007", "x;=2", "Zoë 李", "f" * 64]
    data = tables(patients[:7].assign(id=ids), id="id", shares=True)
    tk.learn.predict(data, ("a", "model.onnx"), out="scores.xlsx")
    scores = {x.name: x.values.data for x in read_table(tmp_path / "scores.xlsx").columns}
    assert scores["id"].tolist() == ids
    for name in ("scores.csv", "scores.tsv", "scores.parquet"):
        write_columns(tmp_path / name, scores, name)
    assert read_table(tmp_path / "scores.parquet").columns[0].values.tolist() == ids
    for name, separator in (("scores.csv", ","), ("scores.tsv", "\t")):
        rows = csv.reader((tmp_path / name).read_text("utf-8").splitlines(), delimiter=separator)
        assert [row[0] for row in rows][1:] == ["'" + text for text in ids[:3]] + ids[3:]


def test_a_value_that_could_overflow_is_refused(model, tables, patients):
    with pytest.raises(tk.RunError, match="over a million standard deviations"):
        model.predict(tables(patients.assign(dose=1e9)))
    with pytest.raises(tk.ArgumentError, match="no column 'dose'"):
        model.predict(tables(patients.drop(columns="dose")))


def test_a_foreign_model_takes_columns_in_order(tables, patients, tmp_path):
    x = patients[["income", "dose", "cost"]]
    forest = RandomForestClassifier(3, max_depth=3, random_state=0).fit(x.values, patients["ill"])
    exported = skl2onnx.to_onnx(forest, x.to_numpy(np.float32)[:1])
    (tmp_path / "forest.onnx").write_bytes(exported.SerializeToString())
    parts = patients[["id", "income"]], patients[["id", "dose", "cost", "grade"]][::-1]
    with pytest.raises(tk.ArgumentError, match="takes 3 values a row, and the tables have 4"):
        tk.learn.predict(tables(*parts, id="id"), ("c", "forest.onnx"), to="a")
    data = tables(*parts, id="id", exclude="grade", shares=True)
    ours = tk.learn.predict(data, ("c", "forest.onnx"), to="a")
    assert ours["prediction"].tolist() == forest.predict(x.values).tolist()
    expected = forest.predict_proba(x.values)[:, 1]
    np.testing.assert_allclose(ours["probability_yes"], expected, atol=1e-6)


@pytest.mark.parametrize("file", ["model.onnx", "forest.onnx"])
def test_saved_weights_serve_other_tables_until_the_model_changes(
    model, tables, patients, tmp_path, file
):
    x = patients[["income", "dose"]]
    forest = RandomForestClassifier(2, max_depth=2, random_state=0).fit(x.values, patients["ill"])
    onnx.save(skl2onnx.to_onnx(forest, x.to_numpy(np.float32)[:1]), tmp_path / "forest.onnx")

    def scores(rows, weights, shares=True):
        rows = rows[INPUTS if file == "model.onnx" else list(x)]
        data = tables(rows, rows, shares=shares)
        return tk.learn.predict(data, ("e", file), to="a", weights=weights)["probability_yes"]

    scores(patients[:40], "save")
    sent = scores(patients[40:100], "send", shares=False)
    np.testing.assert_allclose(scores(patients[40:100], "load"), sent, atol=1e-6)
    changed = onnx.load(tmp_path / file)
    with (tmp_path / file).open("ab") as out:  # A field that is repeated keeps its last value.
        out.write(onnx.ModelProto(ir_version=changed.ir_version).SerializeToString())
    with pytest.raises(tk.RunError, match="has changed since its weights were shared"):
        scores(patients[40:100], "load", shares=False)


def test_a_foreign_model_with_named_inputs(tables, patients, tmp_path):
    from sklearn.compose import make_column_transformer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    x = patients[["dose", "income"]].astype(np.float32)
    steps = make_column_transformer((StandardScaler(), list(x))), LinearRegression()
    line = make_pipeline(*steps).fit(x, patients["cost"])
    (tmp_path / "line.onnx").write_bytes(skl2onnx.to_onnx(line, x[:1]).SerializeToString())
    ours = tk.learn.predict(tables(patients), ("a", "line.onnx"))
    np.testing.assert_allclose(ours["prediction"], line.predict(x), rtol=1e-4)
    with pytest.raises(tk.StorageError, match="line 2, column 'dose': the cell is blank"):
        tk.learn.predict(tables(patients.assign(dose=patients["age"])), ("a", "line.onnx"))


def test_a_file_that_was_edited_is_not_taken_for_ours(model, tmp_path):
    path = tmp_path / "model.onnx"
    assert learned.from_onnx(path, "model.onnx")
    edited = onnx.load(path)
    edited.graph.node[1].op_type = "Add"
    onnx.save(edited, path)
    assert learned.from_onnx(path, "model.onnx") is None


def test_models_of_the_first_release_still_load(tables, tmp_path):
    shutil.copy(GOLDEN / "line_v1.onnx", tmp_path)
    ours = tk.learn.predict(tables("kind,x\nb,10\na,\n"), ("a", "line_v1.onnx"))
    # y = 2x + 5 * (kind == "b") + 1, and the mean of x was 19.5.
    np.testing.assert_allclose(ours["prediction"], [26, 40], atol=1e-6)
    card = learned.parse_card((GOLDEN / "line_v1.secret").read_bytes(), "line_v1.secret")
    assert (card.inputs, card.players, card.size) == (["x", "kind=b"], ("a", "b", "c"), 9)


def test_a_model_that_was_exported_for_one_size_of_batch(tables, patients, tmp_path):
    x = patients[["dose", "income"]][:7]
    line = LinearRegression().fit(x.values, patients["cost"][:7])
    exported = skl2onnx.to_onnx(line, x.to_numpy(np.float32))
    exported.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 2
    onnx.save(exported, tmp_path / "line.onnx")
    ours = tk.learn.predict(tables(x), ("a", "line.onnx"))
    np.testing.assert_allclose(ours["prediction"], line.predict(x.values), rtol=1e-4)
