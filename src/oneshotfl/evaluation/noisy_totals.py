"""The total of private files of counts, and what their noise does to its figures."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy

from oneshotfl.common.arrays import Floats
from oneshotfl.common.names import positions
from oneshotfl.evaluation.counts import (
    JOINED,
    MOST_LOSS,
    Counts,
    NoisyCounts,
    ProbabilityCounts,
    sensitivity,
    true_classes,
)
from oneshotfl.evaluation.figures import (
    Z_95,
    Figures,
    Flags,
    OneVsRest,
    ProbabilityFigures,
    Tallies,
    as_fields,
)
from oneshotfl.evaluation.probabilities import (
    BANDS,
    MIDDLES,
    ProbabilitySums,
    calibration_line,
    overall_areas,
)
from oneshotfl.formats.container import ASK_AGAIN

_SIGNIFICANT = 3
"""Standard deviations of its noise that a count must pass, to be taken for people."""
_MOST_AREA_NOISE = 0.15
"""With a larger deviation, a class's areas under the curves are not given."""
_SENT = np.s_[..., JOINED // 2 :: JOINED]
"""Each band that was sent stands at the middle one of those that it joins."""


@dataclass(frozen=True)
class NoisyTotal:
    counts: Counts
    """The nearest whole counts that agree with each other and are not negative."""
    residuals: Floats
    """The noisy bands, less those of `counts`. Adding them back removes the bias of clipping."""
    variances: dict[str, float]
    """Of the noise on one number of each release."""
    names: int
    """How many classes have noise of their own, seen or not."""

    @classmethod
    def of(cls, files: Sequence[NoisyCounts], labels: tuple[str, ...]) -> Self:
        """`labels` are the classes of all the files' models."""
        names = true_classes(labels, [name for file in files for name in file.true_classes])
        every, classes = [_aligned(file, names, labels) for file in files], len(labels)
        shared = [name for name in every[0] if all(name in own for own in every)]
        total = {name: np.sum([own[name] for own in every], 0) for name in shared}
        variances = {
            name: sensitivity(name, classes) ** 2 * sum(f.privacy.noise[name] ** 2 for f in files)
            for name in shared
        }
        # A class's people are known twice: by their own count, and as the sum of its cells.
        precisions = 1 / variances["rows"], 1 / (classes * variances["confusion"])
        rows = np.average([total["rows"], total["confusion"].sum(1)], 0, precisions)
        variances["rows"] = 1 / sum(precisions)
        cells = total["confusion"] + (rows - total["confusion"].sum(1))[:, None] / classes
        places = np.array(positions(names, labels))
        kept = _seen(rows, places >= 0, variances["rows"])
        cells, places, unknown = cells[kept], places[kept], total["unknown"][kept]
        rows = _with_total(rows[kept], max(1, rows[kept].sum()))
        confusion = _confusion(cells, rows, places)
        own = np.bincount(places[places >= 0], rows[places >= 0], classes).astype(np.int64)
        residuals, probabilities = np.zeros(0), None
        if "bands" in total:
            bands, sides = total["bands"], np.stack([own, own.sum() - own], 1)
            if classes == 2:  # each class's bands are the other's, backwards
                bands = (bands + bands[::-1, ::-1, ::-1]) / 2
                variances["bands"] /= 2
            bands = bands + (sides - bands.sum(2))[..., None] / bands.shape[2]
            probabilities = _probabilities(total, bands, int(own.sum()))
            residuals = bands - probabilities.sums().bands[_SENT]
        fields = {
            "model": files[0].model,
            "site": None,
            "classes": labels,
            "true_classes": [names[place] for place in kept[rows > 0]],
            "confusion": confusion[rows > 0].tolist(),
            "unknown": _with_total(unknown, unknown.sum(), rows)[rows > 0].tolist(),
            "probabilities": probabilities,
        }
        counts = Counts.checked(fields, "the total of the counts", ASK_AGAIN)
        return cls(counts, residuals, variances, len(names))

    def corrected(
        self, figures: ProbabilityFigures, pooled: Tallies, positive: str | None
    ) -> ProbabilityFigures:
        """With areas and calibration from the noisy bands. `pooled` may hold exact rows too."""
        if not figures.one_vs_rest:
            return figures
        bands, by_class = pooled.astype(float), {}
        bands[_SENT] += self.residuals
        for place, (name, own) in enumerate(figures.one_vs_rest.items()):
            by_class[name] = self._areas(own, bands[place], pooled[place])
        estimates = overall_areas(by_class, positive)
        if positive is not None:
            own_bands = bands[list(by_class).index(positive)].reshape(2, -1, JOINED).sum(2)
            # Noise in an empty band at long odds would drag the line flat. Choosing rows by their
            # probability does not bias it.
            used = own_bands.sum(0) > _SIGNIFICANT * math.sqrt(2 * self.variances["bands"])
            used &= by_class[positive].roc_auc is not None
            line = MIDDLES[_SENT][used], own_bands[0, used], own_bands[1, used]
            estimates |= calibration_line(*line, self.variances["bands"])
        return replace(figures, **as_fields(estimates), one_vs_rest=by_class)

    def _areas(self, figures: OneVsRest, bands: Floats, pooled: Tallies) -> OneVsRest:
        if figures.roc_auc is None or figures.pr_auc is None:
            return figures
        below = (bands.cumsum(1) - bands / 2) / bands.sum(1, keepdims=True)
        area = float(np.clip(bands[0] @ below[1] / bands[0].sum(), 0, 1))
        influence = below[_SENT].var(1) @ bands.sum(1)[::-1] ** -2
        deviation = math.sqrt(self.variances["bands"] * BANDS / JOINED * influence)
        if deviation > _MOST_AREA_NOISE:
            return OneVsRest(figures.rows, figures.expected_rows, None, None, None, None)
        moved = [bound + area - figures.roc_auc for bound in figures.roc_auc_interval or ()]
        # Precision is bounded by moving each side's running count as far as its noise could.
        share = (np.arange(BANDS) + JOINED // 2) // JOINED * JOINED / BANDS
        slack = Z_95 * np.sqrt(self.variances["bands"] * BANDS / JOINED * share * (1 - share))
        worst, best = (_average_precision(pooled, side * slack) for side in (-1, 1))
        margins = figures.pr_auc - worst, best - figures.pr_auc
        return replace(
            figures,
            roc_auc=area,
            roc_auc_interval=_wider(area, moved, [Z_95 * deviation] * 2),
            pr_auc_interval=_wider(figures.pr_auc, figures.pr_auc_interval or (), margins),
        )

    def widened(self, figures: Figures) -> Figures:
        """With the noise in the intervals of its rates and losses."""
        cell = self.variances["confusion"] + self.variances["rows"]
        labelled = dict(zip(figures.classes, np.sum(figures.confusion, 0).tolist(), strict=True))
        known = sum(own.rows for own in figures.per_class.values() if own.known)

        def widen(figure: str, name: str | None, value: float, bounds: list[float]) -> list[float]:
            if figure.endswith("auc") or figure.startswith("calibration"):
                return bounds
            if figure in ("log_loss", "brier"):
                most = MOST_LOSS[int(figure == "brier")]
                variance = self.variances["losses"] * most**2
                variance += self.names * self.variances["rows"] * value**2
                return _wider(value, bounds, [Z_95 * math.sqrt(variance) / known] * 2, math.inf)
            own = figures.per_class[name].rows if name in figures.per_class else 0
            called = labelled.get(name or "", 0)
            wholes = {"accuracy": figures.rows, "specificity": figures.rows - own}
            wholes |= {"ppv": called, "npv": figures.rows - called}
            cells = self.names if figure in wholes else 1
            margin = Z_95 * math.sqrt(cells * cell) / max(1, wholes.get(figure, own))
            return _wider(value, bounds, [margin] * 2)

        return replace(figures.with_intervals(widen), has_noise=True)


def _aligned(file: NoisyCounts, names: Sequence[str], labels: tuple[str, ...]) -> dict[str, Floats]:
    """Its arrays, among these true classes and labels. Probabilities need the same labels."""
    arrays, places = file.arrays, positions(file.true_classes, names)
    to_names = np.eye(len(names))[places]
    to_labels = np.eye(len(labels))[positions(file.classes, labels)]
    aligned = {name: arrays[name] @ to_names for name in ("rows", "unknown")}
    aligned["confusion"] = to_names.T @ arrays["confusion"] @ to_labels
    return arrays | aligned if file.classes == labels else aligned


def _seen(rows: Floats, is_known: Flags, variance: float) -> Tallies:
    """The classes that show through the noise, alone or as the rest of the model's together."""
    is_seen = rows > _SIGNIFICANT * math.sqrt(variance)
    is_faint = is_known & ~is_seen
    if rows[is_faint].sum() > _SIGNIFICANT * math.sqrt(variance * is_faint.sum()):
        is_seen = is_seen | is_faint
    return np.flatnonzero(is_seen) if is_seen.any() else np.flatnonzero(is_known | ~is_known.any())


def _confusion(cells: Floats, rows: Tallies, places: Tallies) -> Tallies:
    """The right answers keep their total, which clearing the noise from the rest would lower."""
    is_right = places[:, None] == np.arange(cells.shape[1])
    is_known, confusion = places >= 0, np.zeros(cells.shape, np.int64)
    if is_known.any():
        right = cells[is_right] if cells.shape[1] > 1 else rows[is_known].astype(float)
        confusion[is_right] = _with_total(right, right.sum(), rows[is_known])
    for row, noisy, count, is_wrong in zip(confusion, cells, rows, ~is_right, strict=True):
        if is_wrong.any():
            row[is_wrong] = _with_total(noisy[is_wrong], count - row.sum())
    return confusion


def _probabilities(total: dict[str, Floats], noisy: Floats, rows: int) -> ProbabilityCounts:
    # Making the cumulative counts rise puts fewer people in empty bands than clipping each would.
    running = np.apply_along_axis(
        lambda own: scipy.optimize.isotonic_regression(own).x, 2, noisy.cumsum(2)
    )
    sides = noisy.sum(2, keepdims=True).round()
    bands = np.zeros((len(noisy), 2, BANDS), np.int64)
    bands[_SENT] = np.diff(running[..., :-1].round().clip(0, sides), prepend=0, append=sides)
    sums = total["losses"].clip(0, rows) * MOST_LOSS
    # No row's square is above its loss times the most, so this errs towards wide intervals.
    losses = np.stack([sums, sums * MOST_LOSS], 1)
    return ProbabilityCounts.of(ProbabilitySums(losses, total["expected"].clip(0, rows), bands))


def _average_precision(bands: Tallies, lift: Floats) -> float:
    """With `lift` more of the class, and so many fewer others, from each band upwards."""
    running = bands[:, ::-1].cumsum(1) + np.stack([lift, -lift])[:, ::-1]
    own, others = np.maximum.accumulate(running.clip(0, bands.sum(1, keepdims=True)), 1)
    return float(np.diff(own, prepend=0) @ (own / (own + others).clip(min=1e-9)) / own[-1])


def _wider(
    value: float, bounds: Sequence[float], margins: Sequence[float], most: float = 1
) -> list[float]:
    low, high = (math.hypot(b - value, margin) for b, margin in zip(bounds, margins, strict=True))
    return [max(0.0, value - low), min(float(most), value + high)]


def _with_total(noisy: Floats, total: float, most: Tallies | None = None) -> Tallies:
    """The nearest whole counts, from zero to `most`, that have this total."""
    total = round(np.clip(total, 0, math.inf if most is None else most.sum()))
    limits = np.full(len(noisy), total) if most is None else most
    span = noisy.min() - limits.max() - 1, noisy.max() + 1
    level = scipy.optimize.brentq(
        lambda level: (noisy - level).clip(0, limits).sum() - total, *span, disp=False
    )
    fitted = (noisy - level).clip(0, limits)
    whole: Tallies = fitted.astype(np.int64)
    whole[np.argsort(whole - fitted, kind="stable")[: total - whole.sum()]] += 1
    return whole
