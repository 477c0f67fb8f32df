"""A Hugging Face tokenizer, step by step as the library `tokenizers` runs it.

Each step cuts the texts into more pieces. A piece ends with `END` if it is its text's last, with
`BREAK`, or with a token that has been settled.
"""

import json
from typing import Any

from oneshotfl.exporting.strings.expressions import Array, op
from oneshotfl.exporting.strings.hashing import utf8_lengths
from oneshotfl.exporting.strings.texts import END, Texts
from oneshotfl.exporting.strings.tokenizing.matching import TOKEN, Trie, reached
from oneshotfl.exporting.strings.tokenizing.models import tokens_of
from oneshotfl.exporting.strings.tokenizing.normalizers import normalized
from oneshotfl.exporting.strings.tokenizing.settings import Settings, UnsupportedError
from oneshotfl.exporting.strings.tokenizing.splitters import split
from oneshotfl.exporting.strings.vectors import Runs, arange, is_one_of, previous, where
from oneshotfl.formats.columns import TEXT_BUCKETS


def token_matrices(texts: Texts, tokenizer: Any, prompt: str, lower_case: bool) -> list[Array]:
    """The ids and the mask that a sentence encoder gives its model. A blank has an empty mask."""
    texts = texts.overwritten(texts.is_in("\0"), " ").squeezed()  # as `as_letters`
    texts = texts.only(texts.rows.so_far(utf8_lengths(texts.codes)) <= TEXT_BUCKETS)
    is_blank, texts = texts.lengths.equals(0), texts.prefixed(prompt)
    ids = _tokenized(texts.lowered() if lower_case else texts, tokenizer).emptied(is_blank)
    matrix = ids.padded(op("ReduceMax", op("Max", ids.lengths, 1), keepdims=0), -1)
    return [where(matrix < 0, tokenizer.padding["pad_id"], matrix), (matrix >= 0).ints()]


def _tokenized(texts: Texts, tokenizer: Any) -> Texts:
    """With ids in place of code points."""
    settings = json.loads(tokenizer.to_str())
    plain = {one["content"]: one for one in settings["added_tokens"] if not one["normalized"]}
    tidy = tokenizer.normalizer.normalize_str if tokenizer.normalizer else str
    tidied = {tidy(one["content"]): one for one in settings["added_tokens"] if one["normalized"]}
    texts = normalized(_with_added(texts, plain), settings["normalizer"])
    words = split(_with_added(texts, tidied), settings["pre_tokenizer"])
    codes = tokens_of(words, settings["model"])
    ids = Texts(
        where(codes >= TOKEN, codes - TOKEN, END).only((codes >= TOKEN) | codes.equals(END))
    )

    before, after = _frame(tokenizer)
    most = tokenizer.truncation["max_length"] - len(before) - len(after)
    ids = ids.cut(most)
    ids = ids.inserted(ids.rows.is_start, before)
    return ids.inserted(ids.is_end, after)


def _frame(tokenizer: Any) -> tuple[list[int], list[int]]:
    """The special tokens before and after every text."""
    encoded = tokenizer.encode("a 1")
    own = [place for place, sequence in enumerate(encoded.sequence_ids) if sequence is not None]
    if not own:
        raise UnsupportedError("a vocabulary without a token for unknown words")
    return encoded.ids[: own[0]], encoded.ids[own[-1] + 1 :]


def _with_added(texts: Texts, added: dict[str, Settings]) -> Texts:
    """Tokens such as [SEP] are found wherever they are written, from the left and longest first."""
    if not added:
        return texts
    if any(one["single_word"] for one in added.values()):
        raise UnsupportedError("added tokens that match only whole words")
    lengths, ids = Trie({text: one["id"] for text, one in added.items()}).longest(texts)
    is_start = reached(arange(lengths.size) + op("Max", lengths, 1))
    texts = Texts(where(lengths > 0, ids + TOKEN, texts.codes).only(is_start))

    def strips(side: str) -> Array:
        chosen = [one["id"] + TOKEN for one in added.values() if one[side]]
        return is_one_of(texts.codes, [-1, *chosen])

    is_space = texts.has(str.isspace)
    gaps = Runs(~(is_space & previous(is_space, False)))
    is_before = strips("lstrip")[op("Min", gaps.ends, is_space.size - 1)]
    is_after = previous(strips("rstrip"), False)[gaps.starts][gaps.owners]
    return texts.only(~(is_space & (is_before | is_after)))
