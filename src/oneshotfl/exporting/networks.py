"""Networks as graphs. Built-in ones are written layer by layer, and users' own are traced."""

import contextlib
import io
import logging
import warnings
from typing import Any

import torch
from torch import nn

from oneshotfl.data.preparation import SHAPE
from oneshotfl.errors import OneShotError
from oneshotfl.exporting.graph import OPSET, Value
from oneshotfl.extras import needed
from oneshotfl.networks import BUILT_IN_NETWORKS, INPUT_DEVIATION, INPUT_MEAN, Architecture, Network
from oneshotfl.networks.bodies import Residual


def hidden(inputs: Value, network: Network, built: Architecture) -> Value:
    if built.inputs is not None:
        return through(inputs * network.gain, network.body)
    normalised = (inputs - INPUT_MEAN) / INPUT_DEVIATION
    if built.name in BUILT_IN_NETWORKS:
        return through(normalised, network.body)
    return inputs.graph.inlined(_traced(network.body, built.name), normalised)


def through(x: Value, layer: Any) -> Value:
    if isinstance(layer, nn.Sequential):
        for part in layer:
            x = through(x, part)
        return x
    if isinstance(layer, Residual):
        return (through(x, layer.main) + through(x, layer.shortcut)).op("Relu")
    if isinstance(layer, nn.Conv2d):
        kernels = x.graph.weights(layer.weight, 0)
        return x.op("Conv", kernels, layer.bias, strides=layer.stride, pads=layer.padding * 2)
    if isinstance(layer, nn.Linear):
        return x.op("Gemm", x.graph.weights(layer.weight, 0), layer.bias, transB=1)
    if isinstance(layer, nn.BatchNorm2d):
        terms = layer.weight, layer.bias, layer.running_mean, layer.running_var
        return x.op("BatchNormalization", *terms, epsilon=layer.eps)
    if isinstance(layer, nn.LayerNorm):
        return x.op("LayerNormalization", layer.weight, layer.bias, epsilon=layer.eps)
    if isinstance(layer, nn.MaxPool2d | nn.AvgPool2d):
        kind = "MaxPool" if isinstance(layer, nn.MaxPool2d) else "AveragePool"
        return x.op(kind, kernel_shape=[layer.kernel_size] * 2, strides=[layer.stride] * 2)
    if isinstance(layer, nn.Dropout | nn.Identity):
        return x
    return x.op({nn.ReLU: "Relu", nn.Flatten: "Flatten"}[type(layer)])


def _traced(body: nn.Module, name: str) -> Any:
    needed("onnxscript", "export", "export")
    logger = logging.getLogger("torch.onnx")
    level, batch = logger.level, ({0: torch.export.Dim.DYNAMIC},)
    try:
        logger.setLevel(logging.ERROR)
        with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
            warnings.simplefilter("ignore")
            program = torch.onnx.export(
                body,
                (torch.zeros(2, *SHAPE),),
                dynamic_shapes=batch,
                opset_version=OPSET,
                verbose=False,
            )
        assert program is not None
        return program.model_proto
    except Exception as error:  # whatever PyTorch makes of a user's code
        raise OneShotError(
            f"the network {name}",
            f"cannot be traced to ONNX ({str(error).partition(chr(10))[0]:.200})",
            "Distil the model into a built-in network, and export that",
        ) from None
    finally:
        logger.setLevel(level)
