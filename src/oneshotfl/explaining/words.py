"""Words, explained by leaving each one out."""

import math
from collections.abc import Collection, Sequence

import numpy as np

from oneshotfl.common.arrays import Floats, Prepared
from oneshotfl.common.names import name_key
from oneshotfl.data import Dataset
from oneshotfl.data.tables.ngrams import split_at_words
from oneshotfl.data.tables.preparation import prepare_table
from oneshotfl.explaining.interface import Explainer, Part
from oneshotfl.scoring.model import Model

_MOST_TRIALS = 128
_EXCERPT = 400


class WordExplainer(Explainer):
    method = "A word's effect is what is lost when it is left out."

    def __init__(self, model: Model, data: Dataset) -> None:
        super().__init__(model, data)
        assert model.card.task.table is not None
        assert data.values is not None
        self.table, self.values = model.card.task.table, data.values

    def effects(self, row: int, prepared: Prepared) -> tuple[list[Part], Floats]:
        # Each text as its pieces, of which every second is a word.
        pieces = {name: split_at_words(self.values[name][row]) for name in self.table.texts}
        keyed = {name: [(piece, name_key(piece)) for piece in own] for name, own in pieces.items()}
        words = list(dict.fromkeys(key for own in keyed.values() for _, key in own[1::2] if key))

        def without(groups: Sequence[Collection[str]]) -> Floats:
            trials: list[Collection[str]] = [(), *map(set, groups)]

            def altered(part: slice) -> Prepared:
                values = {name: own[[row] * len(trials[part])] for name, own in self.values.items()}
                for name, own in keyed.items():
                    texts = (
                        "".join(" " if key in out else piece for piece, key in own)
                        for out in trials[part]
                    )
                    values[name] = np.array(list(texts), object)
                return prepare_table(values, self.table, slice(None))

            found = self.log_odds(len(trials), altered)
            return np.asarray(found[0] - found[1:])

        # Each trial reads the whole text, so a long one is first searched by groups of words.
        if len(words) > 2 * _MOST_TRIALS:
            size = math.ceil(len(words) / _MOST_TRIALS)
            groups = [words[at : at + size] for at in range(0, len(words), size)]
            strongest = (-np.abs(without(groups)).max(1)).argsort()[: max(1, _MOST_TRIALS // size)]
            words = [word for at in strongest for word in groups[at]]
        return [Part("word", word) for word in words], without([[word] for word in words])

    def excerpt(self, row: int) -> str:
        text = " ".join(" ".join(self.values[name][row] for name in self.table.texts).split())
        return text if len(text) <= _EXCERPT else f"{text[:_EXCERPT]}…"
