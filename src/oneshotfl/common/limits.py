"""The most that any input may ask for. Each is above real use, and is checked before it is met."""

import os

from oneshotfl.common.errors import OneShotError

MOST_PIXELS = 150_000_000
MOST_VOXELS = 300_000_000
MOST_ROWS = 100_000_000
MOST_COLUMNS = 20_000
MOST_CELLS = 200_000_000
MOST_CLASSES = 10_000
MOST_RESOLUTION = 1024
MOST_FEATURES = 16_384
MOST_INPUTS = 65_536
"""Of a prepared row of a table, in which a category takes one for each listed value."""
MOST_TEXT_BYTES = 48_000
"""Of a row's text that a pretrained encoder reads: about 8,000 words of English."""
MOST_NAME_LENGTH = 1_000
MOST_TASK_BYTES = 4_000_000
MOST_CARD_BYTES = 32_000_000
MOST_SEALED_BYTES = 2_000_000_000
MOST_UNPACKED_BYTES = 1_000_000_000
"""Of a compressed part that must be held whole: a workbook, or an array that is not streamed."""


def within(count: int, most: int, what: str, subject: str | os.PathLike[str], remedy: str) -> None:
    if count > most:
        raise OneShotError(subject, f"has {count:,} {what}, and the limit is {most:,}", remedy)
