"""A pretrained picture model as a frozen encoder."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from oneshotfl.common.devices import choose_device
from oneshotfl.common.errors import OneShotError
from oneshotfl.common.limits import MOST_FEATURES, within
from oneshotfl.encoders.model_files import blamed_on
from oneshotfl.encoders.pretrained.int8 import int8_copy, sample_pictures
from oneshotfl.encoders.pretrained.onnx_file import OnnxFile
from oneshotfl.encoders.pretrained.own_preparation import own_preparation
from oneshotfl.encoders.pretrained.transformer_models import loaded_model
from oneshotfl.encoders.weights import Weights
from oneshotfl.formats.images import SIDE, Images

_SUMMARIES = ("image_embeds", "pooler_output", "embedding", "features", "last_hidden_state")


class PretrainedEncoder(nn.Module):
    """The model's own summary of a picture, scaled to unit length."""

    def __init__(self, weights: Weights, images: Images, device_name: str = "cpu") -> None:
        super().__init__()
        device = choose_device(device_name)
        self.chunk = 4 if device.type == "cpu" else 128
        self.model: _TransformersModel | _OnnxModel
        if weights.is_onnx:
            self.model = _OnnxModel(weights, images)
        else:
            self.model = _TransformersModel(weights, device, images)
        own = own_preparation(weights, self.model.fixed_sides)
        self.images = images if images.preparation == "rgb224-v1" else own.applied_to(images)
        self.variant = weights.fingerprint + f"-stages-{images.stages}" * bool(images.stages)
        self.colours = torch.tensor(own.colours, dtype=torch.float32, device=device)
        self.side = self.images.side // (self.images.tiles or 1)
        if (fixed := self.model.fixed_sides) and self.side != max(SIDE, *fixed):
            cause = f"that encoder takes only a resolution of {max(fixed)}, and not {self.side}"
            raise OneShotError("--resolution", cause, "Give that for each tile")
        self.sides = self.model.fixed_sides or (own.sides if self.side == max(own.sides) else None)
        self.run: Callable[[Tensor], Tensor] = self._encoded
        black = torch.zeros(1, 3, self.side, self.side, device=device)
        try:
            self.features: int = self(black).shape[1]
        except Exception as error:  # whatever the model makes of a size that it does not take
            if self.side != max(own.sides) and not isinstance(error, OneShotError):
                cause = f"that encoder does not take a resolution of {self.side}"
                remedy = f"Give {max(own.sides)} for each tile"
                raise OneShotError("--resolution", cause, remedy) from None
            with blamed_on(weights.path):
                raise
        within(self.features, MOST_FEATURES, "features", weights.path, "Use fewer --stages")

    def forward(self, images: Tensor) -> Tensor:
        if torch.compiler.is_exporting():
            return self._encoded(images)
        with torch.no_grad():
            return torch.cat([self.run(part) for part in images.split(self.chunk)])

    def use_int8(self, weights: Weights) -> None:
        name = f"{self.variant}-{self.side}"
        rows = partial(sample_pictures, self.side)
        self.run = int8_copy(self, self._encoded, rows, name, weights.path)

    def _encoded(self, images: Tensor) -> Tensor:
        if self.sides not in (None, (self.side, self.side)):
            images = functional.interpolate(images, self.sides, mode="bilinear", antialias=True)
        pixels = functional.conv2d(images, self.colours[:, :3, None, None], self.colours[:, 3])
        parts = [functional.normalize(part.flatten(1)) for part in self.model(pixels)]
        return torch.cat(parts, 1).div(len(parts) ** 0.5)


class _TransformersModel(nn.Module):
    fixed_sides = None

    def __init__(self, weights: Weights, device: torch.device, images: Images) -> None:
        super().__init__()
        self.model, self.stages = loaded_model(weights, device), images.stages or 0
        self.run = getattr(self.model, "get_image_features", self.model.forward)
        self.has_class_token = any("cls_token" in name for name, _ in self.named_parameters())
        self.options: dict[str, Any] = {"output_hidden_states": True} if self.stages else {}
        if "interpolate_pos_encoding" in inspect.signature(self.run).parameters:
            self.options["interpolate_pos_encoding"] = True

    def forward(self, pixels: Tensor) -> list[Tensor]:
        if not torch.compiler.is_exporting():
            pixels = pixels.contiguous(memory_format=torch.channels_last)
        answer = self.run(pixel_values=pixels, **self.options)
        summary = getattr(answer, "pooler_output", None)
        if summary is None:
            summary = _pooled(answer.last_hidden_state, self.has_class_token)
        if not self.stages:
            return [summary]
        if len(earlier := answer.hidden_states[:-1]) < self.stages:
            cause = f"that encoder has {len(earlier)} stages before its last"
            raise OneShotError("--stages", cause, "Give no more than that")
        return [summary, *map(_quarters, earlier[-self.stages :])]


class _OnnxModel:
    def __init__(self, weights: Weights, images: Images) -> None:
        if images.stages:
            cause = "the stages inside an ONNX file cannot be read"
            raise OneShotError("--stages", cause, "Leave it out")
        self.file = OnnxFile(weights.path, _SUMMARIES)
        shapes = [one.shape for one in self.file.inputs.values()]
        if [len(shape) for shape in shapes] != [4]:
            raise OneShotError(
                weights.path,
                f"takes {', '.join(self.file.inputs)}, and not one batch of pictures or input_ids",
                "Export the picture encoder alone",
            )
        self.is_channels_last = shapes[0][3] in (1, 3)
        axes = (3, 1, 2) if self.is_channels_last else (1, 2, 3)
        channels, *sides = (shapes[0][axis] for axis in axes)
        self.is_grey = channels == 1
        self.rounds = weights.version > 2  # since a cast to integers would round down
        if self.rounds and next(iter(self.file.inputs.values())).type == "tensor(int8)":
            cause = "takes signed 8-bit pixels, whose scale it does not state"
            raise OneShotError(weights.path, cause, "Export it with an input of floats or uint8")
        is_fixed = all(isinstance(side, int) for side in sides)
        self.fixed_sides = (sides[0], sides[1]) if is_fixed else None

    def __call__(self, pixels: Tensor) -> list[Tensor]:
        pixels = pixels.mean(1, keepdim=True) if self.is_grey else pixels
        pixels = pixels.permute(0, 2, 3, 1) if self.is_channels_last else pixels
        pixels = pixels.round() if self.rounds else pixels
        found = self.file(dict.fromkeys(self.file.inputs, pixels))
        found = found.permute(0, 3, 1, 2) if self.is_channels_last and found.dim() == 4 else found
        # A square grid of patches leaves no place for a class token.
        return [_pooled(found, has_class_token=found.shape[1] ** 0.5 % 1 > 0)]


def _pooled(values: Tensor, has_class_token: bool) -> Tensor:
    if values.dim() == 3:
        return values[:, 0] if has_class_token else values.mean(1)
    return values.mean((2, 3)) if values.dim() == 4 else values


def _quarters(stage: Tensor) -> Tensor:
    """The mean of each quarter of a map, which keeps rough positions, or the mean of tokens."""
    if stage.dim() == 3:
        return stage.mean(1)
    window = [(side + 1) // 2 for side in stage.shape[2:]]
    stride = [max(1, side // 2) for side in stage.shape[2:]]
    return functional.avg_pool2d(stage, window, stride)
