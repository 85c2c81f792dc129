"""GPT-2's dense layers through oneDNN, for the tuned peer on a CPU.

PyTorch sends float32 products to MKL, which runs at half speed on AMD processors.
"""

import functools
from typing import Any

import torch
from torch import Tensor
from transformers import GPT2LMHeadModel
from transformers.pytorch_utils import Conv1D


def _linear(x_SI: Tensor, weight_OI: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x_SI, weight_OI, None, "none", [], "")


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x_SI: Tensor, weight_OI: Tensor) -> Tensor:
        context.save_for_backward(x_SI, weight_OI)
        return _linear(x_SI, weight_OI)

    @staticmethod
    def backward(context: Any, dy_SO: Tensor) -> tuple[Tensor, Tensor]:
        x_SI, weight_OI = context.saved_tensors
        # The gradient is made in the weight's own layout, which saves a copy.
        gradient_OI = _linear(dy_SO.T, x_SI.T) if weight_OI.is_contiguous() else _linear(x_SI.T, dy_SO.T).T
        return _linear(dy_SO, weight_OI.T), gradient_OI


def _forward(layer: Any, x: Tensor) -> Tensor:
    weight_OI = layer.weight.T if isinstance(layer, Conv1D) else layer.weight
    y = _Linear.apply(x.reshape(-1, x.shape[-1]), weight_OI).unflatten(0, x.shape[:-1])
    return y if layer.bias is None else y + layer.bias


def reroute(model: GPT2LMHeadModel) -> None:
    for layer in model.modules():
        if isinstance(layer, Conv1D | torch.nn.Linear):
            layer.forward = functools.partial(_forward, layer)
