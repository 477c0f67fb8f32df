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
TIMM = "pretrained_cfg"
"""The entry of a configuration in which timm states how to prepare pictures."""
_PICTURE_KEYS = {"vision_config", "patch_size", "num_channels"}
_MODULE_FILES = {
    "Transformer": [],
    "Pooling": [CONFIG],
    "Dense": [CONFIG, TENSORS],
    "Normalize": [],
}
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


class Outline(NamedTuple):
    """Of an ONNX file."""

    inputs: list[str]
    takes_integers: bool
    external: list[str]
    """The files beside it that hold its weights."""


@dataclass(frozen=True)
class ModelFiles:
    """Each answer is read from the disk anew, since a download asks as its files arrive."""

    path: Path
    """A folder, or an ONNX file."""

    @property
    def is_onnx(self) -> bool:
        return self.path.suffix.lower() == ".onnx" and not self.path.is_dir()

    @property
    def folder(self) -> Path:
        """Where the settings lie. The hub keeps ONNX files one folder below them."""
        if not self.is_onnx:
            return self.path
        beside = self.path.parent
        has_settings = any((beside / name).exists() for name in (PREPROCESSOR, TOKENIZER))
        return beside.parent if beside.name == "onnx" and not has_settings else beside

    @property
    def reads_text(self) -> bool:
        if self.is_onnx:
            return "input_ids" in self._outline().inputs
        with suppress(OneShotError):
            config = settings_in(self.path / CONFIG)
            has_words = "vocab_size" in config and not _PICTURE_KEYS & config.keys()
            return has_words or config.get("model_type") == "bert"
        return False

    @property
    def takes_integer_pixels(self) -> bool:
        return self.is_onnx and not self.reads_text and self._outline().takes_integers

    @property
    def lacks_preparation(self) -> bool:
        """Only an ONNX file may come without any settings for its pictures."""
        config = settings_in(self.folder / CONFIG, optional=True)
        return self.is_onnx and not ((self.folder / PREPROCESSOR).exists() or TIMM in config)

    def processor_file(self) -> Path:
        """transformers 5 saves a model of pictures and text, such as CLIP, with one for both."""
        usual, joint = self.folder / PREPROCESSOR, self.folder / PROCESSOR
        return joint if joint.exists() and not usual.exists() else usual

    def files(self) -> list[Path]:
        """Those that every fingerprint covers, in its order."""
        path, folder = self.path, self.folder
        if not self.is_onnx:
            settings = folder / TOKENIZER if self.reads_text else self.processor_file()
            return [folder / CONFIG, settings, *self.tensor_files()]
        graph = [path, *(_inside(path.parent, name, path) for name in self._outline().external)]
        if self.reads_text:
            return [*graph, folder / TOKENIZER]
        return graph + [file for file in (folder / PREPROCESSOR, folder / CONFIG) if file.exists()]

    def tensor_files(self) -> list[Path]:
        whole, index = self.folder / TENSORS, self.folder / SHARDS
        if whole.exists() or not index.exists():
            return [whole]
        with blamed_on(index):
            names = sorted(set(settings_in(index)["weight_map"].values()))
            return [_inside(self.folder, name, index) for name in names]

    def module_files(self) -> Iterator[Path]:
        for kind, place in self._modules():
            yield from (self.folder / place / name for name in _MODULE_FILES[kind])

    def sentence_settings(self) -> SentenceSettings:
        if not (modules := self._modules()):
            return SentenceSettings()
        own, prompts, tokenizer = (
            settings_in(self.folder / name, optional=True) for name in SENTENCE_SETTINGS
        )
        layers = [place if kind == "Dense" else NORMALISE for kind, place in modules[2:]]
        with blamed_on(self.folder / MODULES):
            pooling = settings_in(self.folder / dict(modules)["Pooling"] / CONFIG)
            modes = pooling.get("pooling_mode") or [
                mode for mode, name in _POOLING_FLAGS.items() if pooling.get(f"pooling_mode_{name}")
            ]
            modes = (modes,) if isinstance(modes, str) else tuple(modes)
            if not modes or set(modes) - _POOLING_FLAGS.keys():
                raise ValueError(f"its pooling, {modes}, is not known")
            named = {name.lower(): text for name, text in (prompts.get("prompts") or {}).items()}
            prompt = named.get((prompts.get("default_prompt_name") or "classification").lower())
            most_tokens = own.get("max_seq_length") or tokenizer.get("model_max_length", 512)
            return SentenceSettings(
                poolings=modes,
                prompt=str(prompt or ""),
                pools_prompt=bool(pooling.get("include_prompt", True)) or not prompt,
                most_tokens=int(most_tokens),
                lower_case=bool(own.get("do_lower_case")),
                layers=tuple(layers[:-1] if layers[-1:] == [NORMALISE] else layers),
            )

    def refuse_timm(self) -> None:
        if TIMM in settings_in(self.folder / CONFIG):
            raise OneShotError(
                self.folder / CONFIG,
                "describes a timm model, which transformers cannot load alone",
                "Export it to ONNX, put this file beside it, and give the .onnx file",
            )

    def _modules(self) -> list[tuple[str, str]]:
        """The kind and folder of each step that sentence-transformers lists."""
        if not (path := self.folder / MODULES).exists():
            return []
        with blamed_on(path):
            steps = json.loads(path.read_bytes())
            found = [(step["type"].rpartition(".")[2], step["path"]) for step in steps]
            for kind, place in found:
                _inside(self.folder, place, path)
                if kind not in _MODULE_FILES:
                    cause = f"has a module of the kind {kind!r:.40}, which is not run"
                    raise OneShotError(path, cause, "Export the model to ONNX, and give that file")
            return found

    def _outline(self) -> Outline:
        with blamed_on(self.path):
            return _read_outline(self.path.resolve(), self.path.stat().st_ctime_ns)


@lru_cache
def _read_outline(path: Path, _changed: int) -> Outline:
    ir = needed("onnx_ir", "export", "--encoder")
    model = ir.load(path, "protobuf")
    tensors = (one.const_value for graph in model.graphs() for one in graph.initializers.values())
    external = {str(one.location) for one in tensors if isinstance(one, ir.ExternalTensor)}
    inputs = model.graph.inputs
    return Outline([one.name for one in inputs], inputs[0].dtype.is_integer(), sorted(external))


def _inside(folder: Path, name: str, subject: Path) -> Path:
    if Path(name).is_absolute() or ".." in Path(name).parts:
        raise OneShotError(subject, f"names a file outside its folder, {name:.80}", _FETCH_AGAIN)
    return folder / name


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
