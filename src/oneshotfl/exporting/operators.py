"""PyTorch operators whose usual translation to ONNX gives other numbers, or cannot run."""

from collections.abc import Callable
from typing import Any

import onnx_ir as ir
import torch
from onnxscript import opset18

op: Any = opset18


def _scalar(value: Any, dtype: int = ir.DataType.FLOAT, **_: Any) -> Any:
    """Not by way of float32, which makes 0 of 1e-300 and loses a timestamp's seconds."""
    if isinstance(value, float):
        value = op.Constant(value=ir.tensor(value, ir.DataType.DOUBLE))
    return op.Cast(value, to=dtype)


def _softplus(values: Any, beta: float = 1, threshold: float = 20) -> Any:
    """ONNX Runtime has none for float64. Far below zero, log(1 + eˣ) would round to 0."""
    factor, one, low = (op.CastLike(float(number), values) for number in (beta, 1, -20))
    scaled = op.Mul(values, factor)
    small = op.Exp(op.Neg(op.Abs(scaled)))
    whole = op.Add(op.Relu(scaled), op.Log(op.Add(one, small)))
    return op.Div(op.Where(op.Less(scaled, low), small, whole), factor)


def _log_sigmoid(values: Any) -> Any:
    """The logarithm of ONNX Runtime's sigmoid is −∞ below about −37."""
    return op.Neg(_softplus(op.Neg(values)))


def _antialiased(mode: str) -> Callable[..., Any]:
    """PyTorch's filter leaves out what lies beyond the edges."""

    def resize(images: Any, size: Any, align_corners: bool, *_: Any) -> Any:
        assert not align_corners
        sides = [
            op.Constant(value_ints=[side]) if isinstance(side, int) else op.Reshape(side, [1])
            for side in size
        ]
        sizes = op.Concat(op.Shape(images, end=2), *sides, axis=0)
        return op.Resize(
            images, None, None, sizes, mode=mode, antialias=1, exclude_outside=1, cubic_coeff_a=-0.5
        )

    return resize


TRANSLATIONS: dict[Any, Callable[..., Any]] = {
    torch.ops.aten.scalar_tensor.default: _scalar,
    torch.ops.aten.softplus.default: _softplus,
    torch.ops.aten.log_sigmoid.default: _log_sigmoid,
    torch.ops.aten._upsample_bilinear2d_aa.default: _antialiased("linear"),
    torch.ops.aten._upsample_bilinear2d_aa.vec: _antialiased("linear"),
    torch.ops.aten._upsample_bicubic2d_aa.default: _antialiased("cubic"),
    torch.ops.aten._upsample_bicubic2d_aa.vec: _antialiased("cubic"),
}
