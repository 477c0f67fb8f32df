"""A tokenizer's pre-tokenizers. Which characters go together is asked of the library itself."""

from functools import cache

import numpy as np
from tokenizers import pre_tokenizers

from oneshotfl.exporting.strings.expressions import Array, constant, op
from oneshotfl.exporting.strings.hashing import utf8
from oneshotfl.exporting.strings.texts import Texts, alphabet, table_of
from oneshotfl.exporting.strings.tokenizing.matching import BREAK, Settings, Trie, reached
from oneshotfl.exporting.strings.vectors import Paged, Runs, arange, following, previous, where

_JOINED, _APART, _DROPPED = range(3)
_CONTRACTIONS = ("'s", "'t", "'re", "'ve", "'m", "'ll", "'d")


def split(texts: Texts, settings: Settings | None) -> Texts:
    match settings:
        case None:
            return texts
        case {"type": "Sequence", "pretokenizers": steps}:
            for step in steps:
                texts = split(texts, step)
            return texts
        case {"type": "BertPreTokenizer" | "Whitespace" | "WhitespaceSplit" as kind}:
            fates = _fates(kind, "a")[texts.codes]
            is_start = ~fates.equals(previous(fates, _JOINED))
            if kind == "BertPreTokenizer":
                is_start |= fates.equals(_APART)
            texts = Texts(where(fates.equals(_DROPPED), BREAK, texts.codes))
            return texts.inserted(is_start, [BREAK])
        case {"type": "Metaspace", "replacement": mark, "prepend_scheme": "always" | "never"}:
            texts = texts.overwritten(texts.is_in(" "), mark)
            if settings["prepend_scheme"] == "always":
                texts = _starting_with(texts, mark)
            return texts.inserted(texts.is_in(mark), [BREAK]) if settings["split"] else texts
        case {"type": "ByteLevel", "add_prefix_space": adds_space, "use_regex": splits}:
            texts = _starting_with(texts, " ") if adds_space else texts
            return _as_bytes(texts.inserted(_gpt2_starts(texts), [BREAK]) if splits else texts)
    raise NotImplementedError(f"the pre-tokenizer {settings['type']}")


def _starting_with(texts: Texts, mark: str) -> Texts:
    return texts.inserted(texts.rows.is_start & ~(texts.is_end | texts.is_in(mark)), [ord(mark)])


@cache
def _fates(kind: str, neighbour: str) -> Paged:
    """What becomes of each character, when it follows `neighbour`."""
    text = neighbour.join(["", *alphabet(), ""])
    options = {"add_prefix_space": False} if kind == "ByteLevel" else {}
    fates = np.full(len(text), _DROPPED)
    for _, (start, end) in getattr(pre_tokenizers, kind)(**options).pre_tokenize_str(text):
        fates[start], fates[start + 1 : end] = _APART, _JOINED
    return table_of(dict(zip(alphabet(), fates[1::2].tolist(), strict=True)))


def _gpt2_starts(texts: Texts) -> Array:
    """A word is a contraction; or letters, digits or signs, with a space before; or spaces."""
    letter, digit, sign = (
        _fates("ByteLevel", one)[texts.codes].equals(_JOINED) & ~texts.is_end for one in "a1!"
    )
    is_solid, places = letter | digit | sign, arange(texts.codes.size)
    kinds = letter.ints() + digit.ints() * 2 + sign.ints() * 3 + texts.is_end.ints() * 4
    ends = Runs(~kinds.equals(previous(kinds, -1))).ends
    # Spaces leave their last one to the word that follows.
    leaves = ~is_solid & is_solid[op("Min", ends, ends.size - 1)] & (ends > places + 1)
    leads = texts.is_in(" ") & following(is_solid, False)
    ends = where(leads, following(ends, 0), ends - leaves.ints())
    lengths, _ = Trie(dict.fromkeys(_CONTRACTIONS, 0)).longest(texts)
    return reached(where(lengths > 0, places + lengths, ends))


def _as_bytes(texts: Texts) -> Texts:
    """A byte is its Latin-1 character or, where that does not print, the next from U+0100."""
    prints = np.isin(np.arange(256), list(map(ord, pre_tokenizers.ByteLevel.alphabet())))
    characters = constant(np.where(prints, np.arange(256), 255 + (~prints).cumsum()))
    codes = utf8(texts.codes)
    return Texts(where(codes < 256, characters[codes % 256], codes))
