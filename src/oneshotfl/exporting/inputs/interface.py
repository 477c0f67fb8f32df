"""From an exported model's inputs to prepared rows, as `data` prepares them from files."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from onnx import GraphProto
from torch import Tensor, nn

from oneshotfl.data import Dataset

Prepared = tuple[Tensor, Tensor | None]
"""Rows, and a flag for those that `predict` would refuse or ONNX cannot read: unknown."""
Feed = dict[str, NDArray[Any]]
Probe = tuple[Feed, NDArray[np.float32]]
"""The same rows as the graph's inputs, and as `predict` prepares them."""


class Example(NamedTuple):
    tensor: Tensor
    free_axes: int = 1
    """How many of its leading axes may have any length."""


class Inputs(nn.Module, ABC):
    examples: Mapping[str, Tensor]
    """Two rows of each input of numbers, by its name."""
    free_axes: Mapping[int, str] = {0: "N"}
    rows_at_once = 64
    """Of the test data."""

    @property
    def names(self) -> list[str]:
        """Of all inputs. Those of strings cannot be traced, and have no examples."""
        return list(self.examples)

    def reader(self) -> GraphProto | None:
        """From the inputs of strings to tensors, which `forward` takes after the other inputs."""
        return None

    def read_examples(self) -> list[Example]:
        """Two rows of each of those tensors."""
        return []

    @abstractmethod
    def described(self) -> list[tuple[str, str, str]]:
        """Each input's name, its type and what it holds."""

    @abstractmethod
    def made_up(self, rng: np.random.Generator) -> Iterator[Probe]: ...

    @abstractmethod
    def probe(self, data: Dataset, rows: slice, prepared: NDArray[np.float32]) -> Probe:
        """From one batch of the data."""
