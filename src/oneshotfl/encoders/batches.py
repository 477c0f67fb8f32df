"""Encoding a data set's batches, here or on a cluster. Both give the same numbers, in order."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

from oneshotfl.common.arrays import Prepared
from oneshotfl.common.cluster import Cluster
from oneshotfl.data import Dataset
from oneshotfl.encoders import USUAL, Encode, Encoder, Running, load_encoder, warn_of_cut_texts
from oneshotfl.formats.task import Task


class Encoding:
    def __init__(
        self, task: Task, device: str, cluster: Cluster | None, running: Running = USUAL
    ) -> None:
        self.encoder = load_encoder(task, device, running=running)
        self._task, self._device, self._cluster, self._running = task, device, cluster, running

    def batches(
        self, data: Dataset, size: int = 512, start: int = 0, views: Sequence[Encode] = ()
    ) -> Iterator[tuple[slice, list[Prepared]]]:
        """Each batch's rows, and the features of it and of each of its views."""
        warn_of_cut_texts(data, self._task, self._device)
        prepared = (
            (rows, [batch, *(view(batch) for view in views)])
            for rows, batch in data.batches("Encoding rows", size, start)
        )
        if self._cluster is None:
            return (_encoded(self.encoder.encode, *part) for part in prepared)
        task = self._cluster.shared(self._task.model_dump_json())
        calls = ((task, self._running, *part) for part in prepared)
        return self._cluster.map(_encoded_at_a_node, calls)


def _encoded(encode: Encode, rows: slice, seen: list[Prepared]) -> tuple[slice, list[Prepared]]:
    return rows, [encode(batch) for batch in seen]


def _encoded_at_a_node(
    task: str, running: Running, rows: slice, seen: list[Prepared]
) -> tuple[slice, list[Prepared]]:
    return _encoded(_encoder_of(task, running).encode, rows, seen)


@lru_cache(maxsize=1)
def _encoder_of(task: str, running: Running) -> Encoder:
    return load_encoder(Task.model_validate_json(task), "cpu", running=running)
