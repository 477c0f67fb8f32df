"""Edits to a traced graph. Needs the extra `[export]`."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes import common
from onnxscript import version_converter

from oneshotfl.encoders.pretrained.onnx_file import DOMAIN
from oneshotfl.exporting.strings.expressions import OTHER_OPSETS

_LEAST_QUANTISED = 256
_IS_WEIGHT = "oneshotfl.is_weight"


def compact(model: Any, weights: Collection[str]) -> None:
    """Drop repeats, and the exporter's notes, which hold this machine's paths. Mark `weights`."""
    for name, value in model.graph.initializers.items():
        value.meta[_IS_WEIGHT] = name in weights
    ir.passes.Sequential(
        common.RemoveUnusedNodesPass(),
        common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0),
        common.DeduplicateInitializersPass(),
        common.CommonSubexpressionEliminationPass(),
        common.ClearMetadataAndDocStringPass(),
    )(model)
    graph = model.graph
    values = [*graph.inputs, *graph.initializers.values()]
    for node in graph:
        node.name = None
        values += node.outputs
    for number, value in enumerate(values):
        value.name = f" {number}"  # unlike any column's name, which has no outer spaces
        value.metadata_props.clear()
        if value.producer() is not None and not value.is_graph_output():
            value.type = value.shape = None


def name_ends(
    model: Any, inputs: Sequence[str], free_axes: Mapping[int, str], outputs: Sequence[str]
) -> None:
    ends = [*model.graph.inputs[: len(inputs)], *model.graph.outputs]
    for value, name in zip(ends, [*inputs, *outputs], strict=True):
        value.name, value.shape = name, value.shape.copy()
        for axis in free_axes if name in inputs else [0]:
            value.shape[axis] = free_axes[axis]


def quantise(model: Any) -> None:
    """Store the learned weights as int8, with a scale for each output."""
    graph = model.graph
    for name, value in list(graph.initializers.items()):
        if not value.meta.get(_IS_WEIGHT) or value.const_value.size < _LEAST_QUANTISED:
            continue
        array = value.const_value.numpy()
        scales = np.abs(array).max(tuple(range(1, array.ndim)), keepdims=True).clip(min=1e-30) / 127
        parts = {"int8": np.rint(array / scales).astype(np.int8), "scales": scales}
        steps, scale = (ir.val(f"{name}.{n}", const_value=ir.tensor(x)) for n, x in parts.items())
        widened = ir.node("Cast", [steps], {"to": int(value.dtype)})
        restored = ir.node("Mul", [*widened.outputs, scale])
        widened.outputs[0].name, restored.outputs[0].name = f" {name}.Cast", f" {name}.Mul"
        value.replace_all_uses_with(restored.outputs[0])
        graph.insert_before(graph[0], [widened, restored])
        del graph.initializers[name]
        graph.register_initializer(steps)
        graph.register_initializer(scale)


def prepend(model: Any, reader: onnx.GraphProto, names: Sequence[str]) -> None:
    """The reader's outputs take the place of the last inputs. `names` orders those that remain."""
    graph, front = model.graph, ir.serde.deserialize_graph(reader)
    kept = len(graph.inputs) - len(front.outputs)
    for traced, read in zip(graph.inputs[kept:], front.outputs, strict=True):
        traced.replace_all_uses_with(read)
    inputs, nodes = {one.name: one for one in [*graph.inputs[:kept], *front.inputs]}, list(front)
    for ends in (graph.inputs, front.inputs, front.outputs):
        ends.clear()
    front.remove(nodes)
    graph.inputs.extend(inputs[name] for name in names)
    graph.insert_before(graph[0], nodes)
    graph.opset_imports.update(OTHER_OPSETS)


def weight_bytes(model: Any) -> int:
    return sum(value.const_value.nbytes for value in model.graph.initializers.values())


def serialised(model: Any) -> bytes:
    content: bytes = ir.to_proto(model).SerializeToString()
    onnx.checker.check_model(content)
    return content


def splice(model: Any) -> None:
    """Put an encoder's ONNX file in place of its stand-in, to run on one row at a time."""
    for node in [node for node in model.graph if node.domain == DOMAIN]:
        given = {name: one.value for name, one in node.attributes.items()}
        inner = ir.external_data.load_to_model(ir.load(given["path"], "protobuf"))
        common.InlinePass()(inner)
        version = max(one.opset_imports[""] for one in (model, inner))
        for one in (model, inner):
            if one.opset_imports[""] < version:
                version_converter.convert_version(one, version, fallback=True)
        model.opset_imports.update(inner.opset_imports)
        model.ir_version = max(model.ir_version, inner.ir_version)
        body = _for_one_row(inner.graph, given["output"], given["copies"])
        scan = ir.node("Scan", node.inputs, {"body": body, "num_scan_inputs": len(node.inputs)})
        ir.convenience.replace_nodes_and_values(
            model.graph, node, [node], [scan], node.outputs, scan.outputs
        )
        common.LiftSubgraphInitializersToMainGraphPass()(model)
    model.opset_imports.pop(DOMAIN, None)


def _for_one_row(graph: Any, output: str, copies: int) -> Any:
    before, after = ir.tape.Tape(), ir.tape.Tape()
    batches = [one for one in graph.inputs if not one.is_initializer()]
    rows = [ir.Value(type=one.type) for one in batches]
    for row, batch in zip(rows, batches, strict=True):
        shape = np.array([copies] + [1] * (len(batch.shape) - 1))
        sizes = before.op("Constant", [], {"value": ir.tensor(shape)})
        batch.replace_all_uses_with(before.op("Expand", [row, sizes]))
    [found] = [one for one in graph.outputs if one.name == output]
    first = after.op("Gather", [found, after.op("Constant", [], {"value_int": 0})])
    result = after.op("Cast", [first], {"to": int(ir.DataType.FLOAT)})
    result.dtype = ir.DataType.FLOAT
    for ends, values in ((graph.inputs, rows), (graph.outputs, [result])):
        ends.clear()
        ends.extend(values)
    graph.insert_before(graph[0], before.nodes)
    graph.extend(after.nodes)
    made = [value for node in graph for value in node.outputs if value.name != ""]
    for number, value in enumerate([*rows, *graph.initializers.values(), *made]):
        value.name = f" encoder {number}"
    return graph
