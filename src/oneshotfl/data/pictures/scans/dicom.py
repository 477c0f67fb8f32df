"""Reading one DICOM file. Only its pixels, the tags that scale and place them, and its patient."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oneshotfl.common.extras import needed
from oneshotfl.data.pictures.scans import codecs, frames
from oneshotfl.data.pictures.scans.scales import Scale
from oneshotfl.data.pictures.scans.volumes import Scan, check_size
from oneshotfl.formats.images import Images

SUFFIXES = (".dcm", ".dicom")
_AIR, _BONE = -1000.0, 1000.0
_FIRST_HOUNSFIELD = (-4096.0, 4095.0)
"""Wide enough for the values with which scanners pad, so that nothing has to be clipped."""
_AS_SHOWN = ("US", "IVUS", "ES", "XC", "OP", "GM", "SM", "DMS")
"""In 8 bits these are what a screen shows, and the same picture is often stored as RGB."""
_COUNTS = ("PT", "NM")
"""Their few highest values are the finding."""


def has_preamble(path: Path) -> bool:
    try:
        if not path.is_file():
            return False
        with path.open("rb") as stream:
            return stream.read(132)[128:] == b"DICM"
    except OSError:
        return False


def patient_of(path: Path) -> str:
    """From the header alone, or a blank. What cannot be read is left for `read` to report."""
    if path.name.lower().endswith(SUFFIXES) or has_preamble(path):
        pydicom = needed("pydicom", "dicom", path)
        with suppress(Exception), warnings.catch_warnings(action="ignore"):
            tags = ["PatientID"]
            file = pydicom.dcmread(path, force=True, stop_before_pixels=True, specific_tags=tags)
            return str(file.get("PatientID") or "")
    return ""


def read(path: Path, settings: Images) -> Scan:
    file = needed("pydicom", "dicom", path).dcmread(path, force=True)
    if not any(name in file for name in ("PixelData", "FloatPixelData", "DoubleFloatPixelData")):
        raise ValueError("it holds no pixels")
    if file.get("Modality") == "SEG":
        raise ValueError("it is a segmentation of another scan")
    shape = max(int(file.get("NumberOfFrames") or 1), 1), file.Rows, file.Columns
    check_size(shape, path)
    codecs.install(file.file_meta.get("TransferSyntaxUID"), path)
    order, steps = frames.placed(file, shape[0], path)
    return Scan(shape, partial(_frames, file, settings, order), _scale(file, settings), steps)


def _is_ct(file: Any, settings: Images) -> bool:
    """In Hounsfield units, which a picture of a CT's screen is not."""
    if file.get("Modality") != "CT" or file.SamplesPerPixel > 1:
        return False
    has_unit = file.get("BitsStored", 32) > 8 or _rescaling(file, 0).get("RescaleIntercept")
    return bool(has_unit) or not settings.is_second


def _scale(file: Any, settings: Images) -> Scale | None:
    """A file's own window is not used: it is one operator's taste."""
    if file.PhotometricInterpretation == "PALETTE COLOR":
        return None
    scale = partial(Scale, is_inverted=file.PhotometricInterpretation == "MONOCHROME1")
    is_ct, modality = _is_ct(file, settings), file.get("Modality")
    if is_ct and settings.is_second:
        return scale(settings.pixel_range or (_AIR, _BONE), is_window=True)
    if settings.pixel_range:
        return scale(settings.pixel_range)
    if file.SamplesPerPixel > 1 or (modality in _AS_SHOWN and file.get("BitsStored") == 8):
        return scale(_stored_range(file))
    if not settings.is_second:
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
    """Of one frame, in the unit of its scale."""
    from pydicom.pixels.processing import apply_color_lut, apply_modality_lut

    if (scale := _scale(file, settings)) is None:
        return np.asarray(apply_color_lut(stored, file))
    is_ct = _is_ct(file, settings)
    is_rescaled = is_ct or settings.pixel_range or scale.bounds is None
    values = apply_modality_lut(stored, _rescaling(file, index)) if is_rescaled else stored
    values = np.where(_padding(file, stored), np.nan, values.astype(np.float64))
    # Many scanners pad with a value far below air's, and do not declare it.
    return np.atleast_3d(np.fmax(values, _AIR) if is_ct and settings.is_second else values)


def _rescaling(file: Any, index: int) -> Any:
    if "RescaleSlope" in file and int(file.get("NumberOfFrames") or 1) == 1:
        return file
    return frames.group(file, index, "PixelValueTransformationSequence") or file


def _padding(file: Any, stored: NDArray[Any]) -> NDArray[np.bool_]:
    """What lies outside the scanned field, and is no measurement."""
    value = file.get("PixelPaddingValue")
    if not isinstance(value, int):
        return np.zeros(stored.shape, bool)
    low, high = sorted((value, file.get("PixelPaddingRangeLimit", value)))
    return np.asarray((stored >= low) & (stored <= high))
