"""Dividing labelled rows among sites. Each row goes to exactly one; one seed gives one split."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from oneshotfl.common.arrays import generator
from oneshotfl.common.errors import OneShotError
from oneshotfl.common.limits import within
from oneshotfl.common.names import absent, is_name, join_names, positions, respelled
from oneshotfl.common.validation import one_of, whole_number
from oneshotfl.common.wording import counted, listing
from oneshotfl.data.dataset import Indices, Labels

DEFAULT_SITES = 10
SETUPS = {
    "A": [[0, 1, 2, 3, 4, 5, 6, 7, 8, 9]],
    "B": [[0, 1, 2, 3, 4], [5, 6, 7, 8, 9]],
    "C": [[0, 1, 2, 3], [3, 4, 5, 6], [6, 7, 8, 9], [9, 0, 1, 2]],
    "D": [[0, 1, 2], [3, 4, 5], [6, 7, 1], [8, 9, 2]],
    "E": [[0, 1], [2, 3], [4, 5], [6, 7], [8, 9]],
}
_LEAST_DIRICHLET_ROWS = 10
_MOST_NAMED_SITES = 1000
_DIRICHLET_TRIES = 1000
_MOST_DIRICHLET_DRAWS = 5_000_000  # over all tries, so that a hopeless setting fails at once
_FORMS = "Use iid, classes:K, dirichlet:B, column:NAME, setup:A to setup:E, or groups:a,b/c,d"

Groups = Sequence[Sequence[int]]


def partition_rows(labels: Labels, partition: str, sites: int | None, seed: int) -> list[Indices]:
    """Each site's rows, in the data's order."""
    if labels.groups is not None:
        return _whole_groups(labels, partition, sites, seed)
    rng = generator(seed, "partition")
    kind, _, setting = partition.partition(":")
    if kind in ("setup", "groups"):
        groups = _setup(labels, setting) if kind == "setup" else _named_groups(labels, setting)
        if sites not in (None, len(groups)):
            raise OneShotError(
                "--sites",
                f"{partition} has {counted(len(groups), 'site')}",
                "Leave the number of sites out",
            )
        return _deal(labels, _even_counts(labels, groups), rng)
    sites = whole_number(
        DEFAULT_SITES if sites is None else sites, "--sites", 1, len(labels.indices)
    )
    if partition == "iid":
        shuffled = rng.permutation(len(labels.indices))
        return [np.sort(rows) for rows in np.array_split(shuffled, sites)]
    if kind == "classes" and setting.isascii() and setting.isdigit():
        groups = _drawn_groups(labels, int(setting), sites, rng)
        return _deal(labels, _even_counts(labels, groups), rng)
    if kind == "dirichlet":
        return _deal(labels, _dirichlet_counts(labels, _concentration(setting), sites, rng), rng)
    raise _refusal(f"there is no partition '{partition}'", _FORMS)


def site_names(sites: int) -> list[str]:
    return [f"site-{index:0{len(str(sites - 1))}}" for index in range(sites)]


def site_column(partition: str | None) -> str | None:
    """The column that gives each row its site, if the partition names one."""
    kind, _, name = (partition or "").partition(":")
    if kind == "column" and not name.strip():
        raise _refusal("names no column", "Write it as in column:hospital")
    return name if kind == "column" else None


def sites_in(cells: Sequence[str], column: str, data: str) -> dict[str, Indices]:
    """Each site's rows. Spellings of one name are one site, as they are one class."""
    if blank := sum(not is_name(cell) for cell in cells):
        raise OneShotError(
            data,
            f"its column '{column}' names no site for {counted(blank, 'row')}",
            "Fill it in, or take those rows out",
        )
    names = join_names(cells)
    within(len(names), _MOST_NAMED_SITES, f"values in '{column}'", data, "Name a column of sites")
    owners = np.array(positions(respelled(cells, names), names))
    return {name: np.flatnonzero(owners == place) for place, name in enumerate(names)}


def check_site_count(sites: int | None, found: int) -> None:
    if sites not in (None, found):
        raise OneShotError(
            "--sites", f"the data has {counted(found, 'site')}", "Leave the number of sites out"
        )


def sample_rows(labels: Labels, count: int, rng: Generator) -> Indices:
    """`count` rows, in which each class keeps its share as nearly as it can. Groups stay whole."""
    if labels.groups is not None:
        groups = math.ceil(count * len(labels.groups) / len(labels.indices))
        return labels.rows_of_groups(sample_rows(labels.of_groups(), groups, rng))
    return np.sort(_stratified_order(labels, rng)[:count])


def fold_rows(labels: Labels, folds: int, rng: Generator) -> list[Indices]:
    """The rows in equal parts, drawn as `sample_rows` draws. Too few rows give empty parts."""
    order = _stratified_order(labels.of_groups(), rng)
    parts = np.array_split(order if len(order) >= folds else order[:0], folds)
    return [labels.rows_of_groups(np.sort(part)) for part in parts]


def _stratified_order(labels: Labels, rng: Generator) -> Indices:
    """A random order, in any stretch of which each class has about its share."""
    place = np.empty(len(labels.indices))
    for label, rows in enumerate(labels.counts()):
        place[labels.indices == label] = (rng.permutation(rows) + rng.random()) / rows
    return np.argsort(place)


def _whole_groups(labels: Labels, partition: str, sites: int | None, seed: int) -> list[Indices]:
    """Each patient or part is dealt as if it were one row."""
    try:
        shares = partition_rows(labels.of_groups(), partition, sites, seed)
    except OneShotError as error:
        is_of_size = "row" in error.cause or "range" in error.cause
        cause = error.cause + " (with --group, each group counts as one row)" * is_of_size
        raise OneShotError(error.subject, cause, error.remedy) from None
    return [labels.rows_of_groups(share) for share in shares]


def _setup(labels: Labels, letter: str) -> Groups:
    groups = SETUPS[one_of(letter.upper(), SETUPS, "setup", "--partition")]
    if len(labels.classes) != 10:
        raise _refusal(
            f"the setups are for ten classes, and the data has {len(labels.classes)}",
            "Name each site's classes instead, as in groups:a,b/c,d",
        )
    return [[labels.listed[number] for number in group] for group in groups]


def _named_groups(labels: Labels, text: str) -> Groups:
    groups = [group.split(",") for group in text.split("/")]
    named = [name for group in groups for name in group]
    if strays := absent(named, labels.classes):
        raise _refusal(
            f"the data has no class {listing(map(repr, strays))}",
            f"Choose from {listing(labels.classes, 100)}",
        )
    if left_out := absent(labels.classes, named):
        raise _refusal(f"no group holds {listing(left_out)}", "Put every class in a group")
    return [sorted(set(positions(group, labels.classes))) for group in groups]


def _drawn_groups(labels: Labels, each: int, sites: int, rng: Generator) -> Groups:
    """Site i holds class i mod K and others at random; classes that nobody holds yet go first."""
    classes = len(labels.classes)
    if not 1 <= each <= classes:
        raise _refusal(
            f"a site cannot hold {each} of {classes} classes", f"Use classes:1 to classes:{classes}"
        )
    if each * sites < classes:
        raise _refusal(
            f"{counted(sites, 'site')} of {each} each cannot hold all {classes} classes",
            f"Use at least {math.ceil(classes / each)} sites, or more classes a site",
        )
    groups = [[site % classes] for site in range(sites)]
    places = rng.permutation(np.repeat(np.arange(sites), each - 1))
    for number, site in zip(range(sites, classes), places, strict=False):
        groups[site].append(number)
    for group in groups:
        others = np.setdiff1d(np.arange(classes), group)
        group += rng.choice(others, each - len(group), replace=False).tolist()
    return [[labels.listed[number] for number in group] for group in groups]


def _even_counts(labels: Labels, groups: Groups) -> Indices:
    """Classes × sites: each class's rows, divided evenly among its holders."""
    counts = np.zeros((len(labels.classes), len(groups)), np.int64)
    for site, group in enumerate(groups):
        counts[list(group), site] = 1
    for label, rows in enumerate(labels.counts()):
        holders = np.flatnonzero(counts[label])
        if rows < len(holders):
            raise _refusal(
                f"the class {labels.classes[label]} has {counted(rows, 'row')} for "
                f"{len(holders)} sites",
                "Use fewer sites, or fewer classes a site",
            )
        counts[label, holders] = rows // len(holders) + (
            np.arange(len(holders)) < rows % len(holders)
        )
    return counts


def _concentration(text: str) -> float:
    try:
        beta = float(text)
    except ValueError:
        beta = math.nan
    if not 1e-6 <= beta <= 1e6:
        raise _refusal(f"'{text}' cannot be a Dirichlet β", "Give a number from 1e-6 to 1e6")
    return beta


def _dirichlet_counts(labels: Labels, beta: float, sites: int, rng: Generator) -> Indices:
    """A site that already holds its even share of all rows gets none of the later classes."""
    sizes, total = labels.counts(), len(labels.indices)
    if sites * _LEAST_DIRICHLET_ROWS > total:
        raise _refusal(
            f"{counted(total, 'row')} cannot give {sites} sites {_LEAST_DIRICHLET_ROWS} each",
            "Use fewer sites",
        )
    tries = min(_DIRICHLET_TRIES, max(1, _MOST_DIRICHLET_DRAWS // (sites * len(sizes))))
    for _ in range(tries):
        counts, held = np.zeros((len(sizes), sites), np.int64), np.zeros(sites, np.int64)
        for label in labels.listed:
            # Drawing over the open sites equals zeroing the full ones and renormalising, but
            # cannot divide by zero.
            is_open = held < total / sites
            shares = rng.dirichlet(np.full(is_open.sum(), beta))
            cuts = np.rint(np.cumsum(shares)[:-1] * sizes[label])
            counts[label, is_open] = np.diff(cuts, prepend=0, append=sizes[label])
            held += counts[label]
        if held.min() >= _LEAST_DIRICHLET_ROWS:
            return counts
    raise _refusal(
        f"in {tries} draws of dirichlet:{beta:g}, some site always had under "
        f"{_LEAST_DIRICHLET_ROWS} rows",
        "Use a larger β or fewer sites",
    )


def _deal(labels: Labels, counts: Indices, rng: Generator) -> list[Indices]:
    sites = np.arange(counts.shape[1])
    owner = np.empty(len(labels.indices), np.int64)
    for label, shares in enumerate(counts):
        owner[labels.indices == label] = rng.permutation(np.repeat(sites, shares))
    return np.split(np.argsort(owner, kind="stable"), np.cumsum(counts.sum(0))[:-1])


def _refusal(cause: str, remedy: str) -> OneShotError:
    return OneShotError("--partition", cause, remedy)
