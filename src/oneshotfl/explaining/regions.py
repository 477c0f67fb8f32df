"""Regions of a picture, explained by covering them (Zeiler and Fergus, 2014)."""

import numpy as np

from oneshotfl.common.arrays import Floats, Prepared
from oneshotfl.data import Dataset
from oneshotfl.explaining.interface import Explainer, Part
from oneshotfl.scoring.model import Model

_CELLS = 8


class RegionExplainer(Explainer):
    """A patch covers 2 × 2 cells, and a cell's effect is the mean of the patches over it."""

    method = (
        "A region's effect is what is lost when a patch of the picture's median colour covers it."
    )
    grid = (_CELLS, _CELLS)

    def __init__(self, model: Model, data: Dataset) -> None:
        super().__init__(model, data)
        spans = np.eye(_CELLS - 1, _CELLS) + np.eye(_CELLS - 1, _CELLS, 1)
        patches = np.kron(spans, spans)
        self.shares = (patches / patches.sum(0)).T
        cells = np.vstack([np.zeros(_CELLS**2), patches]).reshape(-1, 1, *self.grid)
        cell_of = np.arange(data.shape[1]) * _CELLS // data.shape[1]
        self.covered = cells[:, :, cell_of][..., cell_of] > 0
        self.parts = [
            Part("region", f"row {down + 1}, column {across + 1}")
            for down, across in np.ndindex(self.grid)
        ]

    def effects(self, row: int, prepared: Prepared) -> tuple[list[Part], Floats]:
        colour = np.quantile(prepared, 0.5, (1, 2), keepdims=True, method="lower")
        found = self.log_odds(
            len(self.covered), lambda at: np.where(self.covered[at], colour, prepared)
        )
        return self.parts, self.shares @ (found[0] - found[1:])
