"""Loading a model with transformers. Only that library's own code runs."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import safetensors.torch
import torch

from oneshotfl.common.errors import OneShotError
from oneshotfl.common.extras import needed
from oneshotfl.encoders.model_files import CONFIG, ModelFiles, blamed_on, settings_in
from oneshotfl.encoders.weights import Weights

_UNUSED = ("pooler.dense.", "text_model.", "text_projection.")
"""A dense pooler serves the task of pretraining, and many files leave it out."""
_BUFFERS = ("num_batches", "position_ids")


def model_class(files: ModelFiles) -> Any:
    files.refuse_timm()
    transformers, kind = library(), settings_in(files.folder / CONFIG).get("model_type")
    if isinstance(kind, str) and kind in transformers.CONFIG_MAPPING and "timm" not in kind:
        config, known = transformers.CONFIG_MAPPING[kind], transformers.MODEL_MAPPING
        if files.reads_text and config in transformers.MODEL_FOR_TEXT_ENCODING_MAPPING:
            known = transformers.MODEL_FOR_TEXT_ENCODING_MAPPING
        # A backbone is named in the configuration, and would be fetched.
        if config in known and not any("backbone" in name for name in config.sub_configs):
            return found[0] if isinstance(found := known[config], tuple) else found
    raise OneShotError(
        files.folder / CONFIG,
        f"describes a model of the type {kind!r:.40}, which is no encoder that transformers has, "
        "and a model's own code is never run",
        "Upgrade transformers, or export the model to ONNX and give that file",
    )


def library() -> Any:
    return needed("transformers", "pretrained", "--encoder")


@lru_cache(maxsize=1)
def loaded_model(weights: Weights, device: torch.device) -> Any:
    kind, given = model_class(weights), settings_in(weights.folder / CONFIG)
    with quietly(), blamed_on(weights.folder), torch.random.fork_rng([]):
        parts = map(safetensors.torch.load_file, weights.tensor_files())
        model, report = kind.from_pretrained(
            None,
            config=kind.config_class(**_sizes(kind.config_class, given)),
            state_dict={name: tensor for part in parts for name, tensor in part.items()},
            dtype=torch.float32,
            output_loading_info=True,
        )
        if hasattr(getattr(model, "pooler", None), "dense"):
            model.pooler = None
        if hasattr(model, "vision_model"):
            model.text_model = None
        _check_whole(model, report)
    return model.to(device).eval().requires_grad_(False)


def _sizes(config_class: Any, given: dict[str, Any]) -> dict[str, Any]:
    """Other entries of a configuration can name code or kernels to fetch."""
    general = inspect.signature(library().PretrainedConfig).parameters.keys()
    own = inspect.signature(config_class).parameters.keys()
    sizes = {}
    for name, value in given.items():
        if name in config_class.sub_configs and isinstance(value, dict):
            sizes[name] = _sizes(config_class.sub_configs[name], value)
        elif name in general or name[0] == "_":
            continue
        # Earlier files give some numbers under names that the library still translates.
        elif name in own or isinstance(value, int | float) or name == "rope_scaling":
            sizes[name] = value
    return sizes | ({"mask_ratio": 0.0} if "mask_ratio" in own else {})  # no patch is hidden


def _check_whole(model: Any, report: dict[str, Any]) -> None:
    """transformers would leave what is missing at random values."""
    missing, unused = (
        [name for name in report[keys] if not any(part in name for part in _UNUSED + _BUFFERS)]
        for keys in ("missing_keys", "unexpected_keys")
    )
    if missing:
        raise ValueError(f"it has no weights for {min(missing)}")
    starts = ("", f"{model.base_model_prefix}.")
    parts = tuple(f"{start}{name}." for name, _ in model.named_children() for start in starts)
    if spare := [name for name in unused if name.startswith(parts)]:
        raise ValueError(f"it has weights that its config does not use, such as {min(spare)}")


@contextmanager
def quietly() -> Iterator[None]:
    """transformers reports the classifier head that is left out, which is no news here."""
    logging = library().logging
    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()
