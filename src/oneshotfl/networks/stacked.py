"""`lenet` and `small` computed for a stack of networks at once, on the same pictures.

These read the weights of the modules in `bodies`, and give what those modules would, as
networks × pictures × features. The networks' channels lie side by side, so their first layers,
which share an input, are one wide layer.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from oneshotfl.networks.folded import convolve_and_pool, pictures_last

Layers = Sequence[Any]
"""The same layer of every network in the stack."""

_DRAW_LEVELS = 2**16
_PICTURES_IN_CACHE = 128


def lenet(bodies: Layers, images: Tensor) -> Tensor:
    """In parts, which stay in the cache. A grey part is cheaper, even beside coloured copies."""
    parts = images.chunk(max(1, len(images) // _PICTURES_IN_CACHE))
    return torch.cat([_lenet_part(bodies, part) for part in parts], 1)


def _lenet_part(bodies: Layers, images: Tensor) -> Tensor:
    first, _, _, second, _, _, _, wide, _, last, _ = zip(*bodies, strict=True)
    maps = _input_maps(images)
    for layer in (first, second):
        maps, _ = convolve_and_pool(maps, _kernels(layer, maps))
        maps = maps.add_(_joined(layer, "bias").view(-1, 1, 1, 1)).relu_()
    return _linear(last, _linear(wide, maps).relu_()).relu_().mT


def small(bodies: Layers, images: Tensor) -> Tensor:
    first, second, _, linear, norm, _, dropout = zip(*bodies, strict=True)
    maps = _input_maps(images)
    for block in (first, second):
        convolution, batch_norm, _, _, block_dropout = zip(*block, strict=True)
        maps = _normalised_and_pooled(maps, convolution, batch_norm).relu_()
        maps = _dropped(maps, block_dropout)
    features = _linear(linear, maps).mT
    features = functional.layer_norm(features, norm[0].normalized_shape, eps=norm[0].eps)
    scale, shift = (_joined(norm, name).view(len(norm), 1, -1) for name in ("weight", "bias"))
    return _dropped(torch.addcmul(shift, features, scale).relu_(), dropout)


def _input_maps(images: Tensor) -> Tensor:
    """One channel serves for grey pictures, unless each channel's gradient is wanted."""
    red, *others = images.unbind(1)
    is_grey = not images.requires_grad and all(torch.equal(red, other) for other in others)
    return pictures_last(images[:, :1] if is_grey else images)


def _kernels(convolution: Layers, maps: Tensor) -> Tensor:
    kernels = _joined(convolution, "weight")
    return kernels.sum(1, keepdim=True) if len(maps) == 1 else kernels


def _normalised_and_pooled(maps: Tensor, convolution: Layers, norm: Layers) -> Tensor:
    """Batch norm moved behind the pooling, where there is a quarter as much to normalise.

    Only a rising map commutes with the maximum, so the scale's sign moves into the kernel.
    """
    scale, bias = _joined(norm, "weight"), _joined(convolution, "bias")
    sign = torch.ones_like(scale).copysign(scale.detach())
    kernels = _kernels(convolution, maps) * sign.view(-1, 1, 1, 1)
    training = norm[0].training
    pooled, moments = convolve_and_pool(maps, kernels, convolution[0].padding[0], moments=training)
    if moments is not None:
        mean, square = moments.unbind()
        variance, count = (square - mean.square()).clamp(min=0), 4 * pooled[0].numel()
        _track(norm, "running_mean", sign * mean + bias)
        _track(norm, "running_var", variance * count / (count - 1))
    else:
        mean, variance = sign * (_joined(norm, "running_mean") - bias), _joined(norm, "running_var")
    slope: Tensor = sign * scale * (variance + norm[0].eps).rsqrt()
    shift = _joined(norm, "bias") - slope * mean
    return (pooled * slope.view(-1, 1, 1, 1)).add_(shift.view(-1, 1, 1, 1))


def _track(norm: Layers, name: str, values: Tensor) -> None:
    for layer, value in zip(norm, values.detach().view(len(norm), -1), strict=True):
        getattr(layer, name).lerp_(value, layer.momentum)


def _dropped(values: Tensor, dropout: Layers) -> Tensor:
    """Dropout with one mask for the whole stack, from four draws to each random word."""
    if not dropout[0].training:
        return values
    share, by_network = float(dropout[0].p), values.reshape(len(dropout), -1)
    words = torch.empty(by_network.shape[1] // 4, dtype=torch.int64).random_(-(2**63), None)
    kept = words.view(torch.int16).to(values.dtype).ge_((share - 0.5) * _DRAW_LEVELS)
    return by_network.mul(kept.div_(1 - share)).view(values.shape)


def _linear(layers: Layers, values: Tensor) -> Tensor:
    """Networks × outputs × pictures."""
    weights = _joined(layers, "weight").unflatten(0, (len(layers), -1))
    biases = _joined(layers, "bias").view(len(layers), -1, 1)
    return torch.baddbmm(biases, weights, values.view(len(layers), -1, values.shape[-1]))


def _joined(layers: Layers, name: str) -> Tensor:
    values: list[Tensor] = [getattr(layer, name) for layer in layers]
    return torch.cat(values) if len(values) > 1 else values[0]
