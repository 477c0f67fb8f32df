"""A pretrained sentence model as a frozen encoder: its tokens, pooled, at unit length."""

from collections.abc import Callable
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional

from oneshotfl.common.extras import needed
from oneshotfl.data.tables.ngrams import from_letters
from oneshotfl.encoders.model_files import (
    CONFIG,
    TENSORS,
    TOKENIZER,
    blamed_on,
    is_onnx,
    settings_in,
)
from oneshotfl.encoders.pretrained.int8 import Rows, int8_copy, sample_texts
from oneshotfl.encoders.pretrained.onnx_file import OnnxFile
from oneshotfl.encoders.pretrained.transformer_models import loaded_model
from oneshotfl.encoders.sentence_settings import (
    NORMALISE,
    SentenceSettings,
    sentence_settings,
)
from oneshotfl.encoders.weights import Weights

_AT_ONCE = 32
_MOST_TOKENS = 8192
_ACTIVATIONS = ("Identity", "Tanh", "ReLU", "GELU", "SiLU", "Sigmoid")


class SentenceEncoder(nn.Module):
    def __init__(self, weights: Weights, device: torch.device) -> None:
        super().__init__()
        folder, self.device = weights.folder, device
        self.settings = own = SentenceSettings() if weights.is_first else sentence_settings(folder)
        self.prompt, self.lower_case, most = own.prompt, own.lower_case, _MOST_TOKENS
        tokenizers = needed("tokenizers", "pretrained", "--encoder")
        with blamed_on(folder / TOKENIZER):
            self.tokenizer = tokenizers.Tokenizer.from_file(str(folder / TOKENIZER))
            if is_onnx(weights.path):
                self.file = OnnxFile(weights.path, ("sentence_embedding", "last_hidden_state"))
            else:
                self.model = loaded_model(weights, device)
                if self.tokenizer.get_vocab_size() > self.model.config.vocab_size:
                    raise ValueError("it has more tokens than the model")
                most = getattr(self.model.config, "max_position_embeddings", most)
        self.tokenizer.enable_truncation(min(own.most_tokens, most))
        self.tokenizer.enable_padding()
        self.unpooled = 0 if own.pools_prompt else self._prompt_tokens()
        self.layers = nn.Sequential(*(_layer(folder, place) for place in own.layers)).to(device)
        self.run: Callable[[Tensor, Tensor], Tensor] = self.embedded
        self.variant, self.at_once = weights.fingerprint, 1 if is_onnx(weights.path) else _AT_ONCE
        with blamed_on(weights.path), torch.no_grad():
            self.features: int = self.embedded(*self.tokens(["a b"])).shape[1]

    def forward(self, letters: Tensor) -> Tensor:
        texts = from_letters(letters.cpu().numpy())
        encoded = letters.new_zeros(len(texts), self.features)
        # Texts of like length need little padding. A blank stays zero.
        order = sorted((row for row, text in enumerate(texts) if text), key=lambda r: len(texts[r]))
        with torch.no_grad():
            for start in range(0, len(order), self.at_once):
                rows = order[start : start + self.at_once]
                encoded[rows] = self.run(*self.tokens([texts[row] for row in rows]))
        return encoded

    def use_int8(self, weights: Weights) -> None:
        def rows() -> Rows:
            return [self.tokens([text]) for text in sample_texts()]

        self.run, self.at_once = int8_copy(self, self.embedded, rows, self.variant, weights.path), 1

    def tokens(self, texts: list[str]) -> tuple[Tensor, Tensor]:
        """The ids, padded on the right, and their mask."""
        texts = [self.prompt + text for text in texts]
        pieces = self.tokenizer.encode_batch(
            [t.lower() for t in texts] if self.lower_case else texts
        )
        ids, mask = [piece.ids for piece in pieces], [piece.attention_mask for piece in pieces]
        return torch.tensor(ids, device=self.device), torch.tensor(mask, device=self.device)

    def embedded(self, ids: Tensor, mask: Tensor) -> Tensor:
        given = {"input_ids": ids, "attention_mask": mask}
        if hasattr(self, "file"):
            found = self.file(given | {"token_type_ids": torch.zeros_like(ids)})
        else:
            found = self.model(**given).last_hidden_state
        if found.dim() == 3:
            places = mask.cumsum(1)
            counted = (mask * (places > self.unpooled))[..., None].float()
            pooled = [
                _pooled(mode, found, counted, places[..., None]) for mode in self.settings.poolings
            ]
            found = self.layers(torch.cat(pooled, 1))
        return functional.normalize(found, dim=1)

    def _prompt_tokens(self) -> int:
        """With any that open a text, and without one that ends it."""
        special = self.tokenizer.encode(self.prompt).special_tokens_mask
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
    if place == NORMALISE:
        return _Normalise()
    with blamed_on(folder / place), torch.random.fork_rng([]):
        settings = settings_in(folder / place / CONFIG)
        activation = settings["activation_function"].rpartition(".")[2]
        if activation not in _ACTIVATIONS or settings.get("use_residual"):
            raise ValueError("it is not a plain dense layer")
        linear = nn.Linear(settings["in_features"], settings["out_features"], settings["bias"])
        nn.ModuleDict({"linear": linear}).load_state_dict(
            safetensors.torch.load_file(folder / place / TENSORS)
        )
        return nn.Sequential(linear, getattr(nn, activation)()).requires_grad_(False)
