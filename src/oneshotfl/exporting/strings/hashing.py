"""BLAKE2b (RFC 7693) of many short messages at once. Sums and products of int64 wrap around."""

import numpy as np
from onnx import TensorProto

from oneshotfl.data.tables.ngrams import HASH_BYTES
from oneshotfl.exporting.strings.expressions import Array, constant, loop, op
from oneshotfl.exporting.strings.texts import END
from oneshotfl.exporting.strings.vectors import (
    cumsum,
    filled,
    joined,
    nonzero,
    previous,
    repeated,
    sums,
    total,
    where,
)

_IV = np.frombuffer(
    bytes.fromhex(
        "6a09e667f3bcc908 bb67ae8584caa73b 3c6ef372fe94f82b a54ff53a5f1d36f1"
        "510e527fade682d1 9b05688c2b3e6c1f 1f83d9abfb41bd6b 5be0cd19137e2179"
    ),
    ">i8",
).astype(np.int64)
_SIGMA = (
    "0123456789abcdef ea489fd61c02b753 b8c052fdae367194 7931dcbe265a40f8 905724afe1bc683d "
    "2c6a0b834d75fe19 c51fed4a0763928b db7ec13950f4862a 6fe9b308c2d714a5 a2847615fb9e3cd0 "
    "0123456789abcdef ea489fd61c02b753"
)
_BLOCK, _WORD = 128, 8
_BYTE_VALUES = 256 ** np.arange(_WORD)
SALT = int(_IV[0]) | 1
"""A hash plus a row's number times this stands for the two together."""


def utf8_lengths(codes: Array) -> Array:
    more = (codes >= 0x80).ints() + (codes >= 0x800).ints() + (codes >= 0x10000).ints()
    return where(codes < END, more + 1, 1)


def utf8(codes: Array) -> Array:
    """Each `END`, or higher, stays as it is."""
    owners, turns = repeated(lengths := utf8_lengths(codes))
    own = lengths[owners]
    bits = codes[owners] // constant(64 ** np.arange(4))[own - turns - 1]
    return where(turns > 0, bits % 64 + 0x80, bits + constant([0, 0, 0xC0, 0xE0, 0xF0])[own])


def hashes(codes: Array, starts: Array, ends: Array) -> Array:
    """As `hash_of`, for each span of code points."""
    offsets = joined([0], cumsum(utf8_lengths(codes)))
    lengths = offsets[ends] - offsets[starts]
    blocks = op("Max", (lengths + (_BLOCK - 1)) // _BLOCK, 1)
    firsts = previous(cumsum(blocks), 0)
    owners, turns = repeated(lengths)
    values = utf8(codes)[offsets[starts][owners] + turns] * constant(_BYTE_VALUES)[turns % _WORD]
    places = (firsts[owners] * _BLOCK + turns) // _WORD
    words = sums(total(blocks) * 16, places, values).reshape(total(blocks), 16)

    def absorb(turn: Array, states: Array) -> tuple[Array, Array]:
        at = nonzero(blocks > turn)
        is_last = blocks[at].equals(turn + 1)
        counted = where(is_last, lengths[at], (turn + 1) * _BLOCK)
        new = _compressed(states[at], words[firsts[at] + turn], counted, is_last)
        return total((~is_last).ints()) > 0, op("ScatterND", states, at.column(), new)

    start = _IV ^ np.array([0x01010000 | HASH_BYTES, *[0] * 7])
    [states] = loop(absorb, [filled(starts.size, 0).column() + start], total(blocks))
    first = op("Gather", states, [0], axis=1)
    digest = _shifted_right(first, _WORD * np.arange(HASH_BYTES)) % 256
    big_endian = op("CumSum", digest * _BYTE_VALUES[HASH_BYTES - 1 :: -1], 1)
    return op("Gather", big_endian, -1, axis=1)


def _compressed(states: Array, block: Array, counted: Array, is_last: Array) -> Array:
    """The work vector is four matrices, each with four rows and a column for each message."""
    state, words = op("Transpose", states), op("Transpose", block)
    order = np.array([int(digit, 16) for digit in _SIGMA.replace(" ", "")]).reshape(-1, 4, 2)
    # Turning the rows makes diagonals of columns, and in the next turn columns of diagonals.
    turned = np.array([[np.roll(range(4), sign * n) for n in (1, 2, 3)] for sign in (-1, 1)])

    def mix(turn: Array, a: Array, b: Array, c: Array, d: Array) -> list[Array | bool]:
        for side, (first, second) in enumerate([(32, 24), (16, 63)]):
            a = a + b + words[constant(order[..., side])[turn]]
            d = _rotated(_xor(d, a), first)
            c = c + d
            b = _rotated(_xor(b, c), second)
        b, c, d = (x[constant(turned[:, n])[turn % 2]] for n, x in enumerate([b, c, d]))
        return [True, a, b, c, d]

    counters = constant([[1], [0], [0], [0]]) * counted
    counters += constant([[0], [0], [-1], [0]]) * is_last.ints()
    start = [state[[0, 1, 2, 3]], state[[4, 5, 6, 7]], counters * 0 + _IV[:4, None]]
    a, b, c, d = loop(mix, [*start, _xor(counters, _IV[4:, None])], len(order))
    return op("Transpose", _xor(state, joined(_xor(a, c), _xor(b, d))))


def _xor(left: Array, right: object) -> Array:
    return op("BitwiseXor", left, right)


def _shifted_right(words: Array, bits: object) -> Array:
    unsigned = op("Cast", words, to=TensorProto.UINT64)
    return op("BitShift", unsigned, np.asarray(bits, np.uint64), direction="RIGHT").ints()


def _rotated(words: Array, bits: int) -> Array:
    return _shifted_right(words, bits) + words * (1 << (64 - bits))
