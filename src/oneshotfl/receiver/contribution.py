"""What each site brings to a model, and what would be lost if it withdrew."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from oneshotfl.data import Data, Grouping, sourced
from oneshotfl.diagnostics.sites import compare_sites
from oneshotfl.formats.container import StoredFile
from oneshotfl.methods.interface import Choices
from oneshotfl.receiver.gathering import Selection, gathered, sites_named
from oneshotfl.receiver.harm import Trial, holders_of, sole_classes
from oneshotfl.receiver.renaming import Names
from oneshotfl.receiver.trust import refuse_masked
from oneshotfl.storage.output import PathLike
from oneshotfl.storage.transfers import Transfers


@dataclass(frozen=True)
class Contribution:
    site: str
    revision: int
    rows: dict[str, int]
    share: float
    """Of all the sites' rows."""
    only_here: list[str]
    """The classes that would leave with it."""
    accuracy_without: float | None
    """Of the other sites' model, on the data. None without data, or for the only site."""
    gain: float | None
    """The accuracy of every site's model, less that."""
    harm: str | None
    """What the data shows to be wrong with the site, beyond chance."""
    difference: float | None = None
    """How far its rows lie from other sites' of the same classes, where 1 is the distance between
    classes. Zero if chance and noise explain it; None if no class is shared, or for networks."""
    holds: list[str] = field(default_factory=list)
    """The classes whose counts show through its noise."""


def contributions(
    files: PathLike | Iterable[PathLike],
    data: Data | None = None,
    *,
    without: str | Iterable[str] = (),
    newest: bool = False,
    score: str | None = None,
    rule: str | None = None,
    normalise: bool = False,
    teachers: str | None = None,
    priors: str | None = None,
    device: str = "auto",
    mapping: Names | None = None,
    label: str | None = None,
    read: Mapping[str, str] | None = None,
    skip_unreadable: bool = False,
    group: Grouping | None = None,
    roster: PathLike | None = None,
    cap: int | None = None,
) -> list[Contribution]:
    """One entry for each site. With labelled `data`, a model without each site is measured too.

    The options are those of `combine`.
    """
    with Transfers() as transfers:
        paths = transfers.files(files, "contributions")
        data, roster = transfers.input(data), transfers.input(roster)
        choices = Choices(score, rule, normalise, teachers, priors, cap)
        selection = Selection(choices, sites_named(without), newest, roster, mapping)
        with gathered(paths, selection) as sites:
            refuse_masked(sites, "contributions")
            holders = holders_of(sites)
            differences = compare_sites(sites, list(holders))
            whole = 0.0
            tried: list[tuple[float | None, str | None]] = [(None, None)] * len(sites)
            if data is not None:
                source = sourced(data, label, read, skip_unreadable, group=group)
                trial = Trial(sites, source, choices, device)
                whole, tried = float(trial.is_right.mean()), list(trial.of_each_site())

        rows = sum(sum(site.site.rows) for site in sites)
        return transfers.done(
            [
                Contribution(
                    site=site.as_source().title,
                    revision=site.site.revision,
                    rows=_rows_by_class(site),
                    holds=list(dict.fromkeys(site.card.held)),
                    share=sum(site.site.rows) / rows,
                    only_here=sole_classes(site, holders),
                    accuracy_without=accuracy,
                    gain=None if accuracy is None else whole - accuracy,
                    harm=harm,
                    difference=difference,
                )
                for site, (accuracy, harm), difference in zip(
                    sites, tried, differences, strict=True
                )
            ]
        )


def _rows_by_class(site: StoredFile) -> dict[str, int]:
    rows: Counter[str] = Counter()
    for name, count in zip(site.card.classes, site.site.rows, strict=True):
        rows[name] += count
    return dict(rows)
