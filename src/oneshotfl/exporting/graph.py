"""A small way to write ONNX graphs as formulas."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from oneshotfl.extras import needed

OPSET = 18
_IR_VERSION = 9
_LEAST_QUANTISED = 256


class Value:
    """A tensor in a graph. Numbers and arrays that meet it become constants of its type."""

    def __init__(self, graph: "Graph", name: str, dtype: Any) -> None:
        self.graph, self.name, self.dtype = graph, name, np.dtype(dtype)

    def op(self, kind: str, *others: Any, dtype: Any = None, **attributes: Any) -> "Value":
        inputs = [self, *(o if isinstance(o, Value | None) else self.like(o) for o in others)]
        return self.graph.node(kind, inputs, dtype or self.dtype, **attributes)

    def like(self, values: Any) -> "Value":
        return self.graph.constant(values, self.dtype)

    def __add__(self, other: Any) -> "Value":
        return self.op("Add", other)

    def __sub__(self, other: Any) -> "Value":
        return self.op("Sub", other)

    def __mul__(self, other: Any) -> "Value":
        return self.op("Mul", other)

    def __truediv__(self, other: Any) -> "Value":
        return self.op("Div", other)

    def __matmul__(self, other: Any) -> "Value":
        return self.op("MatMul", other)

    def __neg__(self) -> "Value":
        return self.op("Neg")

    def __lt__(self, other: Any) -> "Value":
        return self.op("Less", other, dtype=bool)

    def __ge__(self, other: Any) -> "Value":
        return self.op("GreaterOrEqual", other, dtype=bool)

    def to(self, dtype: Any) -> "Value":
        return self.op("Cast", dtype=dtype, to=self.graph.type_of(dtype))

    def where(self, chosen: "Value", otherwise: Any) -> "Value":
        other = otherwise if isinstance(otherwise, Value) else chosen.like(otherwise)
        return self.op("Where", chosen, other, dtype=chosen.dtype)

    def reduce(self, kind: str, *axes: int) -> "Value":
        """`Sum`, `Mean`, `Max` and so on. The axes stay, with length one."""
        return self.op(f"Reduce{kind}", self.graph.integers(axes))

    def reshape(self, *shape: int) -> "Value":
        return self.op("Reshape", self.graph.integers(shape))

    def transpose(self, *axes: int) -> "Value":
        return self.op("Transpose", perm=axes)

    def take(self, places: Any, axis: int) -> "Value":
        index = places if isinstance(places, Value) else self.graph.constant(places, np.int32)
        return self.op("Gather", index, axis=axis)

    def part(self, start: int, stop: int, axis: int) -> "Value":
        return self.op("Slice", *(self.graph.integers([n]) for n in (start, stop, axis)))

    def largest(self, count: int) -> "Value":
        return self.graph.node("TopK", [self, self.graph.integers([count])], self.dtype, outputs=2)

    def unit(self, least: float = 1e-12) -> "Value":
        """Rows at unit length."""
        return self / self.reduce("L2", -1).op("Max", least)


def joined(values: list[Value], axis: int) -> Value:
    return values[0].op("Concat", *values[1:], axis=axis)


class Graph:
    def __init__(self, *, int8: bool) -> None:
        self.onnx, self._int8 = needed("onnx", "export", "export"), int8
        self._nodes: list[Any] = []
        self._inputs: list[Any] = []
        self._constants: dict[tuple[object, ...], Any] = {}
        self._names = 0

    def type_of(self, dtype: Any) -> int:
        return int(self.onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def _name(self) -> str:
        """Unlike any column's name, which has no outer spaces."""
        self._names += 1
        return f" {self._names}"

    def input(self, name: str, dtype: Any, *shape: int | str) -> Value:
        describe = self.onnx.helper.make_tensor_value_info
        self._inputs.append(describe(name, self.type_of(dtype), ["N", *shape]))
        return Value(self, name, dtype)

    def constant(self, values: Any, dtype: Any) -> Value:
        array = _array(values).astype(dtype)
        key = (array.dtype, array.shape, array.tobytes())
        if key not in self._constants:
            self._constants[key] = self.onnx.numpy_helper.from_array(array, self._name())
        return Value(self, self._constants[key].name, dtype)

    def integers(self, values: Any) -> Value:
        return self.constant(values, np.int64)

    def weights(self, values: Any, output_axis: int) -> Value:
        """Learned weights. As int8, each output has its own scale."""
        array = _array(values).astype(np.float32)
        if not self._int8 or array.size < _LEAST_QUANTISED:
            return self.constant(array, np.float32)
        others = tuple(axis for axis in range(array.ndim) if axis != output_axis)
        scales = np.abs(array).max(others, keepdims=True).clip(min=1e-30) / 127
        return self.constant(np.rint(array / scales), np.int8).to(np.float32).op("Mul", scales)

    def node(
        self, kind: str, inputs: list[Value | None], dtype: Any, outputs: int = 1, **attributes: Any
    ) -> Value:
        """Its first output."""
        given = [value.name if value else "" for value in inputs]
        made = [self._name() for _ in range(outputs)]
        self._nodes.append(self.onnx.helper.make_node(kind, given, made, **attributes))
        return Value(self, made[0], dtype)

    def inlined(self, model: Any, given: Value) -> Value:
        """The output of another ONNX model, which has one input and one output."""
        inner = self.onnx.compose.add_prefix(model, f"{self._name()}.").graph
        self._nodes += [self.onnx.helper.make_node("Identity", [given.name], [inner.input[0].name])]
        self._nodes += inner.node
        self._constants |= {(tensor.name,): tensor for tensor in inner.initializer}
        return Value(self, inner.output[0].name, given.dtype)

    def model(self, outputs: dict[str, tuple[Value, list[int]]], metadata: dict[str, str]) -> Any:
        helper, described = self.onnx.helper, []
        for name, (value, shape) in outputs.items():
            self._nodes.append(helper.make_node("Identity", [value.name], [name]))
            described.append(
                helper.make_tensor_value_info(name, self.type_of(value.dtype), ["N", *shape])
            )
        graph = helper.make_graph(
            self._nodes, "oneshotfl", self._inputs, described, self._constants.values()
        )
        opsets = [helper.make_opsetid("", OPSET)]
        if any(node.domain for node in self._nodes):
            opsets.append(helper.make_opsetid("ai.onnx.ml", 2))
        model = helper.make_model(
            graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="oneshotfl"
        )
        helper.set_model_props(model, metadata)
        return model


def _array(values: Any) -> NDArray[Any]:
    return values.detach().numpy() if isinstance(values, torch.Tensor) else np.asarray(values)
