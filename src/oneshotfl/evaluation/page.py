"""An evaluation as the parts of a report."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from oneshotfl.common.names import positions
from oneshotfl.common.wording import counted
from oneshotfl.evaluation.figures import Evaluation, Figures, Tallies, wilson_interval
from oneshotfl.evaluation.probabilities import Ranking
from oneshotfl.evaluation.tables import (
    NOISE_NOTE,
    class_tables,
    parts_table,
    summary_table,
    verdict,
)
from oneshotfl.exchange.inspection import threshold_words
from oneshotfl.formats.container import StoredFile
from oneshotfl.report.blocks import Bar, Bars, Block, Cell, Grid, Page, Plot, Section, Series

_BLANK = Cell("", 0)
_MOST_CURVES = 12


def evaluation_page(figures: Evaluation, bands: Tallies, model: StoredFile, data: str) -> Page:
    card = model.card
    holdings = {source.title: dict.fromkeys(source.classes) for source in card.sources}
    summary: list[Block] = [] if card.task.is_masked else [holdings_grid(holdings, card.classes)]
    summary += [parts_table("Subgroup", figures.subgroups)] if figures.subgroups else []
    origin = f"{card.task.method} {card.kind} from {counted(len(card.sources), 'site')}"
    lead = " ".join([verdict(figures), *threshold_words(card)])
    facts = {"Data": data, "Model": origin, "Model digest": model.digest}
    return Page(f"Evaluation of {model.path.name}", lead, _sections(figures, bands, summary), facts)


def merged_page(
    figures: Figures, sites: Mapping[str, Figures], bands: Tallies | None, digests: Sequence[str]
) -> Page:
    lead = verdict(figures) + f" {NOISE_NOTE}" * figures.has_noise
    sections = _sections(figures, bands, [parts_table("Site", sites)])
    facts = {"Data": "The sites' files of counts, added up", "Model digest": ", ".join(digests)}
    return Page(f"Evaluation at {counted(len(sites), 'site')}", lead, sections, facts)


def _sections(figures: Figures, bands: Tallies | None, summary: list[Block]) -> list[Section]:
    sections = [
        Section("Summary", [summary_table(figures), *summary]),
        Section("Curves", [] if bands is None else _curve_plots(figures, bands)),
        Section("Each class against the rest", class_tables(figures)),
        Section("Where it goes wrong", detail_blocks(figures)),
    ]
    return [section for section in sections if section.blocks]


def holdings_grid(holdings: Mapping[str, Mapping[str, int | None]], classes: Sequence[str]) -> Grid:
    """Each site's classes, with their rows where those are known."""
    most = max(rows or 1 for held in holdings.values() for rows in held.values())
    cells = []
    for held in holdings.values():
        own = [Cell(f"{n:,}", n / most) if n else Cell("●", 0.7) for n in held.values()]
        cells.append([own[at] if at >= 0 else _BLANK for at in positions(classes, list(held))])
    return Grid("Who holds which class", "site", list(holdings), classes, cells)


def detail_blocks(figures: Figures) -> list[Block]:
    of_rows: list[Block] = []
    if isinstance(figures, Evaluation):
        of_rows = [_voices(figures), *_thresholds(figures)]
    return [*_class_bars(figures), confusion_grid(figures), *of_rows]


def confusion_grid(figures: Figures, title: str = "Confusion") -> Grid:
    cells = [
        [
            Cell(f"{rows:,}", (rows / own.rows) ** 0.5, guess != name) if rows else _BLANK
            for guess, rows in zip(figures.classes, row, strict=True)
        ]
        for (name, own), row in zip(figures.per_class.items(), figures.confusion, strict=True)
    ]
    note = "Rows are the true class and columns the prediction. Orange is a mistake."
    return Grid(title, "true", list(figures.per_class), figures.classes, cells, note)


def _class_bars(figures: Figures) -> list[Bars]:
    recall = [
        Bar(name, own.recall, own.recall_interval)
        if own.known
        else Bar(f"{name} (not in the model)", 0)
        for name, own in figures.per_class.items()
    ]
    precision = [
        Bar(f"{name} (never the label)", 0)
        if own.ppv is None
        else Bar(name, own.ppv, own.ppv_interval)
        for name, own in figures.per_class.items()
        if own.known
    ]
    return [
        Bars("Recall by class", recall, "Of its rows, those given its label. With 95% intervals."),
        Bars("Precision by class", precision, "Of the rows given its label, those that are right."),
    ]


def _voices(figures: Evaluation) -> Grid:
    names = list(figures.per_class)
    repeats = Counter(voice.site for voice in figures.voices)
    titles = [
        voice.site if repeats[voice.site] == 1 else f"{voice.site}: {voice.classes[0]}"
        for voice in figures.voices
    ]
    cells = [
        [
            Cell(f"{100 * rate:.0f}" if rate >= 0.005 else "<1", rate, at < 0) if rate else _BLANK
            for rate, at in zip(voice.by_class, positions(names, voice.classes), strict=True)
        ]
        for voice in figures.voices
    ]
    note = (
        "The share (%) of each true class that a site, or its teacher, claimed as its own. Orange "
        "is a class that it does not hold. In ridge models and students, a prediction not flagged "
        "unknown counts as a claim by its class's holders."
    )
    return Grid("Which site spoke up wrongly", "site", titles, names, cells, note)


def _thresholds(figures: Evaluation) -> list[Plot]:
    points = figures.thresholds
    accuracy = _percent([1 - one.accepted for one in points], [one.accuracy for one in points])
    series = [Series("accuracy on the accepted rows", accuracy)]
    axes = "least familiar rows rejected (%)", "accuracy (%)"
    plots = [Plot("Threshold curve: accuracy against rejection", series, *axes)]
    if figures.false_unknown_rate is not None and figures.true_unknown_rate is not None:
        known = [1 - (one.known_accepted or 0) for one in points]
        rejected = _percent(known, [1 - (one.others_accepted or 0) for one in points])
        own = _percent([figures.false_unknown_rate], [figures.true_unknown_rate])
        series = [Series("every threshold", rejected), Series("the model's own flag", own)]
        axes = "the model's classes rejected (%)", "other classes rejected (%)"
        plots.append(Plot("Threshold curve: known against other classes", series, *axes))
    return plots


def _curve_plots(figures: Figures, bands: Tallies) -> list[Plot]:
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
