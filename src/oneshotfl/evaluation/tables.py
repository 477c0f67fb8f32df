"""An evaluation as tables, for the terminal and the report alike."""

from collections.abc import Mapping

from oneshotfl.common.wording import percent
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
NOISE_NOTE = (
    "The counts have privacy noise, which the intervals allow for. They count people: all of a "
    "person's rows weigh as one, except in an exact file. A class or an area under a curve that "
    "does not show through the noise is left out."
)


def _unit(figures: Figures) -> str:
    return "People" if figures.has_noise else "Rows"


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
    labels = Table(
        "Labels",
        (
            "Class",
            _unit(figures),
            "Recall (sensitivity)",
            "Specificity",
            "Precision (PPV)",
            "NPV",
            "Unknown",
        ),
        [
            (
                name if own.known else f"{name} (not in the model)",
                f"{own.rows:,}",
                *(_cell(own, rate, ".1%") for rate in _RATES),
                f"{own.unknown_rate:.1%}",
            )
            for name, own in figures.per_class.items()
        ],
        "PPV and NPV are predictive values at this data's prevalence. Brackets hold 95% intervals.",
    )
    probabilities = Table(
        "Probabilities",
        ("Class", _unit(figures), "Expected", *_AREAS.values()),
        [
            (
                name,
                f"{own.rows:,}",
                f"{own.expected_rows:,.1f}",
                *(_cell(own, area, _NUMBER) for area in _AREAS),
            )
            for name, own in figures.one_vs_rest.items()
        ],
        "Expected is the sum of the class's probabilities, which should be near its rows.",
    )
    return [labels, probabilities] if probabilities.rows else [labels]


def sites_table(sites: Mapping[str, Figures]) -> Table:
    measures = [
        ("accuracy", "Accuracy", _SHARE),
        *((name, _RATES[name], _SHARE) for name in ("sensitivity", "specificity")),
        ("roc_auc", _AREAS["roc_auc"], _NUMBER),
        ("log_loss", "Log-loss", _NUMBER),
        ("unknown_rate", "Unknown", _SHARE),
    ]
    shown = [m for m in measures if any(getattr(own, m[0]) is not None for own in sites.values())]
    rows = [
        (site, f"{own.rows:,}", *(_value(getattr(own, name), form) for name, _, form in shown))
        for site, own in sites.items()
    ]
    unit = " or ".join(sorted(set(map(_unit, sites.values())))).capitalize()
    return Table("Each site", ("Site", unit, *(title for _, title, _ in shown)), rows)


def _value(value: float | None, form: str) -> str:
    return "-" if value is None else f"{value:{form}}"


def _span(interval: list[float] | None, form: str) -> str:
    return " to ".join(f"{bound:{form}}" for bound in interval or ())


def _cell(figures: object, name: str, form: str) -> str:
    value, interval = estimate_of(figures, name)
    bounds = _span(interval, form).replace("%", "").replace(" to ", "–")
    return _value(value, form) + f" ({bounds})" * bool(bounds)
