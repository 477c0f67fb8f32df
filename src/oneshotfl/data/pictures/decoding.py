"""Telling picture files by name, and decoding one. The decoders are imported only when used."""

import re
from pathlib import Path, PurePath
from typing import Any

from numpy.typing import NDArray

from oneshotfl.common.errors import OneShotError
from oneshotfl.common.extras import need_torch
from oneshotfl.formats.images import Images

_NIFTI, _DICOM = (".nii", ".nii.gz"), (".dcm", ".dicom")
_SUFFIXES = {
    *_NIFTI,
    *_DICOM,
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".jp2", ".j2k", ".j2c", ".jpc", ".jpf", ".jpx"),
    *(".png", ".apng", ".tif", ".tiff", ".bmp", ".gif", ".webp", ".avif", ".avifs"),
    *(".pbm", ".pgm", ".ppm", ".pnm", ".pfm", ".heic", ".heif", ".hif"),
}
_FIRST_DICOM_TAG = re.compile(rb"[\x02\x08]\0[\0-\x20]\0([A-Z]{2}|..\0\0)", re.DOTALL)
"""An early element of group 2 or 8, and then its type or a short length."""
_MIDDLE_SLICE = (
    "each volume is read by its middle slice alone. The task can state that, or choose more: see "
    "init --slices."
)


def stem_of(name: str) -> str:
    """Without its suffix, if that is a picture's."""
    suffix = ".nii.gz" if name.lower().endswith(".nii.gz") else PurePath(name).suffix.lower()
    return name[: -len(suffix)] if suffix in _SUFFIXES else name


def is_picture(name: str) -> bool:
    return stem_of(name) != name


def is_picture_file(path: Path) -> bool:
    return is_picture(path.name) or is_dicom(path)


def is_dicom(path: Path) -> bool:
    """Scanners give files no suffix, or one of digits, and old ones write no preamble."""
    if path.name.lower().endswith(_DICOM):
        return True
    try:
        if not path.is_file():
            return False
        with path.open("rb") as stream:
            start = stream.read(132)
    except OSError:
        return False
    is_bare = path.suffix.lower() == ".ima" or not path.suffix[1:2].isalpha()
    return start[128:] == b"DICM" or (is_bare and bool(_FIRST_DICOM_TAG.match(start)))


def decode(path: Path, settings: Images, notes: set[str] | None = None) -> NDArray[Any]:
    """H × W × C pixels, upright. Under a `pixel_range`, they are the numbers that are stored.

    Under `rgb-v2`, a JPEG comes no larger than the settings need. What a user should know of how
    the file was read is added to `notes`.
    """
    need_torch(path)
    from oneshotfl.data.pictures import dicom, rasters, volumes

    try:
        if path.name.lower().endswith(_NIFTI):
            scan = volumes.read_nifti(path, settings)
        elif is_dicom(path):
            scan = dicom.read(path, settings)
        else:
            return rasters.decode(path, settings)
        if scan.is_volume and settings.slices is None and notes is not None:
            notes.add(_MIDDLE_SLICE)
        return volumes.picture_of(scan, settings, path)
    except OneShotError:
        raise
    except Exception as error:  # decoders raise many kinds of error on damaged files
        raise OneShotError(
            path,
            f"cannot be read as one picture ({' '.join(str(error).split()):.300})",
            "Save it in another form, or move it out of the folder",
        ) from None
