"""Pictures and embeddings, each of which is one input."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from oneshotfl.data import Dataset
from oneshotfl.data.modalities.embeddings import prepare_embeddings
from oneshotfl.data.pictures.preparation import framed, prepare
from oneshotfl.exporting.inputs.interface import Inputs, Prepared, Probe
from oneshotfl.formats.images import Images

_SIZES = ((16, 32, 32), (16, 28, 28), (8, 9, 14), (8, 75, 120), (1, 240, 200))


class PictureInputs(Inputs):
    def __init__(self, settings: Images) -> None:
        super().__init__()
        self.settings = settings
        black, white = self.range = settings.pixel_range or (0, 255)
        self.pixel_type = np.dtype(np.uint8 if black >= 0 and 1 < white <= 255 else np.float32)
        self.examples = {"image": torch.from_numpy(np.zeros((2, 40, 50, 3), self.pixel_type))}
        self.free_axes = {0: "N", 1: "height", 2: "width"}

    def forward(self, pixels: Tensor) -> Prepared:
        black, white = self.range
        values = (pixels.permute(0, 3, 1, 2).float() - black) / (white - black)
        return framed(values.clamp(0, 1), self.settings), None

    def described(self) -> list[tuple[str, str, str]]:
        black, white = self.range
        holds = f"upright RGB of any size, from {black:g} to {white:g}; other values are clipped"
        if (slices := self.settings.slices) is not None:
            plane = self.settings.plane or "axial"
            made = f"a square of {slices}" if isinstance(slices, int) else f"the {slices} of the"
            holds += f". For a volume, {made} {plane} slices, as predict makes it"
        if self.settings.pixel_range is None:
            holds += ". Scale a scan to that range first, as predict does for its modality"
        return [("image", f"{self.pixel_type}, N × H × W × 3", holds)]

    def made_up(self, rng: np.random.Generator) -> Iterator[Probe]:
        for count, *sides in _SIZES:
            coarse = torch.from_numpy(rng.random((count, 3, 6, 6), np.float32))
            yield self._of(
                functional.interpolate(coarse, sides, mode="bicubic").clamp(0, 1).numpy()
            )

    def probe(self, data: Dataset, rows: slice, prepared: NDArray[np.float32]) -> Probe:
        """Pictures go in at their prepared size, rounded to the input's type."""
        return self._of(prepared)

    def _of(self, images: NDArray[np.float32]) -> Probe:
        black, white = self.range
        pixels = black + (white - black) * images.transpose(0, 2, 3, 1)
        if self.pixel_type == np.uint8:
            pixels = pixels.round().clip(np.ceil(black), np.floor(white))
        pixels = pixels.astype(self.pixel_type)
        return {"image": pixels}, prepare(pixels, self.settings, "export")


class VectorInputs(Inputs):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width
        self.examples = {"embedding": torch.ones(2, width)}

    def forward(self, vectors: Tensor) -> Prepared:
        values = vectors.double()
        lengths = values.square().sum(1, keepdim=True).sqrt()
        rows = values / lengths.clamp(min=1e-300) * values.shape[1] ** 0.5
        return rows.float(), ~(lengths[:, 0] < math.inf)

    def described(self) -> list[tuple[str, str, str]]:
        return [("embedding", f"float32, N × {self.width}", "from the sites' embedding model")]

    def made_up(self, rng: np.random.Generator) -> Iterator[Probe]:
        yield self._of(rng.normal(size=(64, self.width)).astype(np.float32))

    def probe(self, data: Dataset, rows: slice, prepared: NDArray[np.float32]) -> Probe:
        return self._of(prepared)

    def _of(self, vectors: NDArray[Any]) -> Probe:
        return {"embedding": vectors}, prepare_embeddings(vectors, "export")
