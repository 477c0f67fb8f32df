"""Which encoder a site uses: a pretrained one for photographs, and never one against its task."""

import statistics
import warnings
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from oneshotfl.common.errors import OneShotError, warn
from oneshotfl.common.extras import MissingExtraError, needed
from oneshotfl.data import Items, Joined, npz, parts_of
from oneshotfl.data.folders import walk
from oneshotfl.data.modalities import modality_of
from oneshotfl.data.pictures.decoding import decode, is_picture_file
from oneshotfl.data.pictures.lists import list_at
from oneshotfl.data.source import DataSource, sourced
from oneshotfl.data.tables.files import is_table
from oneshotfl.encoders import find_weights, weights
from oneshotfl.encoders.weights import DINOV2, DINOV2_FINGERPRINT, by_fingerprint
from oneshotfl.formats.images import Images
from oneshotfl.formats.task import Task, read_task
from oneshotfl.methods.interface import Family
from oneshotfl.storage.output import PathLike

_LARGEST_SMALL_SIDE = 64
RESOLUTION, _SHORTER_SIDE = 154, 176
"""The model's own crop, at 11 patches a side for its 16. With 12, it is not twice as fast."""
_SAMPLE = 9

Shape = tuple[int, ...]


def wants_photo_encoder(task: Task, family: Family, data: DataSource | None) -> bool:
    """Whether the task leaves its encoder open, and the typical picture is large once cropped."""
    is_open = task.encoder is None and task.fingerprint is None and not task.images.tiles
    if data is None or not (is_open and not family.trains_networks and task.form == "pictures"):
        return False
    left, top, right, bottom = task.images.crop or (0, 0, 1, 1)
    sides = []
    # The reader that comes next reports whatever is wrong with the data.
    with suppress(OneShotError), warnings.catch_warnings(action="ignore"):
        for height, width in islice(_sizes(data, task), _SAMPLE):
            sides.append(min(height * (bottom - top), width * (right - left)))
    return bool(sides) and statistics.median(sides) > _LARGEST_SMALL_SIDE


def with_photo_encoder(task: Task) -> Task:
    """A task's own crop or resolution takes the place of the centre crop, as does a grid."""
    _fetch(task)
    images = task.images
    is_framed = images.resolution or images.crop or isinstance(images.slices, int)
    usual = {"resolution": RESOLUTION, "shorter_side": None if is_framed else _SHORTER_SIDE}
    settings = usual | images.plain() | {"preparation": "rgb-v2"}
    return task.model_copy(
        update={
            "encoder": DINOV2,
            "fingerprint": DINOV2_FINGERPRINT,
            "images": Images.checked(settings, "[images]", "State the resolution too"),
        }
    )


def _fetch(task: Task) -> None:
    try:
        needed("transformers", "pretrained", "--encoder")  # or the download would be in vain
        by_fingerprint(DINOV2, DINOV2_FINGERPRINT, "--encoder")
    except OneShotError as error:
        way = "Connect once, or copy the model to a folder and run: oneshotfl encoder FOLDER"
        if isinstance(error, MissingExtraError):
            way = error.remedy
        raise OneShotError(
            DINOV2,
            f"is the default for pictures over {_LARGEST_SMALL_SIDE} pixels, and is missing",
            f"{way}. Or, at every site, choose the built-in encoder, which is less accurate on "
            f"photographs: --encoder {modality_of(task).default_encoder}",
            [f"It {error.cause}."],
        ) from None


def _sizes(source: DataSource, task: Task) -> Iterator[Shape]:
    """The height and width of each picture. One size stands for a whole array."""
    if isinstance(source.content, Joined):
        yield from _sizes(sourced(source.content.parts[0]), task)
    elif (path := source.path) is None:
        x = parts_of(source.content, labelled=False).x
        if isinstance(x, Items):
            for row in (np.asarray(x.row(index)) for index in range(len(x))):
                yield _size_in((1, *row.shape), row.dtype, task)
        elif isinstance(x, np.ndarray):
            yield _size_in(x.shape, x.dtype, task)
    elif npz.holds_arrays(path):
        yield _size_in(*npz.layout_of_x(path), task)
    else:
        for file in _files(source, path):
            with suppress(OneShotError):  # --skip-unreadable may leave it out
                yield decode(file, task.images).shape[:2]


def _files(source: DataSource, path: Path) -> Iterator[Path]:
    if path.is_dir():
        return filter(is_picture_file, (path / name for name in walk(path)))
    if is_table(path.name):
        return (path.parent / name for name in list_at(source, path, labelled=False).files)
    return iter([path])


def _size_in(shape: Shape, dtype: np.dtype[Any], task: Task) -> Shape:
    """Of an array's pictures. Channels may come first or last, and are fewer than either side."""
    modality_of(task).check_array(shape, dtype, "x")  # one that is refused needs no download
    return shape[2:] if len(shape) == 4 and shape[1] < shape[3] else shape[1:3]


def check_encoder_option(
    path: PathLike, option: str, settled: Task, family: Family, data: DataSource | None
) -> None:
    """`settled` is the task at `path` with the option laid over it, and completed."""
    agreed = read_task(path)
    if agreed.fingerprint is not None:
        is_known = option in (agreed.encoder, weights.LOCAL)
        # A fingerprint finds this machine's copy under any name, so the name is looked up alone.
        if (weights.is_on_disk(Path(option)) or not is_known) and (
            weights.from_disk(find_weights(option).path, agreed.fingerprint).fingerprint
            != agreed.fingerprint
        ):
            raise OneShotError(
                path,
                f"pins the encoder {agreed.encoder or weights.LOCAL} (weights "
                f"{agreed.fingerprint:.12}), but --encoder says {option}, which has other weights",
                "Drop --encoder, or change the task file at every site",
            )
    elif agreed.encoder is None:
        # Not refused: all sites may have agreed to give the same option.
        bare = agreed.model_copy(update={"method": settled.method, **settled.form_settings()})
        with suppress(OneShotError):  # a task that cannot do without the option
            usual = family.complete(bare).encoder
            if wants_photo_encoder(bare, family, data):
                usual = f"{weights.DINOV2} at {agreed.images.resolution or RESOLUTION} pixels"
            if usual != settled.encoder:
                warn(
                    f"{path}: names no encoder, so sites that follow it use {usual or 'none'}. "
                    f"This file combines only with those also trained with --encoder {option}. "
                    "Name the encoder in the task."
                )
