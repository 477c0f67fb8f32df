"""Reading one NIfTI volume."""

import math
from pathlib import Path

import numpy as np

from oneshotfl.common.errors import OneShotError
from oneshotfl.common.extras import needed
from oneshotfl.data.pictures.scans.scales import Scale
from oneshotfl.data.pictures.scans.volumes import Scan, check_size
from oneshotfl.formats.images import Images

SUFFIXES = (".nii", ".nii.gz")
_NEARLY_AIR, _LEAST_AIR = -900, 0.01
_RAS_TO_LPS = np.array([-1, -1, 1])


def read(path: Path, settings: Images) -> Scan:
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
