"""An evaluation as sentences and tables, for the terminal and the report alike."""

from collections.abc import Mapping

from oneshotfl.common.wording import counted, percent
from oneshotfl.evaluation.figures import Evaluation, Figures, estimate_of
from oneshotfl.report.blocks import Table

_RATES = {
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "ppv": "Positive predictive value",
    "npv": "Negative predictive value",
}
_AREAS = {"roc_auc": "ROC AUC", "pr_auc": "Precision-recall AUC"}
_SHARE, _NUMBER = ".2%", ".3f"
BRACKETS = "Brackets hold 95% intervals."
NOISE_NOTE = (
    "The counts have privacy noise, which the intervals allow for. They count people: all of a "
    "person's rows weigh as one, except in an exact file. A class or an area under a curve that "
    "does not show through the noise is left out."
)


def _unit(figures: Figures) -> str:
    return "People" if figures.has_noise else "Rows"


def verdict(figures: Figures) -> str:
    """Two sentences: how it compares with a constant answer, and how it does by class."""
    subject = "The model labels" if figures.models == 1 else "At sites left out, the models label"
    unit = ("person", "people") if figures.has_noise else ("row", "rows")
    commonest, largest = max(figures.per_class.items(), key=lambda item: item[1].rows)
    text = (
        f"{subject} {percent(figures.accuracy)} of {counted(figures.rows, *unit)} correctly (95% "
        f"interval {_span(figures.accuracy_interval, '.1%')}), against "
        f"{percent(largest.rows / figures.rows)} for always answering {commonest}."
    )
    if figures.sensitivity is not None and figures.specificity is not None:
        own = figures.one_vs_rest.get(figures.positive or "")
        area = f", and the AUC is {cell(own, 'roc_auc', '.2f')}" if own and own.roc_auc else ""
        return (
            f"{text} For {figures.positive}, the sensitivity is {figures.sensitivity:.0%} at a "
            f"specificity of {figures.specificity:.0%}{area}."
        )
    name, worst = min(figures.per_class.items(), key=lambda item: item[1].recall)
    if len(figures.per_class) == 1 or worst.recall == 1:
        return text
    why = f"of which {worst.recall:.0%} are found" if worst.known else "which the model lacks"
    return f"{text} The hardest class is {name}, {why}."


def summary_table(figures: Figures) -> Table:
    positive = f" for {figures.positive}"
    areas = positive if len(figures.classes) == 2 else ", mean of the classes"
    measures = [
        ("accuracy", "Accuracy", _SHARE),
        ("balanced_accuracy", "Balanced accuracy", _SHARE),
        *((name, title + positive, _SHARE) for name, title in _RATES.items()),
        *((name, title + areas, _NUMBER) for name, title in _AREAS.items()),
        ("log_loss", "Log-loss", _NUMBER),
        ("brier", "Brier score", _NUMBER),
        ("calibration_slope", "Calibration slope (1 is right)", _NUMBER),
        ("calibration_intercept", "Calibration intercept (0 is right)", _NUMBER),
        ("calibration_error", "Expected calibration error", _NUMBER),
        ("unknown_rate", "Flagged unknown", _SHARE),
    ]
    if None not in (figures.true_unknown_rate, figures.false_unknown_rate):
        measures += [
            ("known_accuracy", "Accuracy on the model's classes", _SHARE),
            ("false_unknown_rate", "Flagged unknown, of the model's classes", _SHARE),
            ("true_unknown_rate", "Flagged unknown, of other classes", _SHARE),
            ("auroc", "AUROC, its classes against others", _NUMBER),
        ]
    rows = [(_unit(figures), f"{figures.rows:,}", "")]
    if isinstance(figures, Evaluation) and figures.groups:
        rows.append(("Groups, which the intervals allow for", f"{figures.groups:,}", ""))
    for name, title, form in measures:
        value, interval = estimate_of(figures, name)
        if value is not None:
            rows.append((title, f"{value:{form}}", _span(interval, form)))
    if isinstance(figures, Evaluation) and (loss := figures.loss) and loss.total is not None:
        rows += [
            ("Loss from a holder's wrong class (nats)", f"{loss.classification:.3f}", ""),
            ("Loss from a wrong site speaking up (nats)", f"{loss.wrong_site:.3f}", ""),
            ("Rows where only wrong sites voted", percent(loss.silenced_rate), ""),
        ]
    return Table("Figures", ("Measure", "Value", "95% interval"), rows, is_narrow=True)


def class_tables(figures: Figures) -> list[Table]:
    rates = ("Recall (sensitivity)", "Specificity", "Precision (PPV)", "NPV", "Unknown")
    rows = [
        (
            name if own.known else f"{name} (not in the model)",
            f"{own.rows:,}",
            *(cell(own, rate, ".1%") for rate in (*_RATES, "unknown_rate")),
        )
        for name, own in figures.per_class.items()
    ]
    note = "PPV and NPV are predictive values at this data's prevalence."
    tables = [Table("Labels", ("Class", _unit(figures), *rates), rows, f"{note} {BRACKETS}")]
    rows = [
        (
            name,
            f"{own.rows:,}",
            f"{own.expected_rows:,.1f}",
            *(cell(own, a, _NUMBER) for a in _AREAS),
        )
        for name, own in figures.one_vs_rest.items()
    ]
    header = ("Class", _unit(figures), "Expected", *_AREAS.values())
    note = "Expected is the sum of the class's probabilities, which should be near its rows."
    return [*tables, Table("Probabilities", header, rows, note)] if rows else tables


def parts_table(title: str, parts: Mapping[str, Figures]) -> Table:
    """The main figures of each site or subgroup."""
    measures = [
        ("accuracy", "Accuracy", ".0%"),
        *((name, _RATES[name], ".0%") for name in ("sensitivity", "specificity")),
        ("roc_auc", "AUC", ".2f"),
        ("log_loss", "Log-loss", ".2f"),
        ("calibration_slope", "Slope", ".2f"),
        ("calibration_intercept", "Intercept", ".2f"),
    ]
    shown = [m for m in measures if any(getattr(own, m[0]) is not None for own in parts.values())]
    rows = [
        (part, f"{own.rows:,}", *(cell(own, name, form) for name, _, form in shown))
        for part, own in parts.items()
    ]
    unit = " or ".join(sorted(set(map(_unit, parts.values())))).capitalize()
    header = title, unit, *(heading for _, heading, _ in shown)
    note = BRACKETS
    note += " Slope and intercept are those of calibration." * ("Intercept" in header)
    return Table(f"Each {title.lower()}", header, rows, note)


def _span(interval: list[float] | None, form: str) -> str:
    return " to ".join(f"{bound:{form}}" for bound in interval or ())


def cell(figures: object, name: str, form: str) -> str:
    """A figure, with its interval in brackets."""
    value, interval = estimate_of(figures, name)
    if value is None or interval is None:
        return "-" if value is None else f"{value:{form}}"
    bounds = _span(interval, form).replace("%", "")
    has_signs = "+" in bounds or "-" in bounds
    return f"{value:{form}} ({bounds if has_signs else bounds.replace(' to ', '–')})"
