"""The loop that trains every network: voters, teachers and students."""

import json
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor, nn

from oneshotfl.common.devices import gpu_room, half_precision, repeatable_convolutions, sent
from oneshotfl.common.progress import working
from oneshotfl.data.dataset import Indices
from oneshotfl.data.groups import Groups
from oneshotfl.data.store import RowStore
from oneshotfl.formats.schedule import Schedule
from oneshotfl.networks import Trainable
from oneshotfl.networks.training.private import PrivateSgd, PrivateSteps
from oneshotfl.storage.checkpoints import UNMONITORED, Monitor, Stage

_MOMENTUM = 0.9

State = Mapping[str, Tensor]
Learner = TypeVar("Learner", bound=Trainable)


class DeviceRows:
    """A store's rows as tensors on a device. A GPU keeps them all, if it has the room."""

    def __init__(self, store: RowStore, device: torch.device) -> None:
        self.shape, self.device, self._store = store.shape, device, store
        fits = device.type == "cuda" and 4 * math.prod(store.shape) <= gpu_room(device)
        self._kept = torch.from_numpy(store.array()).to(device) if fits else None

    def __len__(self) -> int:
        return self.shape[0]

    def take(self, rows: Indices) -> Tensor:
        if self._kept is not None:
            return self._kept.index_select(0, sent(torch.from_numpy(rows), self.device))
        return sent(torch.from_numpy(self._store.take(rows)), self.device)

    def batches(self, rows: Indices, size: int = 256) -> Iterator[Tensor]:
        return (self.take(rows[start : start + size]) for start in range(0, len(rows), size))


@dataclass(frozen=True)
class Examples:
    """The `rows` of a store that are to be learned. `targets` covers the whole store."""

    images: DeviceRows
    targets: Tensor
    rows: Indices
    groups: Groups | None = None
    """Of the whole store. A private step takes at most one row from each."""

    @classmethod
    def of_all(cls, images: DeviceRows, targets: Tensor) -> "Examples":
        return cls(images, targets, np.arange(len(images)))


class Objective(ABC, Generic[Learner]):
    """What a network is trained to do."""

    @abstractmethod
    def losses(self, network: Learner, images: Tensor, targets: Tensor, rng: Generator) -> Tensor:
        """One loss for each source row, with all of that row's copies counted in it.

        A single row's gradient is right only under `layer_by_layer`. Their mean's always is.
        """

    def end_epoch(self, done: int, epochs: int) -> None:
        """Called after each epoch."""

    def state(self) -> State:
        """What it has learned so far, for a checkpoint."""
        return {}

    def restore(self, state: State) -> None:
        """The reverse of `state`."""


def fit_network(
    build: Callable[[], Learner],
    objective: Objective[Learner],
    examples: Examples,
    schedule: Schedule,
    rng: Generator,
    description: str,
    sgd: PrivateSgd | None = None,
    monitor: Monitor = UNMONITORED,
) -> Learner:
    """A new network, trained on the examples' device and returned in evaluation mode.

    Nothing inside an epoch waits for a GPU, so its queue stays full. With `sgd` it is private, and
    the number of rows has no part in the number of steps.
    """
    device = examples.images.device
    batches = round(1 / sgd.terms.sample_rate) if sgd else schedule.batches(len(examples.rows))
    steps = schedule.epochs * batches
    with (
        torch.random.fork_rng(devices=[device] if device.type == "cuda" else []),
        repeatable_convolutions(),
        torch.enable_grad(),
        working(description, steps) as advance,
    ):
        torch.manual_seed(seed := int(rng.integers(2**63)))  # initial weights and dropout
        network, targets = build().placed_on(device).train(), examples.targets.to(device)
        network.compute_in(None if sgd else half_precision(device))
        optimiser = optimiser_of(schedule, network.parameters())
        stage, snapshots = Stage(monitor.checkpoints), Snapshots(network, optimiser, rng, device)
        done, shuffled, started = 0, examples.rows, time.perf_counter()

        groups = examples.groups and examples.groups.at(examples.rows)
        private = (
            PrivateSteps(network, optimiser, sgd, schedule.batch_size, groups) if sgd else None
        )

        def losses(rows: Indices) -> Tensor:
            batch = examples.images.take(rows), targets[sent(torch.from_numpy(rows), device)]
            return objective.losses(network, *batch, rng)

        def state() -> dict[str, NDArray[Any]]:
            tensors = {**snapshots.taken(), **objective.state()}
            arrays = {name: value.cpu().numpy() for name, value in tensors.items()}
            return arrays | {"done": np.array(done), "shuffled": shuffled}

        while done < steps:
            if done % batches == 0:
                shuffled, started = rng.permutation(examples.rows), time.perf_counter()
            optimiser.param_groups[0]["lr"] = schedule.rate(done, steps)
            if private is not None:
                private.take(losses, examples.rows, (seed, done))
            else:
                optimiser.zero_grad()
                losses(_batch_of(shuffled, done % batches, batches)).mean().backward()
                optimiser.step()
            done += 1
            advance(1)
            if done % batches == 0:
                objective.end_epoch(done // batches, schedule.epochs)
                if monitor.epoch_seconds is not None:
                    monitor.epoch_seconds.append(_seconds_since(started, device))
            # The first step is always taken: it makes what is made lazily, and its result shows
            # whether the network and the loss are those of the checkpoint.
            if done == 1 and (saved := stage.resumed(state)):
                tensors = {name: torch.from_numpy(value) for name, value in saved.items()}
                snapshots.restore(tensors)
                objective.restore(tensors)
                done, shuffled = int(saved["done"]), saved["shuffled"]
                advance(done - 1)
            stage.save_if_due(state, is_last=done == steps)
    network.compute_in(None)  # thresholds must hold for the float32 scores of any device
    return network.eval().requires_grad_(False)


def optimiser_of(schedule: Schedule, weights: Iterable[Tensor]) -> torch.optim.Optimizer:
    decay = schedule.weight_decay
    if schedule.optimiser == "adam":
        return torch.optim.Adam(weights, weight_decay=decay, fused=True)
    return torch.optim.SGD(
        weights, momentum=_MOMENTUM, nesterov=True, weight_decay=decay, fused=True
    )


def _batch_of(rows: Indices, index: int, batches: int) -> Indices:
    """Even batches: a last one of a row or two would upset batch norm."""
    size, longer = divmod(len(rows), batches)
    start = index * size + min(index, longer)
    return rows[start : start + size + (index < longer)]


def _seconds_since(started: float, device: torch.device) -> float:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter() - started


@dataclass(frozen=True)
class Snapshots:
    """Restoring needs the optimiser to have taken a step, so that its tensors exist."""

    network: nn.Module
    optimiser: torch.optim.Optimizer
    rng: Generator
    device: torch.device

    def _live(self) -> dict[str, Tensor]:
        live = {f"network.{name}": value for name, value in self.network.state_dict().items()}
        for name, parameter in self.network.named_parameters():
            moments = self.optimiser.state.get(parameter, {})
            live |= {f"{kind}.{name}": value for kind, value in moments.items()}
        return live

    def taken(self) -> dict[str, Tensor]:
        draws = json.dumps(self.rng.bit_generator.state).encode()
        is_cuda = self.device.type == "cuda"
        return self._live() | {
            "draws": torch.tensor(list(draws), dtype=torch.uint8),
            "dropout": torch.cuda.get_rng_state(self.device) if is_cuda else torch.get_rng_state(),
        }

    def restore(self, state: State) -> None:
        for name, value in self._live().items():
            value.copy_(state[name])
        self.rng.bit_generator.state = json.loads(bytes(state["draws"].tolist()))
        if self.device.type == "cuda":
            torch.cuda.set_rng_state(state["dropout"], self.device)
        else:
            torch.set_rng_state(state["dropout"])
