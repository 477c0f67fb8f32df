"""What each site brings to a model, and what would be lost if it withdrew."""

import tempfile
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from oneshotfl.data import Data, open_data, sourced
from oneshotfl.errors import OneShotWarning
from oneshotfl.files.container import StoredFile
from oneshotfl.files.output import PathLike
from oneshotfl.methods.interface import Choices
from oneshotfl.names import name_key
from oneshotfl.progress import working
from oneshotfl.receiver.combining import write_model
from oneshotfl.receiver.evaluation import evaluate
from oneshotfl.receiver.renaming import Names, renamed
from oneshotfl.receiver.site_files import listed, open_sites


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
    """The accuracy of every site's model, less that. Below zero, the site does harm."""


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
) -> list[Contribution]:
    """One entry for each site. With labelled `data`, a model without each site is measured too.

    The options are those of `combine`.
    """
    sites = renamed(open_sites(listed(files, "contributions"), without, newest), mapping)
    choices = Choices(score, rule, normalise, teachers, priors)
    whole, withouts = 0.0, []
    if data is not None:
        data = sourced(data, label, read, skip_unreadable)
        open_data(data, sites[0].card.task, labelled=True)
        whole = _accuracy(sites, data, choices, device)
    if data is not None and len(sites) > 1:
        with warnings.catch_warnings(), working("Leaving out each site", len(sites)) as advance:
            warnings.simplefilter("ignore", OneShotWarning)  # that classes are lacking is the point
            for site in sites:
                others = [other for other in sites if other is not site]
                withouts.append(_accuracy(others, data, choices, device))
                advance(1)

    holders = Counter(name_key(name) for site in sites for name in _rows_by_class(site))
    rows = sum(sum(site.site.rows) for site in sites)
    return [
        Contribution(
            site=site.as_source().title,
            revision=site.site.revision,
            rows=_rows_by_class(site),
            share=sum(site.site.rows) / rows,
            only_here=[name for name in _rows_by_class(site) if holders[name_key(name)] == 1],
            accuracy_without=withouts[index] if withouts else None,
            gain=whole - withouts[index] if withouts else None,
        )
        for index, site in enumerate(sites)
    ]


def _rows_by_class(site: StoredFile) -> dict[str, int]:
    rows: Counter[str] = Counter()
    for name, count in zip(site.card.classes, site.site.rows, strict=True):
        rows[name] += count
    return dict(rows)


def _accuracy(sites: Sequence[StoredFile], data: Data, choices: Choices, device: str) -> float:
    with tempfile.TemporaryDirectory(prefix="oneshotfl-") as folder:
        model = Path(folder) / "model.safetensors"
        write_model(sites, model, choices)
        return evaluate(model, data, device=device).accuracy
