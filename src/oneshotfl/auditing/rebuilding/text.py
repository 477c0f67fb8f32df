"""Words that only one row has, found by trying guesses against the sums.

A word adds a known direction v to its row's features, with some weight a. So it adds about a² vvᵀ
to G and a v to the class sums. Regressing both on all guesses at once estimates each one's weight,
and keeps a word from being credited with the pieces that it shares with others.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from oneshotfl.auditing.rebuilding.judging import Judgement, Match, beyond_chance
from oneshotfl.auditing.rebuilding.search import MOST_SHOWN, RebuiltRow, Search
from oneshotfl.auditing.statistics import Statistics
from oneshotfl.data import Dataset
from oneshotfl.data.tables.ngrams import hashed, words_in
from oneshotfl.formats.columns import Table

_MOST_COMMON, _MOST_RARE = 1500, 1500
"""Guesses: words that several rows have, and from each of the two sets, words that one has."""
_USUAL_WEIGHT = 0.3
_MOST_ENTRY = 4.5
"""In medians of the entries' sizes."""
_FALSE_ALARMS = 0.005
_MOST_QUOTED = 500


class WordSearch(Search):
    description = (
        "Every word of the used and the unused rows is tried against the sums. A row counts when a "
        "word that only it has shows more clearly than such words do for 199 of 200 unused rows."
    )

    def __init__(self, statistics: Statistics, table: Table) -> None:
        super().__init__(statistics)
        self.table = table

    @staticmethod
    def suits(table: Table) -> bool:
        """A pretrained encoder gives a word no direction of its own."""
        return bool(table.texts) and table.preparation != "letters-v1"

    def candidates(self, rng: Generator) -> Tensor:
        """Hashing keeps no spelling, so the guesses come with the rows. See `evidence`."""
        return torch.empty(0, self.table.width)

    def shown(self, row: Tensor) -> str:
        return "(hashed text)"

    def evidence(self, words: Sequence[str]) -> Tensor:
        """The attack, from the file alone: higher for a word that some row more likely has."""
        directions, place = self._directions(words)
        gram = _flattened(self.statistics.gram[place, place], self.statistics.noise.get("gram", 0))
        squares, overlaps = directions.square(), directions @ directions.T
        # Every pair of words falls on the diagonal too, so it is left out.
        in_gram = (directions @ gram * directions).sum(1) - squares @ gram.diagonal()
        squared = _regression(overlaps.square() - squares @ squares.T, in_gram, 0.05)
        in_sums = directions @ self.statistics.class_sums[:, place].sum(0)
        plain = _regression(overlaps, in_sums, 1.0)
        return _USUAL_WEIGHT * _by_precision(squared) + _by_precision(plain)

    def _directions(self, words: Sequence[str]) -> tuple[Tensor, slice]:
        """Each word's unit features, and where those of text lie among all."""
        encode, device = self.statistics.encoder.encode, self.statistics.device
        rows = functional.pad(torch.from_numpy(hashed(words)), (self.table.structured_width, 0))
        start = 0
        if self.table.structured:
            start = encode(rows[:1, : self.table.structured_width].to(device)).shape[1]
        features = torch.cat([encode(part.to(device))[:, start:].cpu() for part in rows.split(512)])
        return functional.normalize(features, dim=1), slice(start, None)

    def judged(
        self, candidates: Tensor, used: Dataset, unused: Dataset, rng: Generator
    ) -> tuple[Judgement, list[RebuiltRow]]:
        """The unused rows' own words are the control. Distance is threshold over evidence."""
        texts = [self._texts(used), self._texts(unused)]
        words = [[list(dict.fromkeys(words_in(text))) for text in side] for side in texts]
        counts = Counter(word for side in words for row in side for word in row)
        own, control = (_own_words(side, counts, rng) for side in words)
        if not (own and control):
            return Judgement([], 0, 0, len(own), len(control), 1.0, 1.0, 1.0), []
        common = [word for word, count in counts.most_common(_MOST_COMMON) if count > 1]
        rare = [word for side in (own, control) for row in side.values() for word in row]
        guesses = sorted(common + rare)
        evidence = dict(zip(guesses, self.evidence(guesses).tolist(), strict=True))
        best, by_luck = (
            np.array([max(evidence[word] for word in row) for row in side.values()])
            for side in (own, control)
        )
        threshold = max(float(np.sort(by_luck)[-1 - int(_FALSE_ALARMS * len(by_luck))]), 1e-9)
        matched, lucky = int((best > threshold).sum()), int((by_luck > threshold).sum())
        count = beyond_chance(matched, len(best), lucky, len(by_luck), is_coarse=True)
        rows = list(own)
        matches = [Match(rows[at], 0, threshold / best[at]) for at in np.argsort(-best)[:count]]
        closest = [min(100.0, threshold / max(float(side.max()), 1e-9)) for side in (best, by_luck)]
        # Twice the chance that an unused row's word shows more clearly than a used row's.
        nearness = 2 * float(np.mean(1 - np.searchsorted(np.sort(by_luck), best) / len(by_luck)))
        judgement = Judgement(
            matches, matched, lucky, len(best), len(by_luck), closest[0], closest[1], nearness
        )
        return judgement, [
            RebuiltRow(
                str(used.ids[match.row]),
                texts[0][match.row][:_MOST_QUOTED],
                " … ".join(word for word in own[match.row] if evidence[word] > threshold),
                float(match.distance),
            )
            for match in matches[:MOST_SHOWN]
        ]

    def _texts(self, data: Dataset) -> list[str]:
        assert data.values is not None
        columns = [data.values[name] for name in self.table.texts]
        return ["\n".join(cells) for cells in zip(*columns, strict=True)]


def _own_words(rows: list[list[str]], counts: Counter[str], rng: Generator) -> dict[int, list[str]]:
    """By row, the words that no other row has, for as many random rows as can be tried."""
    found, room = {}, _MOST_RARE
    for place in rng.permutation(len(rows)).tolist():
        if room > 0 and (words := [word for word in rows[place] if counts[word] == 1][:20]):
            found[place], room = words, room - len(words)
    return found


def _flattened(gram: Tensor, noise: float) -> Tensor:
    """Common words would drown rare ones, so large eigenvalues are capped, then large entries."""
    values, axes = torch.linalg.eigh(gram)
    cap = 1 + noise * (2 * len(gram)) ** 0.5
    flat: Tensor = (axes * (values / (1 + values.clamp(min=0) / cap))) @ axes.T
    most = _MOST_ENTRY * max(float(flat.abs().median()), 1e-6)
    return flat.div_(most).tanh_().mul_(most)


def _regression(kernel: Tensor, products: Tensor, penalty: float) -> Tensor:
    kernel.diagonal().add_(penalty)
    weights: Tensor = torch.linalg.solve(kernel, products)
    return weights


def _by_precision(estimates: Tensor) -> Tensor:
    """Over their variance. Most guesses are absent or faint, so the low ones show the error."""
    low, middle = estimates.quantile(torch.tensor([0.05, 0.4])).tolist()
    return estimates.sub(low).div(max(middle - low, 1e-6) ** 2)
