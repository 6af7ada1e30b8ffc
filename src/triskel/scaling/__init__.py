"""Unit scaling for JAX: ops whose outputs and gradients start near unit variance.

Each op multiplies its output and its gradients by constants that depend only on shapes and
hyperparameters, so a model trains in FP8 or fixed point with no loss scaling. The names follow
Graphcore's `unit-scaling` for PyTorch. See docs/scaling.md.
"""

from triskel.scaling._activations import (
    add,
    dropout,
    gelu,
    scale_elementwise,
    silu,
    silu_glu,
    softmax,
)
from triskel.scaling._attention import scaled_dot_product_attention
from triskel.scaling._constraints import (
    amean,
    apply_constraint,
    gmean,
    hmean,
    to_grad_input_scale,
    to_left_grad_scale,
    to_output_scale,
    to_right_grad_scale,
)
from triskel.scaling._formats import FPFormat
from triskel.scaling._graph import (
    Metrics,
    ScaleNode,
    prune_non_float_tensors,
    prune_same_scale_tensors,
    prune_selected_nodes,
)
from triskel.scaling._layers import Conv1d, Embedding, LayerNorm, Linear, LinearReadout, RMSNorm
from triskel.scaling._linear import conv1d, embedding, linear, linear_readout, matmul
from triskel.scaling._losses import cross_entropy, mse_loss
from triskel.scaling._norms import layer_norm, rms_norm
from triskel.scaling._optim import SGD, Adam, AdamW, Tag, scale_by_umup
from triskel.scaling._reports import analyse_module, graph_to_dataframe, plot, visualiser
from triskel.scaling._residual import (
    residual_add,
    residual_apply,
    residual_split,
    transformer_residual_scaling_rule,
)
from triskel.scaling._scale import logarithmic_interpolation, power_of_two, scale_bwd, scale_fwd
from triskel.scaling._simulate import simulate_format, simulate_fp8
from triskel.scaling._tracking import track_scales
from triskel.scaling._transformer import (
    MHSA,
    MLP,
    TransformerDecoder,
    TransformerLayer,
    TransformerStack,
)
from triskel.scaling._unit_scale import unit_scale

__all__ = [
    "MHSA",
    "MLP",
    "SGD",
    "Adam",
    "AdamW",
    "Conv1d",
    "Embedding",
    "FPFormat",
    "LayerNorm",
    "Linear",
    "LinearReadout",
    "Metrics",
    "RMSNorm",
    "ScaleNode",
    "Tag",
    "TransformerDecoder",
    "TransformerLayer",
    "TransformerStack",
    "add",
    "amean",
    "analyse_module",
    "apply_constraint",
    "conv1d",
    "cross_entropy",
    "dropout",
    "embedding",
    "gelu",
    "gmean",
    "graph_to_dataframe",
    "hmean",
    "layer_norm",
    "linear",
    "linear_readout",
    "logarithmic_interpolation",
    "matmul",
    "mse_loss",
    "plot",
    "power_of_two",
    "prune_non_float_tensors",
    "prune_same_scale_tensors",
    "prune_selected_nodes",
    "residual_add",
    "residual_apply",
    "residual_split",
    "rms_norm",
    "scale_bwd",
    "scale_by_umup",
    "scale_elementwise",
    "scale_fwd",
    "scaled_dot_product_attention",
    "silu",
    "silu_glu",
    "simulate_format",
    "simulate_fp8",
    "softmax",
    "to_grad_input_scale",
    "to_left_grad_scale",
    "to_output_scale",
    "to_right_grad_scale",
    "track_scales",
    "transformer_residual_scaling_rule",
    "unit_scale",
    "visualiser",
]
