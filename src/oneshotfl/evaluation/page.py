"""An evaluation as the parts of a report."""

from collections import Counter
from collections.abc import Mapping, Sequence

from oneshotfl.common.names import positions
from oneshotfl.common.wording import counted
from oneshotfl.evaluation.curves import curve_plots
from oneshotfl.evaluation.figures import Evaluation, Figures, Tallies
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


def evaluation_page(figures: Evaluation, bands: Tallies, model: StoredFile, data: str) -> Page:
    card = model.card
    holdings = {source.title: dict.fromkeys(source.classes) for source in card.sources}
    summary: list[Block] = [holdings_grid(holdings, card.classes)]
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
        Section("Curves", [] if bands is None else curve_plots(figures, bands)),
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
    accuracy = [(100 - 100 * point.accepted, 100 * point.accuracy) for point in points]
    plots = [
        Plot(
            "Threshold curve: accuracy against rejection",
            [Series("accuracy on the accepted rows", accuracy)],
            "least familiar rows rejected (%)",
            "accuracy (%)",
        )
    ]
    if figures.false_unknown_rate is not None and figures.true_unknown_rate is not None:
        rejected = [
            (100 - 100 * (point.known_accepted or 0), 100 - 100 * (point.others_accepted or 0))
            for point in points
        ]
        own = 100 * figures.false_unknown_rate, 100 * figures.true_unknown_rate
        plots.append(
            Plot(
                "Threshold curve: known against other classes",
                [Series("every threshold", rejected), Series("the model's own flag", [own])],
                "the model's classes rejected (%)",
                "other classes rejected (%)",
            )
        )
    return plots
