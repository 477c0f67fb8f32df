"""Results as text for people."""

import textwrap
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from oneshotfl.cli.terminal import show, show_table
from oneshotfl.common.names import printable
from oneshotfl.common.wording import counted, duration, listing, percent, size

if TYPE_CHECKING:
    from oneshotfl import Audit, Check, Contribution, Distillation, FileInfo
    from oneshotfl.report.blocks import Table

_KINDS = {"site": "site file", "model": "model", "student": "student"}
_MOST_SITES_SHOWN = 20
_RARE = 0.2
"""Of the commonest class's share."""


def written(info: "FileInfo") -> None:
    from oneshotfl.exchange.inspection import threshold_words
    from oneshotfl.exchange.privacy_words import trust_words
    from oneshotfl.formats.card import Card

    card, terms = Card.model_validate(info.card), info.card["privacy"]
    show(
        f"Wrote {info.path} ({size(info.bytes)}): {info.method} {_KINDS[info.kind]} from "
        f"{_origin(info)}, with {counted(len(info.classes), 'class', 'classes')} "
        f"({listing(info.classes)})."
    )
    if terms["mechanism"] == "noisy-statistics":
        show("Its weights have no privacy guarantee. With --epsilon, a network trains privately.")
    elif "class_list" in terms:
        who = terms["unit"].removeprefix("one ").partition(",")[0]
        counts = "; its counts are noisy" * bool(info.rows)
        level = f"ε = {terms['epsilon']:g}, δ = {terms['delta']:g}"
        show(f"It is private at {level}, for each {who}{counts}.")
        if terms.get("helpers") or card.task.helpers:
            for sentences in trust_words(card):
                show(sentences)
    if calibration := card.calibration:
        basis = "an estimate; --calibrate DATA measures it"
        if calibration.rows:
            basis = f"measured on {counted(calibration.rows, 'row')}"
        show(f"It aims to call {100 * calibration.reject:.3g}% of known rows unknown ({basis}).")
    if card.thresholds:
        show(" ".join(threshold_words(card)))


def _origin(info: "FileInfo") -> str:
    if info.kind != "site":
        return counted(len(info.sources), "site")
    if not info.rows:
        return "masked sums"
    total, unit = sum(info.rows.values()), _unit(info)
    # A private file counts people, who may have many rows each.
    return f"about {counted(total, unit, 'people')}" if unit == "person" else counted(total, unit)


def _unit(info: "FileInfo") -> str:
    if info.card["privacy"].get("unit", "").startswith("one person"):
        return "person"
    return "group" if info.card["task"]["group"] else "row"


def task_file(path: Path) -> None:
    from oneshotfl.common.errors import OneShotError
    from oneshotfl.data.modalities import modality_of
    from oneshotfl.formats.task import read_task
    from oneshotfl.storage.places import Place
    from oneshotfl.storage.transfers import Transfers

    task = None
    # A link that lets one write need not let one read.
    with suppress(OneShotError), Transfers() as transfers:
        task = read_task(transfers.fetched(Place(path)))
    if task and task.table is not None:
        types = ((name, column.type) for name, column in task.table.columns.items())
        show_table(("Column", "Type"), types, text_columns=2)
        show()
    show(f"Wrote {path}. Read it, then send the same copy to every site.")
    if task:
        print(textwrap.fill(modality_of(task).revealed(), 88))


def check(report: "Check") -> None:
    rows, classes = sum(report.rows.values()), counted(len(report.rows), "class", "classes")
    groups = f" of {counted(report.groups, 'group')}," if report.groups else ""
    form = report.form.replace("table", "a table")
    show(f"{counted(rows, 'row')}{groups} in {classes}, read as {form}.")
    show(
        f"Training {report.method} here should take about {duration(report.seconds)}, and write "
        f"about {size(report.bytes)}."
    )
    show()
    show_table(("Class", "Rows"), ((name, f"{count:,}") for name, count in report.rows.items()))
    points("Cannot be read", report.unreadable)
    points("Problems", report.problems)
    points("Warnings", report.warnings)
    points("No row, picture or path would leave the site. The file would disclose", report.leaves)


def audit(result: "Audit") -> None:
    from oneshotfl.auditing.page import attacks_table, rebuilding_verdict, search_table, verdict

    print(textwrap.fill(rebuilding_verdict(result), 88))
    show()
    if result.rebuilt is not None:
        table(search_table(result.reconstruction))
        show()
    print(textwrap.fill(verdict(result.attacks, result.most_true_positive_rate), 88))
    show()
    table(attacks_table(result.attacks))


def points(title: str, sentences: Sequence[str]) -> None:
    if sentences:
        show()
        show(f"{title}:")
    wrapper = textwrap.TextWrapper(88, "- ", "  ", break_long_words=False, break_on_hyphens=False)
    for sentence in sentences:
        print(wrapper.fill(printable(sentence)))


def distillation(student: "Distillation") -> None:
    from oneshotfl.receiver.distillation.comparison import comparison_table, verdict

    written(student)
    show()
    table(comparison_table(student))
    show(verdict(student))


def combined(model: "FileInfo") -> None:
    written(model)
    if rows := model.card["details"].get("unlabelled_rows"):
        show(f"It is adapted to {rows:,} unlabelled rows, which the sites' noise does not protect.")
    if rare := listing(_rare_classes(model)):
        show(
            f"A rare class ({rare}) is seldom the likeliest. To find its rows, use predict "
            "--probabilities, or combine with --threshold or --sensitivity."
        )
    if 1 < len(model.sources) <= _MOST_SITES_SHOWN:
        show()
        _sources(model)


def _rare_classes(model: "FileInfo") -> list[str]:
    shares = dict(zip(model.classes, model.card["details"].get("prevalence") or (), strict=False))
    least = _RARE * max(shares.values(), default=0)
    return [n for n, share in shares.items() if share < least and n not in model.card["thresholds"]]


def _sources(model: "FileInfo") -> None:
    sources = model.card["sources"]
    differences = {one["name"] or one["digest"]: one["difference"] for one in sources}
    _holdings(list(model.sources.items()), list(differences.values()))


def _holdings(
    sites: Sequence[tuple[str, Iterable[str]]], differences: Sequence[float | None]
) -> None:
    rows = [[site, listing(classes) or "hidden by masks"] for site, classes in sites]
    if all(difference is None for difference in differences):
        show_table(("Site", "Holds"), rows, text_columns=2)
        return
    for row, difference in zip(rows, differences, strict=True):
        row.append("-" if difference is None else f"{difference:.2f}")
    show_table(("Site", "Holds", "Differs by"), rows, text_columns=2)
    show("Sites are compared on shared classes: 0 is within chance, 1 is as far as another class.")


def contributions(sites: "list[Contribution]") -> None:
    header = ["Site", "Only it holds", "Revision", "Classes", "Rows", "Share"]
    rows = [
        [
            site.site,
            listing(site.only_here) or "-",
            *(f"{n:,}" for n in (site.revision, len(site.holds), sum(site.rows.values()))),
            percent(site.share),
        ]
        for site in sites
    ]
    if sites[0].gain is not None:
        header += ["Accuracy without it", "Gain (points)"]
        for row, site in zip(rows, sites, strict=True):
            row += [percent(site.accuracy_without), f"{100 * (site.gain or 0):+.2f}"]
    show_table(header, rows, text_columns=2)
    show()
    _holdings([(site.site, site.holds) for site in sites], [site.difference for site in sites])
    points("Harmful", [f"{site.site}: {site.harm}." for site in sites if site.harm])


def file_info(info: "FileInfo") -> None:
    task = info.card["task"]
    show(f"{info.path}: {info.method} {_KINDS[info.kind]}, {size(info.bytes)}, intact")
    if info.kind == "site":
        show(f"Site: {info.site or '(unnamed)'}, revision {info.card['site']['revision']}")
    if task["encoder"]:
        show(f"Encoder: {task['encoder']}")
    show(f"Digest: {info.digest}")
    if info.signer:
        show(f"Signed by: {info.signer}")
    show()
    if info.rows:
        units = {"person": "People", "group": "Groups", "row": "Rows"}[_unit(info)]
        show_table(("Class", units), ((name, f"{count:,}") for name, count in info.rows.items()))
    else:
        show(f"Classes: {', '.join(info.classes)}")
    if info.sources:
        show()
        _sources(info)
    points("It holds", info.holds)
    points("It discloses", info.discloses)


def table(table: "Table") -> None:
    show_table(table.header, table.rows, table.text_columns)
    if table.note:
        show(table.note)
