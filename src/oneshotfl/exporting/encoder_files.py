"""Putting an encoder's ONNX file where the traced graph stands in for it."""

from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common
from onnxscript import version_converter

from oneshotfl.encoders.pretrained.onnx_file import DOMAIN


def splice(model: Any) -> None:
    """It runs in a Scan, one row at a time, as it does in `predict`."""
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
