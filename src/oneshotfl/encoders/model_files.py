"""Which files make up a pretrained encoder, and reading its settings.

Only JSON, safetensors and ONNX files are ever fetched or read.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from oneshotfl.common.errors import OneShotError
from oneshotfl.common.extras import needed

CONFIG, TENSORS, SHARDS = "config.json", "model.safetensors", "model.safetensors.index.json"
PREPROCESSOR, TOKENIZER = "preprocessor_config.json", "tokenizer.json"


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
        sees = {"vision_config", "patch_size", "num_channels"} & config.keys()
        return config.get("model_type") == "bert" or ("vocab_size" in config and not sees)
    return False


def files_of(path: Path) -> list[Path]:
    folder = folder_of(path)
    if not is_onnx(path):
        settings = TOKENIZER if reads_text(path) else PREPROCESSOR
        return [folder / CONFIG, folder / settings, *tensor_files(folder)]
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
        raise OneShotError(subject, f"names a file outside its folder, {name:.80}", _WHOLE_AGAIN)
    return folder / name


class Outline(NamedTuple):
    inputs: list[str]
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
    return Outline([one.name for one in model.graph.inputs], sorted(external))


def settings_in(path: Path, *, optional: bool = False) -> dict[str, Any]:
    with blamed_on(path):
        return {} if optional and not path.exists() else dict(json.loads(path.read_bytes()))


_WHOLE_AGAIN = "Fetch or save the model again"


@contextmanager
def blamed_on(path: Path) -> Iterator[None]:
    try:
        yield
    except OneShotError:
        raise
    except Exception as error:  # whatever a library makes of a damaged file
        reason = str(error).strip().partition("\n")[0]
        raise OneShotError(path, f"cannot be loaded ({reason:.300})", _WHOLE_AGAIN) from None
