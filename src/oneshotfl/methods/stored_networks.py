"""The many networks of one model file, served in teams that can share a pass over the pictures."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence

import torch

from oneshotfl.devices import gpu_room
from oneshotfl.files.container import StoredFile
from oneshotfl.networks import Architecture, Network

MOST_RESIDENT_BYTES = 2**29
_MOST_TEAM_BYTES = 2**25
_LARGEST_TEAM = 20


class StoredNetworks:
    """Networks by their tensors' prefix. Those beyond the memory budget are read for each use.

    Only networks with the same body, and the same entry in `kinds`, share a team.
    """

    def __init__(
        self,
        model: StoredFile,
        architectures: Mapping[str, Architecture],
        device: torch.device,
        kinds: Sequence[Hashable] | None = None,
    ) -> None:
        self._read, self._device = model.reader(), device
        self._entries = list(architectures.items())
        self._path = str(model.path)
        alike = defaultdict(list)
        for place, architecture in enumerate(architectures.values()):
            alike[architecture.body(), kinds[place] if kinds else None].append(place)

        room = gpu_room(device) if device.type == "cuda" else MOST_RESIDENT_BYTES
        self._teams: list[tuple[list[int], list[Network] | None]] = []
        for (body, _), places in alike.items():
            each = 4 * sum(map(math.prod, body.shapes.values())) or 1
            size = min(_LARGEST_TEAM, max(1, _MOST_TEAM_BYTES // each))
            for start in range(0, len(places), size):
                team = places[start : start + size]
                room -= each * len(team)
                self._teams.append((team, self._restored(team) if room >= 0 else None))

    def teams(self) -> Iterator[tuple[list[int], list[Network]]]:
        """Each team's networks, with their places among the architectures."""
        for places, networks in self._teams:
            yield places, networks or self._restored(places)

    def _restored(self, places: list[int]) -> list[Network]:
        entries = [self._entries[place] for place in places]
        tensors = self._read(
            name for prefix, built in entries for name in built.shapes(prefix, self._path)
        )
        return [built.restore(tensors, prefix, self._device) for prefix, built in entries]
