"""Which of a scan's values are black and white."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oneshotfl.common.errors import OneShotError


@dataclass(frozen=True)
class Scale:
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
        values = np.where(
            is_padding, black, values.clip(black, white) if self.is_window else values
        )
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
