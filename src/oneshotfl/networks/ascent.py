"""Signed-gradient steps on pictures, with the network held still."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from oneshotfl.networks import Network, stacked
from oneshotfl.networks.folded import FoldedLayer, pictures_first, pictures_last

ToHidden = Callable[[Tensor], Tensor]
"""From last hidden features to the gradient, at them, of what is to rise."""


@torch.no_grad()
def climbed(
    network: Network, images: Tensor, to_hidden: ToHidden, steps: int, step_size: float
) -> Tensor:
    """The pictures after `steps` steps, each of `step_size` in normalised units."""
    if is_by_hand(network, images):
        return _LenetClimb(network, images, to_hidden, step_size).after(steps)
    unit = 1 / network.gain if images.dim() == 2 else network.deviation
    for _ in range(steps):
        signs = _by_autograd(network, images, to_hidden).sign_()
        images = images.add(signs.mul_(unit), alpha=step_size)
    return images


def is_by_hand(network: Network, images: Tensor) -> bool:
    return network.is_stackable(images) and network.body.together is stacked.lenet


def climbed_and_learned(
    network: Network, images: Tensor, to_hidden: ToHidden, steps: int, step_size: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Where `is_by_hand`, the first step is also a training pass over the pictures as they were.

    Gives the climbed pictures; that pass's hidden features, detached; and a zero whose gradient
    at the body's weights is that of what is to rise, summed over the pictures.
    """
    with torch.no_grad():
        climb, to_weights = _LenetClimb(network, images, to_hidden, step_size), list[Tensor]()
        hidden = climb.step(to_weights)
        result = climb.after(steps - 1)
    zero = _KnownGradients.apply(to_weights[::-1], *network.body.parameters())  # type: ignore[no-untyped-call]
    return result, hidden, zero


def _by_autograd(network: Network, images: Tensor, to_hidden: ToHidden) -> Tensor:
    was_training, images = network.training, images.detach().requires_grad_()
    with torch.enable_grad():
        hidden = network.eval().hidden(images)  # batch norm's statistics must not move
    network.train(was_training)
    return torch.autograd.grad(hidden, images, to_hidden(hidden))[0]


class _LenetClimb:
    """The same for `lenet`, on normalised maps with pictures last. The steps share all set-up."""

    def __init__(self, network: Any, images: Tensor, to_hidden: ToHidden, step_size: float) -> None:
        self._network, self._to_hidden, self._step_size = network, to_hidden, step_size
        self._maps = pictures_last((images - network.mean).div_(network.deviation))
        first, _, _, second, _, _, _, wide, _, last, _ = network.body
        self._layers = [FoldedLayer(first.weight, self._maps.shape)]
        self._layers.append(FoldedLayer(second.weight, self._layers[0].pooled_shape))
        self._biases = [layer.bias.view(-1, 1, 1, 1) for layer in (first, second)]
        self._linears = [(layer.bias[:, None], layer.weight) for layer in (wide, last)]

    def after(self, steps: int) -> Tensor:
        for _ in range(steps):
            self.step()
        return pictures_first(self._maps).mul_(self._network.deviation).add_(self._network.mean)

    def step(self, to_weights: list[Tensor] | None = None) -> Tensor:
        """The hidden features before it. `to_weights` gets the weights' gradients, last first."""
        values, outputs = self._maps, []
        for layer, bias in zip(self._layers, self._biases, strict=True):
            outputs.append(values := layer(values).add_(bias).relu_())
        for bias, weight in self._linears:
            outputs.append(values := torch.addmm(bias, weight, values.flatten(0, -2)).relu_())
        hidden = values.T.clone()
        gradient = self._to_hidden(hidden).T
        for _, weight in reversed(self._linears):
            gradient = outputs.pop().sign_().mul_(gradient)  # a ReLU's sign is its slope
            if to_weights is not None:
                to_weights += gradient.sum(1), gradient @ outputs[-1].flatten(0, -2).T
            gradient = weight.T @ gradient
        for layer in reversed(self._layers):
            layer.receive(gradient := outputs.pop().sign_().mul_(gradient.view(layer.pooled_shape)))
            if to_weights is not None:
                to_weights += gradient.sum((1, 2, 3)), layer.to_kernels()
            gradient = layer.to_maps()
        self._maps.add_(gradient.sign_(), alpha=self._step_size)
        return hidden


class _KnownGradients(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gradients: list[Tensor], *weights: Tensor) -> Tensor:
        ctx.gradients = gradients
        return weights[0].new_zeros(())

    @staticmethod
    def backward(ctx: Any, *upstream: Any) -> tuple[Tensor | None, ...]:
        return None, *(upstream[0] * gradient for gradient in ctx.gradients)
