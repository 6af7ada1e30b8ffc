"""What all predictors share."""

from typing import Any, Self

import numpy as np

from triskel.dtypes import DType
from triskel.errors import ArgumentTypeError
from triskel.language.emit import Where
from triskel.moose.computation import dtypes, types
from triskel.moose.edsl import base as pm
from triskel.moose.edsl.base import Expression
from triskel.moose.predictors.predictor_utils import DEFAULT_FIXED_DTYPE, DEFAULT_FLOAT_DTYPE

__all__ = ["AesWrapper", "Predictor"]


class Predictor:
    """Call one under `with predictor.replicated`, on a fixed tensor of (rows, features)."""

    def __init__(self) -> None:
        self.host_placements = tuple(map(pm.host_placement, ("alice", "bob", "carole")))
        self.alice, self.bob, self.carole = self.host_placements
        self.replicated = pm.replicated_placement("replicated", self.host_placements)
        self.mirrored = pm.mirrored_placement("mirrored", self.host_placements)

    @classmethod
    def from_onnx(cls, model_proto: Any) -> Self:
        raise NotImplementedError

    def __call__(self, x: Expression, fixedpoint_dtype: DType = DEFAULT_FIXED_DTYPE) -> Expression:
        """The prediction, still secret."""
        raise NotImplementedError

    @classmethod
    def fixedpoint_constant(
        cls, x: Any, plc: Where = None, dtype: DType = DEFAULT_FIXED_DTYPE
    ) -> Expression:
        return pm.constant(np.asarray(x, np.float64), dtype=dtype, placement=plc)

    @classmethod
    def handle_output(
        cls,
        prediction: Expression,
        prediction_handler: Any,
        output_dtype: Any = DEFAULT_FLOAT_DTYPE,
    ) -> Expression:
        """Reveal the prediction to that host."""
        return pm.cast(prediction, output_dtype, placement=prediction_handler)


def affine(x: Expression, weights: np.ndarray, bias: np.ndarray | None, dtype: DType) -> Expression:
    """x @ weights + bias."""
    product = x @ Predictor.fixedpoint_constant(weights, dtype=dtype)
    return product if bias is None else product + Predictor.fixedpoint_constant(bias, dtype=dtype)


def both_classes(p: Expression) -> Expression:
    """[1 - p, p], from one column."""
    return pm.concatenate([1 - p, p], axis=1)


def AesWrapper(inner_model_cls: type[Predictor]) -> Any:
    """A subclass whose instances, when called, give a computation on encrypted input."""
    if not (isinstance(inner_model_cls, type) and issubclass(inner_model_cls, Predictor)):
        raise ArgumentTypeError("AesWrapper takes a predictor's class, such as LinearRegressor.")

    class AesPredictor(inner_model_cls):  # type: ignore[valid-type, misc]
        def __call__(self, fixedpoint_dtype: DType = DEFAULT_FIXED_DTYPE) -> Any:
            return self.aes_predictor_factory(fixedpoint_dtype)

        @classmethod
        def handle_aes_input(
            cls, aes_key: Expression, aes_data: Expression, decryptor: Any
        ) -> Expression:
            return pm.decrypt(aes_key, aes_data, placement=decryptor)

        def aes_predictor_factory(self, fixedpoint_dtype: DType = DEFAULT_FIXED_DTYPE) -> Any:
            """Decrypts `aes_data` with `aes_key` on shares, predicts, and gives bob float64."""
            data = pm.Argument(self.alice, vtype=types.AesTensorType(dtypes.fixed(24, 40)))
            key = pm.Argument(self.replicated, vtype=types.AesKeyType())

            @pm.computation
            def predictor(aes_data: data, aes_key: key) -> Expression:  # type: ignore[valid-type]
                x = self.handle_aes_input(aes_key, aes_data, self.replicated)
                with self.replicated:
                    x = pm.cast(x, fixedpoint_dtype)
                    prediction = inner_model_cls.__call__(self, x, fixedpoint_dtype)
                return self.handle_output(prediction, self.bob)

            return predictor

    return AesPredictor
