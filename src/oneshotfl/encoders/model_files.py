"""Which files make up a pretrained encoder, and reading its settings.

Only JSON, safetensors and ONNX files are ever fetched or read.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from oneshotfl.common.errors import OneShotError
from oneshotfl.common.extras import needed

CONFIG, TENSORS, SHARDS = "config.json", "model.safetensors", "model.safetensors.index.json"
PREPROCESSOR, PROCESSOR = "preprocessor_config.json", "processor_config.json"
TOKENIZER, MODULES = "tokenizer.json", "modules.json"
SENTENCE_SETTINGS = (
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
    "tokenizer_config.json",
)
NORMALISE = "normalise"
_POOLING_FLAGS = {
    "cls": "cls_token",
    "max": "max_tokens",
    "mean": "mean_tokens",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean": "weightedmean_tokens",
    "lasttoken": "lasttoken",
}
"""Before version 5, sentence-transformers saved one flag for each kind of pooling."""
_FETCH_AGAIN = "Fetch or save the model again"


def is_onnx(path: Path) -> bool:
    return path.suffix.lower() == ".onnx" and not path.is_dir()


def folder_of(path: Path) -> Path:
    """Where a model's settings lie. The hub keeps ONNX files one folder below them."""
    if not is_onnx(path):
        return path
    has_settings = any((path.parent / name).exists() for name in (PREPROCESSOR, TOKENIZER))
    is_below = path.parent.name == "onnx" and not has_settings
    return path.parent.parent if is_below else path.parent


def reads_text(path: Path) -> bool:
    if is_onnx(path):
        return "input_ids" in outline_of(path).inputs
    with suppress(OneShotError):
        config = settings_in(path / CONFIG)
        picture_keys = {"vision_config", "patch_size", "num_channels"} & config.keys()
        return config.get("model_type") == "bert" or ("vocab_size" in config and not picture_keys)
    return False


def takes_integer_pixels(path: Path) -> bool:
    return is_onnx(path) and not reads_text(path) and outline_of(path).takes_integers


def processor_file(folder: Path) -> Path:
    """transformers 5 saves a model of pictures and text, such as CLIP, with one file for both."""
    is_joint = (folder / PROCESSOR).exists() and not (folder / PREPROCESSOR).exists()
    return folder / (PROCESSOR if is_joint else PREPROCESSOR)


def files_of(path: Path) -> list[Path]:
    """The files that every fingerprint covers, in its order."""
    folder = folder_of(path)
    if not is_onnx(path):
        settings = folder / TOKENIZER if reads_text(path) else processor_file(folder)
        return [folder / CONFIG, settings, *tensor_files(folder)]
    graph = [path, *(inside(path.parent, name, path) for name in outline_of(path).external)]
    if reads_text(path):
        return [*graph, folder / TOKENIZER]
    return graph + [folder / name for name in (PREPROCESSOR, CONFIG) if (folder / name).exists()]


def tensor_files(folder: Path) -> list[Path]:
    if (folder / TENSORS).exists() or not (folder / SHARDS).exists():
        return [folder / TENSORS]
    with blamed_on(folder / SHARDS):
        names = sorted(set(settings_in(folder / SHARDS)["weight_map"].values()))
        return [inside(folder, name, folder / SHARDS) for name in names]


def inside(folder: Path, name: str, subject: Path) -> Path:
    if Path(name).is_absolute() or ".." in Path(name).parts:
        raise OneShotError(subject, f"names a file outside its folder, {name:.80}", _FETCH_AGAIN)
    return folder / name


class Outline(NamedTuple):
    inputs: list[str]
    takes_integers: bool
    external: list[str]
    """The files beside it that hold its weights."""


def outline_of(path: Path) -> Outline:
    with blamed_on(path):
        return _outline(path.resolve(), path.stat().st_ctime_ns)


@lru_cache
def _outline(path: Path, _changed: int) -> Outline:
    ir = needed("onnx_ir", "export", "--encoder")
    model = ir.load(path, "protobuf")
    tensors = (one.const_value for graph in model.graphs() for one in graph.initializers.values())
    external = {str(one.location) for one in tensors if isinstance(one, ir.ExternalTensor)}
    inputs = model.graph.inputs
    return Outline([one.name for one in inputs], inputs[0].dtype.is_integer(), sorted(external))


def settings_in(path: Path, *, optional: bool = False) -> dict[str, Any]:
    with blamed_on(path):
        return {} if optional and not path.exists() else dict(json.loads(path.read_bytes()))


@contextmanager
def blamed_on(path: Path) -> Iterator[None]:
    try:
        yield
    except OneShotError:
        raise
    except Exception as error:  # whatever a library makes of a damaged file
        reason = str(error).strip().partition("\n")[0]
        raise OneShotError(path, f"cannot be loaded ({reason:.300})", _FETCH_AGAIN) from None


@dataclass(frozen=True)
class SentenceSettings:
    """How a sentence model is to be run, from the files that sentence-transformers saves.

    The defaults hold for a model without those files, and under a fingerprint of version 1.
    """

    poolings: tuple[str, ...] = ("mean",)
    prompt: str = ""
    pools_prompt: bool = True
    most_tokens: int = 256
    lower_case: bool = False
    layers: tuple[str, ...] = ()
    """After the pooling: each is `NORMALISE`, or the folder of a dense layer."""

    def stated(self) -> str:
        """This text goes into fingerprints, so its form must never change."""
        values = self.poolings, self.prompt, self.pools_prompt, self.most_tokens, self.lower_case
        return "" if self == SentenceSettings() else json.dumps([*values, self.layers])


def _modules(folder: Path) -> list[tuple[str, str]]:
    """The kind and folder of each step that sentence-transformers lists."""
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
    length, prompts, tokenizer = (
        settings_in(folder / name, optional=True) for name in SENTENCE_SETTINGS
    )
    layers = [p if kind == "Dense" else NORMALISE for kind, p in modules[2:]]
    with blamed_on(folder / MODULES):
        pooling = settings_in(folder / dict(modules)["Pooling"] / CONFIG)
        modes = pooling.get("pooling_mode") or [
            mode for mode, name in _POOLING_FLAGS.items() if pooling.get(f"pooling_mode_{name}")
        ]
        modes = (modes,) if isinstance(modes, str) else tuple(modes)
        if not modes or set(modes) - _POOLING_FLAGS.keys():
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
