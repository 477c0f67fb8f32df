"""`explain` with no rows: a table model's equation and its cohort, as data and as a page."""

import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from itertools import groupby
from typing import Any

from oneshotfl.common.errors import OneShotError
from oneshotfl.common.wording import counted, listing
from oneshotfl.exchange.privacy_words import privacy_words
from oneshotfl.explaining.coefficients import Coefficient, coefficients_of
from oneshotfl.explaining.cohort import CohortFigure, cohort_of
from oneshotfl.explaining.population import Population
from oneshotfl.formats.card import Card, NoPrivacy
from oneshotfl.formats.container import StoredFile
from oneshotfl.methods.ridge.classifier import Classifier
from oneshotfl.methods.ridge.moments import MOST_FEATURES, Moments
from oneshotfl.methods.ridge.stand_ins import MOST_CLASSES
from oneshotfl.methods.ridge.sums import layout_of
from oneshotfl.report.blocks import Forest, Page, Ratio, Section, Table

_GIVE_ROWS = "Give rows too, to see what drives its answers on them: explain MODEL DATA"
_QUADRATIC = (
    "This model has no equation of odds ratios, since each class has a covariance of its own. For "
    'one, train with classifier = "linear" in the task.'
)
_READING = (
    "The reference class is {}. Each ratio is adjusted for the other columns and for blanks, "
    "but not for the site. The intervals allow for sampling and for noise. The model itself "
    "predicts with these effects shrunk towards zero."
)


@dataclass(frozen=True)
class Equation:
    classes: list[str]
    """Odds are against the first."""
    coefficients: list[Coefficient]
    """Empty if the model has no such equation."""
    note: str
    """How to read the coefficients, or why there are none."""
    cohort: list[CohortFigure]
    protection: str
    """A paragraph for an ethics board."""

    def to_dict(self) -> dict[str, Any]:
        return asdict(self, dict_factory=_plain)

    def records(self) -> list[dict[str, object]]:
        """One CSV row for each coefficient."""
        records = self.to_dict()["coefficients"]
        for record in records:
            record["low"], record["high"] = record.pop("interval")
        return list(records)


def _plain(fields: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    return {
        "class" if name == "class_name" else name: list(value) if name == "interval" else value
        for name, value in fields
    }


def equation_of(model: StoredFile) -> Equation:
    card, task = model.card, model.card.task
    if card.family != "ridge" or task.table is None or task.table.texts:
        cause = "has no equation: only a ridge model of a table's numbers and categories has one"
        raise OneShotError(model.path, cause, _GIVE_ROWS)
    if layout_of(task) is None:
        raise OneShotError(
            model.path,
            f"has no equation, since its encoder {task.encoder} mixes the columns",
            f"Train with a task from init --encoder table-v3. {_GIVE_ROWS}",
        )
    if (details := model.details(Classifier)).moments is None:
        cause = f"has no equation: it has over {MOST_FEATURES} features or {MOST_CLASSES} classes"
        raise OneShotError(model.path, cause, _GIVE_ROWS)
    population = Population(task.table, Moments.read(details.moments, model.tensors()))
    coefficients = [] if details.is_quadratic else coefficients_of(population, card.classes)
    note = _QUADRATIC if details.is_quadratic else _READING.format(card.classes[0])
    if details.adapted:
        note += " These are the whole study's figures, without this site's own correction."
    cohort = cohort_of(population, card.classes)
    return Equation(list(card.classes), coefficients, note, cohort, _protection(card))


def _protection(card: Card) -> str:
    sites = counted(len(card.sources), "site")
    words = [
        f"This model was combined from one file from each of {sites}. A file holds counts, sums "
        "and sums of products over the site's rows, and not the rows themselves."
    ]
    if isinstance(card.privacy, NoPrivacy):
        words.append(
            "Some or all of those sums were exact, so there is no formal privacy guarantee, and "
            "rows can be rebuilt from such a file."
        )
    words += privacy_words(card)
    if card.guarantee:
        words.append("The figures here come from those files alone, so they disclose no more.")
    return " ".join(words)


def odds_table(result: Equation) -> Table:
    """For one of each column's own units."""
    rows = [
        (
            _term(one),
            one.class_name,
            *(_ratio(log, one.scale) for log in (one.estimate, *one.interval)),
        )
        for one in result.coefficients
    ]
    header = ("For one unit of", "Class", "Odds ratio", "95% from", "to")
    return Table("Odds ratios", header, rows, text_columns=2)


def equation_page(result: Equation, model: StoredFile) -> Page:
    forests = [
        Forest(
            f"The odds of {name} against {result.classes[0]}",
            [
                Ratio(
                    _term(one) + f", for {one.scale:g} more" * (one.scale != 1),
                    *(one.scale * log for log in (one.estimate, *one.interval)),
                )
                for one in own
            ],
            "A number's ratio is drawn for a typical difference in it.",
        )
        for name, own in groupby(result.coefficients, lambda one: one.class_name)
    ]
    (_, everyone), *by_site = (
        (site, _cohort_table(site, list(own), result.classes))
        for site, own in groupby(result.cohort, lambda one: one.site)
    )
    people = sum(
        one.estimate or 0 for one in result.cohort if one.site is None and one.statistic == "count"
    )
    sections = [
        Section(
            "The equation",
            [*forests, odds_table(result)] if forests else [],
            result.note,
        ),
        Section(
            "The cohort",
            [everyone],
            "After ± is the standard deviation of the noise, and a dash is a figure that it hides. "
            "Sites sum values that are scaled and clipped, so means and shares are approximate.",
        ),
    ]
    if by_site:
        sections.append(
            Section(
                "The cohort at each site", [one for _, one in by_site], is_folded=len(by_site) > 6
            )
        )
    return Page(
        f"The equation of {model.path.name}",
        f"It comes from about {people:,.0f} people at {counted(len(model.card.sources), 'site')}. "
        "An odds ratio is an association, and need not be a cause.",
        [*sections, Section("How the people were protected", [], result.protection)],
        {"Sites": listing(one.title for one in model.card.sources), "Model digest": model.digest},
    )


def _cohort_table(site: str | None, figures: list[CohortFigure], classes: list[str]) -> Table:
    lines = len(figures) // len(classes)
    rows = [(_line_title(figures[at]), *map(_cell, figures[at::lines])) for at in range(lines)]
    return Table(site or "All sites", ("", *classes), rows, is_narrow=len(classes) < 4)


def _line_title(one: CohortFigure) -> str:
    if one.column is None:
        return "People"
    return f"{one.column} = {one.value}" if one.value else f"{one.column}, {one.statistic}"


def _cell(one: CohortFigure) -> str:
    if one.estimate is None:
        return "-"
    form = {"count": ",.0f", "mean": ",.0f" if abs(one.estimate) >= 100 else ".3g"}.get(
        one.statistic, ".0%"
    )
    noise = format(one.noise, ".2g" if one.statistic == "mean" and one.noise < 100 else form)
    return format(one.estimate, form) + f" ± {noise}" * (one.noise > 0)


def _term(one: Coefficient) -> str:
    return one.column if one.value is None else f"{one.column}: {one.value} against {one.reference}"


def _ratio(log: float, scale: float) -> str:
    """With the digits that a column of small units needs."""
    if abs(log) > math.log(100):
        return f"{math.exp(min(log, 700)):.4g}"
    return f"{math.exp(log):.{2 + max(0, round(math.log10(scale)))}f}"
