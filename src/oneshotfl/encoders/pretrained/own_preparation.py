"""The size, crop, filter and colour scaling that a picture model's own processor applies."""

import json
import tempfile
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from oneshotfl.encoders import model_files
from oneshotfl.encoders.model_files import CONFIG, PREPROCESSOR, PROCESSOR, blamed_on, settings_in
from oneshotfl.encoders.pretrained.transformer_models import library, quietly
from oneshotfl.encoders.weights import Weights
from oneshotfl.formats.images import Images

_USUAL_SIDE = 224
_TEST_SIZE = 1280, 1024
"""Wider than high, which shows whether a processor keeps a picture's shape."""
_PLAIN = {"image_processor_type": "BitImageProcessor", "do_center_crop": False}


@dataclass(frozen=True)
class OwnPreparation:
    colours: NDArray[np.float64]
    """3 × 4: from red, green, blue and 1 to the model's channels."""
    sides: tuple[int, int] = (_USUAL_SIDE, _USUAL_SIDE)
    resized: tuple[int, int] = (_USUAL_SIDE, _USUAL_SIDE)
    """The test picture's height and width before the crop."""
    is_bicubic: bool = True

    def applied_to(self, images: Images) -> Images:
        """A task's own crop, resolution or tiles take the place of the model's centre crop."""
        side, (height, width) = max(self.sides), self.resized
        own: dict[str, Any] = {"filter": "bicubic" if self.is_bicubic else "bilinear"}
        is_grid = isinstance(images.slices, int)  # whose outer slices a crop would cut
        if not (images.resolution or images.crop or images.tiles or is_grid):
            if width * self.sides[0] > 1.1 * height * self.sides[1]:
                own["shorter_side"] = max(height, side)
            elif (margin := round((1 - self.sides[0] / height) / 2, 4)) > 0:
                own["crop"] = (margin, margin, round(1 - margin, 4), round(1 - margin, 4))
        tile_side = images.side // (images.tiles or 1) if images.resolution else side
        tiled = images.in_tiles_of(tile_side)
        settings = own | tiled.plain() | {"preparation": "rgb-v2", "resolution": tiled.side}
        return Images.checked(settings, "--tiles", "Give fewer tiles, or a smaller --resolution")


@lru_cache(maxsize=4)
def own_preparation(weights: Weights, fixed: tuple[int, int] | None) -> OwnPreparation:
    """`fixed` is the only size that an ONNX file takes."""
    with blamed_on(weights.processor_file()):
        if weights.version == 1:
            return _version_1(settings_in(weights.folder / PREPROCESSOR))
        with quietly():
            own = _of_processor(_processor(weights, fixed or (_USUAL_SIDE, _USUAL_SIDE)))
    # A model that takes integers scales them itself.
    is_raw = weights.version > 2 and weights.takes_integer_pixels
    return replace(own, colours=255 * np.eye(3, 4)) if is_raw else own


def _version_1(settings: dict[str, Any]) -> OwnPreparation:
    if not settings.get("do_normalize", True):
        settings = {"image_mean": 0.0, "image_std": 1.0}
    mean, deviation = (np.broadcast_to(settings[name], 3) for name in ("image_mean", "image_std"))
    return OwnPreparation(np.column_stack([np.diag(1 / deviation), -mean / deviation]))


def _processor(weights: Weights, sides: tuple[int, int]) -> Any:
    config = settings_in(weights.folder / CONFIG, optional=True)
    settings = settings_in(weights.folder / PREPROCESSOR, optional=True)
    if not weights.is_onnx and weights.processor_file().name == PROCESSOR:
        settings = settings_in(weights.folder / PROCESSOR)["image_processor"]
    plain = _PLAIN | {"size": {"height": sides[0], "width": sides[1]}}
    if not settings and model_files.TIMM in config:
        settings = plain | _from_timm(config[model_files.TIMM])
    elif weights.lacks_preparation:
        settings = plain | {"do_normalize": False}
    settings.pop("auto_map", None)
    # From a copy, so that nothing counts but what the fingerprint covers.
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, CONFIG).write_text(json.dumps({"model_type": config.get("model_type")}))
        for given in (settings, plain | settings | {"image_processor_type": "BitImageProcessor"}):
            Path(folder, PREPROCESSOR).write_text(json.dumps(given))
            try:
                return library().AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
            except (ImportError, ValueError):  # it has none, or one that needs torchvision
                continue
    raise ValueError("transformers has no processor for it")


def _from_timm(settings: dict[str, Any]) -> dict[str, Any]:
    (height, width), kept = settings["input_size"][1:], settings.get("crop_pct", 0.875)
    size = {"shortest_edge": int(height / kept)}
    if settings.get("crop_mode") == "squash":
        size = {"height": int(height / kept), "width": int(width / kept)}
    return {
        "size": size,
        "do_center_crop": True,
        "crop_size": {"height": height, "width": width},
        "resample": Image.Resampling[settings.get("interpolation", "bicubic").upper()],
        "image_mean": np.broadcast_to(settings["mean"], 3).tolist(),
        "image_std": np.broadcast_to(settings["std"], 3).tolist(),
    }


def _of_processor(processor: Any) -> OwnPreparation:
    def prepared(colour: str, **options: bool) -> NDArray[np.float64]:
        answer = processor(Image.new("RGB", _TEST_SIZE, colour), return_tensors="np", **options)
        return np.array(answer["pixel_values"][0], np.float64)

    # Every processor maps colours linearly, so black and the three primaries give the whole map.
    black, *primaries = map(prepared, ("#000", "#f00", "#0f0", "#00f"))
    if black.ndim != 3 or len(black) != 3 or np.ptp(black, (1, 2)).max() > 1e-4:
        raise ValueError("its processor pads or cuts up pictures; export it to ONNX instead")
    colours = np.column_stack([(one - black).mean((1, 2)) for one in primaries] + [black[:, 0, 0]])
    _, height, width = prepared("#000", do_center_crop=False).shape
    if type(processor).__name__.startswith("ConvNext") and processor.do_resize and height < 384:
        height = int(height / processor.crop_pct)  # it crops as a part of resizing
        width = height * _TEST_SIZE[0] // _TEST_SIZE[1]
    is_bicubic = processor.resample not in (Image.Resampling.BILINEAR, Image.Resampling.NEAREST)
    return OwnPreparation(colours, black.shape[1:], (height, width), is_bicubic)
