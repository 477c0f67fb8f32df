"""A report's ROC, precision-recall and calibration curves, drawn from counts by band."""

from collections.abc import Iterable

import numpy as np

from oneshotfl.evaluation.figures import Figures, Tallies, wilson_interval
from oneshotfl.evaluation.probabilities import Ranking
from oneshotfl.report.blocks import Plot, Series

_MOST_CURVES = 12


def curve_plots(figures: Figures, bands: Tallies) -> list[Plot]:
    """For the positive class or, without one, for each class against the rest."""
    rankings = dict(zip(figures.classes, map(Ranking.of_bands, bands), strict=True))
    drawable = [name for name, ranking in rankings.items() if ranking.has_both]
    # Noise can leave a class's bands too vague for its areas, and so for its curves.
    drawable = [name for name in drawable if figures.one_vs_rest[name].roc_auc is not None]
    if not drawable:
        return []
    if figures.positive in drawable:
        name, whose = figures.positive, ""
        shown = {name: rankings[name]}
        more = [_calibration(name, shown[name], equal_rows=True), _trade_off(name, shown[name])]
    else:
        worst = sorted(drawable, key=lambda name: figures.one_vs_rest[name].roc_auc or 0)
        shown = {name: rankings[name] for name in drawable if name in worst[:_MOST_CURVES]}
        whose = "Each class" if len(shown) == len(drawable) else f"The {len(shown)} worst classes"
        whose += " against the rest. "
        more = [_calibration("all classes", Ranking.of_bands(bands.sum(0)), equal_rows=False)]
    return [_roc(figures, shown, whose), _precision_recall(figures, shown, whose), *more]


def _roc(figures: Figures, shown: dict[str, Ranking], whose: str) -> Plot:
    series = [
        Series(
            f"{name} ({figures.one_vs_rest[name].roc_auc:.3f})",
            [(0, 0), *_percent(own.false_positive_rates(), own.sensitivities())],
            is_curve=True,
        )
        for name, own in shown.items()
    ]
    if len(shown) == 1 and figures.specificity is not None:
        series += _labels(1 - figures.specificity, figures.sensitivity)
    series.append(Series("chance", [(0, 0), (100, 100)], is_faint=True, is_curve=True))
    note = f"{whose}In brackets is the area under the curve."
    return Plot("ROC curve", series, "1 − specificity (%)", "sensitivity (%)", note)


def _precision_recall(figures: Figures, shown: dict[str, Ranking], whose: str) -> Plot:
    series = [
        Series(
            f"{name} ({figures.one_vs_rest[name].pr_auc:.3f})",
            # In steps, as average precision counts it: a straight line would flatter.
            _percent(np.r_[0, own.sensitivities().repeat(2)[:-1]], own.precisions().repeat(2)),
            is_curve=True,
        )
        for name, own in shown.items()
    ]
    if len(shown) == 1:
        (own,) = shown.values()
        series += _labels(figures.sensitivity, figures.ppv)
        chance = _percent([0, 1], [own.prevalence] * 2)
        series.append(Series("chance", chance, is_faint=True, is_curve=True))
    note = f"{whose}In brackets is the average precision."
    titles = "recall, or sensitivity (%)", "precision, or PPV (%)"
    return Plot("Precision-recall curve", series, *titles, note, is_whole=True)


def _calibration(name: str, ranking: Ranking, *, equal_rows: bool) -> Plot:
    predicted, observed, rows = zip(*ranking.calibration(equal_rows=equal_rows), strict=True)
    intervals = _percent(*zip(*map(wilson_interval, observed, rows), strict=True))
    top = max(100 * max(predicted), *(high for _, high in intervals))
    series = [
        Series(name, _percent(predicted, observed), intervals=intervals),
        Series("true probabilities", [(0, 0), (top, top)], is_faint=True, is_curve=True),
    ]
    groups = "of about equal size" if equal_rows else "that are ten points wide"
    note = f"Probabilities in up to ten groups {groups}, with 95% intervals."
    return Plot("Calibration curve", series, "predicted (%)", "observed (%)", note)


def _trade_off(name: str, own: Ranking) -> Plot:
    rates = {
        "sensitivity": own.sensitivities(),
        "specificity": 1 - own.false_positive_rates(),
        "precision, or PPV": own.precisions(),
    }
    series = [
        Series(title, _percent(own.probabilities, values), is_curve=True)
        for title, values in rates.items()
    ]
    note = f"If the label were {name} from each probability. combine --threshold sets one."
    return Plot("Choosing a threshold", series, "threshold (%)", "rate (%)", note)


def _labels(x: float | None, y: float | None) -> list[Series]:
    return [] if x is None or y is None else [Series("the model's labels", _percent([x], [y]))]


def _percent(xs: Iterable[float], ys: Iterable[float]) -> list[tuple[float, float]]:
    return [(100 * float(x), 100 * float(y)) for x, y in zip(xs, ys, strict=True)]
