"""An export's model card, in Markdown."""

import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from oneshotfl.common.names import printable
from oneshotfl.common.wording import counted, percent, size
from oneshotfl.exchange.inspection import FileInfo
from oneshotfl.formats.card import Card

START = "<!-- A oneshotfl model card. -->"


@dataclass(frozen=True)
class Export:
    path: Path
    card: Path
    int8: bool
    bytes: int
    """Of the ONNX file, which holds the encoder too."""
    milliseconds: float
    """For one row at a time, on one core of this machine."""
    rows: int
    """On which it was compared with `predict`: those of `test`, or else made-up ones."""
    agreement: float
    """The share of them to which both give one label."""
    accuracy: float | None = None
    model_accuracy: float | None = None
    false_unknown_rate: float | None = None
    """The share flagged unknown, of the test rows of the model's classes."""
    model_false_unknown_rate: float | None = None
    true_unknown_rate: float | None = None
    """The share flagged unknown, of the test rows of other classes."""
    model_true_unknown_rate: float | None = None

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"path": str(self.path), "card": str(self.card)}


def measures(result: Export) -> list[tuple[str, str]]:
    rows = counted(result.rows, "made-up row" if result.accuracy is None else "test row")
    lines = [
        ("Size", size(result.bytes) + ", with int8 weights" * result.int8),
        ("Time for one row, on one core", f"{result.milliseconds:.2g} ms"),
        ("Labels that agree with predict", f"{percent(result.agreement)} of {rows}"),
    ]
    if result.accuracy is None:
        return [*lines, ("Accuracy and rows flagged unknown", "not measured")]
    for title, after, before in (
        ("Accuracy", result.accuracy, result.model_accuracy),
        ("Known rows flagged", result.false_unknown_rate, result.model_false_unknown_rate),
        ("Unknown rows flagged", result.true_unknown_rate, result.model_true_unknown_rate),
    ):
        if after is not None:
            lines.append((title, f"{percent(after)} ({percent(before)} before export)"))
    return lines


def outputs_of(card: Card) -> dict[str, tuple[str, str]]:
    """Each output's type and what it holds. Programs unpack two, so only thresholds add a third."""
    outputs = {
        "probabilities": (f"float32, N × {len(card.classes)}", "in the order of the classes"),
        "unknown": ("bool, N", "the row is unlike every class, so its label should not be used"),
    }
    if card.thresholds:
        outputs["label"] = "int64, N", "the column of the class that the thresholds pick"
    return outputs


def model_card(result: Export, model: FileInfo, card: Card, inputs: Iterable[Iterable[str]]) -> str:
    outputs = [(name, *described) for name, described in outputs_of(card).items()]
    parts = [
        f"{START}\n# {_text(result.path.name)}",
        f"A {_text(model.method)} {model.kind} from {counted(len(model.sources), 'site')}, "
        "for ONNX Runtime. " + _text(" ".join(model.holds)),
        "## Inputs",
        _table(("Name", "Type", "Holds"), inputs),
        "## Outputs",
        _table(("Name", "Type", "Holds"), outputs),
        "## Classes",
        "The metadata key `classes` has them as a JSON list.",
        _table(("Column", "Class"), [(str(n), name) for n, name in enumerate(model.classes)]),
        "## Measured",
        _table(("Measure", "Value"), measures(result)),
        "## What it discloses",
        "\n".join(f"- {_text(line)}" for line in model.discloses),
        "## Limits",
        "It knows only rows like those that the sites had. Measure it on your own before "
        "relying on it, and expect `unknown` to miss some new kinds of row.",
        f"Exported from the file with the digest `{model.digest}`.",
    ]
    return "\n\n".join(parts) + "\n"


def _table(header: tuple[str, ...], rows: Iterable[Iterable[str]]) -> str:
    lines = [header, ["---"] * len(header), *(map(_text, row) for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _text(text: str) -> str:
    """Users' names cannot become links, pictures, HTML or more columns."""
    return re.sub(r"[\\`*_\[\]<>|~&$@#]|:(?=//)|(?<=www)\.", r"\\\g<0>", printable(text))
