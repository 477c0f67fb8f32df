"""A table's moments, in units of prepared values, where a yes-or-no feature moves by one.

The classifier is fitted to shrunk moments. Its file also keeps them as they came, with their
noise, since `explain` needs estimates that are not drawn towards zero.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
from pydantic import Field

from oneshotfl.common.arrays import Floats
from oneshotfl.common.validation import Name, Record, Weight
from oneshotfl.encoders.columns import Layout
from oneshotfl.formats.container import Shapes, StoredFile, Tensors
from oneshotfl.methods.ridge.pooling import Pool, Sites
from oneshotfl.methods.ridge.shrinkage import shrunk_covariance
from oneshotfl.methods.ridge.sums import unpack

PREFIX = "moments."
MOST_FEATURES, _MOST_SITE_SUMS = 512, 250_000
"""Beyond these, moments would be most of a model's file."""
_LEAST_EXACT_PEOPLE = 5
_CORRELATION_VARIANCE = 0.03
_SHARE_FLOOR = 0.3
_EIGENVALUE_FLOOR = 0.25
"""In errors of an eigenvalue."""
ROUNDING = 1e-3


class MomentDetails(Record):
    covariance_noise: Weight
    """Its deviation on the diagonal."""
    sites: Annotated[tuple[Name, ...], Field(max_length=_MOST_SITE_SUMS)] = ()
    """Those whose own counts and sums the model holds too."""

    def shapes(self, features: int, classes: int) -> Shapes:
        shapes: Shapes = {"sums": (1 + len(self.sites), classes, 1 + features)}
        shapes |= {"noise": (1 + len(self.sites), classes, 2), "covariance": (features, features)}
        return {PREFIX + name: shape for name, shape in shapes.items()}


@dataclass(frozen=True)
class Moments:
    """Of features as they were summed, and so clipped. The sites follow their total."""

    details: MomentDetails
    sums: Floats
    """(1 + sites) × K × (1 + d). Each begins with its count."""
    noise: Floats
    """(1 + sites) × K × 2: the deviation on the count, and on each sum."""
    covariance: Floats
    """Within classes."""

    @classmethod
    def of(
        cls,
        pool: Pool,
        layout: Layout,
        files: Sequence[StoredFile],
        classes: Sequence[str],
        kept: list[int],
    ) -> Self:
        """`kept` places the model's `classes` among the pool's."""
        total, step = pool.total, layout.step
        noise = [total.noise.get("counts", 0), total.noise.get("class_sums", 0) / step]
        sums = [np.column_stack([total.counts, total.class_sums / step])[kept]]
        noises, names = [np.tile(noise, (len(kept), 1))], []
        for file in files if _can_show(files, sums[0].size) else ():
            (part,) = Sites([file], classes).parts
            own = np.column_stack([part.counts, part.read().class_sums / step])
            variances = np.broadcast_arrays(
                part.noise.get("counts", 0) ** 2, part.sum_variances / step**2
            )
            sums.append(part.by_class(own, len(kept)))
            noises.append(np.sqrt(part.by_class(np.column_stack(variances), len(kept))))
            names.append(file.as_source().title)
        details = MomentDetails(covariance_noise=covariance_noise(pool, step), sites=tuple(names))
        return cls(details, np.array(sums), np.array(noises), within_covariance(pool, step))

    @classmethod
    def read(cls, details: MomentDetails, tensors: Tensors) -> Self:
        arrays = (tensors[PREFIX + name].astype(float) for name in ("sums", "noise", "covariance"))
        return cls(details, *arrays)

    def tensors(self) -> Tensors:
        return {PREFIX + name: getattr(self, name) for name in ("sums", "noise", "covariance")}


def _can_show(files: Sequence[StoredFile], size: int) -> bool:
    """A model travels further than a site's file, so exact sums of a few people stay out of it.

    Every site's do then, or the total less the others would give them back.
    """
    if len(files) * size > _MOST_SITE_SUMS or any(file.card.is_masked for file in files):
        return False
    return all(file.card.noise or min(file.site.rows) >= _LEAST_EXACT_PEOPLE for file in files)


def lows_of(layout: Layout) -> Floats:
    """The lower value of each yes-or-no feature, and NaN for the others."""
    return np.array([feature.low for feature in layout.features])


def within_covariance(pool: Pool, step: float) -> Floats:
    total, features = pool.total, pool.means.shape[1]
    counts = total.counts.clip(min=1)
    scatter = unpack(total.triangle, features) - (total.class_sums.T / counts) @ total.class_sums
    # Subtracting a noisy mean's outer product subtracts its noise's variance too.
    scatter += np.eye(features) * (counts @ pool.mean_noise)
    return np.asarray(scatter / counts.sum() / step**2)


def covariance_noise(pool: Pool, step: float) -> float:
    return pool.total.noise.get("gram", 0) / float(pool.total.counts.clip(min=1).sum()) / step**2


def independent_covariance(layout: Layout, mean: Floats, mean_error: float, rows: float) -> Floats:
    """If columns were independent. A yes-or-no feature's variance follows from its mean."""
    lows, least = lows_of(layout), min(0.5, _SHARE_FLOOR * mean_error + 0.1 / rows)
    shares = np.nan_to_num(mean - lows).clip(least, 1 - least)
    target = np.diag(np.where(np.isnan(lows), layout.variances, shares * (1 - shares)))
    values = layout.places("value")  # of which a row has only one for each column
    are_exclusive = layout.columns[values, None] == layout.columns[values]
    np.fill_diagonal(are_exclusive, val=False)
    target[np.ix_(values, values)] -= are_exclusive * np.outer(shares[values], shares[values])
    return target


def regularised(seen: Floats, target: Floats, noise: float) -> tuple[Floats, Floats]:
    """The covariance, shrunk towards `target` and positive definite; and its entries' variances."""
    covariance, variances = shrunk_covariance(seen, target, noise**2, _CORRELATION_VARIANCE)
    scales = np.sqrt(np.outer(target.diagonal(), target.diagonal()))
    error = float(np.sqrt((variances / scales**2).sum(1)).mean())
    values, axes = np.linalg.eigh(covariance / scales)
    return (
        axes * values.clip(min=_EIGENVALUE_FLOOR * error + ROUNDING)
    ) @ axes.T * scales, variances
