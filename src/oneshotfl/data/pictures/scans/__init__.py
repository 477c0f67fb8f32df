"""DICOM and NIfTI files. Each becomes one picture, whose values do not depend on its storage."""

from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from oneshotfl.data.pictures.scans import dicom, nifti, volumes
from oneshotfl.formats.images import Images

SUFFIXES = dicom.SUFFIXES + nifti.SUFFIXES
MIDDLE_SLICE = (
    "each volume is read by its middle slice alone. The task can state that, or choose more: see "
    "init --slices."
)


def is_scan(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIXES) or dicom.has_preamble(path)


def decode(path: Path, settings: Images, notes: set[str]) -> NDArray[Any]:
    """H × W × C values within `pixel_range` or, without one, from 0 to 1."""
    reader = nifti if path.name.lower().endswith(nifti.SUFFIXES) else dicom
    scan = reader.read(path, settings)
    if scan.is_volume and settings.slices is None:
        notes.add(MIDDLE_SLICE)
    return volumes.picture_of(scan, settings, path)
