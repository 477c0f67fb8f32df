"""What earlier releases stored, brought up to date as it is opened."""

from collections.abc import Mapping

from oneshotfl.formats.card import Card, RowUse


def migrated(card: Card) -> Card:
    if card.format >= 3:
        return card
    was_measured = [card.calibration, *card.thresholds.values()]
    uses: dict[RowUse, object] = {
        "calibrate": any(one and one.rows for one in was_measured),
        "distill": card.kind == "student",
        "unlabelled": card.details.get("unlabelled_rows"),
    }
    return card.with_rows(*(use for use, is_used in uses.items() if is_used))


def fixes_preparation(task_file: Mapping[str, object]) -> bool:
    """Whether it settles how pictures are prepared. If not, they get today's default.

    Release 0.1 wrote `[images]` without naming a preparation, which means `rgb32-v1`.
    """
    return "images" in task_file or "fingerprint" in task_file
