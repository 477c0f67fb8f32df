"""Noisy sums in few bytes: rounded to steps that are small beside the noise, and deflated.

This comes after the noise, and so takes nothing from a guarantee. An array's whole numbers of steps
are zigzag-coded (0, −1, 1, −2, …), and their lowest bytes come first, then the next, up to four.
"""

import math
import zlib
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from oneshotfl.formats.container import DEFLATED, Array, Tensors

_STEPS_PER_DEVIATION = 3
_MOST_PLANES = 4
_MOST_BYTES, _LEAST_BITS = 2_800_000, 4
"""A large site's sums dwarf the noise, and get coarser steps so as to fit."""


def compressed(sums: Tensors, noise: Mapping[str, float]) -> tuple[Tensors, dict[str, float]]:
    """The deflated arrays, and the step of each."""
    count = sum(values.size for values in sums.values())
    room = max(_MOST_BYTES, count * _LEAST_BITS / 8)
    steps = {
        name: max(noise[name] / _STEPS_PER_DEVIATION, max(values.max(), -values.min()) / 2**30)
        for name, values in sums.items()
    }
    while True:
        coded = {DEFLATED + name: _deflated(sums[name], step) for name, step in steps.items()}
        excess = sum(part.size for part in coded.values()) - room
        if excess <= 0:
            return coded, {name: float(step) for name, step in steps.items()}
        steps = {name: step * 2 ** (8 * excess / count + 0.1) for name, step in steps.items()}


def _deflated(values: Array, step: float) -> NDArray[np.uint8]:
    whole = np.rint(values.reshape(-1) / step).astype("<i4")
    zigzag = (whole << 1) ^ (whole >> 31)
    planes = max(1, math.ceil(int(zigzag.view("<u4").max()).bit_length() / 8))
    deflater = zlib.compressobj(strategy=zlib.Z_RLE)  # noise has no repeats to search for
    parts = [deflater.compress(zigzag.view(np.uint8)[n::4].tobytes()) for n in range(planes)]
    return np.frombuffer(b"".join([*parts, deflater.flush()]), np.uint8)


def inflated(coded: Array, step: float, shape: tuple[int, ...]) -> NDArray[np.float32]:
    """Raises `ValueError` unless the bytes hold just such an array. Never unpacks more."""
    count, inflater = math.prod(shape), zlib.decompressobj()
    try:
        content = inflater.decompress(coded.data, _MOST_PLANES * count + 1)
    except zlib.error as error:
        raise ValueError(str(error)) from None
    if not (inflater.eof and content) or inflater.unused_data or len(content) % count:
        raise ValueError("the wrong number of values")
    lowest, *higher = np.frombuffer(content, np.uint8).reshape(-1, count)
    values = _signed(np.arange(256), step)[lowest]
    if higher:  # most numbers fit in one byte
        large = np.flatnonzero(np.bitwise_or.reduce(higher) != 0)
        zigzag = lowest[large].astype(np.int64)
        for place, plane in enumerate(higher, 1):
            zigzag |= plane[large].astype(np.int64) << 8 * place
        values[large] = _signed(zigzag, step)
    return values.reshape(shape)


def _signed(zigzag: NDArray[np.int64], step: float) -> NDArray[np.float32]:
    return (((zigzag >> 1) ^ -(zigzag & 1)) * step).astype(np.float32)
