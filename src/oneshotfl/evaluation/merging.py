"""Adding up the counts that sites sent back."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from oneshotfl.common.errors import OneShotError, warn
from oneshotfl.common.names import join_names, name_key, positions, respelled
from oneshotfl.common.wording import listing
from oneshotfl.evaluation.counts import Counts, NoisyCounts, read_counts
from oneshotfl.evaluation.figures import Figures, ProbabilityFigures, count_figures, widened
from oneshotfl.evaluation.noisy_totals import NoisyTotal
from oneshotfl.evaluation.page import merged_page
from oneshotfl.evaluation.probabilities import ProbabilitySums, Ranking, probability_figures
from oneshotfl.report import Outputs
from oneshotfl.scoring.decision import positive_class
from oneshotfl.storage.output import PathLike
from oneshotfl.storage.transfers import Transfers

File = Counts | NoisyCounts


@dataclass(frozen=True)
class MergedEvaluation(Figures):
    """The figures that one evaluation on all the sites' rows together would give.

    The areas under the curves are close, not equal: rows in one band of probability count as tied.
    With `has_noise`, all figures are only close, and their intervals allow for that.
    """

    sites: dict[str, Figures]


def merge(
    files: PathLike | Iterable[PathLike],
    *,
    positive: str | int | None = None,
    report: PathLike | None = None,
    csv: PathLike | None = None,
) -> MergedEvaluation:
    """Add up the counts that sites wrote with `evaluate`, whose options this shares.

    The sites all test one model or, to leave one site out at a time, each a model made without it.
    """
    with Transfers() as transfers:
        paths = transfers.files(files, "merge")
        outputs = Outputs.checked(transfers.output(report), transfers.output(csv), *paths)
        every = [read_counts(path) for path in paths]
        _check_together(paths, every)
        classes = _classes_of(every)
        sought = positive_class(classes, positive, every[0].positive)
        pairs = zip(paths, every, strict=True)
        lacking = [f"{path}" for path, one in pairs if not _has_probabilities(one)]
        if 0 < len(lacking) < len(every):
            warn(
                f"{listing(lacking, 3)}: counts only labels, so the probabilities' figures are not "
                "pooled. For those, evaluate again with this release and without --labels-only."
            )
        total, sums = _pooled(every, sought)
        sites = {one.title: _pooled([one], sought)[0] for one in every}
        digests = list(dict.fromkeys(one.model for one in every))
        total = replace(total, models=len(digests))
        result = MergedEvaluation(**vars(total), sites=sites)
        bands = sums.bands if sums else None
        outputs.write(lambda: merged_page(total, sites, bands, digests), result.records)
        return transfers.done(result)


def _check_together(paths: Sequence[PathLike], files: Sequence[File]) -> None:
    seen: dict[str, PathLike] = {}
    listed: dict[str, tuple[str, ...]] = {}
    for path, file in zip(paths, files, strict=True):
        is_other = file.model != files[0].model and not all(one.left_out for one in files)
        if isinstance(file, NoisyCounts):
            is_other |= listed.setdefault(file.model, file.true_classes) != file.true_classes
        if is_other:
            raise OneShotError(
                path,
                f"counts the answers of another model than {paths[0]} does",
                "Have every site evaluate the same model, or each, under its --site name, the "
                "model that combine --without made for it",
            )
        if (key := name_key(file.title)) in seen:
            raise OneShotError(
                path, f"is from the same site as {seen[key]}", "Give one for each site"
            )
        seen[key] = path


def _classes_of(files: Sequence[File]) -> tuple[str, ...]:
    """A model that was made without a site lacks any class that only that site held."""
    every = [file.classes for file in files]
    return every[0] if len(set(every)) == 1 else join_names(chain(*every), every[0])


def _has_probabilities(file: File) -> bool:
    return bool(file.probabilities if isinstance(file, Counts) else file.bands)


def _pooled(files: Sequence[File], positive: str | None) -> tuple[Figures, ProbabilitySums | None]:
    classes, noisy = _classes_of(files), None
    positive = positive if positive in classes else None
    every = [file for file in files if isinstance(file, Counts)]
    if private := [file for file in files if isinstance(file, NoisyCounts)]:
        noisy = NoisyTotal.of(private, classes)
        every.append(noisy.counts)
    names = join_names(chain(*(counts.true_classes for counts in every)), classes)
    confusion = np.zeros((len(names), len(classes)), np.int64)
    unknown = np.zeros(len(names), np.int64)
    for counts in every:
        places = positions(respelled(counts.true_classes, names), names)
        np.add.at(confusion, np.ix_(places, positions(counts.classes, classes)), counts.confusion)
        np.add.at(unknown, places, counts.unknown)
    held = [
        one.probabilities.sums() for one in every if one.probabilities and one.classes == classes
    ]
    sums, scored = None, ProbabilityFigures()
    if len(held) == len(every):
        sums = ProbabilitySums(*(np.sum(own, 0) for own in zip(*held, strict=True)))
        rankings = map(Ranking.of_bands, sums.bands)
        scored = probability_figures(classes, rankings, sums.losses, sums.expected, positive)
        scored = noisy.corrected(scored, sums.bands, positive) if noisy else scored
    figures = count_figures(classes, names, confusion, unknown, positive, scored)
    effect = sum(np.sum(one.confusion) * (one.design_effect or 1) for one in every) / figures.rows
    if (effect := float(effect)) > 1:
        figures = figures.with_intervals(
            lambda name, _, own, span: widened(name, own, span, effect)
        )
    return noisy.widened(figures) if noisy else figures, sums
