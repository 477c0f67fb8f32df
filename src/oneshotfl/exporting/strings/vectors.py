"""Operations on vectors whose length is known only when the graph runs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oneshotfl.exporting.strings.expressions import Array, constant, op, ops

_PAGE = 128


def where(mask: Array, chosen: Any, otherwise: Any) -> Array:
    return op("Where", mask, chosen, otherwise)


def joined(*parts: Any, axis: int = 0) -> Array:
    return op("Concat", *parts, axis=axis)


def filled(count: Array, value: Any) -> Array:
    return op("Expand", value, count.reshape(1))


def arange(count: Any) -> Array:
    return op("Range", 0, count, 1)


def nonzero(mask: Array) -> Array:
    return arange(mask.size).only(mask)


def cumsum(values: Array) -> Array:
    return op("CumSum", values, 0)


def total(values: Array) -> Array:
    return op("ReduceSum", values, keepdims=0)


def any_in_row(mask: Array) -> Array:
    return op("ReduceSum", mask.ints(), [-1], keepdims=0) > 0


def is_one_of(values: Array, options: Any) -> Array:
    return any_in_row(values.column().equals(options))


def previous(values: Array, first: Any) -> Array:
    return op("Slice", joined([first], values), [0], [-1])


def following(values: Array, last: Any) -> Array:
    return op("Slice", joined(values, [last]), [1], [2**62])


def put(target: Array, places: Array, values: Any, reduction: str = "none") -> Array:
    values = op("Expand", values, op("Shape", places))
    return op("ScatterElements", target, places, values, reduction=reduction)


def sums(count: Array, places: Array, values: Any, zero: float = 0) -> Array:
    """As `np.bincount`. `zero` has the type of the values."""
    return put(filled(count, zero), places, values, "add")


def repeated(counts: Array) -> tuple[Array, Array]:
    """Each place as many times as its count, and the number of each repeat."""
    ends, places = cumsum(counts), arange(size := total(counts))
    owners = cumsum(sums(size + 1, ends, 1))[places]
    return owners, places - (ends - counts)[owners]


def is_first(values: Array) -> Array:
    """Of those equal to it."""
    return sums(values.size, ops("Unique", 2, values, sorted=0)[1], 1) > 0


def translated(keys: Array, table: Mapping[Any, int], default: int) -> Array:
    """As `table.get`, for integers or strings."""
    table = table or {0: default}
    kind = "strings" if isinstance(next(iter(table)), str) else "int64s"
    entries = {f"keys_{kind}": list(table), "values_int64s": list(table.values())}
    return op("LabelEncoder", keys, default_int64=default, **entries)


class Paged:
    """A long table of integers, which stores alike pages once. Its last entry goes on for ever."""

    def __init__(self, values: NDArray[Any]) -> None:
        self.last, pages = len(values) - 1, dict[bytes, int]()
        padded = np.pad(values.astype(np.int32), (0, -len(values) % _PAGE)).reshape(-1, _PAGE)
        numbers = [pages.setdefault(page.tobytes(), len(pages)) for page in padded]
        self.numbers, self.pages = (
            constant(part.astype(np.uint8) if part.min() >= 0 and part.max() < 256 else part)
            for part in (np.array(numbers, np.int32), np.frombuffer(b"".join(pages), np.int32))
        )

    def __getitem__(self, places: Array) -> Array:
        places = op("Min", places, self.last)
        return self.pages[self.numbers[places // _PAGE].ints() * _PAGE + places % _PAGE].ints()


@dataclass(frozen=True, eq=False)
class Runs:
    """A vector cut into runs. Its first element must start one."""

    is_start: Array

    @staticmethod
    def joining(mask: Array) -> "Runs":
        """Marked neighbours make one run, and every other element is a run alone."""
        return Runs(~(mask & previous(mask, False)))

    @property
    def starts(self) -> Array:
        return nonzero(self.is_start)

    @property
    def lengths(self) -> Array:
        return self.sum(filled(self.is_start.size, True))

    @property
    def owners(self) -> Array:
        """The run of each element."""
        return cumsum(self.is_start.ints()) - 1

    @property
    def places(self) -> Array:
        """Of each element in its run."""
        return arange(self.is_start.size) - self.starts[self.owners]

    @property
    def ends(self) -> Array:
        """For each element, the first place after its run."""
        return (self.starts + self.lengths)[self.owners]

    def sum(self, values: Array) -> Array:
        return sums(self.starts.size, self.owners, values.ints())

    def any(self, mask: Array) -> Array:
        return self.sum(mask) > 0

    def all(self, mask: Array) -> Array:
        return ~self.any(~mask)

    def so_far(self, values: Array) -> Array:
        """The sum within each element's run, up to and with that element."""
        running = cumsum(values.ints())
        return running - previous(running, 0)[self.starts][self.owners]
