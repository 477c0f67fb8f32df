"""Pictures: in arrays, in folders, listed in a table, or one alone.

Every command loads this module, so whatever needs PyTorch or Pillow is imported when used.
"""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oneshotfl.common.arrays import Prepared
from oneshotfl.common.errors import OneShotError
from oneshotfl.common.extras import need_torch
from oneshotfl.common.limits import MOST_PIXELS, within
from oneshotfl.data.dataset import Dataset
from oneshotfl.data.modalities.interface import Modality, check_numbers
from oneshotfl.data.pictures import lists
from oneshotfl.data.pictures.decoding import is_picture_file
from oneshotfl.data.source import DataSource
from oneshotfl.data.tables.files import is_table
from oneshotfl.formats.task import toml_value

_MOST_CHANNELS = 4
_HIGHEST_FREQUENCY = 9
"""In cycles a picture, for its sketch. Higher ones are mostly the sensor's noise."""
_SECTION = """\
[images]
# Every picture becomes {side} x {side} RGB in all.
{framing}
# Set to true if a mirrored picture keeps its class: animals do; digits and text do not.
mirror = {mirror}
# The values of black and white, for every picture at every site. Without it, they follow the
# pixel type: 0 to 255 for 8 bits, 0 to 65535 for 16 bits, 0 to 1 for floats.
{pixel_range}
"""


class Pictures(Modality):
    name = "pictures"
    default_encoder, exact_encoder = "layers-v2", "layers-v1"
    is_spatial = True
    copy_gaps = 2, 1.25

    @property
    def row_shape(self) -> tuple[int, ...]:
        return 3, self.task.images.side, self.task.images.side

    @property
    def pretrained_input(self) -> str:
        return "pictures"

    def task_section(self, left_out: Mapping[str, str]) -> str:
        images, bounds = self.task.images, self.task.images.pixel_range
        line = f"pixel_range = {toml_value(bounds)}" if bounds else "# pixel_range = [0, 4095]"
        framing = "\n".join(
            f"{name} = {toml_value(value)}"
            for name, value in images.plain().items()
            if name not in ("mirror", "pixel_range")
        )
        return _SECTION.format(
            side=images.side, framing=framing, mirror=toml_value(images.mirror), pixel_range=line
        )

    def sketches(self, rows: Prepared) -> Prepared:
        """A thumbnail, robust to noise, and Fourier amplitudes, robust to shifts."""
        from oneshotfl.data.pictures.preparation import thumbnails

        grey = thumbnails(rows)
        side = grey.shape[1]
        window = np.hanning(side + 2)[1:-1].astype(np.float32) ** 0.25
        window = np.outer(window, window)
        grey = grey - (grey * window).sum((1, 2), keepdims=True) / window.sum()
        grey *= grey.std((1, 2), keepdims=True) > 1e-4  # one colour leaves only rounding
        down, across = np.meshgrid(np.fft.fftfreq(side), np.fft.rfftfreq(side), indexing="ij")
        frequencies = side * np.hypot(down, across, dtype=np.float32)
        is_kept = (frequencies <= _HIGHEST_FREQUENCY) & ((across > 0) | (down > 0))
        # Amplitudes fall with frequency. Multiplying by it gives all frequencies a like weight.
        sizes = np.sqrt(np.abs(np.fft.rfft2(grey * window)[:, is_kept]) * frequencies[is_kept])
        views = np.zeros((2, *sizes.shape), np.float32)
        views[0, :, :64] = grey.reshape(-1, 8, side // 8, 8, side // 8).mean((2, 4)).reshape(-1, 64)
        views[1] = sizes
        return np.asarray(views / np.linalg.norm(views, axis=2, keepdims=True).clip(min=1e-4))

    def check_array(self, shape: tuple[int, ...], dtype: np.dtype[Any], name: str) -> None:
        check_numbers(shape, dtype, name)
        # Sides are longer than any channel axis, which tells the layouts apart.
        is_side = [length > _MOST_CHANNELS for length in shape[1:]]
        if is_side not in ([True, True], [True, True, False], [False, True, True]):
            raise OneShotError(
                name,
                f"x has shape {shape}, which is not a stack of pictures",
                "Give N×H×W, N×H×W×C or N×C×H×W, with at most 4 channels and sides of 5 or more",
            )
        pixels = math.prod(length for length in shape[1:] if length > _MOST_CHANNELS)
        within(pixels, MOST_PIXELS, "pixels in a picture", name, "Make the pictures smaller")

    def prepare_array(self, x: NDArray[Any], name: str) -> Prepared:
        need_torch(name)
        from oneshotfl.data.pictures.preparation import prepare

        if x.ndim == 3:
            x = x[..., None]
        elif x.shape[-1] > _MOST_CHANNELS:
            x = x.transpose(0, 2, 3, 1)
        return prepare(x, self.task.images, name)

    def open_folder(self, source: DataSource, folder: Path, *, labelled: bool) -> Dataset:
        need_torch(folder)
        from oneshotfl.data.pictures import files

        return files.from_folder(source, folder, self.task, labelled=labelled)

    def open_file(self, source: DataSource, path: Path, *, labelled: bool) -> Dataset:
        is_list = is_table(path.name) and lists.names_pictures(source, path)
        if not (is_list or (is_picture_file(path) and not labelled)):
            return super().open_file(source, path, labelled=labelled)
        need_torch(path)
        from oneshotfl.data.pictures import files

        if is_list:
            listed = lists.list_at(source, path, labelled=labelled)
            return files.from_list(source, listed, self.task)
        return files.from_picture(source, path, self.task)
