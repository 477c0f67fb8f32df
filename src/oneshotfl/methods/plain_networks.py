"""The task's network as an ordinary classifier, from and to arrays, for registered methods."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from oneshotfl.common.arrays import Floats, Prepared
from oneshotfl.common.devices import choose_device
from oneshotfl.data.store import RowStore
from oneshotfl.formats.task import Task
from oneshotfl.methods.inputs import input_width
from oneshotfl.methods.plugins import SiteRows
from oneshotfl.networks import Architecture, Network
from oneshotfl.networks.training import augmentation, losses
from oneshotfl.networks.training.loop import DeviceRows, Examples, Objective, fit_network


class _CrossEntropy(Objective[Network]):
    def __init__(self, mirror: bool) -> None:
        self.mirror = mirror

    def losses(self, network: Network, images: Tensor, targets: Tensor, rng: Generator) -> Tensor:
        images = augmentation.varied(images, rng, mirror=self.mirror, most_shift=0)
        return losses.cross_entropy(network(images), targets)


def trained_weights(site: SiteRows, start_seed: int | None = None) -> dict[str, NDArray[Any]]:
    """Sites that give the same `start_seed` start from the same weights."""
    assert site.schedule is not None, "the method was registered without network=True"
    rows = RowStore(site.x.shape)
    rows.put(slice(0, len(rows)), site.x)
    return fit_network(
        lambda: _architecture(site.task, len(site.classes)).build(start_seed),
        _CrossEntropy(site.task.images.mirror),
        Examples.of_all(DeviceRows(rows, choose_device(site.device)), torch.from_numpy(site.y)),
        site.schedule,
        site.rng,
        f"Training {site.task.method}",
    ).arrays()


def classifier(task: Task, weights: Mapping[str, NDArray[Any]]) -> Callable[[Prepared], Floats]:
    """From rows to the softmax of the network with these weights."""
    architecture = _architecture(task, len(weights["head.bias"]))
    network = architecture.restore(weights, "", torch.device("cpu"))
    return lambda x: np.asarray(network(torch.from_numpy(x)).double().softmax(1))


def _architecture(task: Task, outputs: int) -> Architecture:
    assert task.network is not None
    return Architecture.of(task.network, outputs, inputs=input_width(task))
