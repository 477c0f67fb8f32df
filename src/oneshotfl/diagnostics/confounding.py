"""Whether a model could tell its classes by their sites, instead of by what they are."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy
from numpy.typing import NDArray

from oneshotfl.common.errors import Advice, warn
from oneshotfl.common.names import positions
from oneshotfl.common.wording import listing
from oneshotfl.diagnostics.site_gaps import SiteGap, site_gaps
from oneshotfl.formats.container import StoredFile

_TIED = 0.25
"""The total variation between the sites of a class's rows and those of all other rows."""
_LARGE_GAP = 0.3
_HIDDEN_GAP = 1.5
_EVIDENT = 3.5
_TEST = "evaluate on each site's rows of the classes that it lacks, or on a new site's"


@dataclass(frozen=True)
class Confounding:
    sites: Sequence[StoredFile]
    classes: Sequence[str]
    gaps: Sequence[SiteGap | None]

    @classmethod
    def among(cls, sites: Sequence[StoredFile], classes: Sequence[str]) -> "Confounding":
        return cls(sites, classes, site_gaps(sites, classes))

    @property
    def differences(self) -> list[float | None]:
        """Zero where chance and noise can explain what is seen."""
        return [None if gap is None else round(gap.size, 2) * gap.is_clear for gap in self.gaps]

    def warn(self) -> None:
        if self.sites[0].card.is_masked:  # masks hide who holds what
            return
        rows = self._rows()
        if not (tied := listing(self._tied(rows))):
            return
        measured = [(site, gap) for site, gap in zip(self.sites, self.gaps, strict=True) if gap]
        differing = [
            f"{site.as_source().title} {gap.size:.1f}"
            for site, gap in measured
            if gap.is_clear and gap.size >= _LARGE_GAP
        ]
        if differing:
            warn(
                f"Class and site are confounded. Sites hold unequal shares of {tied}, and differ "
                f"on the classes that they share ({listing(differing, 6)}, where 1 is the distance "
                "between classes). The model may tell a class by its site, and so fail elsewhere. "
                f"To settle it, {_TEST}; combine --unlabelled may help."
            )
        elif why := self._unchecked(rows, [gap for _, gap in measured]):
            warn(
                f"Class and site may be confounded, which cannot be checked because {why}. The "
                f"model may tell {tied} by the site, and so fail elsewhere. To settle it, give the "
                f"sites enough rows of a common class, or {_TEST}.",
                Advice,
            )

    def _rows(self) -> NDArray[np.float64]:
        """Sites × classes, less the counts that noise could have made."""
        rows = np.zeros((len(self.sites), len(self.classes) + 1))
        for own, site in zip(rows, self.sites, strict=True):
            counts, least = np.array(site.site.rows), _EVIDENT * site.card.noise.get("counts", 0)
            np.add.at(own, positions(site.card.classes, self.classes), counts * (counts > least))
        return rows[:, :-1]

    def _tied(self, rows: NDArray[np.float64]) -> list[str]:
        others = rows.sum(1, keepdims=True) - rows
        own_total, other_total = rows.sum(0), others.sum(0)
        apart = abs(rows / own_total.clip(min=1) - others / other_total.clip(min=1)).sum(0) / 2
        is_tied = (apart >= _TIED) & (own_total > 0) & (other_total > 0)
        return [name for name, is_one in zip(self.classes, is_tied, strict=True) if is_one]

    def _unchecked(self, rows: NDArray[np.float64], gaps: Sequence[SiteGap]) -> str | None:
        holds = scipy.sparse.csr_array(rows[:, rows.any(0)] > 0)
        parts, part_of = scipy.sparse.csgraph.connected_components(holds.T @ holds)
        if parts > 1:
            is_first = holds @ (part_of == 0)
            titles = np.array([site.as_source().title for site in self.sites])
            first = listing(titles[is_first].tolist(), 3)
            return f"no class is shared between {first} and the other sites"
        if gaps and min(gap.least_seen for gap in gaps) > _HIDDEN_GAP:
            return "the classes that sites share have too few rows for their noise"
        return None
