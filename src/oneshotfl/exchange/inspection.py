"""What a file holds and discloses, in plain words."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from oneshotfl.common.wording import counted
from oneshotfl.data.modalities import modality_of
from oneshotfl.exchange.privacy_words import privacy_warnings, privacy_words
from oneshotfl.formats.card import Card
from oneshotfl.formats.task import Task
from oneshotfl.methods import open_checked
from oneshotfl.storage.output import PathLike
from oneshotfl.storage.transfers import Transfers


@dataclass(frozen=True)
class FileInfo:
    """A site file, a model or a student. It can be passed wherever its path can."""

    path: Path
    """Or, for a file in a store, its URL as a string."""
    kind: str
    """`site`, `model` or `student`."""
    method: str
    classes: list[str]
    site: str | None
    rows: dict[str, int]
    """People in each class, in a site file: noisy unless it is exact, and none if masked."""
    sources: dict[str, list[str]]
    """The classes of each site that went into a model or student, unless masks hide them."""
    bytes: int
    digest: str
    holds: list[str]
    discloses: list[str]
    warnings: list[str]
    card: dict[str, Any]
    signer: str | None
    """The public key that signed it. Only a roster says whose that is."""

    def __fspath__(self) -> str:
        return str(self.path)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"path": str(self.path)}


def inspect(file: PathLike) -> FileInfo:
    """Check a file whole, digest included, and describe it."""
    with Transfers() as transfers:
        file = transfers.input(file)
        stored, predictor = open_checked(file)
        stored.verify()
        card, description = stored.card, predictor.describe(stored)
        return transfers.done(
            FileInfo(
                path=stored.path,
                kind=card.kind,
                method=card.task.method or card.family,
                classes=list(card.classes),
                site=card.site.name if card.site else None,
                rows=dict(zip(card.classes, card.site.rows, strict=False)) if card.site else {},
                sources={
                    source.title: [] if card.task.is_masked else list(source.classes)
                    for source in card.sources
                },
                bytes=stored.path.stat().st_size,
                digest=stored.digest,
                holds=[
                    *description.holds,
                    *_encoder_words(card.task),
                    *_calibration_words(card),
                    *threshold_words(card),
                ],
                discloses=[
                    _origin(card),
                    *modality_of(card.task).disclosures(),
                    *description.discloses,
                    *privacy_words(card),
                ],
                warnings=[*description.warnings, *privacy_warnings(card)],
                card=card.plain(),
                signer=stored.signer,
            )
        )


def _origin(card: Card) -> str:
    if card.site is None and card.task.is_masked:
        return (
            "The class names, the task's settings and the sites, but not which holds which class."
        )
    if card.site is None:
        return "The class names, the task's settings, and which site holds which classes."
    if card.is_masked:
        return "The task's settings and the site's name, but not which of the classes it holds."
    count = "a noisy count" if card.has_noisy_counts else "the number"
    is_of_people = card.guarantee is not None and card.guarantee.protected == "person"
    units = "people" if is_of_people else f"{card.unit}s"
    return (
        f"The class names, {count} of {units} of each, the task's settings and the site's "
        "name, if it gave one."
    )


def _encoder_words(task: Task) -> list[str]:
    if task.fingerprint is None:
        return []
    return [
        f"The fingerprint of its pretrained encoder, {task.fingerprint}. Whoever predicts must "
        "have that encoder, unless the model is exported."
    ]


def threshold_words(card: Card) -> list[str]:
    words = []
    for name, one in card.thresholds.items():
        basis = ""
        if one.sensitivity and one.rows:
            rows = counted(one.rows, "row")
            basis = f", set for a sensitivity of {100 * one.sensitivity:g}% on {rows} of that class"
        words.append(f"The label is {name} from a probability of {one.probability:.6g}{basis}.")
    return words


def _calibration_words(card: Card) -> list[str]:
    if (calibration := card.calibration) is None:
        return []
    share = f"{100 * calibration.reject:.3g}%"
    threshold = f"A threshold meant to flag {share} of its classes' rows as unknown."
    if calibration.rows is None:
        return [
            f"{threshold} That rate and its confidence are estimates; --calibrate measures them."
        ]
    rows = counted(calibration.rows, "labelled row")
    return [f"{threshold} The threshold is conformal, and its confidence is calibrated, on {rows}."]
