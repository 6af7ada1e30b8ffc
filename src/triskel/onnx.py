"""Run ONNX models on shares, with public weights or with weights that a host keeps private."""

from triskel.importers.onnx import Model

__all__ = ["Model"]
