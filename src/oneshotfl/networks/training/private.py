"""DP-SGD (Abadi et al., 2016) through Opacus, in which all copies of a row count as that row.

An objective stacks its copies of a batch one after another, and may call a layer several times.
Opacus would take each copy for a row of its own, so its gradients are summed by source row first.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from oneshotfl.data.dataset import Indices
from oneshotfl.data.groups import Groups
from oneshotfl.formats.card import Sgd
from oneshotfl.networks import Trainable
from oneshotfl.privacy.randomness import Secret

Losses = Callable[[Indices], Tensor]

_MOST_VALUES = 2**24
"""Rows × weights whose gradients are held at once."""


@dataclass(frozen=True)
class PrivateSgd:
    terms: Sgd
    secret: Secret
    """Gives the rows that are drawn, and the noise."""


class PrivateSteps:
    """Each step draws its own rows, clips each row's gradient to length one, and adds noise.

    With `groups` it draws groups instead, and one row from each, so that a group is one gradient.
    """

    def __init__(
        self,
        network: Trainable,
        plain: torch.optim.Optimizer,
        sgd: PrivateSgd,
        size: int,
        groups: Groups | None = None,
    ) -> None:
        self._network, self._sgd = network, sgd
        self._members = (np.argsort(groups.indices), groups.sizes()) if groups else None
        self._optimiser = _optimiser(plain, sgd.terms.noise_multiplier, size)
        self._chunk = max(1, _MOST_VALUES // sum(p.numel() for p in network.parameters()))

    def take(self, losses: Losses, rows: Indices, step: object) -> None:
        """`step` tells it from every other step that has this secret."""
        self._optimiser.secret = secret = self._sgd.secret.about("step", step)
        if self._members is not None:
            order, sizes = self._members
            within = np.minimum(secret.uniform("row", len(sizes)) * sizes, sizes - 1).astype(
                np.int64
            )
            rows = rows[order[sizes.cumsum() - sizes + within]]
        drawn = rows[secret.uniform("sample", len(rows)) < self._sgd.terms.sample_rate]
        starts = range(0, max(1, len(drawn)), self._chunk)  # an empty draw still gets its noise
        for start in starts:
            chunk = drawn[start : start + self._chunk]
            for weight, gradients in row_gradients(self._network, losses, chunk).items():
                weight.grad_sample = gradients  # type: ignore[attr-defined]
            self._optimiser.signal_skip_step(start != starts[-1])
            self._optimiser.step()
            self._optimiser.zero_grad(set_to_none=True)


def row_gradients(network: Trainable, losses: Losses, rows: Indices) -> dict[Tensor, Tensor]:
    """For each weight, rows × its shape. A row whose loss is not finite counts as zero."""
    found: dict[Tensor, Tensor] = {}
    if len(rows):
        with _recording(network, len(rows), found):
            losses(rows).sum().backward()
    return {
        weight: found[weight].nan_to_num_(0, 0, 0)
        if weight in found
        else weight.new_zeros(len(rows), *weight.shape)
        for weight in network.parameters()
    }


@contextmanager
def _recording(network: Trainable, rows: int, found: dict[Tensor, Tensor]) -> Iterator[None]:
    from opacus import GradSampleModule

    samplers = GradSampleModule.GRAD_SAMPLERS

    def on_backward(layer: nn.Module, inputs: Tensor, to_outputs: Tensor) -> None:
        if isinstance(layer, nn.Linear):  # its sampler sums over middle axes, and saves memory
            inputs, to_outputs = (
                x.unflatten(0, (-1, rows)).transpose(0, 1) for x in (inputs, to_outputs)
            )
        each = samplers[type(layer)](layer, [inputs.contiguous()], to_outputs.contiguous())
        for weight, gradients in each.items():
            if len(gradients) > rows:
                gradients = gradients.unflatten(0, (-1, rows)).sum(0)
            found[weight] = found[weight] + gradients if weight in found else gradients

    def on_forward(layer: nn.Module, inputs: tuple[Tensor], outputs: Tensor) -> None:
        if layer.training and outputs.requires_grad:  # not the steps that make outliers
            outputs.register_hook(partial(on_backward, layer, inputs[0].detach()))

    with ExitStack() as hooks, network.layer_by_layer():
        for layer in network.modules():
            if isinstance(layer, nn.Linear | nn.Conv2d):
                hooks.enter_context(layer.register_forward_hook(on_forward))
        yield


def _optimiser(plain: torch.optim.Optimizer, noise_multiplier: float, size: int) -> Any:
    from opacus.optimizers import DPOptimizer

    class SecretlyNoised(DPOptimizer):  # type: ignore[misc]
        """Opacus's own secure noise needs torchcsprng, which no longer installs."""

        def add_noise(self) -> None:
            for place, weight in enumerate(self.params):
                exact = weight.summed_grad.cpu().numpy()
                noisy = self.secret.with_noise(f"weight {place}", exact, self.noise_multiplier)
                # A fused step needs the gradient laid out as its weight is.
                weight.grad = torch.empty_like(weight).copy_(torch.from_numpy(noisy))

    return SecretlyNoised(
        plain, noise_multiplier=noise_multiplier, max_grad_norm=1, expected_batch_size=size
    )
