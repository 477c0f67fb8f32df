"""The part of a table's sums that comes from its numbers, categories and dates."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from oneshotfl.auditing.statistics import Statistics

_MOST_EXACT_FEATURES = 1024
_MOST_AXES = 640


@dataclass(frozen=True, eq=False)
class TableSums:
    gram: Tensor
    class_sums: Tensor
    counts: Tensor
    noise: float
    """The deviation on the diagonal of `gram`."""
    class_noise: float
    encode: Callable[[Tensor], Tensor]
    """Takes prepared rows without their text."""
    has_text: bool

    @property
    def rows(self) -> int:
        return max(1, round(float(self.counts.sum())))

    def spectrum(self, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """The eigenvalues that stand above the noise, less what it adds, and their vectors."""
        features = len(self.gram)
        basis = torch.randn(
            features, min(features, self.rows + 16, _MOST_AXES), generator=generator
        )
        for _ in range(2):
            basis = torch.linalg.qr(self.gram @ basis).Q
        values, vectors = torch.linalg.eigh((basis.T @ self.gram @ basis).double())
        edge = self.noise * (2 * features) ** 0.5
        is_clear = values > max(edge, 1e-6)
        values, vectors = values[is_clear].float(), vectors[:, is_clear].float()
        return (values + (values**2 - edge**2).clamp(min=0).sqrt()) / 2, basis @ vectors


def table_sums(statistics: Statistics) -> TableSums:
    table, device = statistics.task.table, statistics.device
    assert table is not None
    share = 0.5**0.5 if table.texts else 1
    features = statistics.encoder.encode(torch.zeros(1, table.structured_width).to(device)).shape[1]
    noise = statistics.noise.get("gram", 0)
    # Without noise, some of the features determine the rows as well as all, and far sooner.
    kept = slice(0, features, 1 if noise else max(1, features // _MOST_EXACT_FEATURES))
    return TableSums(
        gram=statistics.gram[kept, kept].contiguous(),
        class_sums=statistics.class_sums[:, kept],
        counts=statistics.counts.clamp(min=1e-3),
        noise=noise,
        class_noise=statistics.noise.get("class_sums", 0),
        encode=lambda rows: share * statistics.encoder.encode(rows.to(device))[:, kept].cpu(),
        has_text=bool(table.texts),
    )
