"""Trying each site on labelled rows, to find one that harms the model."""

import tempfile
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import scipy
from numpy.typing import NDArray

from oneshotfl.common.errors import OneShotWarning, warn
from oneshotfl.common.names import absent, join_names, positions
from oneshotfl.common.progress import working
from oneshotfl.common.wording import listing
from oneshotfl.data import Data, open_data
from oneshotfl.formats.container import StoredFile
from oneshotfl.methods.interface import Choices
from oneshotfl.receiver.assembly import write_model
from oneshotfl.scoring.model import Model

_FALSE_ALARMS = 0.01
"""The chance that any sound site is reported."""
_LEAST_CLASS_ROWS = 20


def holders_of(sites: Sequence[StoredFile]) -> dict[str, int]:
    """How many sites hold each class."""
    names = (name for site in sites for name in site.card.classes)
    classes = join_names(names, sites[0].card.task.classes)
    held = [at for site in sites for at in set(positions(site.card.held, classes))]
    return dict(zip(classes, np.bincount(held, minlength=len(classes)).tolist(), strict=True))


def sole_classes(site: StoredFile, holders: dict[str, int]) -> list[str]:
    """Those that no other site holds."""
    own, counts = list(dict.fromkeys(site.card.held)), list(holders.values())
    return [n for n, at in zip(own, positions(own, list(holders)), strict=True) if counts[at] == 1]


class Trial:
    def __init__(
        self, sites: Sequence[StoredFile], data: Data, choices: Choices, device: str
    ) -> None:
        self.sites, self.choices, self.device = sites, choices, device
        self.data = open_data(data, sites[0].card.task, labelled=True)
        self.holders = holders_of(sites)
        if unseen := absent(list(self.holders), self.data.labels.classes):
            warn(
                f"{self.data.name}: has no rows of {listing(unseen)}, so harm to them cannot show."
            )
        self.is_right = self._is_right(sites)
        # Significance tests take one row of each group, since its rows tend to fail together.
        groups, self._is_tested = self.data.labels.groups, np.zeros(len(self.data), bool)
        self._is_tested[groups.one_of_each(np.random.default_rng(0)) if groups else ...] = True

    def of_each_site(self) -> Iterator[tuple[float | None, str | None]]:
        """The accuracy without it, and the harm that it does, if any."""
        with working("Trying each site", len(self.sites)) as advance:
            for site in self.sites:
                others = [other for other in self.sites if other is not site]
                without = self._is_right(others) if others else None
                accuracy = None if without is None else float(without.mean())
                # The data cannot weigh a site's cost against classes of its own that it lacks.
                own = sole_classes(site, self.holders)
                is_fair = not absent(own, self.data.labels.classes)
                broken = self._breaks_rows(without) if is_fair else None
                yield accuracy, broken or self._has_wrong_labels(site)
                advance(1)

    def warn_of_harm(self) -> None:
        pairs = zip(self.sites, self.of_each_site(), strict=True)
        if harmful := [(site, harm) for site, (_, harm) in pairs if harm]:
            harms = " ".join(f"{site.path}: {harm}." for site, harm in harmful)
            options = " ".join(f'--without "{site.as_source().title}"' for site, _ in harmful)
            warn(f"{harms} To leave {'them' if harmful[1:] else 'it'} out, add {options}.")

    def _breaks_rows(self, without: NDArray[np.bool_] | None) -> str | None:
        """McNemar's test. A site may well cost a few rows for the classes that it brings."""
        if without is None:
            return None
        mended, broken = (
            int((self.is_right & ~without & self._is_tested).sum()),
            int((without & ~self.is_right & self._is_tested).sum()),
        )
        if not self._is_unlikely(mended, mended + broken, 0.5):
            return None
        return (
            f"the model is better without it, {without.mean():.1%} against "
            f"{self.is_right.mean():.1%}"
        )

    def _has_wrong_labels(self, site: StoredFile) -> str | None:
        """Leaving it out shows nothing where it is outvoted, or alone holds a class."""
        classes, rows, sole = site.card.classes, site.site.rows, sole_classes(site, self.holders)
        held = len(set(site.card.held))
        alone = self._is_right([site]) if held > 1 and len(self.sites) > 1 else None
        places, suspects = positions(classes, self.data.labels.classes), []
        for name, count, place in zip(classes, rows, places, strict=True):
            is_of_class = (self.data.labels.indices == place) & self._is_tested
            trials = [(self.is_right, len(self.holders))] * (name in sole)
            if alone is not None and count >= sum(rows) / len(rows) / 2:
                trials.append((alone, held))
            if count >= _LEAST_CLASS_ROWS and any(
                self._is_unlikely(int(right[is_of_class].sum()), int(is_of_class.sum()), 1 / among)
                for right, among in trials
                if among > 1
            ):
                suspects.append(name)
        if not suspects:
            return None
        names = listing(suspects)
        return f"it does worse than guessing on its classes {names}, whose labels may be wrong"

    def _is_unlikely(self, successes: int, tries: int, chance: float) -> bool:
        return bool(
            tries and scipy.special.bdtr(successes, tries, chance) < _FALSE_ALARMS / len(self.sites)
        )

    def _is_right(self, sites: Sequence[StoredFile]) -> NDArray[np.bool_]:
        with tempfile.TemporaryDirectory(prefix="oneshotfl-") as folder, warnings.catch_warnings():
            warnings.simplefilter("ignore", OneShotWarning)
            write_model(sites, Path(folder, "model"), self.choices)
            model = Model(Path(folder, "model"), self.device)
            guesses = [s.probabilities.argmax(1) for _, s in model.scored(self.data)]
        truths = np.array(positions(self.data.labels.classes, model.card.classes))
        return np.asarray(np.concatenate(guesses) == truths[self.data.labels.indices])
