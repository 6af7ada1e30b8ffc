"""Models from the real converters, against onnxruntime. Every second one runs on shares."""

import numpy as np
import pytest
from importers.onnx import zoo
from importers.onnx.running import reference, run


@pytest.mark.parametrize("private", [False, True], ids=["public", "private"])
@pytest.mark.parametrize("name", zoo.NAMES)
def test_a_model_matches_onnxruntime(name, private):
    data, inputs = zoo.model(name)
    wanted = reference(data, inputs)
    gaps, shares = name.endswith("gaps"), private and name in zoo.NAMES[::2]
    outputs, model = run(data, inputs, private=private, shares=shares, missing=gaps)
    for got, want in zip(outputs, wanted, strict=True):
        if isinstance(want, list):  # A ZipMap's dictionaries.
            want = np.array([[row[label] for label in model.classes] for row in want])
        if want.dtype == object:
            got = np.array(model.classes)[got]
        assert got.shape == want.shape
        if want.dtype.kind == "f":
            assert np.abs(got - want).max() <= 1e-3 * np.abs(want).max()
        else:
            assert got.tolist() == want.tolist()
