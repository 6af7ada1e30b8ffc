"""The `onnx` package's own node tests, on shares, with every input secret."""

import numpy as np
import onnxruntime
import pytest
from importers.onnx import spec_cases
from importers.onnx.running import run

CASES = spec_cases.cases()
RUNNABLE = [name for name, case in CASES.items() if not spec_cases.excuse(case)]


@pytest.mark.parametrize("name", RUNNABLE)
def test_node(name):
    model, inputs, wanted = spec_cases.prepared(CASES[name])
    outputs, _, _ = run(model, inputs, private=True, missing=spec_cases.has_gaps(CASES[name]))
    for got, want in zip(outputs, wanted, strict=True):
        assert got.shape == want.shape
        if want.dtype.kind in "biu":
            assert got.tolist() == want.tolist()
            continue
        # 128 steps of the type, or the rounding in an answer that was worked out in 16 bits.
        relative = {"float16": 2**-9, "bfloat16": 2**-6}.get(want.dtype.name, 2**-13)
        want = want.astype(float)
        assert np.abs(got - want).max(initial=0) <= relative * np.abs(want).max(initial=1)


def test_the_disputed_average_is_that_of_onnxruntime():
    model, inputs, (stated,) = spec_cases.prepared(CASES[spec_cases.DISPUTED])
    session = onnxruntime.InferenceSession(model.SerializeToString())
    (wanted,) = session.run(None, {"x": inputs["x"].astype(np.float32)})
    assert np.abs(wanted - stated).max() > 0.01
    np.testing.assert_allclose(run(model, inputs, private=False)[0][0], wanted, atol=1e-5)
