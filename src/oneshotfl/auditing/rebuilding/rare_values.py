"""The row behind a blank, or an unlisted value, that only one row has.

With linear features, G holds Σ xxᵀ. Its line for an indicator adds up only the rows that have that
value, so where one row has it, the line is that row, however large the site.
"""

import torch
from torch import Tensor

from oneshotfl.auditing.rebuilding.relaxed_rows import RelaxedRows
from oneshotfl.encoders.columns import ColumnEncoder, Layout


def rare_rows(gram: Tensor, encoder: ColumnEncoder, layout: Layout, space: RelaxedRows) -> Tensor:
    """The mean prepared row of each indicator's rows."""
    linear, constant = (torch.tensor(x).double() for x in (encoder.linear, encoder.constant))
    places = torch.from_numpy(layout.places("blank", "unlisted"))
    lines = gram[places, : layout.width].double()
    # The indicator's own entry tells how far its row was clipped.
    features = lines * layout.step / lines.gather(1, places[:, None]).clamp(min=1e-12)
    return space.nearest(((features - constant) @ torch.linalg.pinv(linear)).float())
