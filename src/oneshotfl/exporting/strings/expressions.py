"""ONNX graphs, written as expressions on arrays. Integers are int64, and reals are float64."""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

OPSET, IR_VERSION = 18, 9
OTHER_OPSETS = {"ai.onnx.ml": 2, "com.microsoft": 1}
_DOMAINS = {"LabelEncoder": "ai.onnx.ml", "Tokenizer": "com.microsoft"}

Loops = frozenset[str]
Steps = Mapping[str, tuple[NodeProto, Loops]]


def _operator(kind: str) -> Callable[["Array", Any], "Array"]:
    return lambda left, right: op(kind, left, right)


@dataclass(frozen=True, eq=False)
class Array:
    """Named by how it is made, so that what is written twice is stored and computed once."""

    name: str
    steps: Steps = field(default_factory=dict)
    """The nodes that make it, in order."""
    loops: Loops = frozenset()
    """Those whose variables it depends on."""

    __add__, __sub__, __mul__ = _operator("Add"), _operator("Sub"), _operator("Mul")
    __truediv__ = __floordiv__ = _operator("Div")  # of integers, it rounds towards zero
    __mod__, __pow__ = _operator("Mod"), _operator("Pow")
    __and__, __or__ = _operator("And"), _operator("Or")
    __lt__, __le__ = _operator("Less"), _operator("LessOrEqual")
    __gt__, __ge__ = _operator("Greater"), _operator("GreaterOrEqual")
    __getitem__, equals = _operator("Gather"), _operator("Equal")

    def __invert__(self) -> "Array":
        return op("Not", self)

    def ints(self) -> "Array":
        return op("Cast", self, to=TensorProto.INT64)

    def reals(self) -> "Array":
        return op("Cast", self, to=TensorProto.DOUBLE)

    def float32(self) -> "Array":
        return op("Cast", self, to=TensorProto.FLOAT)

    def reshape(self, *shape: "Array | int") -> "Array":
        sizes = [op("Reshape", n, [1]) if isinstance(n, Array) else [n] for n in shape]
        return op("Reshape", self, op("Concat", *sizes, axis=0), allowzero=1)

    def column(self) -> "Array":
        return op("Unsqueeze", self, [-1])

    def only(self, mask: "Array") -> "Array":
        return op("Compress", self, mask, axis=0)

    @property
    def size(self) -> "Array":
        return op("Size", self)


def constant(value: Any) -> Array:
    if isinstance(value, Array):
        return value
    return op("Constant", value=numpy_helper.from_array(np.asarray(value)))


def op(kind: str, *inputs: Any, **attributes: Any) -> Array:
    return ops(kind, 1, *inputs, **attributes)[0]


def ops(kind: str, outputs: int, *inputs: Any, **attributes: Any) -> list[Array]:
    arrays = list(map(constant, inputs))
    node = helper.make_node(kind, _names(arrays), [], domain=_DOMAINS.get(kind), **attributes)
    return _outputs(node, outputs, _steps(arrays), _loops(arrays))


def loop(
    body: Callable[..., Sequence[Any]], state: Sequence[Any], times: Any = 2**62
) -> list[Array]:
    """`body(turn, *state)` gives whether to go on, and then the next state."""
    given = list(map(constant, [times, True, *state]))
    own = _digest(" ".join([body.__qualname__, *_names(given)]).encode())
    turn, goes_on, *variables = (
        Array(f"{own}.{place}", loops=frozenset([own])) for place in range(len(given))
    )
    results = list(map(constant, body(turn, *variables)))
    steps, ends = _steps(results), [f"{own}.next{place}" for place in range(len(results))]
    nodes = [node for node, loops in steps.values() if own in loops]
    nodes += [
        helper.make_node("Identity", [result.name], [end])
        for result, end in zip(results, ends, strict=True)
    ]
    inputs = [
        helper.make_tensor_value_info(turn.name, TensorProto.INT64, []),
        helper.make_tensor_value_info(goes_on.name, TensorProto.BOOL, []),
        *_untyped(_names(variables)),
    ]
    graph = helper.make_graph(nodes, "loop", inputs, _untyped(ends))
    # What does not change from turn to turn is computed before the loop.
    before = {name: step for name, step in steps.items() if own not in step[1]}
    node = helper.make_node("Loop", _names(given), [], body=graph)
    return _outputs(node, len(state), _steps(given) | before, _loops([*given, *results]) - {own})


def graph_of(strings: Iterable[str], outputs: Sequence[Array]) -> GraphProto:
    """From inputs with those names, each a vector of strings."""
    inputs = [helper.make_tensor_value_info(name, TensorProto.STRING, ["N"]) for name in strings]
    nodes = [node for node, _ in _steps(outputs).values()]
    return helper.make_graph(nodes, "strings", inputs, _untyped(_names(outputs)))


def serialised(graph: GraphProto) -> bytes:
    """As a model of its own."""
    opsets = [helper.make_opsetid(*one) for one in {"": OPSET, **OTHER_OPSETS}.items()]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
    return bytes(model.SerializeToString())


def _outputs(node: NodeProto, count: int, before: Steps, loops: Loops) -> list[Array]:
    name = _digest(node.SerializeToString())
    node.output.extend(f"{name}:{place}" for place in range(count))
    steps = {**before, name: (node, loops)}
    return [Array(output, steps, loops) for output in node.output]


def _digest(content: bytes) -> str:
    """Unlike any column's name, which has no outer spaces."""
    return f" {hashlib.sha256(content).hexdigest()[:12]}"


def _steps(arrays: Iterable[Array]) -> dict[str, tuple[NodeProto, Loops]]:
    steps: dict[str, tuple[NodeProto, Loops]] = {}
    for array in arrays:
        steps.update(array.steps)
    return steps


def _loops(arrays: Iterable[Array]) -> Loops:
    return Loops().union(*(array.loops for array in arrays))


def _names(arrays: Iterable[Array]) -> list[str]:
    return [array.name for array in arrays]


def _untyped(names: Iterable[str]) -> list[ValueInfoProto]:
    return [helper.make_empty_tensor_value_info(name) for name in names]
