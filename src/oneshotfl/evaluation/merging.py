"""Adding up the counts that sites sent back."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from oneshotfl.common.errors import OneShotError, name_of, unreadable, warn
from oneshotfl.common.names import join_names, name_key, positions
from oneshotfl.common.wording import listing
from oneshotfl.evaluation.counts import Counts
from oneshotfl.evaluation.figures import Figures, ProbabilityFigures, count_figures, with_intervals
from oneshotfl.evaluation.group_intervals import widened
from oneshotfl.evaluation.noisy_counts import NoisyCounts
from oneshotfl.evaluation.noisy_totals import NoisyTotal
from oneshotfl.evaluation.page import merged_page
from oneshotfl.evaluation.probability_figures import ProbabilitySums, probability_figures
from oneshotfl.formats.container import ASK_AGAIN
from oneshotfl.report import Outputs
from oneshotfl.scoring.decision import positive_class
from oneshotfl.storage.output import PathLike
from oneshotfl.storage.transfers import Transfers

_NO_AREAS = dict.fromkeys(("roc_auc", "pr_auc"), (None, None))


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
    """Add up the counts that sites wrote with `evaluate`, for one and the same model.

    The options are those of `evaluate`.
    """
    with Transfers() as transfers:
        paths = transfers.files(files, "merge")
        outputs = Outputs.checked(transfers.output(report), transfers.output(csv), *paths)
        every = [_read(path) for path in paths]
        titles = [counts.site or f"unnamed-{counts.digest[:8]}" for counts in every]
        seen: dict[str, PathLike] = {}
        names: set[tuple[str, ...] | None] = set()
        for path, counts, title in zip(paths, every, titles, strict=True):
            names.add(counts.true_classes if isinstance(counts, NoisyCounts) else None)
            is_same = (counts.model, counts.classes) == (every[0].model, every[0].classes)
            if not is_same or len(names - {None}) > 1:
                raise OneShotError(
                    path,
                    f"counts the answers of another model than {paths[0]} does",
                    "Have every site evaluate the same model file",
                )
            if name_key(title) in seen:
                raise OneShotError(
                    path,
                    f"is from the same site as {seen[name_key(title)]}",
                    "Give one for each site",
                )
            seen[name_key(title)] = path

        first = every[0]
        sought = positive_class(first.classes, positive, first.positive)
        lacking = [
            str(p) for p, one in zip(paths, every, strict=True) if not _has_probabilities(one)
        ]
        if 0 < len(lacking) < len(every):
            warn(
                f"{listing(lacking, 3)}: counts only labels, so the probabilities' figures are not "
                "pooled. For those, evaluate again with this release and without --labels-only."
            )
        total, sums = _pooled(every, sought)
        sites = {title: _pooled([one], sought)[0] for title, one in zip(titles, every, strict=True)}
        result = MergedEvaluation(**vars(total), sites=sites)
        bands = sums.bands if sums else None
        outputs.write(lambda: merged_page(total, sites, bands, first.model), result.records)
        return transfers.done(result)


def _has_probabilities(file: Counts | NoisyCounts) -> bool:
    return bool(file.probabilities if isinstance(file, Counts) else file.bands)


def _pooled(
    files: Sequence[Counts | NoisyCounts], positive: str | None
) -> tuple[Figures, ProbabilitySums | None]:
    every, noisy = [file for file in files if isinstance(file, Counts)], None
    if private := [file for file in files if isinstance(file, NoisyCounts)]:
        noisy = NoisyTotal.of(private)
        every.append(noisy.counts)
    classes = every[0].classes
    names = join_names(name for counts in every for name in counts.true_classes)
    confusion = np.zeros((len(names), len(classes)), np.int64)
    unknown = np.zeros(len(names), np.int64)
    for counts in every:
        places = positions(counts.true_classes, names)
        confusion[places] += counts.confusion
        unknown[places] += counts.unknown
    held = [counts.probabilities for counts in every if counts.probabilities]
    sums, scored = None, ProbabilityFigures()
    if len(held) == len(every):
        sums = sum((one.sums() for one in held[1:]), held[0].sums())
        by_class = dict(zip(classes, sums.one_vs_rest(), strict=True))
        if noisy is not None:
            by_class = {
                name: noisy.areas(by_class[name], place, sums.bands[place])
                for place, name in enumerate(classes)
            }
        scored = probability_figures(sums.losses, by_class, positive)
        if any(own.rows and own.roc_auc is None for own in by_class.values()):
            # A mean of only the classes that show through the noise would be another figure.
            scored = replace(scored, **with_intervals(_NO_AREAS))
    figures = count_figures(classes, names, confusion, unknown, positive, scored)
    effect = sum(np.sum(one.confusion) * (one.design_effect or 1) for one in every) / figures.rows
    if effect > 1:
        figures = widened(figures, lambda *_: float(effect))
    return figures if noisy is None else noisy.widened(figures), sums


def _read(path: PathLike) -> Counts | NoisyCounts:
    try:
        fields = json.loads(Path(path).read_bytes())
        is_counts = fields["kind"] == "counts"
    except OSError as error:
        raise unreadable(path, error) from None
    except (ValueError, TypeError, KeyError, RecursionError):
        is_counts = False
    if not is_counts:
        raise OneShotError(
            path, "is not a whole file of counts", "Give files written by evaluate --counts"
        )
    digest = fields.pop("digest", None)
    record = NoisyCounts if fields.get("format") == 3 else Counts
    counts = record.checked(
        fields, name_of(path), f"{ASK_AGAIN}; if it is newer, upgrade oneshotfl"
    )
    if digest != counts.digest:
        raise OneShotError(path, "was altered or damaged after it was written", ASK_AGAIN)
    return counts
