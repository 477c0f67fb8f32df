"""Tracing the module that `predict` runs into an ONNX graph. Needs the extra `[export]`."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from onnxscript import opset18
from torch import Tensor, nn

from oneshotfl.common.errors import OneShotError
from oneshotfl.common.extras import silenced
from oneshotfl.exporting import graph
from oneshotfl.exporting.inputs.interface import Inputs
from oneshotfl.exporting.model_card import outputs_of
from oneshotfl.exporting.strings.expressions import IR_VERSION, OPSET
from oneshotfl.methods.stored_networks import StoredNetworks
from oneshotfl.scoring.model import Model

op: Any = opset18


class _Exported(nn.Module):
    def __init__(self, inputs: Inputs, model: Model) -> None:
        super().__init__()
        self.inputs, self.scorer, self.finished = inputs, model.scorer, model.finished
        self.decide = model.decide if model.card.thresholds else None

    def forward(self, given: list[Tensor]) -> tuple[Tensor, ...]:
        rows, is_strange = self.inputs(*given)
        scores = self.finished(self.scorer(rows), rows)
        # A vote breaks ties below float32's precision, so the winner is nudged to stay the largest.
        exact = scores.probabilities
        nudged = exact.where(exact >= exact.amax(1, keepdim=True), exact * (1 - 2e-7))
        unknown = scores.unknown if is_strange is None else scores.unknown | is_strange
        labels = [] if self.decide is None else [self.decide(exact)]
        return nudged.float(), unknown, *labels


def traced(model: Model, inputs: Inputs) -> ir.Model:
    module, reader = _Exported(inputs, model), inputs.reader()
    for part in list(module.modules()):
        if isinstance(part, StoredNetworks):
            part.keep_all()
    module.eval()
    try:
        with silenced(), torch.no_grad():
            result = _translated(module, inputs)
            result.ir_version = IR_VERSION
            graph.splice(result)
    except Exception as error:  # whatever PyTorch makes of a user's network
        raise OneShotError(
            model.file.path,
            f"cannot be traced to ONNX ({str(error).strip().partition(chr(10))[0]:.200})",
            "Distil the model into a built-in network, and export that",
        ) from None
    graph.compact(result, _weight_names(module, result, model))
    graph.name_ends(result, list(inputs.examples), inputs.free_axes, list(outputs_of(model.card)))
    if reader is not None:
        graph.prepend(result, reader, inputs.names)
    result.producer_name, result.producer_version = "oneshotfl", ""
    result.metadata_props.update(classes=json.dumps(model.card.classes), digest=model.file.digest)
    if thresholds := {name: one.probability for name, one in model.card.thresholds.items()}:
        result.metadata_props["thresholds"] = json.dumps(thresholds)
    return result


def _weight_names(module: nn.Module, result: ir.Model, model: Model) -> set[str]:
    """A linear model's weights, and a pretrained encoder's, were traced as constants."""
    names = {name for name, weight in module.named_parameters() if weight.dim() > 1}
    buffers, learned = dict(module.named_buffers()), model.scorer.matrices()
    for name, value in result.graph.initializers.items():
        if name in buffers or (held := value.const_value) is None:
            continue
        if len(held.shape) < 2 or held.dtype != ir.DataType.FLOAT:
            continue
        if model.card.task.fingerprint or any(np.array_equal(held.numpy(), own) for own in learned):
            names.add(name)
    return names


def _translated(module: nn.Module, inputs: Inputs) -> ir.Model:
    read = inputs.read_examples()
    examples = [*inputs.examples.values(), *(one.tensor for one in read)]
    free = [*[inputs.free_axes] * len(inputs.examples), *(range(one.free_axes) for one in read)]
    axes = [dict.fromkeys(own, torch.export.Dim.DYNAMIC) for own in free]
    # Traced apart, since `torch.onnx.export` would follow a failure with slow second attempts.
    program = torch.export.export(module, (examples,), dynamic_shapes=(axes,), strict=False)
    # ONNX Runtime optimises as it loads. Done here, it would fold the weights out of int8's reach.
    exported = torch.onnx.export(
        program,
        opset_version=OPSET,
        custom_translation_table=_TRANSLATIONS,
        optimize=False,
        verbose=False,
    )
    assert exported is not None
    return exported.model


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


_TRANSLATIONS: dict[Any, Callable[..., Any]] = {
    torch.ops.aten.scalar_tensor.default: _scalar,
    torch.ops.aten.softplus.default: _softplus,
    torch.ops.aten.log_sigmoid.default: _log_sigmoid,
    torch.ops.aten._upsample_bilinear2d_aa.default: _antialiased("linear"),
    torch.ops.aten._upsample_bilinear2d_aa.vec: _antialiased("linear"),
    torch.ops.aten._upsample_bicubic2d_aa.default: _antialiased("cubic"),
    torch.ops.aten._upsample_bicubic2d_aa.vec: _antialiased("cubic"),
}
"""Operators whose usual translation to ONNX gives other numbers, or cannot run."""
