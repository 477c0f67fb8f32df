"""What earlier releases stored, brought up to date as it is opened."""

from collections.abc import Mapping, Sequence

from oneshotfl.formats.card import Card, RowUse
from oneshotfl.formats.task import Task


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


def agreed_preparation(task: Task, others: Sequence[Task]) -> str:
    """Files of `rgb32-v1` combine with today's, from which they differ only in scaling scans."""
    is_mixed = task.images.preparation == "rgb32-v1" and any(t.images.is_rgb_v2 for t in others)
    return "rgb-v2" if is_mixed else task.images.preparation


def lacks_its_share(card: Card, others: Sequence[Card]) -> bool:
    """Under pairwise masks, format 2 added a smaller share of the noise than later ones rely on."""
    is_shared = card.task.secure is not None and card.task.secure.colluding is not None
    is_earlier = card.format < 3 and any(other.format > card.format for other in others)
    return is_shared and bool(card.noise) and is_earlier
