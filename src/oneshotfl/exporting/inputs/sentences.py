"""A table whose text goes through a pretrained sentence encoder."""

from functools import partial

import numpy as np
import torch
from onnx import GraphProto
from torch import Tensor
from torch.nn import functional

from oneshotfl.common.devices import OnDevice
from oneshotfl.common.errors import OneShotError
from oneshotfl.data.tables.ngrams import from_letters
from oneshotfl.encoders.pretrained.onnx_file import session_of
from oneshotfl.encoders.pretrained.sentences import SentenceEncoder
from oneshotfl.encoders.tables import TableEncoder
from oneshotfl.exporting.inputs.interface import Example, Prepared
from oneshotfl.exporting.inputs.tables import WORDS, TableInputs, made_up_texts
from oneshotfl.exporting.strings.expressions import serialised
from oneshotfl.exporting.strings.tables import table_reader
from oneshotfl.exporting.strings.tokenizing import token_matrices
from oneshotfl.formats.columns import Table
from oneshotfl.scoring.model import Model

_TRIAL_TOKENS = 200


class SentenceInputs(TableInputs):
    """Its rows hold each text's features, in place of the letters that cannot be traced."""

    rows_at_once = 8  # each is padded to the longest

    def __init__(self, table: Table, model: Model) -> None:
        super().__init__(table)
        rows = model.scorer.encode
        assert isinstance(rows, TableEncoder)
        assert isinstance(rows.sentences, OnDevice)
        assert isinstance(rows.sentences.function, SentenceEncoder)
        self.encoder, self.path = rows.sentences.function, model.file.path

    def reader(self) -> GraphProto:
        try:
            reader = table_reader(self.table, partial(token_matrices, windows=self.encoder.windows))
        except NotImplementedError as error:
            raise self._refusal(f"has {error}, which cannot be written in ONNX") from None
        self._check_tokens(reader)
        return reader

    def read_examples(self) -> list[Example]:
        windows = [self.encoder.windows(text)[0] for text in ("a b c d e f g", "a", "b")]
        matrices = *self.encoder.padded(windows), torch.ones(2, len(windows))
        return [*super().read_examples()[:-1], *(Example(matrix, 2) for matrix in matrices)]

    def forward(self, *inputs: Tensor) -> Prepared:
        *others, ids, mask, members = inputs
        features = torch.where(mask[:, :1] > 0, self.encoder.embedded(ids, mask), 0)
        return super().forward(*others, functional.normalize(members @ features, dim=1))

    def _check_tokens(self, reader: GraphProto) -> None:
        """A wrong token may barely move a probability, so here none is allowed."""
        rng, tokenizer = np.random.default_rng(0), self.encoder.windows.tokenizer
        drawn = rng.integers(tokenizer.get_vocab_size(), size=_TRIAL_TOKENS)
        words = [*WORDS, *(tokenizer.decode([token], False) for token in drawn.tolist())]
        feed, _ = next(self.made_up(rng))
        texts = made_up_texts(words, len(feed[name := self.table.texts[0]]), rng)
        feed, rows = self._of(feed | {name: np.array([" ".join(words * 9), *texts[1:]], object)})
        strings = {one.name: feed[one.name] for one in reader.input}
        *_, ids, mask, members = session_of(serialised(reader)).run(None, strings)
        texts = from_letters(rows[:, self.table.structured_width :])
        for text, own in zip(texts, members > 0, strict=True):
            found = [ids[place][mask[place] > 0].tolist() for place in np.flatnonzero(own)]
            if found != (self.encoder.windows(text) if text else [[]]):
                raise self._refusal(f"gives other tokens in ONNX, as for {text!r:.60}")

    def _refusal(self, cause: str) -> OneShotError:
        return OneShotError(
            self.path,
            f"was not exported, since its encoder's tokenizer {cause}",
            "Run oneshotfl distill on it, and export the student",
        )
