"""Cards of earlier formats, brought up to date as they are opened."""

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
