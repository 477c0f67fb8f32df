"""Reading one DICOM file. Only its pixels, the tags that scale and place them, and its patient."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oneshotfl.common.errors import OneShotError
from oneshotfl.common.extras import needed
from oneshotfl.data.pictures import dicom_codecs
from oneshotfl.data.pictures.volumes import Scale, Scan, check_size
from oneshotfl.formats.images import Images

_AIR, _BONE = -1000.0, 1000.0
_FIRST_HOUNSFIELD = (-4096.0, 4095.0)
"""Wide enough for the values with which scanners pad, so that nothing has to be clipped."""
_AS_SHOWN = ("US", "IVUS", "ES", "XC", "OP", "GM", "SM", "DMS")
"""In 8 bits these are what a screen shows, and the same picture is often stored as RGB."""
_COUNTS = ("PT", "NM")
"""Their few highest values are the finding."""
_IN_SLICES = ("CT", "MR", "PT")
"""Others, such as breast tomosynthesis, make sense only in the plane in which they are stored."""
_TOLERANCE = 0.01
_POSITION = "PlanePositionSequence", "ImagePositionPatient"
_ORIENTATION = "PlaneOrientationSequence", "ImageOrientationPatient"
_SPACING = "PixelMeasuresSequence", "PixelSpacing"


def patient_of(path: Path) -> str:
    """From the header alone, or a blank. What cannot be read is left for `read` to report."""
    pydicom = needed("pydicom", "dicom", path)
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        tags = ["PatientID"]
        file = pydicom.dcmread(path, force=True, stop_before_pixels=True, specific_tags=tags)
        return str(file.get("PatientID") or "")
    return ""


def read(path: Path, settings: Images) -> Scan:
    pydicom = needed("pydicom", "dicom", path)
    file = pydicom.dcmread(path, force=True)
    if "TransferSyntaxUID" not in file.file_meta:  # with no meta header, nothing is compressed
        file.file_meta.TransferSyntaxUID = {
            (True, True): pydicom.uid.ImplicitVRLittleEndian,
            (False, True): pydicom.uid.ExplicitVRLittleEndian,
            (False, False): pydicom.uid.ExplicitVRBigEndian,
        }[file.original_encoding]
    if not any(name in file for name in ("PixelData", "FloatPixelData", "DoubleFloatPixelData")):
        raise ValueError("it holds no pixels")
    if file.get("Modality") == "SEG":
        raise ValueError("it is a segmentation of another scan")
    shape = max(int(file.get("NumberOfFrames") or 1), 1), file.Rows, file.Columns
    check_size(shape, path)
    dicom_codecs.install(file.file_meta.TransferSyntaxUID)
    if shape[0] > 1:
        order, steps = _placed(file, shape[0], path)
    else:
        order, steps = [0], _steps(file, 1) if settings.is_rgb_v2 else None
    return Scan(shape, partial(_frames, file, settings, order), _scale(file, settings), steps)


def _is_ct(file: Any, settings: Images) -> bool:
    """In Hounsfield units, which a picture of a CT's screen is not."""
    if file.get("Modality") != "CT" or file.SamplesPerPixel > 1:
        return False
    has_unit = file.get("BitsStored", 32) > 8 or _rescaling(file, 0).get("RescaleIntercept")
    return bool(has_unit) or not settings.is_rgb_v2


def _scale(file: Any, settings: Images) -> Scale | None:
    """A file's own window is not used: it is one operator's taste."""
    if file.PhotometricInterpretation == "PALETTE COLOR":
        return None
    scale = partial(Scale, is_inverted=file.PhotometricInterpretation == "MONOCHROME1")
    is_ct, modality = _is_ct(file, settings), file.get("Modality")
    if is_ct and settings.is_rgb_v2:
        return scale(settings.pixel_range or (_AIR, _BONE), is_window=True)
    if settings.pixel_range:
        return scale(settings.pixel_range)
    if file.SamplesPerPixel > 1 or (modality in _AS_SHOWN and file.get("BitsStored") == 8):
        return scale(_stored_range(file))
    if not settings.is_rgb_v2:
        return scale(_FIRST_HOUNSFIELD if is_ct else _stored_range(file))
    return scale(tail=0) if modality in _COUNTS else scale()


def _stored_range(file: Any) -> tuple[float, float]:
    if "PixelData" not in file:
        return 0.0, 1.0
    levels = 2.0**file.BitsStored
    return (-levels / 2, levels / 2 - 1) if file.PixelRepresentation else (0.0, levels - 1)


def _frames(file: Any, settings: Images, order: list[int], places: Sequence[int]) -> NDArray[Any]:
    from pydicom.pixels.utils import iter_pixels

    if len(order) == 1:
        if (stored := file.pixel_array).ndim != 2 + (file.SamplesPerPixel > 1):
            raise ValueError("it holds more frames than it states")
        return _values(file, settings, 0, stored)[None]
    indices = [order[place] for place in places]
    decoded = zip(indices, iter_pixels(file, indices=indices), strict=True)
    values = (_values(file, settings, index, stored) for index, stored in decoded)
    return np.stack([one.astype(np.float32) if one.dtype.kind == "f" else one for one in values])


def _values(file: Any, settings: Images, index: int, stored: NDArray[Any]) -> NDArray[Any]:
    """Of one frame, in the unit of its scale. Padding, outside the scanned field, is NaN."""
    from pydicom.pixels.processing import apply_color_lut, apply_modality_lut

    if (scale := _scale(file, settings)) is None:
        return np.asarray(apply_color_lut(stored, file))
    values, is_ct = stored.astype(np.float64), _is_ct(file, settings)
    if is_ct or settings.pixel_range or scale.bounds is None:
        tags = _rescaling(file, index)
        if tags.get("ModalityLUTSequence"):
            values = apply_modality_lut(stored, tags).astype(np.float64)
        else:  # an empty or absent slope is 1, and such an intercept is 0
            values *= float(tags.get("RescaleSlope") or 1)
            values += float(tags.get("RescaleIntercept") or 0)
    if isinstance(padding := file.get("PixelPaddingValue"), int):
        low, high = sorted((padding, file.get("PixelPaddingRangeLimit", padding)))
        values[(stored >= low) & (stored <= high)] = np.nan
    # Many scanners pad with a value far below air's, and do not declare it.
    return np.atleast_3d(np.fmax(values, _AIR) if is_ct and settings.is_rgb_v2 else values)


def _rescaling(file: Any, index: int) -> Any:
    if file.get("RescaleSlope") and int(file.get("NumberOfFrames") or 1) == 1:
        return file
    return _group(file, index, "PixelValueTransformationSequence") or file


def _group(file: Any, frame: int, name: str) -> Any:
    """The frame's own functional group of this name, or the one that all share, or nothing."""
    own = file.get("PerFrameFunctionalGroupsSequence")
    shared = file.get("SharedFunctionalGroupsSequence")
    holders = [own[frame] if own else {}, shared[0] if shared else {}]
    return next((found[0] for holder in holders if (found := holder.get(name))), {})


def _placed(file: Any, count: int, path: Path) -> tuple[list[int], NDArray[Any] | None]:
    """The frames in their order in space, and a `Scan`'s steps. A film keeps its stored order."""
    order = list(range(count))
    positions, turns = (
        [_group(file, frame, group).get(name) for frame in order]
        for group, name in (_POSITION, _ORIENTATION)
    )
    if not all(positions + turns) or (unit_steps := _steps(file, 1)) is None:
        return order, None
    heights = np.array(positions, float) @ unit_steps[0]
    gaps = np.diff(np.sort(heights))
    is_turned = np.ptp(np.array(turns, float), axis=0).max() > _TOLERANCE
    if is_turned or gaps.min() < _TOLERANCE <= gaps.max():
        raise OneShotError(
            path,
            "holds several volumes, such as times, echoes or planes",
            "Export the one that matters, or each to a file of its own",
        )
    if gaps.max() < _TOLERANCE:
        return order, None
    return np.argsort(heights).tolist(), _steps(file, float(np.median(gaps)))


def _steps(file: Any, gap: float) -> NDArray[Any] | None:
    """A `Scan`'s steps, from the first frame's orientation, if the file states a usable one."""
    turn, spacing = (
        _group(file, 0, group).get(name) or file.get(name)
        for group, name in (_ORIENTATION, _SPACING)
    )
    if file.get("Modality") not in _IN_SLICES or np.shape(turn) != (6,):
        return None
    across, down = np.array(turn, float).reshape(2, 3)
    rows, columns = map(float, spacing if np.shape(spacing) == (2,) and all(spacing) else (1, 1))
    steps = np.array([np.cross(across, down) * gap, down * rows, across * columns])
    return steps if np.linalg.norm(steps[0]) > 0 else None
