"""What a `ridge` file holds and gives away."""

from collections.abc import Sequence

from oneshotfl.files.container import StoredFile
from oneshotfl.methods.interface import Description
from oneshotfl.wording import counted, listing

LEAST_CLASS_ROWS = 5


def description_of(file: StoredFile, features: int) -> Description:
    card = file.card
    unbounded = "" if card.guarantee else " There is no formal privacy guarantee."
    if card.kind == "model":
        return Description(
            [f"A linear classifier on {features:,} features, and its tests for unknown."],
            [
                "The mean of all rows' features, each class's share of the rows, and weights "
                f"solved from the sites' sums, but not the sums.{unbounded}"
            ],
        )
    holds = f"Sums over all rows of {features:,} features and of their pairwise products."
    discloses = (
        "The mean features of each class and the covariance of the features, "
        f"{'with noise' if card.guarantee else 'exactly'}"
        f"{', but only in the total of all the sites' * card.is_masked}.{unbounded}"
    )
    return Description([holds], [discloses], _exposures(file, features))


def _exposures(file: StoredFile, features: int) -> list[str]:
    if file.card.guarantee or file.card.is_masked:
        return []
    rows, warnings = sum(file.site.rows), []
    if rows < features:
        warnings.append(
            f"With fewer rows ({rows:,}) than features ({features:,}), anyone holding this "
            "file can test exactly whether a given row was used (a membership test)."
        )
    if small := small_classes(file.card.classes, file.site.rows):
        warnings.append(f"The file exposes the rows of its smallest classes: {small}.")
    return warnings


def small_classes(classes: Sequence[str], counts: Sequence[int]) -> str:
    return listing(
        f"{name} ({counted(rows, 'row')})"
        for name, rows in zip(classes, counts, strict=True)
        if rows < LEAST_CLASS_ROWS
    )
