"""Reconstruction and membership-inference attacks that a site runs on its file before sending."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from numpy.random import Generator

from oneshotfl.auditing.judging import Findings, Reconstruction
from oneshotfl.auditing.membership import FALSE_POSITIVES, membership_attacks
from oneshotfl.auditing.page import Audit, audit_page
from oneshotfl.auditing.pictures import rebuild_pictures
from oneshotfl.auditing.statistics import open_site_file, statistics_of
from oneshotfl.auditing.tables import rebuild_table
from oneshotfl.auditing.words import rebuild_words
from oneshotfl.common.arrays import generator
from oneshotfl.common.devices import choose_device
from oneshotfl.common.errors import OneShotError, warn
from oneshotfl.common.limits import within
from oneshotfl.common.validation import whole_number
from oneshotfl.common.wording import counted
from oneshotfl.data import Data, Dataset, Grouping, open_data, sourced
from oneshotfl.exchange.cohorts import survey, with_people
from oneshotfl.exchange.inspection import inspect
from oneshotfl.formats.container import StoredFile
from oneshotfl.methods import family_for
from oneshotfl.report import Outputs
from oneshotfl.storage.output import PathLike
from oneshotfl.storage.transfers import Transfers

__all__ = ["Audit", "audit"]

_LEAST_ROWS, _MOST_ROWS = 20, 5000
_DEVIATIONS = 6
_MOST_EFFORT = 100
_NO_SEARCH = (
    "there is none for embeddings, tiles, a pretrained encoder, or texts with no words of their "
    "own. Without noise, the sums still give the span of the rows' features, in which someone who "
    "can run the encoder may find the rows."
)


def audit(
    file: PathLike,
    data: Data,
    unused: Data,
    *,
    report: PathLike | None = None,
    effort: int = 1,
    seed: int = 0,
    device: str = "auto",
    label: str | None = None,
    read: Mapping[str, str] | None = None,
    skip_unreadable: bool = False,
    group: Grouping | None = None,
) -> Audit:
    """Try to rebuild the rows of `data` from the file they made, and to tell them from `unused`.

    `unused` holds labelled rows of the same kind that took no part in training. `report` writes a
    page that shows each rebuilt row beside its original, and so must stay at the site. `effort`
    multiplies the search for rows, and 0 makes none. `group` is as in `train`,
    and is needed only where the file does not name it; values for each row are those of `data`.
    """
    with Transfers() as transfers:
        file, data, unused = transfers.input(file), transfers.input(data), transfers.input(unused)
        report = transfers.output(report)
        outputs, chosen = Outputs.checked(report, None, file, data, unused), choose_device(device)
        effort = whole_number(effort, "--effort", least=0)
        within(effort, _MOST_EFFORT, "times the usual search", "--effort", "Give less")
        stored, rng = open_site_file(file), generator(seed, "audit")
        task = stored.card.task
        group = task.group if group is None else group
        source = sourced(data, label, read, skip_unreadable, group=group)
        used = open_data(source, task, labelled=True)
        if stored.card.format > 2:
            used = with_people(used, survey(source, used, task), task, is_chosen=group is not None)
        by = group if isinstance(group, str) else None
        others = open_data(
            sourced(unused, label, read, skip_unreadable, group=by), task, labelled=True
        )
        used, others = used.under(stored.card.classes), others.under(stored.card.classes)
        counts = np.array([used.labels.whole_units(), used.labels.counts()])
        slack = _DEVIATIONS * stored.card.noise.get("counts", 0) + 0.5
        if (abs(counts - stored.site.rows) > slack).any(1).all():
            raise OneShotError(
                used.name,
                f"does not have the numbers of rows that {stored.path} was made from",
                "Give the training data first, and the unused rows second",
            )
        others = _without_copies(used, _without_groups_of(used, others))
        members, non_members = _matched(used.independent(rng), others.independent(rng), rng)
        found = membership_attacks(stored, members, non_members, chosen, rng)
        search = _rebuild(stored, used, others, effort, chosen, rng)
        terms = stored.card.guarantee
        bound = min(1, math.exp(terms.epsilon) * FALSE_POSITIVES + terms.delta) if terms else None
        result = Audit(
            rebuilt=len(search.rows) if search.figures.used else None,
            reconstruction=search.figures,
            auc=max(attack.auc for attack in found),
            true_positive_rate=max(attack.true_positive_rate for attack in found),
            rows=len(members),
            attacks=found,
            most_true_positive_rate=bound,
        )
        outputs.write(lambda: audit_page(result, search.rows, inspect(file), seed), list)
        return transfers.done(result)


def _rebuild(
    file: StoredFile,
    used: Dataset,
    unused: Dataset,
    effort: int,
    device: torch.device,
    rng: Generator,
) -> Findings:
    task = file.card.task
    if not effort:
        return Findings(Reconstruction("--effort is 0."))
    if not family_for(file).sends_sums:
        return Findings(Reconstruction("there is none for networks, which can memorise rows."))
    if task.form == "pictures" and task.fingerprint is None and not task.images.tiles:
        return rebuild_pictures(statistics_of(file, device), used, unused, effort, rng)
    searches = []
    if task.table is not None:
        statistics = statistics_of(file, device)
        if task.table.structured:
            searches.append(rebuild_table(statistics, used, unused, effort, rng))
        if task.table.texts and task.fingerprint is None:
            searches.append(rebuild_words(statistics, used, unused, rng))
    if not (searches := [search for search in searches if search.figures.used]):
        return Findings(Reconstruction(_NO_SEARCH))
    # A row counts once, whether its columns or one of its words gave it away.
    rows = {row.id: row for search in searches for row in search.rows}
    figures = max(searches, key=lambda search: len(search.rows)).figures
    method = " ".join(search.figures.method for search in searches)
    return Findings(replace(figures, method=method), list(rows.values()))


def _without_groups_of(used: Dataset, others: Dataset) -> Dataset:
    """Another row of a patient who was used is no control: the file knows that patient."""
    if used.labels.groups is None or others.labels.groups is None:
        return others
    if (is_known := others.labels.groups.among(used.labels.groups)).any():
        rows = counted(int(is_known.sum()), "row")
        warn(f"{others.name}: left out {rows} of groups that training also had.")
    return others.at(np.flatnonzero(~is_known))


def _without_copies(used: Dataset, others: Dataset) -> Dataset:
    """Leave out training rows that were given as unused, but not rows that are equal by nature.

    Where columns are few and coarse, different people have equal rows. Leaving those out would keep
    only the unusual unused rows, which any attack tells from the used ones.
    """
    own, other = used.row_digests(), others.row_digests()
    seen = set(own)
    is_new = np.array([digest not in seen for digest in other], bool)
    if is_new.all() or (sorted(own) != sorted(other) and _is_chance(own, other)):
        return others
    warn(f"{others.name}: left out {counted(int((~is_new).sum()), 'row')} that training also had.")
    return others.at(np.flatnonzero(is_new))


def _is_chance(own: list[bytes], other: list[bytes]) -> bool:
    """Whether rows are equal across the two sets no more often than within each, give or take."""
    mine, theirs = Counter(own), Counter(other)
    across = sum(count * theirs[row] for row, count in mine.items())
    alike = sum(count * (count - 1) for side in (mine, theirs) for count in side.values())
    pairs = sum(len(side) * (len(side) - 1) for side in (own, other))
    expected = alike / max(1, pairs) * len(own) * len(other)
    return across <= expected + 4 * math.sqrt(expected)


def _matched(used: Dataset, others: Dataset, rng: Generator) -> list[Dataset]:
    """As many rows of each class from both, so that the class itself gives nothing away."""
    classes = range(len(used.labels.classes))
    own = [np.flatnonzero(used.labels.indices == place) for place in classes]
    new = [np.flatnonzero(others.labels.indices == place) for place in classes]
    counts = np.minimum([len(rows) for rows in own], [len(rows) for rows in new])
    # A site of a few rows can be audited too: it is the easiest to rebuild.
    usable = len(others) if 0 < len(used) == counts.sum() else int(counts.sum())
    if usable < _LEAST_ROWS:
        raise OneShotError(
            others.name,
            f"has {counted(usable, 'new ' + used.labels.unit)} to match the file's classes",
            f"Give at least {_LEAST_ROWS}; a rate of 1% takes several hundred",
        )
    counts = np.ceil(counts * min(1, _MOST_ROWS / counts.sum())).astype(int)
    pair = []
    for dataset, by_class in ((used, own), (others, new)):
        drawn = [
            rng.permutation(rows)[:count] for rows, count in zip(by_class, counts, strict=True)
        ]
        pair.append(dataset.at(np.sort(np.concatenate(drawn))))
    return pair
