"""A table whose text goes through a pretrained sentence encoder."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from oneshotfl.common.devices import OnDevice
from oneshotfl.common.errors import OneShotError
from oneshotfl.data.tables.ngrams import from_letters
from oneshotfl.encoders.pretrained.sentences import SentenceEncoder
from oneshotfl.encoders.tables import TableEncoder
from oneshotfl.exporting.inputs.interface import Example, Prepared, session_of
from oneshotfl.exporting.inputs.tables import WORDS, TableInputs, made_up_texts
from oneshotfl.formats.columns import TEXT_BUCKETS
from oneshotfl.scoring.model import Model

if TYPE_CHECKING:
    from onnx import GraphProto

_TRIAL_TOKENS = 200


class SentenceInputs(TableInputs):
    """Its rows hold each text's features, in place of the letters that cannot be traced."""

    rows_at_once = 8  # each is padded to the longest

    @contextmanager
    def tracing(self, model: Model) -> Iterator[None]:
        owner = model.scorer.encode
        assert isinstance(owner, TableEncoder)
        sentences = owner.sentences
        assert isinstance(sentences, OnDevice)
        assert isinstance(sentences.function, SentenceEncoder)
        self.encoder, self.path, owner.sentences = (
            sentences.function,
            model.file.path,
            nn.Identity(),
        )
        try:
            yield
        finally:
            owner.sentences = sentences

    def reader(self) -> "GraphProto":
        from oneshotfl.exporting.strings.tables import table_reader
        from oneshotfl.exporting.strings.tokenizing import token_matrices
        from oneshotfl.exporting.strings.tokenizing.settings import UnsupportedError

        own = {name: getattr(self.encoder, name) for name in ("tokenizer", "prompt", "lower_case")}
        try:
            reader = table_reader(self.table, partial(token_matrices, **own))
        except UnsupportedError as error:
            raise self._refusal(f"has {error}, which cannot be written in ONNX") from None
        self._check_tokens(reader)
        return reader

    def read_examples(self) -> list[Example]:
        tokens = self.encoder.tokens(["a b c d e f g", "a"])
        return [*super().read_examples()[:-1], *(Example(matrix, 2) for matrix in tokens)]

    def forward(self, *inputs: Tensor) -> Prepared:
        *others, ids, mask = inputs
        features = self.encoder.embedded(ids, mask)
        return super().forward(*others, torch.where(mask[:, :1] > 0, features, 0))

    def _check_tokens(self, reader: "GraphProto") -> None:
        """A wrong token may barely move a probability, so here none is allowed."""
        from oneshotfl.exporting.strings.expressions import serialised

        rng, tokenizer = np.random.default_rng(0), self.encoder.tokenizer
        drawn = rng.integers(tokenizer.get_vocab_size(), size=_TRIAL_TOKENS)
        words = [*WORDS, *(tokenizer.decode([token], False) for token in drawn.tolist())]
        feed, _ = next(self.made_up(rng))
        texts = made_up_texts(words, len(feed[name := self.table.texts[0]]), rng)
        feed, rows = self._of(feed | {name: np.array([" ".join(words * 9), *texts[1:]], object)})
        *_, ids, mask = session_of(serialised(reader)).run(
            None, {i.name: feed[i.name] for i in reader.input}
        )
        for row, text in enumerate(from_letters(rows[:, -TEXT_BUCKETS:])):
            expected = self.encoder.tokens([text])[0][0].tolist() if text else []
            if ids[row][mask[row] > 0].tolist() != expected:
                raise self._refusal(f"gives other tokens in ONNX, as for {text!r:.60}")

    def _refusal(self, cause: str) -> OneShotError:
        return OneShotError(
            self.path,
            f"was not exported, since its encoder's tokenizer {cause}",
            "Run oneshotfl distill on it, and export the student",
        )
