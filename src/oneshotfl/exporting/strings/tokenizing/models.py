"""From words to tokens. Each model puts a token's id at one of its places, and -1 at the rest."""

import numpy as np

from oneshotfl.exporting.strings.expressions import Array, constant, loop, op
from oneshotfl.exporting.strings.texts import END, Texts
from oneshotfl.exporting.strings.tokenizing.matching import TOKEN, Settings, Trie, reached
from oneshotfl.exporting.strings.vectors import (
    arange,
    filled,
    following,
    nonzero,
    previous,
    put,
    translated,
    where,
)

_UNKNOWN_PENALTY = 10
_NEVER = 2**30


def tokens_of(words: Texts, model: Settings) -> Array:
    kinds = {"WordLevel": _word_level, "WordPiece": _word_piece, "Unigram": _unigram, "BPE": _bpe}
    if model["type"] not in kinds:
        raise NotImplementedError(f"the model {model['type']}")
    _refuse_options(model, "byte_fallback")
    ids = kinds[model["type"]](words, model)
    return where(words.is_end, words.codes, where(ids < 0, -1, ids + TOKEN))


def _refuse_options(model: Settings, *names: str) -> None:
    if used := [name for name in names if model.get(name)]:
        raise NotImplementedError(f"{model['type']} with {used[0]}")


def _unknown_id(model: Settings) -> int:
    if model["unk_token"] not in model["vocab"]:
        raise NotImplementedError("a vocabulary without a token for unknown words")
    return int(model["vocab"][model["unk_token"]])


def _word_level(words: Texts, model: Settings) -> Array:
    lengths, ids = Trie(model["vocab"]).longest(words)
    is_whole = lengths.equals(words.lengths[words.rows.owners])
    return where(words.rows.is_start, where(is_whole, ids, _unknown_id(model)), -1)


def _word_piece(words: Texts, model: Settings) -> Array:
    """The longest piece each time. A word that this does not use up is unknown."""
    trie, rows = Trie(model["vocab"]), words.rows
    roots = where(rows.is_start, 0, trie.node(model["continuing_subword_prefix"]))
    lengths, ids = trie.longest(words, roots)
    is_start = reached(arange(lengths.size) + op("Max", lengths, 1))
    is_unknown = rows.any(is_start & lengths.equals(0) & ~words.is_end)
    is_unknown |= words.lengths > model["max_input_chars_per_word"]
    unknown = where(rows.is_start, _unknown_id(model), -1)
    return where(is_unknown[rows.owners], unknown, where(is_start, ids, -1))


def _unigram(words: Texts, model: Settings) -> Array:
    """The likeliest pieces, by Viterbi's algorithm. Of equals, the longest last piece wins."""
    if (unknown := model["unk_id"]) is None:
        raise NotImplementedError("a vocabulary without a token for unknown words")
    pieces, own_scores = zip(*model["vocab"], strict=True)
    starts, lengths, ids = Trie({text: n for n, text in enumerate(pieces)}).matches(words)
    size, width = words.codes.size, max(map(len, pieces))
    # A row for each place, and a column for each length of a piece that ends there.
    cells, singles = (starts + lengths - 1) * width + lengths - 1, arange(size) * width
    scores = put(filled(size * width, -np.inf), singles, min(own_scores) - _UNKNOWN_PENALTY)
    scores = put(scores, cells, constant(own_scores)[ids]).reshape(size, width)
    ids = put(filled(size * width, unknown), cells, ids)

    def extend(turn: Array, best: Array, chosen: Array) -> list[Array]:
        at = words.rows.starts.only(words.lengths > turn) + turn
        paths = best[op("Max", at.column() - np.arange(width), 0)] + scores[at]
        choice = op("ArgMax", paths, axis=1, keepdims=0, select_last_index=1)
        totals = paths.reshape(-1)[arange(at.size) * width + choice]
        return [at.size > 0, put(best, at + 1, totals), put(chosen, at, choice)]

    _, chosen = loop(extend, [filled(size, 0.0), filled(size, 0)])
    mirror = size - 1 - arange(size)
    is_last = reached(arange(size) + chosen[mirror] + 1)[mirror] & ~words.is_end
    ids = where(is_last, ids[singles + chosen], -1)
    is_unknown = ids.equals(unknown)
    is_fused = is_unknown & previous(is_unknown, False)[arange(size) - chosen]
    return where(is_fused, -1, ids)


def _bpe(words: Texts, model: Settings) -> Array:
    """In each turn, each word merges the pair that was learned first."""
    options = ("dropout", "continuing_subword_prefix", "end_of_word_suffix", "ignore_merges")
    _refuse_options(model, *options, "fuse_unk")
    vocabulary = model["vocab"]
    merges = [pair.split(" ") if isinstance(pair, str) else pair for pair in model["merges"]]
    ranks = {vocabulary[a] * TOKEN + vocabulary[b]: rank for rank, (a, b) in enumerate(merges)}
    merged = np.array([*(vocabulary[a + b] for a, b in merges), 0], np.int32)
    letters = {ord(text): token for text, token in vocabulary.items() if len(text) == 1}
    unknown = _unknown_id(model) if model["unk_token"] else -1
    ids = where(words.is_end, END, translated(words.codes, letters, unknown))

    def merge(_: Array, ids: Array, places: Array, done: Array) -> list[Array]:
        rows, rank = Texts(ids).rows, translated(ids * TOKEN + following(ids, END), ranks, _NEVER)
        least = put(filled(rows.starts.size, _NEVER), rows.owners, rank, "min")[rows.owners]
        # Finished words leave, so that one long word does not hold up a whole batch.
        is_done = least.equals(_NEVER)
        done = put(done, places.only(is_done), ids.only(is_done))
        is_least = rank.equals(least) & ~is_done
        at = nonzero(is_chosen := is_least & rows.so_far(is_least).equals(1))
        ids = put(ids, at, constant(merged)[rank[at]].ints())
        stays = ~(is_done | previous(is_chosen, False))
        return [at.size > 0, ids.only(stays), places.only(stays), done]

    return loop(merge, [ids.only(ids >= 0), nonzero(ids >= 0), filled(ids.size, -1)])[-1]
