"""The `onnx` package's own node tests, with every input secret. One for each op runs on shares."""

import numpy as np
import pytest
from importers.onnx import spec_cases
from importers.onnx.running import reference, run

CASES = spec_cases.cases()
RUNNABLE = [name for name, case in CASES.items() if not spec_cases.excuse(case)]
FIRST = {spec_cases.op_of(CASES[name]): name for name in reversed(RUNNABLE)}


@pytest.mark.parametrize("name", RUNNABLE)
def test_node(name):
    model, inputs, wanted = spec_cases.prepared(CASES[name])
    gaps = spec_cases.has_gaps(CASES[name])
    outputs, _ = run(model, inputs, private=True, shares=name in FIRST.values(), missing=gaps)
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
    (wanted,) = reference(model, {"x": inputs["x"].astype(np.float32)})
    assert np.abs(wanted - stated).max() > 0.01
    np.testing.assert_allclose(run(model, inputs, private=False)[0][0], wanted, atol=1e-5)
