"""What `combine` can tell, from the files alone, of a site that is unlike the others."""

from collections.abc import Iterator, Sequence

import numpy as np
import scipy
from numpy.typing import NDArray

from oneshotfl.common.arrays import Floats
from oneshotfl.common.errors import Advice, each_warning_once, warn
from oneshotfl.common.names import positions
from oneshotfl.common.wording import listing
from oneshotfl.diagnostics import DEVIATIONS
from oneshotfl.diagnostics.class_means import ClassMeans
from oneshotfl.encoders.columns import COLUMNS, Layout, Role
from oneshotfl.formats.columns import Category, Number
from oneshotfl.formats.container import StoredFile
from oneshotfl.methods import family_for
from oneshotfl.methods.interface import in_fixed_order
from oneshotfl.methods.ridge.sums import counts_of

_LARGE_DISTANCE, _HIDDEN_DISTANCE = 0.3, 1.5
_LACKING_SHARE = 0.3
"""Of the other classes' rows. Sites that lack a class must hold so many to give it away."""
_VALUE_SPREAD, _SHARE_SPREAD = 1.5, 0.5
_FAR_IN_A_CLASS, _FAR_IN_ALL = 0.7, 3
"""In asinh of scales. Sites that hold different classes may well lie several scales apart."""
_FAR_IN_RADII = 0.8
"""No mean lies further out than the radius to which rows are clipped."""
_MORE_BLANK, _MORE_UNLISTED = 0.5, 0.3


def compare_sites(given: Sequence[StoredFile], classes: Sequence[str]) -> list[float | None]:
    """Warns of what is amiss, and gives each site's distance from the others.

    That is zero where chance explains it. It is None for a site that shares no class, or whose sums
    are hidden by masks or not sent.
    """
    files = in_fixed_order([file for file in given if not file.card.is_masked])
    distances: list[tuple[float, float] | None] = [None] * len(files)
    if len(files) > 1 and family_for(files[0]).sends_sums:
        means = ClassMeans.of(files, classes)
        distances = means.distances()
        with each_warning_once():
            for message in miscodings(means, classes):
                warn(message)
    if len(files) == len(given) > 1:  # masks also hide who holds what
        _warn_of_confounding(files, classes, distances)
    pairs = zip(files, distances, strict=True)
    found = {id(file): round(own[0], 2) * (own[0] > own[1]) for file, own in pairs if own}
    return [found.get(id(file)) for file in given]


def _name(file: StoredFile) -> str:
    """A simulated site's path is only a digest."""
    return file.as_source().title if file.card.is_simulated else f"{file.path}"


def miscodings(means: ClassMeans, classes: Sequence[str]) -> list[str]:
    """Warnings of a reversed outcome, which makes every column look odd, or else of odd columns."""
    sides = means.reversed_sites() if len(classes) == 2 else ([], [])
    fewer, more = ([_name(means.files[site]) for site in side] for side in sides)
    if not fewer:
        return list(_odd_columns(means, classes))
    tie = ", though the files cannot tell which side is right" * (len(fewer) == len(more))
    return [
        f"{listing(fewer)}: seems to code the outcome the other way round{tie}. Its rows of "
        f"{classes[0]} are like those of {classes[1]} in {listing(more, 3)}, which spoils the "
        "model. Have the site check its labels and train again, or leave it out with "
        "combine --without."
    ]


def _odd_columns(means: ClassMeans, classes: Sequence[str]) -> Iterator[str]:
    """Only where each feature stands for one of a table's columns."""
    files, task = means.files, means.files[0].card.task
    if task.encoder != COLUMNS or not (task.table and task.table.structured):
        return
    if (layout := Layout.of(task.table)).is_hashed:
        return
    names, columns = zip(*task.table.structured.items(), strict=True)
    step = layout.step / (2**0.5 if task.table.texts else 1)
    overall = ClassMeans.of(files, classes, joined=True)

    def features(applies: Sequence[bool], *roles: Role) -> Floats:
        places, choice = layout.places(*roles), np.zeros((means.values.shape[1], len(columns)))
        choice[places, layout.columns[places]] = 1 / step
        return choice * applies

    blanks = features([not one.optional for one in columns], "blank")
    unlisted = features([len(getattr(one, "values", ())) > 1 for one in columns], "unlisted")
    numbers = features([isinstance(one, Number) for one in columns], "measure", "flag")
    values = features([not isinstance(one, Category) for one in columns], "measure", "flag")
    far, reported = "values far {} those of {}. Check its unit and its codes", set[int]()
    for among, chosen, least, words in (
        (overall, blanks, _MORE_BLANK, "far more blanks than {1}. Check that none were lost"),
        (overall, unlisted, _MORE_UNLISTED, "fewer of the task's values than {1}. Check its codes"),
        (means, numbers, _FAR_IN_A_CLASS, far),
        (overall, values, min(_FAR_IN_ALL, _FAR_IN_RADII / layout.step), far),
    ):
        chosen[:, list(reported)] = 0
        spread = _VALUE_SPREAD if words == far else _SHARE_SPREAD
        for site, column, gap in among.odd_sites(chosen, spread, least, above_only=words != far):
            reported.add(column)
            others = _name(files[1 - site]) if len(files) == 2 else "the other sites"
            sign = words.format("above" if gap > 0 else "below", others)
            yield (
                f"{_name(files[site])}: its column '{names[column]}' has {sign}. A site can map "
                "its own to the task's with --read map=FILE."
            )


def _warn_of_confounding(
    files: Sequence[StoredFile],
    classes: Sequence[str],
    distances: Sequence[tuple[float, float] | None],
) -> None:
    """Where sites lack classes, a model can tell a class by the scanner or habits of its sites."""
    counts, deviations = np.zeros((len(files), len(classes) + 1)), np.zeros((len(files), 1))
    for own, deviation, file in zip(counts, deviations, files, strict=True):
        sent = counts_of(file) if family_for(file).sends_sums else file.site.rows
        np.add.at(own, positions(file.card.classes, classes), sent)
        deviation[0] = file.card.noise.get("counts", 0)
    counts = counts[:, :-1]
    holds = counts > DEVIATIONS * deviations
    if not (lacked := listing(np.array(classes)[_are_lacked(counts, deviations, holds)].tolist())):
        return
    titles = np.array([file.as_source().title for file in files])
    measured = [(title, *own) for title, own in zip(titles, distances, strict=True) if own]
    test = "evaluate on each site's rows of the classes that it lacks, or on a new site's"
    if differing := [
        f"{t} {size:.1f}" for t, size, chance in measured if size > max(chance, _LARGE_DISTANCE)
    ]:
        warn(
            f"Class and site are confounded. Some sites lack {lacked}, and the sites differ on the "
            f"classes that they share ({listing(differing, 6)}, where 1 is the distance between "
            "classes). The model may tell a class by its site, and so fail elsewhere. To settle "
            f"it, {test}."
        )
        return
    links = scipy.sparse.csr_array(holds[:, holds.any(0)])
    parts, part_of = scipy.sparse.csgraph.connected_components(links.T @ links)
    if parts > 1:
        first = listing(titles[links @ (part_of == 0)], 3)
        why = f"no class is shared between {first} and the other sites"
    elif measured and min(chance for *_, chance in measured) > _HIDDEN_DISTANCE:
        why = "the classes that sites share have too few rows for their noise"
    else:
        return
    warn(
        f"Class and site may be confounded, which cannot be checked because {why}. The model may "
        f"tell {lacked} by the site, and so fail elsewhere. To settle it, give the sites enough "
        f"rows of a common class, or {test}.",
        Advice,
    )


def _are_lacked(counts: Floats, deviations: Floats, holds: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """For each class, whether many rows come from sites that have next to none of it.

    Sites where it is merely rarer, or hidden by noise, together hold about their share of it.
    """
    others = counts.sum(1, keepdims=True) - counts
    elsewhere = (others * ~holds).sum(0) / others.sum(0).clip(min=1)
    expected = (counts.sum(1, keepdims=True) * ~holds).sum(0) * counts.sum(0) / max(1, counts.sum())
    seen, noise = (counts * ~holds).sum(0), 2 * np.sqrt((deviations**2 * ~holds).sum(0))
    is_short = seen < np.minimum(expected / 10 + noise, expected - noise)
    return np.asarray((elsewhere >= _LACKING_SHARE) & holds.any(0) & is_short)
