"""How a sentence model asks to be used, from the files that sentence-transformers saves."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from oneshotfl.common.errors import OneShotError
from oneshotfl.encoders.model_files import (
    CONFIG,
    TENSORS,
    blamed_on,
    inside,
    settings_in,
)

MODULES = "modules.json"
OPTIONAL = _LENGTH, _PROMPTS, _TOKENIZER = (
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
    "tokenizer_config.json",
)
_EARLIER_NAMES = {
    "cls": "cls_token",
    "max": "max_tokens",
    "mean": "mean_tokens",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean": "weightedmean_tokens",
    "lasttoken": "lasttoken",
}
NORMALISE = "normalise"


@dataclass(frozen=True)
class SentenceSettings:
    """The defaults hold for a model that states nothing, and under a first fingerprint."""

    poolings: tuple[str, ...] = ("mean",)
    prompt: str = ""
    pools_prompt: bool = True
    most_tokens: int = 256
    lower_case: bool = False
    layers: tuple[str, ...] = ()
    """After the pooling: each is `NORMALISE`, or the folder of a dense layer."""

    def stated(self) -> str:
        """What a fingerprint covers, so it must stay as it is."""
        values = self.poolings, self.prompt, self.pools_prompt, self.most_tokens, self.lower_case
        return "" if self == SentenceSettings() else json.dumps([*values, self.layers])


def _modules(folder: Path) -> list[tuple[str, str]]:
    """Each one's kind and folder."""
    if not (path := folder / MODULES).exists():
        return []
    with blamed_on(path):
        found = [(m["type"].rpartition(".")[2], m["path"]) for m in json.loads(path.read_bytes())]
        for kind, place in found:
            inside(folder, place, path)
            if kind not in ("Transformer", "Pooling", "Dense", "Normalize"):
                raise OneShotError(
                    path,
                    f"has a module of the kind {kind!r:.40}, which is not run",
                    "Export the model to ONNX, and give that file",
                )
        return found


def module_files(folder: Path) -> Iterator[Path]:
    for kind, place in _modules(folder):
        names = {"Pooling": [CONFIG], "Dense": [CONFIG, TENSORS]}.get(kind, [])
        yield from (folder / place / name for name in names)


def sentence_settings(folder: Path) -> SentenceSettings:
    if not (modules := _modules(folder)):
        return SentenceSettings()
    length, prompts, tokenizer = (settings_in(folder / name, optional=True) for name in OPTIONAL)
    layers = [p if kind == "Dense" else NORMALISE for kind, p in modules[2:]]
    with blamed_on(folder / MODULES):
        pooling = settings_in(folder / dict(modules)["Pooling"] / CONFIG)
        modes = pooling.get("pooling_mode") or [
            mode for mode, name in _EARLIER_NAMES.items() if pooling.get(f"pooling_mode_{name}")
        ]
        modes = (modes,) if isinstance(modes, str) else tuple(modes)
        if not modes or set(modes) - _EARLIER_NAMES.keys():
            raise ValueError(f"its pooling, {modes}, is not known")
        named = {name.lower(): text for name, text in (prompts.get("prompts") or {}).items()}
        prompt = named.get((prompts.get("default_prompt_name") or "classification").lower()) or ""
        return SentenceSettings(
            poolings=modes,
            prompt=str(prompt),
            pools_prompt=bool(pooling.get("include_prompt", True)) or not prompt,
            most_tokens=int(length.get("max_seq_length") or tokenizer.get("model_max_length", 512)),
            lower_case=bool(length.get("do_lower_case")),
            layers=tuple(layers[:-1] if layers[-1:] == [NORMALISE] else layers),
        )
