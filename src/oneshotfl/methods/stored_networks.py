"""The many networks of one model file, served in stacks that can share a pass over the pictures."""

import math
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import cast

import torch
from torch import nn

from oneshotfl.common.arrays import Array
from oneshotfl.common.devices import choose_device, gpu_room
from oneshotfl.common.errors import name_of
from oneshotfl.formats.container import StoredFile
from oneshotfl.methods.interface import Scorer, Scores
from oneshotfl.networks import Architecture, Network

MOST_RESIDENT_BYTES = 2**29
_MOST_STACK_BYTES = 2**25
_LARGEST_STACK = 20


class StoredNetworks(nn.Module):
    """Networks by their tensors' prefix. Those beyond the memory budget are read for each use.

    Only networks with the same body, pixel scale and entry in `kinds` share a stack.
    """

    def __init__(
        self,
        model: StoredFile,
        architectures: Mapping[str, Architecture],
        device: torch.device,
        kinds: Sequence[Hashable] | None = None,
    ) -> None:
        super().__init__()
        self._read, self._device = model.reader(), device
        self._entries = list(architectures.items())
        self._path = name_of(model.path)
        alike = defaultdict(list)
        for place, built in enumerate(architectures.values()):
            alike[built.body(), built.pixel_scale, kinds[place] if kinds else None].append(place)

        room = gpu_room(device) if device.type == "cuda" else MOST_RESIDENT_BYTES
        self._stacks: list[list[int]] = []
        self._resident = nn.ModuleDict()
        for (body, *_), places in alike.items():
            each = 4 * sum(map(math.prod, body.shapes.values())) or 1
            size = min(_LARGEST_STACK, max(1, _MOST_STACK_BYTES // each))
            for start in range(0, len(places), size):
                stack = places[start : start + size]
                room -= each * len(stack)
                self._stacks.append(stack)
                if room >= 0:
                    self._keep(stack)

    def keep_all(self) -> None:
        """Whatever the memory budget, since tracing cannot read files."""
        for places in self._stacks:
            self._keep(places)

    def stacks(self) -> Iterator[tuple[list[int], Sequence[Network]]]:
        """Each stack's networks, with their places among the architectures."""
        for places in self._stacks:
            yield places, self._networks(places)

    def _keep(self, places: list[int]) -> None:
        self._resident.update(dict(zip(map(str, places), self._networks(places), strict=True)))

    def _networks(self, places: list[int]) -> list[Network]:
        if str(places[0]) in self._resident:
            return [cast(Network, self._resident[str(place)]) for place in places]
        entries = [self._entries[place] for place in places]
        tensors = self._read(
            name for prefix, built in entries for name in built.shapes(prefix, self._path)
        )
        return [built.restore(tensors, prefix, self._device) for prefix, built in entries]


class NetworkScorer(nn.Module, Scorer):
    """Its `forward` works on tensors. Its parameters are the learned weights."""

    def __init__(self, device: str) -> None:
        super().__init__()
        self.device = choose_device(device)

    @abstractmethod
    def forward(self, rows: torch.Tensor) -> Scores: ...

    def __call__(self, rows: Array) -> Scores:
        if isinstance(rows, torch.Tensor):
            return self.forward(rows)
        with torch.no_grad():
            scores = self.forward(torch.from_numpy(rows).to(self.device))
        return scores.converted(lambda values: values.cpu().numpy())
