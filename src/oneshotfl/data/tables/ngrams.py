"""Text as hashed n-grams. No vocabulary is built, so none can leave a site.

Stored files depend on these functions, so any change to their results needs a new id, and its
twin for ONNX in `receiver.exporting.strings`.
"""

import hashlib
import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from oneshotfl.common.limits import MOST_TEXT_BYTES
from oneshotfl.common.names import name_key
from oneshotfl.formats.columns import TEXT_BUCKETS

LONGEST_WORD = 40
_TOKEN = re.compile(rf"\w{{1,{LONGEST_WORD}}}|[^\w\s]")
MOST_CHARACTERS = 100_000
WORD_WEIGHT = PAIR_WEIGHT = 0.7
PIECE_LENGTHS, ASCII_PIECE_LENGTHS, PIECE_POWER = (2, 3, 4), (3, 4), -0.25
_MARK_WEIGHT = 0.15
MOST_DIGITS, TITLE_COUNTS = 5, (2, 4)
HASH_BYTES = 7


def hashed(texts: Sequence[str], *, marks: bool = False) -> NDArray[np.float32]:
    """Rows of unit length, or zero for no text: each word, its pieces, and each pair of words."""
    rows = np.zeros((len(texts), TEXT_BUCKETS), np.float32)
    for row, text in zip(rows, texts, strict=True):
        words = words_in(text)
        parts = [_of_word(word) for word in dict.fromkeys(words)]
        if parts:
            pairs = dict.fromkeys(f"{first} {second}" for first, second in pairwise(words))
            parts.append(_spread(pairs, PAIR_WEIGHT))
            buckets, weights = map(np.concatenate, zip(*parts, strict=True))
            sums = np.bincount(buckets, weights, TEXT_BUCKETS)
            row[:] = sums / max(np.sqrt(np.square(sums).sum()), 1e-12)
            if marks:
                np.add.at(row, *spread_marks(_marks(text[:MOST_CHARACTERS])))
                row /= max(float(np.linalg.norm(row)), 1e-12)
    return rows


def _marks(text: str) -> list[str]:
    """Of a text's form: its length, numbers, capitals and signs.

    Many rows share each, so it shows through noise that hides every single price or telephone.
    """
    tokens = _TOKEN.findall(text)
    digits = min(max(map(len, re.findall(r"\d+", text)), default=0), MOST_DIGITS)
    titles = sum(token.istitle() for token in tokens)
    marks = {f"length {len(text.strip()).bit_length()}"}
    marks |= {f"digits {count + 1}" for count in range(digits)}
    marks |= {f"titles {count}" for count in TITLE_COUNTS if titles >= count}
    for token in tokens:
        if len(token) > 1 and token.isupper():
            marks.add("capitals")
        if token.isalnum() and not (token.isalpha() or token.isdigit()):
            marks.add("letters and digits")
        if len(token) == 1 and not token.isalnum():
            marks.update(sign_marks(token))
    return sorted(marks)


def sign_marks(sign: str) -> list[str]:
    """Signs go by their kind, since a rare one could point to its row."""
    kind = unicodedata.category(sign)
    return [sign] * sign.isascii() + [kind] * kind.startswith("S")


def spread_marks(marks: Iterable[str]) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    return _spread((f"\n{mark}" for mark in marks), _MARK_WEIGHT)


def words_in(text: str) -> list[str]:
    return _TOKEN.findall(name_key(text[:MOST_CHARACTERS]))


def split_at_words(text: str) -> list[str]:
    """What lies between the words and the words, in turn, as they were written."""
    return re.split(f"({_TOKEN.pattern})", text[:MOST_CHARACTERS])


def as_letters(texts: Sequence[str]) -> NDArray[np.float32]:
    """Each text's UTF-8, for an encoder that reads the text itself. A float32 holds three bytes."""
    tidy = [" ".join(text.replace("\0", " ").split()).encode(errors="ignore") for text in texts]
    triples = np.array(tidy, f"S{MOST_TEXT_BYTES}").view(np.uint8).reshape(len(texts), -1, 3)
    return np.asarray(triples @ np.array([1, 2**-8, 2**-16], np.float32))


def from_letters(rows: NDArray[np.float32]) -> list[str]:
    triples = (rows * 2**16).astype(">u4", order="C")[..., None].view(np.uint8)[..., 1:]
    return [row.tobytes().rstrip(b"\0").decode(errors="ignore") for row in triples]


def hash_of(text: str) -> int:
    digest = hashlib.blake2b(text.encode(errors="backslashreplace"), digest_size=HASH_BYTES)
    return int.from_bytes(digest.digest())


@lru_cache(2**16)
def _of_word(word: str) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Pieces match inflections and slips, and stand for words in scripts that have no spaces."""
    marked, lengths = f"<{word}>", ASCII_PIECE_LENGTHS if word.isascii() else PIECE_LENGTHS
    pieces = [marked[at : at + n] for n in lengths for at in range(len(marked) - n + 1)]
    whole = _spread([f" {word}"], WORD_WEIGHT)
    rest = _spread(pieces, len(pieces) ** PIECE_POWER * WORD_WEIGHT)
    return np.concatenate([whole[0], rest[0]]), np.concatenate([whole[1], rest[1]])


def _spread(grams: Iterable[str], weight: float) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Signs make collisions cancel on average."""
    hashes = np.array([hash_of(gram) for gram in grams], np.int64)
    return (hashes >> 1) % TEXT_BUCKETS, weight * (2.0 * (hashes & 1) - 1)
