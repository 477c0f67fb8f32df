"""A Hugging Face tokenizer, step by step as the library `tokenizers` runs it.

Each step cuts the texts into more pieces. A piece ends with `END` if it is its text's last, with
`BREAK`, or with a token that has been settled. A part that is not written here raises
`NotImplementedError` with its name.
"""

import json
from typing import Any

from oneshotfl.encoders.pretrained.sentences import Windows
from oneshotfl.exporting.strings.expressions import Array, op
from oneshotfl.exporting.strings.hashing import utf8_lengths
from oneshotfl.exporting.strings.texts import END, Texts
from oneshotfl.exporting.strings.tokenizing.matching import TOKEN, Settings, Trie, reached
from oneshotfl.exporting.strings.tokenizing.models import tokens_of
from oneshotfl.exporting.strings.tokenizing.normalizers import normalized
from oneshotfl.exporting.strings.tokenizing.splitters import split
from oneshotfl.exporting.strings.vectors import Runs, arange, is_one_of, previous, repeated, where


def token_matrices(texts: Texts, windows: Windows) -> list[Array]:
    """The ids and mask of all windows, and which text has each. A blank has an empty mask."""
    texts = texts.overwritten(texts.is_in("\0"), " ").squeezed()  # as `as_letters`
    texts = texts.only(texts.rows.so_far(utf8_lengths(texts.codes)) <= windows.most_bytes)
    is_blank, texts = texts.lengths.equals(0), texts.prefixed(windows.prompt)
    ids = _tokenized(texts.lowered() if windows.lower_case else texts, windows.tokenizer)
    ids, rows = _in_windows(ids if windows.is_whole else ids.cut(windows.length), windows)
    ids = ids.inserted(ids.rows.is_start, windows.before)
    ids = ids.inserted(ids.is_end, windows.after).emptied(is_blank[rows])
    matrix = ids.padded(op("ReduceMax", op("Max", ids.lengths, 1), keepdims=0), -1)
    members = arange(is_blank.size).column().equals(rows).float32()
    return [op("Max", matrix, 0), (matrix >= 0).ints(), members]


def _in_windows(ids: Texts, windows: Windows) -> tuple[Texts, Array]:
    """As `Windows` cuts them, with the row that each comes from."""
    prompts = op("Min", ids.lengths, windows.repeated)
    bodies, room = ids.lengths - prompts, windows.length - windows.repeated
    counts = op("Max", (bodies + (room - 1)) // room, 1)
    rows, turns = repeated(counts)
    starts, stops = ((turns + step) * bodies[rows] // counts[rows] for step in (0, 1))
    lengths = prompts[rows] + stops - starts
    owners, places = repeated(lengths + 1)
    skipped = where(places < windows.repeated, 0, starts[owners])
    codes = ids.codes[ids.rows.starts[rows][owners] + skipped + places]
    return Texts(where(places < lengths[owners], codes, END)), rows


def _tokenized(texts: Texts, tokenizer: Any) -> Texts:
    """With ids in place of code points."""
    settings = json.loads(tokenizer.to_str())
    plain = {one["content"]: one for one in settings["added_tokens"] if not one["normalized"]}
    tidy = tokenizer.normalizer.normalize_str if tokenizer.normalizer else str
    tidied = {tidy(one["content"]): one for one in settings["added_tokens"] if one["normalized"]}
    texts = normalized(_with_added(texts, plain), settings["normalizer"])
    words = split(_with_added(texts, tidied), settings["pre_tokenizer"])
    codes = tokens_of(words, settings["model"])
    is_kept = (codes >= TOKEN) | codes.equals(END)
    return Texts(where(codes >= TOKEN, codes - TOKEN, END).only(is_kept))


def _with_added(texts: Texts, added: dict[str, Settings]) -> Texts:
    """Tokens such as [SEP] are found wherever they are written, from the left and longest first."""
    if not added:
        return texts
    if any(one["single_word"] for one in added.values()):
        raise NotImplementedError("added tokens that match only whole words")
    lengths, ids = Trie({text: one["id"] for text, one in added.items()}).longest(texts)
    is_start = reached(arange(lengths.size) + op("Max", lengths, 1))
    texts = Texts(where(lengths > 0, ids + TOKEN, texts.codes).only(is_start))

    def strips(side: str) -> Array:
        chosen = [one["id"] + TOKEN for one in added.values() if one[side]]
        return is_one_of(texts.codes, [-1, *chosen])

    is_space = texts.has(str.isspace)
    gaps = Runs.joining(is_space)
    is_before = strips("lstrip")[op("Min", gaps.ends, is_space.size - 1)]
    is_after = previous(strips("rstrip"), False)[gaps.starts][gaps.owners]
    return texts.only(~(is_space & (is_before | is_after)))
