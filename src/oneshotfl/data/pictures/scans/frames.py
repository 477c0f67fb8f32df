"""What a multi-frame DICOM file says of each frame, and how the frames lie in the patient."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oneshotfl.common.errors import OneShotError

_IN_SLICES = ("CT", "MR", "PT")
"""Others, such as breast tomosynthesis, make sense only in the plane in which they are stored."""
_SAME = 0.01


def group(file: Any, frame: int, name: str) -> Any:
    """The frame's own functional group of this name, or the one that all share, or nothing."""
    own, shared = map(
        file.get, ("PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence")
    )
    holders = [own[frame] if own else {}, shared[0] if shared else {}]
    return next((found[0] for holder in holders if (found := holder.get(name))), {})


def placed(file: Any, count: int, path: Path) -> tuple[list[int], NDArray[Any] | None]:
    """The frames in their order in space, and a `Scan`'s steps. A film keeps its stored order."""
    order = list(range(count))
    if count == 1 or file.get("Modality") not in _IN_SLICES:
        return order, None
    positions = [group(file, n, "PlanePositionSequence").get("ImagePositionPatient") for n in order]
    turns = [
        group(file, n, "PlaneOrientationSequence").get("ImageOrientationPatient") for n in order
    ]
    if not all(positions + turns):
        return order, None
    across, down = np.array(turns[0], float).reshape(2, 3)
    normal = np.cross(across, down)
    heights = np.array(positions, float) @ normal
    gaps = np.diff(np.sort(heights))
    if np.ptp(np.array(turns, float), axis=0).max() > _SAME or gaps.min() < _SAME <= gaps.max():
        raise OneShotError(
            path,
            "holds several volumes, such as times, echoes or planes",
            "Export the one that matters, or each to a file of its own",
        )
    if gaps.max() < _SAME:
        return order, None
    rows, columns = map(
        float, group(file, 0, "PixelMeasuresSequence").get("PixelSpacing") or (1, 1)
    )
    steps = np.array([normal * np.median(gaps), down * rows, across * columns])
    return np.argsort(heights).tolist(), steps
