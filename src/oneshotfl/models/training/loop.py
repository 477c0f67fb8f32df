"""The loop that trains every network: voters, teachers and students."""

import hashlib
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Annotated, Generic, Literal, Self, TypeVar

import numpy as np
import torch
from numpy.random import Generator
from pydantic import Field
from torch import Tensor

from oneshotfl.common.devices import half_precision, repeatable_convolutions, sent
from oneshotfl.common.progress import working
from oneshotfl.common.validation import Count, Record, Weight, whole_number
from oneshotfl.data.dataset import Indices
from oneshotfl.data.groups import Groups
from oneshotfl.data.store import RowStore
from oneshotfl.models.networks import Trainable
from oneshotfl.models.training.checkpoints import Stage, State
from oneshotfl.models.training.monitor import UNMONITORED, Monitor
from oneshotfl.models.training.private import PrivateSgd, PrivateSteps
from oneshotfl.models.training.snapshot import Snapshots

_WARM_UP = 0.05
_MOMENTUM = 0.9
_LEAST_STEPS_PER_EPOCH = 16
_LEAST_BATCH = 8
_LEAST_STEPS = 600
_MOST_STRETCHED_EPOCHS = 100

Learner = TypeVar("Learner", bound=Trainable)
Decay = Literal["none", "cosine", "annealed"]


class Schedule(Record):
    """`cosine` warms up, then decays to zero. `annealed` does the same with no warming up."""

    epochs: Count
    batch_size: Count
    learning_rate: Annotated[float, Field(gt=0, le=1)]
    decay: Decay
    optimiser: Literal["adam", "sgd"] = "adam"
    """SGD has Nesterov momentum."""
    weight_decay: Weight = 0

    def optimiser_of(self, weights: Iterable[Tensor]) -> torch.optim.Optimizer:
        if self.optimiser == "adam":
            return torch.optim.Adam(weights, weight_decay=self.weight_decay, fused=True)
        return torch.optim.SGD(
            weights, momentum=_MOMENTUM, nesterov=True, weight_decay=self.weight_decay, fused=True
        )

    def for_small_sites(self, rows: int, fixed: Collection[str]) -> Self:
        """Smaller batches and more epochs, unless `fixed`, where few rows give too few steps."""
        batch_size, epochs = self.batch_size, self.epochs
        if "batch_size" not in fixed:
            batch_size = min(batch_size, max(_LEAST_BATCH, rows // _LEAST_STEPS_PER_EPOCH))
        if "epochs" not in fixed:
            needed = math.ceil(_LEAST_STEPS / math.ceil(rows / batch_size))
            epochs = max(epochs, min(needed, _MOST_STRETCHED_EPOCHS))
        return self.model_copy(update={"batch_size": batch_size, "epochs": epochs})

    def batches(self, rows: int) -> int:
        return math.ceil(rows / self.batch_size)

    def rate(self, step: int, steps: int) -> float:
        if self.decay == "none":
            return self.learning_rate
        warm_up = min(1.0, (step + 1) / (_WARM_UP * steps)) if self.decay == "cosine" else 1.0
        return self.learning_rate * warm_up * (1 + math.cos(math.pi * step / steps)) / 2


@dataclass(frozen=True)
class Examples:
    """The `rows` of a store that are to be learned. `targets` covers the whole store."""

    images: RowStore
    targets: Tensor
    rows: Indices
    groups: Groups | None = None
    """Of the whole store. A private step takes at most one row from each."""

    @classmethod
    def of_all(cls, images: RowStore, targets: Tensor) -> "Examples":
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


def generator(seed: int, *identity: str) -> Generator:
    """A random stream that depends on who is drawing, not on who drew before."""
    digest = hashlib.sha256("\0".join(identity).encode(errors="backslashreplace")).digest()
    return np.random.default_rng([whole_number(seed, "--seed", 0), int.from_bytes(digest)])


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
        optimiser = schedule.optimiser_of(network.parameters())
        stage, snapshots = Stage(monitor.checkpoints), Snapshots(network, optimiser, rng, device)
        done, shuffled, started = 0, examples.rows, time.perf_counter()

        groups = examples.groups and examples.groups.at(examples.rows)
        private = (
            PrivateSteps(network, optimiser, sgd, schedule.batch_size, groups) if sgd else None
        )

        def losses(rows: Indices) -> Tensor:
            batch = examples.images.take(rows), targets[sent(torch.from_numpy(rows), device)]
            return objective.losses(network, *batch, rng)

        def state() -> State:
            place = {"done": torch.tensor(done), "shuffled": torch.from_numpy(shuffled)}
            return {**snapshots.taken(), **objective.state(), **place}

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
                snapshots.restore(saved)
                objective.restore(saved)
                done, shuffled = int(saved["done"]), saved["shuffled"].numpy()
                advance(done - 1)
            stage.save_if_due(state, is_last=done == steps)
    network.compute_in(None)  # thresholds must hold for the float32 scores of any device
    return network.eval().requires_grad_(False)


def _batch_of(rows: Indices, index: int, batches: int) -> Indices:
    """Even batches: a last one of a row or two would upset batch norm."""
    size, longer = divmod(len(rows), batches)
    start = index * size + min(index, longer)
    return rows[start : start + size + (index < longer)]


def _seconds_since(started: float, device: torch.device) -> float:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter() - started
