"""A task's settings for pictures: how they become numbers."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    StrictBool,
    StrictInt,
    field_validator,
    model_serializer,
    model_validator,
)

from oneshotfl.common.limits import MOST_RESOLUTION
from oneshotfl.common.validation import Record, Share

SIDE = 32
"""What the built-in encoders and networks take."""
SHAPE = (3, SIDE, SIDE)
LEAST_CROP = 0.01
_MOST_SLICES = 64
_SIDES = {"rgb32-v1": SIDE, "rgb224-v1": 224, "rgb-v2": SIDE}
_ALWAYS_WRITTEN = ("preparation", "mirror", "pixel_range")
_Side = Annotated[int, Field(strict=True, ge=SIDE, le=MOST_RESOLUTION)]


class Images(Record):
    preparation: Literal["rgb32-v1", "rgb224-v1", "rgb-v2"] = "rgb32-v1"
    """Only `rgb-v2` has the settings that follow `pixel_range`."""
    mirror: StrictBool = False
    pixel_range: tuple[float, float] | None = None
    crop: tuple[Share, Share, Share, Share] | None = None
    """The left, top, right and bottom of what is kept, as shares of the width and height."""
    resolution: _Side | None = None
    """The side of the prepared picture, with all its tiles."""
    shorter_side: _Side | None = None
    """If set, the shape is kept: this side is resized to it, and the centre is cut out."""
    filter: Literal["bilinear", "bicubic"] | None = None
    tiles: Annotated[int, Field(strict=True, ge=1, le=MOST_RESOLUTION // SIDE)] | None = None
    """Along each side. Each tile is encoded alone."""
    pooling: Literal["rms", "max", "mean"] | None = None
    stages: Annotated[int, Field(strict=True, ge=1, le=8)] | None = None
    """How many of a pretrained encoder's stages before its last add their features."""
    slices: Literal["middle", "max", "mean"] | StrictInt | None = None
    """Of a volume. A number of them are evenly spaced, and laid in a square."""
    plane: Literal["axial", "coronal", "sagittal"] | None = None

    @field_validator("slices", mode="before")
    @classmethod
    def _fill_a_square(cls, choice: Any) -> Any:
        squares = [across**2 for across in range(2, math.isqrt(_MOST_SLICES) + 1)]
        if choice not in (None, "middle", "max", "mean", *squares):
            raise ValueError(f"give middle, max, mean, or a square number from 4 to {_MOST_SLICES}")
        return choice

    @field_validator("pixel_range")
    @classmethod
    def _rises(cls, bounds: tuple[float, float] | None) -> tuple[float, float] | None:
        if bounds is not None and bounds[0] >= bounds[1]:
            raise ValueError("give the value of black, then the larger value of white")
        return bounds

    @field_validator("crop")
    @classmethod
    def _keeps_something(cls, box: tuple[float, ...] | None) -> tuple[float, ...] | None:
        if box is not None and min(box[2] - box[0], box[3] - box[1]) < LEAST_CROP:
            raise ValueError(
                f"give left, top, right and bottom, which keep at least {LEAST_CROP} of each side"
            )
        return box

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if not self.is_rgb_v2 and (later := self.plain().keys() - _ALWAYS_WRITTEN):
            raise ValueError(f"'{min(later)}' needs preparation = \"rgb-v2\"")
        if self.resolution and self.resolution % (self.tiles or 1):
            raise ValueError(f"a resolution of {self.resolution} is no multiple of the tiles")
        if self.shorter_side and self.shorter_side < self.side:
            raise ValueError("'shorter_side' cannot be less than the resolution")
        if self.shorter_side and (self.crop or self.tiles):
            raise ValueError("'shorter_side' cuts off the edges; delete it to use a crop or tiles")
        if isinstance(self.slices, int) and self.crop:
            raise ValueError("'crop' would cut the square of slices, and not each slice")
        return self

    @model_serializer(mode="wrap")
    def _without_unset(self, written: Any) -> dict[str, Any]:
        """Digests and masks are derived from this, so an earlier task must gain no entry."""
        fields = written(self).items()
        return {name: one for name, one in fields if one is not None or name in _ALWAYS_WRITTEN}

    @property
    def is_rgb_v2(self) -> bool:
        """Whether the preparation is the current one, and not one that stored tasks keep."""
        return self.preparation == "rgb-v2"

    @property
    def side(self) -> int:
        return self.resolution or _SIDES[self.preparation]

    def rows_at_once(self, size: int) -> int:
        """How many prepared pictures take the memory of `size` small ones."""
        return max(min(size, 16), size * SIDE**2 // self.side**2)

    def in_tiles_of(self, side: int) -> Self:
        """For an encoder that takes this side. Equal meanings get equal settings."""
        tiles = self.tiles or (self.resolution or side) // side
        return self.model_copy(
            update={
                "resolution": side * tiles if side * tiles > SIDE else None,
                "tiles": tiles if tiles > 1 else None,
                "pooling": (self.pooling or "rms") if tiles > 1 else None,
            }
        )

    def small(self) -> Self:
        """The same part of the same picture, at the size that networks take."""
        if not self.is_rgb_v2:
            return self.model_copy(update={"preparation": "rgb32-v1"})
        large = ("resolution", "shorter_side", "filter", "tiles", "pooling", "stages")
        return self.model_copy(update=dict.fromkeys(large))
