"""A simulation as the parts of a report."""

import math
import statistics
from collections.abc import Iterable

from oneshotfl.common.wording import counted, percent, size
from oneshotfl.evaluation.figures import Evaluation
from oneshotfl.evaluation.page import detail_blocks, holdings_grid
from oneshotfl.evaluation.tables import BRACKETS, cell
from oneshotfl.lab.federation import Run
from oneshotfl.lab.summary import Simulation, Spread
from oneshotfl.report.blocks import Bar, Bars, Block, Page, Section, Table

_MODELS = {
    "combined": "Combined",
    "pooled": "Pooled training",
    "student": "Distilled student",
    "supervised": "Student's network with labels",
}


def simulation_page(result: Simulation) -> Page:
    sections = [Section("Would joining help?", tables(result))]
    has_folds = len(result.runs) > len(result.seeds)
    for index, run in enumerate(result.runs):
        title = f"Seed {run.seed}" + f", quarter {run.fold + 1}" * has_folds
        sections.append(Section(title, run_blocks(run), is_folded=index > 0))
    title = f"{result.method} across {counted(result.sites, 'site')}, {result.partition}"
    return Page(title, verdict(result), sections, result.facts)


def verdict(result: Simulation) -> str:
    """What joining adds in classes, and what it does to the log-loss on the sites' own rows."""
    whole, sites = result.all_sites, [site for site in result.by_site if "alone" in site.own]
    text = f"The combined model labels {percent(result.accuracy)} of the test rows correctly."
    if sites:
        best = "adapted" if "adapted" in whole else "shared"
        low, high = whole[best].gain_interval or (0, 0)
        answer = "helps" if low > 0 else "does harm" if high < 0 else "makes no clear difference"
        losses = ", ".join(f"{own.log_loss:.3f} {m}" for m, own in whole.items() if m != "left_out")
        shared, adapted = (sum((s.own[m].gain or 0) > 0 for s in sites) for m in ("shared", best))
        text = (
            f"On the sites' own rows, joining {answer}: the log-loss is {losses}. The shared model "
            f"beats a site's own at {shared} of {counted(len(sites), 'site')}"
            + (f", and at {adapted} once it is adapted." if best == "adapted" else ".")
        )
    if lacking := [s.lacked for s in result.by_site if None not in (s.lacked, s.held)]:
        accuracy = statistics.fmean(share or 0 for share in lacking)
        return (
            f"Joining gives sites the classes that they lacked, at {accuracy:.0%} accuracy. {text}"
        )
    return text


def tables(result: Simulation, most_sites: int | None = None) -> list[Table]:
    every = _own_rows_table(result, most_sites), _lacked_table(result, most_sites), _summary(result)
    return [table for table in every if table.rows]


def _own_rows_table(result: Simulation, most_sites: int | None) -> Table:
    sites = result.by_site
    largest = sorted(sites, key=lambda site: -site.own_rows)[:most_sites]
    parts = [(site.name, site.own_rows, site.own) for site in sites if site in largest]
    if len(compared := [site for site in sites if "alone" in site.own]) > 1:
        parts.append(("All sites", sum(site.own_rows for site in compared), result.all_sites))
    measures = ("log_loss", ".3f"), ("gain", "+.3f"), ("roc_auc", ".2f"), ("accuracy", ".0%")
    rows = [
        (
            f"{name} ({count:,} rows)" if place == 0 else "",
            model.replace("_", " "),
            *(cell(figures, *measure) for measure in measures),
        )
        for name, count, own in parts
        for place, (model, figures) in enumerate(own.items())
    ]
    note = f"{BRACKETS} Gain is the fall in log-loss from the site alone."
    note += " The AUC of all sites is the mean of their own AUCs."
    note += " Left out is the model of all the other sites." * any(r[1] == "left out" for r in rows)
    note += f" These are the {most_sites} largest sites; --report has all." * (
        len(largest) < len(sites)
    )
    header = ("Site", "Model", "Log-loss", "Gain", "AUC", "Accuracy")
    return Table("Each site on its own rows", header, rows, note, text_columns=2)


def _lacked_table(result: Simulation, most_sites: int | None) -> Table:
    rows = [
        (site.name, f"{site.lacked_rows:,}", *map(percent, (site.lacked, site.lacked_adapted)))
        for site in result.by_site
        if site.lacked is not None
    ]
    header = ("Site", "Rows", "Accuracy, shared", "Adapted")
    return Table("On classes it lacked", header, rows[:most_sites], "A site alone gets none right.")


def _summary(result: Simulation) -> Table:
    def mean(values: Iterable[float | None], form: str) -> str:
        given = [value for value in values if value is not None]
        return f"{statistics.fmean(given):{form}}" if given else "-"

    rows = []
    for name in result.runs[0].outcomes:
        outcomes = [run.outcomes[name] for run in result.runs]
        accuracy = getattr(result, name, Spread(result.accuracy, result.accuracy_deviation))
        sent = size(result.bytes_sent) if name == "combined" else ""
        seconds = mean((own.seconds for own in outcomes), ".1f")
        loss = mean((own.evaluation.log_loss for own in outcomes), ".3f")
        area = mean((own.evaluation.roc_auc for own in outcomes), ".2f")
        rows.append((_MODELS[name], accuracy.as_percent(), loss, area, sent, f"{seconds} s"))
    shares, losses = zip(*(_constant(run.combined.evaluation) for run in result.runs), strict=True)
    rows.append(("A constant answer", mean(shares, ".2%"), mean(losses, ".3f"), "0.50", "", ""))
    note = f"Mean ± standard deviation over {len(result.seeds)} seeds. " * (len(result.seeds) > 1)
    note += "The combined model's time adds up every site's training."
    header = ("Model", "Accuracy", "Log-loss", "AUC", "Sent", "Time")
    return Table("Accuracy on all test rows", header, rows, note)


def _constant(figures: Evaluation) -> tuple[float, float]:
    """The accuracy and log-loss of giving every row the shares of the classes."""
    shares = [own.rows / figures.rows for own in figures.per_class.values()]
    return max(shares), -sum(share * math.log(share) for share in shares)


def run_blocks(run: Run) -> list[Block]:
    figures = run.combined.evaluation
    models = {name: own.evaluation for name, own in run.outcomes.items()}
    bars = [
        Bar(_MODELS[name], own.accuracy, own.accuracy_interval, is_main=name == "combined")
        for name, own in models.items()
    ]
    return [
        Bars("Accuracy", bars, f"With 95% intervals, from {counted(figures.rows, 'test row')}."),
        holdings_grid({site.name: site.rows for site in run.sites}, figures.classes),
        *detail_blocks(figures),
    ]
