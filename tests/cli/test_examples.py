from pathlib import Path

import pytest

from triskel.cli import main

EXAMPLES = Path(__file__).parents[2] / "examples"


def status(*words):
    with pytest.raises(SystemExit) as ended:
        main(["examples", *map(str, words)])
    return ended.value.code


def test_the_examples_are_copied_with_their_data_and_its_credit(tmp_path, capsys):
    assert status(tmp_path / "my demo") == 0
    for name in ("joint_diagnosis.py", "data/README.md", "data/tables/lab.csv"):
        assert (tmp_path / "my demo" / name).read_bytes() == (EXAMPLES / name).read_bytes()
    assert f"triskel run '{tmp_path}/my demo/joint_diagnosis.py'" in capsys.readouterr().out


@pytest.mark.parametrize("name", [".", "joint_diagnosis.py", "joint_diagnosis.py/below"])
def test_nothing_is_overwritten(tmp_path, capsys, name):
    (mine := tmp_path / "joint_diagnosis.py").write_text("mine")
    assert status(tmp_path / name) == 1
    assert "folder." in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [mine] and mine.read_text() == "mine"
