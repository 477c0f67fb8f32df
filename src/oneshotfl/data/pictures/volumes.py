"""A DICOM or NIfTI scan becomes one picture, which looks the same however it was stored."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import scipy
import torch
from numpy.typing import NDArray

from oneshotfl.common.errors import OneShotError
from oneshotfl.common.extras import needed
from oneshotfl.common.limits import MOST_PIXELS, MOST_RESOLUTION, MOST_VOXELS, within
from oneshotfl.formats.images import Images

_LEFT, _BACK, _UP = np.eye(3)
_VIEWS = {
    "axial": np.array([_UP, _BACK, _LEFT]),
    "coronal": np.array([_BACK, -_UP, _LEFT]),
    "sagittal": np.array([_LEFT, -_UP, _BACK]),
}
"""Where the slices, rows and columns lead, as radiologists see them."""
_NEARLY_AIR, _LEAST_AIR = -900, 0.01
_RAS_TO_LPS = np.array([-1, -1, 1])


@dataclass(frozen=True)
class Scale:
    """Which of a scan's values are black and white."""

    bounds: tuple[float, float] | None = None
    """Without them, the scan's own values give them."""
    is_window: bool = False
    """Whether values beyond the bounds are clipped, and not refused."""
    tail: float = 0.005
    """The share of the scan's own values, at each end, that may be stray."""
    is_inverted: bool = False

    def applied(self, values: NDArray[Any], keeps_unit: bool, path: Path) -> NDArray[Any]:
        """From 0 to 1, or within the bounds. NaN marks padding, which becomes black."""
        if np.isinf(values).any():
            raise ValueError("it has infinite values")
        is_padding = np.isnan(values)
        if self.bounds is None:
            return _by_own_values(-values if self.is_inverted else values, is_padding, self.tail)
        black, white = self.bounds
        values = values.clip(black, white) if self.is_window else values
        values = np.where(is_padding, black, values)
        if values.min() < black or values.max() > white:
            raise OneShotError(
                path,
                f"has values from {values.min():g} to {values.max():g}, "
                f"outside the expected {black:g} to {white:g}",
                "Set images.pixel_range = [black, white] in the task that sites share",
            )
        if self.is_inverted:
            values = np.where(is_padding, black, black + white - values)
        return values if keeps_unit else (values - black) / (white - black)


def _by_own_values(values: NDArray[Any], is_padding: NDArray[Any], tail: float) -> NDArray[Any]:
    measured = values[~is_padding]
    if not measured.size or (lowest := measured.min()) == measured.max():
        return np.zeros_like(values)
    values = np.where(is_padding, lowest, values)
    # White leaves out the empty background, whose share depends on the field of view.
    black, white = np.quantile(values, tail), np.quantile(values[values > lowest], 1 - tail)
    if black >= white:
        black, white = lowest, measured.max()
    return np.asarray(((values - black) / (white - black)).clip(0, 1))


@dataclass(frozen=True)
class Scan:
    shape: tuple[int, ...]
    """Frames, rows and columns."""
    frames: Callable[[Sequence[int]], NDArray[Any]]
    """Decodes these alone, as N × H × W × C."""
    scale: Scale | None
    """None where the values' type gives it."""
    steps: NDArray[Any] | None = None
    """For each axis, one step in millimetres to the patient's left, back and head."""

    @property
    def is_volume(self) -> bool:
        return self.shape[0] > 1 and min(self.shape) > 1


def check_size(shape: tuple[int, ...], path: Path) -> None:
    within(math.prod(sorted(shape)[1:]), MOST_PIXELS, "pixels", path, "Cut it into tiles")
    within(math.prod(shape), MOST_VOXELS, "voxels", path, "Save a part of it")


def picture_of(scan: Scan, settings: Images, path: Path) -> NDArray[Any]:
    axes, signs = _view(scan, settings.plane, path)
    slices = _chosen(scan, axes, signs, settings.slices)
    dtype = slices.dtype
    if len(slices) > 1 and settings.slices in ("max", "mean"):
        slices = _projected(slices, settings.slices, bool(scan.scale and scan.scale.is_inverted))
    if scan.scale:
        slices = scan.scale.applied(slices, settings.pixel_range is not None, path)
    if len(slices) > 1:
        slices = _grid(slices)
    elif scan.steps is not None and settings.shorter_side:  # the shape is kept, so it must be true
        extents = np.linalg.norm(scan.steps[axes[1:]], axis=1) * slices.shape[1:3]
        slices = _resized(slices, extents * max(slices.shape[1:3]) / extents.max())
    return np.asarray(slices[0], dtype)


def _view(scan: Scan, plane: str | None, path: Path) -> tuple[list[int], list[int]]:
    """The stored axes that are nearest to the view's, and whether each runs its way."""
    if scan.steps is None:
        if scan.is_volume and plane not in (None, "axial"):
            raise OneShotError(
                path,
                f"does not say how its frames lie in the patient, so it has no {plane} slice",
                "Export it with its orientation, or take images.plane out of the task",
            )
        return [0, 1, 2], [1, 1, 1]
    directions = scan.steps / np.linalg.norm(scan.steps, axis=1, keepdims=True)
    nearest = scipy.optimize.linear_sum_assignment(abs(directions.T), maximize=True)[1]
    if 1 in scan.shape:  # one slice is seen in its own plane
        plane = ("sagittal", "coronal", "axial")[nearest.tolist().index(scan.shape.index(1))]
    view = _VIEWS[plane or "axial"]
    axes = nearest[abs(view).argmax(1)]
    return axes.tolist(), np.where((view * directions[axes]).sum(1) < 0, -1, 1).tolist()


def _chosen(
    scan: Scan, axes: list[int], signs: list[int], choice: str | int | None
) -> NDArray[Any]:
    places = list(range(scan.shape[axes[0]]))[:: signs[0]]
    if choice not in ("max", "mean"):
        count = choice if isinstance(choice, int) and scan.is_volume else 1
        places = [places[(2 * part + 1) * len(places) // (2 * count)] for part in range(count)]
    if axes[0] == 0:
        values = scan.frames(places)
    else:
        values = scan.frames(range(scan.shape[0])).take(places, axes[0])
    return values.transpose(*axes, 3)[:, :: signs[1], :: signs[2]]


def _projected(slices: NDArray[Any], how: str | int | None, is_inverted: bool) -> NDArray[Any]:
    """Padding is left out."""
    if how == "max":
        return np.asarray((np.fmin if is_inverted else np.fmax).reduce(slices, keepdims=True))
    is_measured = ~np.isnan(slices)
    with np.errstate(invalid="ignore"):
        return np.asarray(slices.sum(0, np.float64, where=is_measured) / is_measured.sum(0))[None]


def _grid(slices: NDArray[Any]) -> NDArray[Any]:
    """Row by row. Cells are square, so that the picture's tiles fall on them."""
    across, side = math.isqrt(len(slices)), min(max(slices.shape[1:3]), MOST_RESOLUTION)
    cells = _resized(slices, np.array([side, side])).reshape(across, across, side, side, -1)
    return cells.swapaxes(1, 2).reshape(1, across * side, across * side, -1)


def _resized(slices: NDArray[Any], size: NDArray[Any]) -> NDArray[Any]:
    values = torch.from_numpy(slices.astype(np.float32)).permute(0, 3, 1, 2)
    sides = [max(1, round(side)) for side in size]
    values = torch.nn.functional.interpolate(values, sides, mode="bilinear", antialias=True)
    return np.asarray(values.permute(0, 2, 3, 1).numpy())


def read_nifti(path: Path, settings: Images) -> Scan:
    file = needed("nibabel", "nifti", path).load(path, mmap=False)
    if (count := math.prod(file.shape[3:])) > 1:
        raise OneShotError(
            path,
            f"holds {count:,} volumes, such as times or contrasts",
            "Save the one that matters, or each in a file of its own",
        )
    if file.get_data_dtype().kind not in "uif" or not hasattr(file, "affine"):
        raise ValueError("it holds colours, complex numbers or a surface")
    shape = (*file.shape, 1, 1)[:3]
    check_size(shape, path)
    values = file.get_fdata(dtype=np.float32).reshape(shape).T[..., None]
    if settings.pixel_range is None and (values < _NEARLY_AIR).mean() > _LEAST_AIR:
        raise OneShotError(
            path,
            "seems to be CT, whose values need one scale for all scans, but NIfTI does not say",
            "Give a window in the task that sites share, such as init --pixel-range -1000 1000",
        )
    is_placed = file.header["sform_code"] or file.header["qform_code"]
    steps = file.affine[:3, 2::-1].T * _RAS_TO_LPS if is_placed else None
    scale = Scale(settings.pixel_range, is_window=True)
    return Scan(shape[::-1], lambda places: values[list(places)], scale, steps)
