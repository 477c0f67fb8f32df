"""Finding a vocabulary's entries at every place at once."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from oneshotfl.exporting.strings.expressions import Array, constant, loop, op
from oneshotfl.exporting.strings.texts import END, Texts
from oneshotfl.exporting.strings.vectors import arange, filled, joined, put, translated

Settings = dict[str, Any]
"""A part of a `tokenizer.json`."""
BREAK, TOKEN = END + 1, END + 2
"""A settled token's code is `TOKEN` plus its id."""


class Trie:
    def __init__(self, entries: Mapping[str, int]) -> None:
        self.edges: dict[int, int] = {}
        ends = {self.node(text): value for text, value in entries.items()}
        self.values = np.full(len(self.edges) + 1, -1, np.int32)
        self.values[list(ends)] = list(ends.values())

    def node(self, text: str) -> int:
        node = 0
        for character in text:
            node = self.edges.setdefault(node * TOKEN + ord(character), len(self.edges) + 1)
        return node

    def matches(self, texts: Texts, roots: Array | int = 0) -> list[Array]:
        """The start, length and value of each. `roots` is the node to begin at, for each place."""
        codes, places = op("Min", texts.codes, END), arange(texts.codes.size)

        def step(turn: Array, starts: Array, nodes: Array, *found: Array) -> list[Array]:
            nodes = translated(nodes * TOKEN + codes[starts + turn], self.edges, -1)
            starts, nodes = starts.only(nodes >= 0), nodes.only(nodes >= 0)
            values = constant(self.values)[nodes].ints()
            new = (one.only(values >= 0) for one in (starts, filled(starts.size, turn + 1), values))
            return [starts.size > 0, starts, nodes, *map(joined, found, new)]

        return loop(step, [places, places * 0 + roots, *[np.zeros(0, np.int64)] * 3])[2:]

    def longest(self, texts: Texts, roots: Array | int = 0) -> tuple[Array, Array]:
        """At each place, the longest match's length, or 0, and its value."""
        starts, lengths, values = self.matches(texts, roots)
        longest = put(zeros := filled(texts.codes.size, 0), starts, lengths, "max")
        is_longest = lengths.equals(longest[starts])
        return longest, put(zeros, starts.only(is_longest), values.only(is_longest))


def reached(jumps: Array) -> Array:
    """Which places are landed on, from the first. Jumps lead forwards, and double in each turn."""
    size = jumps.size

    def double(_: Array, places: Array, far: Array) -> list[Array]:
        return [far[far[0]] < size, joined(places, far[places]), far[far]]

    places, _ = loop(double, [[0], joined(jumps, size.reshape(1))])
    return put(filled(size + 1, 0), places, 1)[arange(size)] > 0
