"""What a `ridge` file holds and gives away."""

from collections.abc import Sequence

from oneshotfl.common.errors import SmallClassError
from oneshotfl.common.wording import counted, listing
from oneshotfl.data import Dataset
from oneshotfl.formats.card import NoPrivacy
from oneshotfl.formats.container import StoredFile
from oneshotfl.methods.interface import Description
from oneshotfl.methods.ridge.classifier import Classifier
from oneshotfl.methods.ridge.solution import SKETCH
from oneshotfl.methods.ridge.sums import Sums

LEAST_CLASS_ROWS = 5


def description_of(file: StoredFile, features: int) -> Description:
    card = file.card
    is_exact = isinstance(card.privacy, NoPrivacy)
    unbounded = " There is no formal privacy guarantee." * is_exact
    if card.kind == "model":
        holds = [f"A linear classifier on {features:,} features, and its tests for unknown."]
        details = file.details(Classifier)
        if details.adapted:
            holds.append(f"A correction for one site, from {details.adapted.rows:,} of its rows.")
        elif (shares := details.prevalence) and len(shares) > 1:
            pairs = zip(card.classes, shares, strict=False)
            assumed = listing(f"{name} {100 * share:.3g}%" for name, share in pairs)
            holds.append(f"Its probabilities assume this prevalence: {assumed}.")
        told = [
            "The mean of all rows' features, each class's share of the rows, and weights "
            f"solved from the sites' sums{', but not the sums' * (not details.moments)}.{unbounded}"
        ]
        if details.moments:
            by_site = ", in all and at each site" * bool(details.moments.sites)
            told.append(f"The columns' covariance, and each class's count and means{by_site}.")
        if details.reach is not None:
            told.append(f"Each class's mean features, in {SKETCH} random directions.")
        if added := details.unlabelled_rows:
            told.append(f"What it learned from {added:,} unlabelled rows.")
        return Description(holds, told)
    sums = f"Sums over all rows of {features:,} features and of their pairwise products."
    if copies := file.details(Sums).copies:
        sums += f" The rows seem to repeat, so {copies:.3g} of them will count as one."
    discloses = (
        "The mean features of each class and the covariance of the features, "
        f"{'exactly' if is_exact else 'with noise'}"
        f"{', but only in the total of all the sites' * card.is_masked}.{unbounded}"
    )
    return Description([sums], [discloses], _exposures(file, features))


def _exposures(file: StoredFile, features: int) -> list[str]:
    card, rows, warnings = file.card, sum(file.site.rows), []
    if isinstance(card.privacy, NoPrivacy):
        holder = "every file of its masked run" if card.is_masked else "it"
        warnings.append(
            f"Its sums are exact, so its rows can be rebuilt by anyone who holds {holder}. Guard "
            "it like the rows themselves, or train again without --exact, which adds noise."
        )
        if 0 < rows < features and card.task.group is None:
            warnings.append(
                f"With fewer rows ({rows:,}) than features ({features:,}), anyone holding this "
                "file can test exactly whether a given row was used (a membership test)."
            )
    if not (card.has_noisy_counts or card.is_masked) and (
        small := small_classes(card.classes, file.site.rows, card.unit)
    ):
        warnings.append(f"The file exposes the rows of its smallest classes: {small}.")
    return warnings


def small_classes(classes: Sequence[str], counts: Sequence[int], unit: str) -> str:
    return listing(
        f"{name} ({counted(rows, unit)})"
        for name, rows in zip(classes, counts, strict=True)
        if rows < LEAST_CLASS_ROWS
    )


def exposed_classes(data: Dataset) -> list[SmallClassError]:
    """The refusal of data whose exact sums would expose it, if there is one."""
    unit = data.labels.unit
    if not (small := small_classes(data.labels.classes, data.labels.whole_units(), unit)):
        return []
    cause = f"a class of under {LEAST_CLASS_ROWS} {unit}s would be exposed by the file: {small}"
    remedy = (
        f"Add {unit}s, leave the class out with --without CLASS, or accept that with "
        "--allow-small-classes"
    )
    return [SmallClassError(data.name, cause, remedy)]
