"""SentencePiece's table of replacements, as the library `tokenizers` applies it.

A grapheme of under six bytes is replaced whole, by the entry for its shortest listed start. In any
other, each character is replaced by its own entry.
"""

import base64

import numpy as np
import regex

from oneshotfl.exporting.strings.expressions import Array
from oneshotfl.exporting.strings.hashing import utf8_lengths
from oneshotfl.exporting.strings.texts import Replacements, Texts, alphabet, table_of
from oneshotfl.exporting.strings.tokenizing.matching import Trie
from oneshotfl.exporting.strings.vectors import Runs, previous, where

_MOST_BYTES = 5


def precompiled(texts: Texts, table: str) -> Texts:
    changes = _shortest_entries(base64.b64decode(table))
    by, graphemes = Replacements(changes), _graphemes(texts)
    lengths, entries = Trie({old: n for n, old in enumerate(changes, 1)}).longest(texts)
    own = lengths[graphemes.starts]
    is_short = graphemes.sum(utf8_lengths(texts.codes)) <= _MOST_BYTES
    is_whole = (is_short & (own > 0) & (own <= graphemes.lengths))[graphemes.owners]
    stays = ~is_whole | graphemes.is_start
    entries = where(is_whole, entries, by.entries[texts.codes])
    return texts.only(stays).replaced(by, entries.only(stays))


def _shortest_entries(table: bytes) -> dict[str, str]:
    """The table is a size, a double-array trie of darts-clone, and the new texts."""
    size = int.from_bytes(table[:4], "little")
    units, new = np.frombuffer(table, "<u4", size // 4, 4).astype(np.int64), table[4 + size :]
    children = np.arange(len(units)) ^ (units >> 10 << ((units & 512) >> 6))
    labels = np.arange(1, 256)
    changes, waiting = {}, [(b"", 0)]
    while waiting:
        start, node = waiting.pop()
        if units[node] & 256:
            at = units[children[node]] & 0x7FFFFFFF
            changes[start.decode()] = new[at : new.index(0, at)].decode()
        elif len(start) < _MOST_BYTES:
            nodes = children[node] ^ labels
            found = np.flatnonzero(units.take(nodes, mode="clip") & 0x800000FF == labels)
            waiting += [(start + bytes([labels[n]]), nodes[n]) for n in found]
    return changes


def _graphemes(texts: Texts) -> Runs:
    """By UAX #29, less its rules for Hangul and flags, whose parts no table lists."""
    characters = "".join(alphabet())

    def has(*properties: str) -> Array:
        pattern = "|".join(rf"\p{{{name}}}" for name in properties)
        return table_of(dict.fromkeys(regex.findall(pattern, characters), 1))[texts.codes] > 0

    extends, is_picture = has("GCB=Extend", "GCB=ZWJ"), has("Extended_Pictographic")
    is_consonant, is_joiner = has("InCB=Consonant"), texts.is_in("\u200d")
    bases = Runs(~extends | texts.rows.is_start)
    base = bases.starts[bases.owners]
    is_linked = is_consonant[base] & (bases.so_far(has("InCB=Linker")) > 0)
    is_linked &= bases.so_far(texts.is_in("\u200c")).equals(0)
    joins = extends | has("GCB=SpacingMark") | previous(has("GCB=Prepend"), False)
    joins |= is_picture & previous(is_picture[base] & is_joiner, False)
    joins |= is_consonant & previous(is_linked, False)
    stands_alone = has("GCB=Control", "GCB=CR", "GCB=LF") | texts.is_end
    return Runs(~joins | stands_alone | previous(stands_alone, True))
