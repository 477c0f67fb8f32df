"""A pretrained sentence model as a frozen encoder.

A text that is longer than the model's limit is cut into the fewest windows of equal length. Each
is encoded as a text of its own, with the prompt, and the features are their normalised mean.
"""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional

from oneshotfl.common.devices import choose_device
from oneshotfl.common.extras import needed
from oneshotfl.common.limits import MOST_TEXT_BYTES
from oneshotfl.data.tables.ngrams import from_letters
from oneshotfl.encoders import model_files
from oneshotfl.encoders.model_files import TOKENIZER, SentenceSettings, blamed_on, settings_in
from oneshotfl.encoders.pretrained.int8 import Rows, int8_copy, sample_texts
from oneshotfl.encoders.pretrained.onnx_file import OnnxFile
from oneshotfl.encoders.pretrained.transformer_models import loaded_model
from oneshotfl.encoders.weights import Weights

_AT_ONCE = 32
_MOST_TOKENS, _USUAL_POSITIONS = 8192, 512
_BYTES_WITHOUT_WINDOWS = 4096
_ACTIVATIONS = ("Identity", "Tanh", "ReLU", "GELU", "SiLU", "Sigmoid")


class Windows:
    """From a text to the token ids of its windows. `exporting.strings` does the same in ONNX."""

    def __init__(self, tokenizer: Any, own: SentenceSettings, length: int, is_whole: bool) -> None:
        """`length` counts the special tokens. Unless `is_whole`, only one window is read."""
        tokenizer.no_truncation()
        tokenizer.no_padding()
        self.tokenizer, self.prompt, self.lower_case = tokenizer, own.prompt, own.lower_case
        self.is_whole = is_whole
        self.most_bytes = MOST_TEXT_BYTES if is_whole else _BYTES_WITHOUT_WINDOWS
        framed = tokenizer.encode("a 1")
        body = [place for place, text in enumerate(framed.sequence_ids) if text is not None]
        self.before, self.after = framed.ids[: body[0]], framed.ids[body[-1] + 1 :]
        self.length = length - len(self.before) - len(self.after)
        # The prompt's tokens open every window, but must leave room for the text.
        self.repeated = min(len(self._ids(self.prompt.rstrip())), self.length // 2)

    def __call__(self, text: str) -> list[list[int]]:
        ids = self._ids(self.prompt + text.encode()[: self.most_bytes].decode(errors="ignore"))
        prompt = ids[: self.repeated]
        body = ids[self.repeated : None if self.is_whole else self.length]
        count = max(math.ceil(len(body) / (self.length - self.repeated)), 1)
        edges = pairwise(turn * len(body) // count for turn in range(count + 1))
        return [self.before + prompt + body[start:stop] + self.after for start, stop in edges]

    def cuts(self, text: str) -> bool:
        """Whether the end of this text goes unread."""
        if len(text.encode(errors="ignore")) > self.most_bytes:
            return True
        return not self.is_whole and len(self._ids(self.prompt + text)) > self.length

    def _ids(self, text: str) -> list[int]:
        text = text.lower() if self.lower_case else text
        return list(self.tokenizer.encode(text, add_special_tokens=False).ids)


class SentenceEncoder(nn.Module):
    def __init__(self, weights: Weights, device_name: str) -> None:
        super().__init__()
        self.device = device = choose_device(device_name)
        folder, is_whole = weights.folder, weights.version > 2
        own = weights.sentence_settings() if weights.version > 1 else SentenceSettings()
        self.poolings = own.poolings
        tokenizers = needed("tokenizers", "pretrained", "--encoder")
        with blamed_on(folder / TOKENIZER):
            tokenizer = tokenizers.Tokenizer.from_file(str(folder / TOKENIZER))
            if weights.is_onnx:
                self.file = OnnxFile(weights.path, ("sentence_embedding", "last_hidden_state"))
                most = _USUAL_POSITIONS if is_whole else _MOST_TOKENS  # the file does not say
            else:
                self.model = loaded_model(weights, device)
                if tokenizer.get_vocab_size() > self.model.config.vocab_size:
                    raise ValueError("it has more tokens than the model")
                most = _usable_positions(self.model)
            self.windows = Windows(tokenizer, own, min(own.most_tokens, most), is_whole)
        self.unpooled = 0 if own.pools_prompt else _prompt_tokens(tokenizer, own.prompt)
        self.layers = nn.Sequential(*(_layer(folder, place) for place in own.layers)).to(device)
        self.run: Callable[[Tensor, Tensor], Tensor] = self.embedded
        self.variant, self.at_once = weights.fingerprint, 1 if weights.is_onnx else _AT_ONCE
        with blamed_on(weights.path), torch.no_grad():
            self.features: int = self.embedded(*self.padded(self.windows("a b"))).shape[1]

    def forward(self, letters: Tensor) -> Tensor:
        if torch.compiler.is_exporting():  # the graph's inputs have put the features in their place
            return letters
        texts = from_letters(letters.cpu().numpy())
        # A blank has no window, and stays zero. Windows of like length need little padding.
        windows = [
            (row, ids) for row, text in enumerate(texts) if text for ids in self.windows(text)
        ]
        windows.sort(key=lambda window: len(window[1]))
        sums = letters.new_zeros(len(texts), self.features)
        with torch.no_grad():
            for start in range(0, len(windows), self.at_once):
                rows, ids = zip(*windows[start : start + self.at_once], strict=True)
                sums.index_put_((torch.tensor(rows),), self.run(*self.padded(ids)), accumulate=True)
        return functional.normalize(sums, dim=1)

    def use_int8(self, weights: Weights) -> None:
        def rows() -> Rows:
            return [self.padded(self.windows(text)[:1]) for text in sample_texts()]

        self.run, self.at_once = int8_copy(self, self.embedded, rows, self.variant, weights.path), 1

    def padded(self, windows: Sequence[list[int]]) -> tuple[Tensor, Tensor]:
        """The ids, padded on the right, and their mask."""
        rows = [torch.tensor(ids, dtype=torch.int64) for ids in windows]
        ids = nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=-1).to(self.device)
        return ids.clamp(min=0), (ids >= 0).long()

    def embedded(self, ids: Tensor, mask: Tensor) -> Tensor:
        given = {"input_ids": ids, "attention_mask": mask}
        if hasattr(self, "file"):
            found = self.file(given | {"token_type_ids": torch.zeros_like(ids)})
        else:
            found = self.model(**given).last_hidden_state
        if found.dim() == 3:
            places = mask.cumsum(1)
            counted = (mask * (places > self.unpooled))[..., None].float()
            pooled = [_pooled(mode, found, counted, places[..., None]) for mode in self.poolings]
            found = self.layers(torch.cat(pooled, 1))
        return functional.normalize(found, dim=1)


def _usable_positions(model: Any) -> int:
    """RoBERTa and its kin count positions from just after the padding token's id."""
    table = getattr(getattr(model, "embeddings", None), "position_embeddings", None)
    padding = getattr(table, "padding_idx", None)
    positions = getattr(model.config, "max_position_embeddings", _MOST_TOKENS)
    return int(positions if padding is None else positions - padding - 1)


def _prompt_tokens(tokenizer: Any, prompt: str) -> int:
    """With the special tokens that open a text, but without one that ends it."""
    special = tokenizer.encode(prompt).special_tokens_mask
    return len(special) - int(special[-1])


def _pooled(mode: str, tokens: Tensor, counted: Tensor, places: Tensor) -> Tensor:
    if mode == "max":
        return tokens.where(counted > 0, -1e9).amax(1)
    ranks = counted.cumsum(1)
    chosen = {"cls": ranks == 1, "lasttoken": ranks == ranks[:, -1:], "weightedmean": places}
    weights = counted * chosen.get(mode, 1)
    total = weights.sum(1).clamp(min=1e-9)
    return (tokens * weights).sum(1) / (total.sqrt() if mode == "mean_sqrt_len_tokens" else total)


class _Normalise(nn.Module):
    def forward(self, values: Tensor) -> Tensor:
        return functional.normalize(values, dim=1)


def _layer(folder: Path, place: str) -> nn.Module:
    if place == model_files.NORMALISE:
        return _Normalise()
    with blamed_on(folder / place), torch.random.fork_rng([]):
        settings = settings_in(folder / place / model_files.CONFIG)
        activation = settings["activation_function"].rpartition(".")[2]
        if activation not in _ACTIVATIONS or settings.get("use_residual"):
            raise ValueError("it is not a plain dense layer")
        linear = nn.Linear(settings["in_features"], settings["out_features"], settings["bias"])
        nn.ModuleDict({"linear": linear}).load_state_dict(
            safetensors.torch.load_file(folder / place / model_files.TENSORS)
        )
        return nn.Sequential(linear, getattr(nn, activation)()).requires_grad_(False)
