"""A simulation as the parts of a report."""

from oneshotfl.common.wording import counted, listing, percent, size
from oneshotfl.evaluation.figures import wilson_interval
from oneshotfl.evaluation.page import detail_blocks, holdings_grid
from oneshotfl.lab.federation import Run
from oneshotfl.lab.summary import Simulation, Spread
from oneshotfl.report.blocks import Bar, Bars, Block, Page, Section, Table

_POOLED = "Pooled training"
_STUDENT = "Distilled student"
_SUPERVISED = "Student's network with labels"


def simulation_page(result: Simulation) -> Page:
    sections = [Section("Would joining help?", [summary_table(result), joining_table(result)])]
    sections += [
        Section(f"Seed {run.seed}", run_blocks(run), is_folded=index > 0)
        for index, run in enumerate(result.runs)
    ]
    title = f"{result.method} across {counted(result.sites, 'site')}, {result.partition}"
    return Page(title, verdict(result), sections, result.facts)


def verdict(result: Simulation) -> str:
    text = f"The combined model labels {percent(result.accuracy)} of the test rows correctly"
    if result.best_alone is None or result.pooled is None:
        return text + "."
    return (
        f"{text}, against {percent(result.best_alone.mean)} for the best site alone and "
        f"{percent(result.pooled.mean)} if all rows were pooled."
    )


def summary_table(result: Simulation) -> Table:
    combined = Spread(result.accuracy, result.accuracy_deviation)
    rows = [("Combined", combined.as_percent(), size(result.bytes_sent), f"{result.seconds:.1f} s")]
    for name, spread, outcomes in (
        ("Average site alone", result.alone, []),
        ("Best site alone", result.best_alone, []),
        (_POOLED, result.pooled, [run.pooled for run in result.runs]),
        (_STUDENT, result.student, [run.student for run in result.runs]),
        (_SUPERVISED, result.supervised, [run.supervised for run in result.runs]),
    ):
        if spread is not None:
            times = [outcome.seconds for outcome in outcomes if outcome is not None]
            rows.append(
                (name, spread.as_percent(), "", f"{Spread.of(times).mean:.1f} s" if times else "")
            )
    seeds = len(result.seeds)
    note = "One seed." if seeds == 1 else f"Mean ± standard deviation over {seeds} seeds."
    note += " The combined model's time adds up every site's training, and combining."
    return Table("Accuracy on all test rows", ("Model", "Accuracy", "Sent", "Time"), rows, note)


def joining_table(result: Simulation) -> Table:
    columns: dict[str, list[float | None]] = {
        "Alone": [site.alone for site in result.by_site],
        "Joined": [site.joined for site in result.by_site],
        "On classes it held": [site.held for site in result.by_site],
        "On classes it lacked": [site.lacked for site in result.by_site],
        "Left out": [site.left_out for site in result.by_site],
    }
    shown = {name: own for name, own in columns.items() if any(one is not None for one in own)}
    rows = [
        (site.name, f"{site.test_rows:,}", *(percent(own[place]) for own in shown.values()))
        for place, site in enumerate(result.by_site)
    ]
    note = "The figures by class are the joined model's."
    note += " Left out is the model of all the other sites." * ("Left out" in shown)
    return Table("Accuracy at each site", ("Site", "Test rows", *shown), rows, note)


def sites_table(run: Run) -> Table:
    rows = [
        (
            site.name,
            listing(site.rows, 6),
            f"{sum(site.rows.values()):,}",
            percent(site.accuracy_alone),
            size(site.bytes),
            f"{site.seconds:.1f} s",
        )
        for site in run.sites
    ]
    header = ("Site", "Holds", "Rows", "Accuracy alone", "Sent", "Time")
    return Table(f"Each site, seed {run.seed}", header, rows, text_columns=2)


def run_blocks(run: Run) -> list[Block]:
    figures = run.combined.evaluation
    accuracies = [
        (name, outcome.evaluation.accuracy)
        for name, outcome in (
            ("Combined", run.combined),
            (_POOLED, run.pooled),
            (_STUDENT, run.student),
            (_SUPERVISED, run.supervised),
        )
        if outcome is not None
    ]
    accuracies += [
        (f"{site.name} alone", site.accuracy_alone)
        for site in run.sites
        if site.accuracy_alone is not None
    ]
    bars = [
        Bar(name, value, wilson_interval(value, figures.rows), is_main=index == 0)
        for index, (name, value) in enumerate(accuracies)
    ]
    return [
        Bars("Accuracy", bars, f"With 95% intervals, from {counted(figures.rows, 'test row')}."),
        holdings_grid({site.name: site.rows for site in run.sites}, figures.classes),
        *detail_blocks(figures),
    ]
