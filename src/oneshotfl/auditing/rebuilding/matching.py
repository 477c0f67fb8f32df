"""Losses that fall as candidates' features explain a file's sums."""

import torch
from torch import Tensor

from oneshotfl.auditing.statistics import Statistics, noise_edge

_ROUNDING = 1e-7
"""Of the largest eigenvalue: what float32 leaves in the directions that no row has."""
_WHOLE_UP_TO = 1500


class Spectrum:
    """The eigenvectors of Σ φφᵀ that stand above its noise and rounding, on the search's device."""

    def __init__(self, statistics: Statistics, most: int | None = None) -> None:
        gram = statistics.gram.to(statistics.device)
        self.rows = max(1, round(float(statistics.counts.sum())))
        values, vectors = _leading(gram, min(self.rows, most or self.rows))
        self.floor = max(noise_edge(statistics), _ROUNDING * float(values[0]), 1e-12)
        kept = max(1, int((values > self.floor).sum()))
        self.values, self.vectors = values[:kept].clamp(min=self.floor), vectors[:, :kept]

    def outside(self, features: Tensor) -> Tensor:
        """For each row, log(1 − |Uᵀφ|²): very low for a used row, while rows are fewer than d."""
        rest = features - features @ self.vectors @ self.vectors.T
        return (rest.square().sum(1) + 1e-9).log()


class MomentMatching:
    """|G − Σ wφφᵀ|² + |S − Σ wφ|² over all candidates at once, up to a constant.

    That is the likelihood under the file's noise. But a few directions that all rows share make up
    most of it, so each direction is first shrunk by √(τ / (λ + τ)), for its eigenvalue λ. A large
    `softness` τ leaves the plain likelihood; a small one tends to the test of `Spectrum.outside`.
    """

    def __init__(self, statistics: Statistics, spectrum: Spectrum, softness: float) -> None:
        self._vectors = spectrum.vectors
        self._taken = 1 - (softness / (spectrum.values + softness)).sqrt()
        self._gram = self._shrunk(self._shrunk(statistics.gram.to(statistics.device)).T)
        self._class_sums = self._shrunk(statistics.class_sums.to(statistics.device))
        noise = statistics.noise
        trust = noise["gram"] / noise["class_sums"] if noise.get("class_sums") else 1
        self._sums_weight = trust**2 * softness / (1 + softness)

    def __call__(self, features: Tensor, memberships: Tensor, *, is_whole: bool = True) -> Tensor:
        """`memberships` is M × K: how many rows of each class each candidate stands for.

        `features` is M × d, or R × M × d for R searches side by side. Candidates that stand for
        only some of the rows are not `is_whole`, and the class sums are then left out.
        """
        shrunk, weights = self._shrunk(features), memberships.sum(1)
        # G is symmetric, so the gradient of φᵀGφ needs no second product with it.
        pulled = shrunk.detach() @ self._gram
        fit = (pulled * (2 * shrunk - shrunk.detach())).sum(-1)
        gram = (((shrunk @ shrunk.mT).square() @ weights - 2 * fit) * weights).sum()
        if not is_whole:
            return gram
        return gram + self._sums_weight * (memberships.T @ shrunk - self._class_sums).square().sum()

    def _shrunk(self, rows: Tensor) -> Tensor:
        return rows - (rows @ self._vectors * self._taken) @ self._vectors.T


def _leading(gram: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The largest eigenvalues, falling, and their vectors. A few come by subspace iteration."""
    basis = None
    if len(gram) > max(_WHOLE_UP_TO, 4 * count):
        start = torch.randn(len(gram), count + 32, generator=torch.Generator().manual_seed(0))
        basis = start.to(gram.device)
        for _ in range(8):
            basis = torch.linalg.qr(gram @ basis).Q
        gram = basis.T @ (gram @ basis)
    values, vectors = torch.linalg.eigh(gram.double())
    values, vectors = values.flip(0)[:count].float(), vectors.flip(1)[:, :count].float()
    return values, vectors if basis is None else basis @ vectors
