"""Words that only one row has, found by trying guesses against the sums of hashed text.

A word adds a known direction v to its row's features, with some weight a, and so about a² vvᵀ to
Σ φφᵀ. Regressing on all guesses at once estimates each one's weight, and keeps a word from being
credited with the pieces that it shares with others.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from oneshotfl.auditing.judging import (
    MOST_DISTANCE,
    Findings,
    RebuiltRow,
    Reconstruction,
    beyond_chance,
)
from oneshotfl.auditing.statistics import Statistics, noise_edge
from oneshotfl.data import Dataset
from oneshotfl.data.tables.ngrams import hashed, words_in
from oneshotfl.formats.columns import Table

_METHOD = (
    "Every word of the used and the unused rows is tried against the sums. A row counts when a "
    "word that only it has shows more clearly than such words do for 199 of 200 unused rows."
)
_MOST_COMMON, _MOST_RARE = 1500, 1500
"""Guesses: words that several rows have, and from each of the two sets, words that one has."""
_FALSE_ALARMS, _MOST_QUOTED = 0.005, 500


def rebuild_words(
    statistics: Statistics, used: Dataset, unused: Dataset, rng: Generator
) -> Findings:
    """Hashing keeps no spelling, so the guesses come from the rows. The unused rows' own words are
    the control, and a row's distance is the control's threshold over the evidence for its word."""
    table = statistics.task.table
    assert table is not None
    texts = [_texts(used, table), _texts(unused, table)]
    words = [[list(dict.fromkeys(words_in(text))) for text in side] for side in texts]
    counts = Counter(word for side in words for row in side for word in row)
    own, control = (_own_words(side, counts, rng) for side in words)
    if not (own and control):  # no search is made, which must not read as one that found nothing
        return Findings(Reconstruction(_METHOD))
    common = [word for word, count in counts.most_common(_MOST_COMMON) if count > 1]
    rare = [word for side in (own, control) for row in side.values() for word in row]
    guesses = sorted(common + rare)
    evidence = dict(zip(guesses, _evidence(statistics, table, guesses).tolist(), strict=True))
    best, by_chance = (
        np.array([max(1e-9, *(evidence[word] for word in row)) for row in side.values()])
        for side in (own, control)
    )
    by_chance.sort()
    threshold = float(by_chance[-1 - int(_FALSE_ALARMS * len(by_chance))])
    matched = int((best > threshold).sum()), int((by_chance > threshold).sum())
    count = beyond_chance(matched[0], len(own), matched[1], len(control))
    near, far = (min(MOST_DISTANCE, threshold / float(side.max())) for side in (best, by_chance))
    # Twice the chance that an unused row's word shows more clearly than a used row's.
    nearness = float(np.mean(1 + np.sign(by_chance - best[:, None])))
    figures = Reconstruction(_METHOD, len(own), len(control), *matched, near, far, nearness)
    rebuilt = []
    for strength, row in sorted(zip(best.tolist(), own, strict=True), reverse=True)[:count]:
        found = " … ".join(word for word in own[row] if evidence[word] > threshold)
        original = texts[0][row][:_MOST_QUOTED]
        rebuilt.append(RebuiltRow(str(used.ids[row]), original, found, threshold / strength))
    return Findings(figures, rebuilt)


def _texts(data: Dataset, table: Table) -> list[str]:
    assert data.values is not None
    columns = [data.values[name] for name in table.texts]
    return ["\n".join(cells) for cells in zip(*columns, strict=True)]


def _own_words(rows: list[list[str]], counts: Counter[str], rng: Generator) -> dict[int, list[str]]:
    """By row, the words that no other row has, for as many random rows as can be tried."""
    found, room = {}, _MOST_RARE
    for place in rng.permutation(len(rows)).tolist():
        if room > 0 and (words := [word for word in rows[place] if counts[word] == 1][:20]):
            found[place], room = words, room - len(words)
    return found


def _evidence(statistics: Statistics, table: Table, words: Sequence[str]) -> Tensor:
    """The attack, from the file alone: higher for a word that some row more likely has."""
    encode = statistics.encoder.encode
    rows = functional.pad(torch.from_numpy(hashed(words)), (table.structured_width, 0))
    rows = rows.to(statistics.device)
    start = encode(rows[:1, : table.structured_width]).shape[1] if table.structured else 0
    features = torch.cat([encode(part)[:, start:].cpu() for part in rows.split(512)])
    directions = functional.normalize(features, dim=1)
    gram = _flattened(statistics.gram[start:, start:], 1 + noise_edge(statistics))
    # Every pair of words falls on the diagonal too, so it is left out.
    squares = directions.square()
    products = (directions @ gram * directions).sum(1) - squares @ gram.diagonal()
    kernel = (directions @ directions.T).square() - squares @ squares.T
    weights: Tensor = torch.linalg.solve(kernel + 0.05 * torch.eye(len(words)), products)
    return weights


def _flattened(gram: Tensor, cap: float) -> Tensor:
    """Common words would drown rare ones, so large eigenvalues are capped, then large entries."""
    # In float32, LAPACK may fail on a small site's many zero eigenvalues.
    values, axes = (part.float() for part in torch.linalg.eigh(gram.double()))
    flat: Tensor = (axes * (values / (1 + values.clamp(min=0) / cap))) @ axes.T
    most = 4.5 * max(float(flat.abs().median()), 1e-6)
    return flat.div_(most).tanh_().mul_(most)
