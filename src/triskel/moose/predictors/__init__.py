"""Models from ONNX files that predict on shares. Their weights are public."""

from triskel.moose.predictors.linear_predictor import LinearClassifier, LinearRegressor
from triskel.moose.predictors.multilayer_perceptron_predictor import MLPClassifier, MLPRegressor
from triskel.moose.predictors.neural_network_predictor import NeuralNetwork
from triskel.moose.predictors.onnx_convert import from_onnx
from triskel.moose.predictors.predictor import AesWrapper, Predictor
from triskel.moose.predictors.tree_ensemble import TreeEnsembleClassifier, TreeEnsembleRegressor

__all__ = [
    "AesWrapper", "LinearClassifier", "LinearRegressor", "MLPClassifier", "MLPRegressor",
    "NeuralNetwork", "Predictor", "TreeEnsembleClassifier", "TreeEnsembleRegressor", "from_onnx",
]  # fmt: skip
