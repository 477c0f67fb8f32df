"""From a site's rows to noisy sums, and from those to its file.

Noise is scaled to a row's length, and much of that length is its class's mean. So a first release
of the class sums gives each class a centre, and the rest is about those centres, within a smaller
radius. This is one step of CoinPress (Biswas et al., 2020). Under a helper's masks no site has a
noisy sum to steer by, so all use one centre, which the task gives.
"""

import math

import numpy as np

from oneshotfl.common.arrays import Floats, Prepared
from oneshotfl.common.errors import Advice, warn
from oneshotfl.data import Dataset
from oneshotfl.encoders import built_in
from oneshotfl.encoders.batches import Encoding
from oneshotfl.formats.container import Array
from oneshotfl.formats.task import Task
from oneshotfl.methods.interface import Payload, Public, SiteOptions
from oneshotfl.methods.ridge.accumulation import collected, offset_sums, summed
from oneshotfl.methods.ridge.compression import compressed
from oneshotfl.methods.ridge.shrinkage import denoised
from oneshotfl.methods.ridge.sums import Sums, diagonal_places, layout_of, pack, with_true_diagonal
from oneshotfl.privacy.accountant import Accountant, Released
from oneshotfl.privacy.helper import Sealer
from oneshotfl.storage.checkpoints import UNMONITORED, Stage

_PRODUCTS_SHARE = {"linear": 0.5, "quadratic": 0.75}
"""Of what the counts left of μ²."""
_LEAST_PRODUCTS_SHARE, _MOST_PRODUCTS_SHARE, _CLEAR_NOISE = 0.1, 0.8, 0.03
_FIRST_SHARE = 0.4
"""Of the class sums' share, for the release that finds the centres."""
_HELPED_PRODUCTS_SHARE = 0.4
_GAIN = 1.25
"""On offsets from a task's centre, before clipping. Rows of unit length then fill the radius."""
_FAR = 1.4
"""In radii from a task's centre."""
_LEAST_SPREAD, _LEAST_CENTRE = 0.02, 0.02
"""As squared lengths."""


def release_sums(data: Dataset, task: Task, options: SiteOptions) -> None:
    stage, encoding = Stage(options.monitor.checkpoints), options.encoding(task)
    accountant, unspent = options.accountant, options.accountant.unspent
    # A table's task centres it. A masked site's noise may be only a share, so nothing may be
    # steered by its noisy numbers.
    if task.exact or task.secure or layout_of(task):
        share = _PRODUCTS_SHARE[task.classifier or "linear"]
        by_class = task.classifier == "quadratic"
        grams, class_sums = summed(data, encoding, stage, clip=not task.exact, by_class=by_class)
        accountant.release("class_sums", class_sums, (1 - share) * unspent)
        _release_products(grams if by_class else grams[0], accountant, 1)
        return
    features = collected(data, encoding, stage)
    if task.helpers:
        centre = task.helpers.centre_of(features.shape[1], "--task")
        _release_about(centre, 1 if task.table else _GAIN, features, data, accountant)
        return
    share = (1 - _products_share(accountant, features.shape[1])) * unspent
    origin = np.zeros((len(data.labels.classes), features.shape[1]))
    accountant.release(
        "class_sums", offset_sums(features, data, origin, 1)[0], _FIRST_SHARE * share
    )
    centres, radius = _centres(accountant.released)
    sums = offset_sums(features, data, centres, radius)[0]
    accountant.release("offset_sums", sums, (1 - _FIRST_SHARE) * share, radius)
    centres, radius = _centres(accountant.released, _class_sums(accountant.released))
    _release_products(
        offset_sums(features, data, centres, radius, products=True)[1], accountant, radius
    )


def _release_about(
    centre: Floats, gain: float, features: Prepared, data: Dataset, accountant: Accountant
) -> None:
    # Rounded, since the seals from all machines must hold the very same sensitivities.
    radius = round(math.sqrt(min(1, 1 - float(centre @ centre) + _LEAST_SPREAD)), 3)
    some = features[:: 1 + len(features) // 1000]
    if np.median(np.linalg.norm(some - centre, axis=1)) > _FAR * radius:
        warn(
            f"{data.name}: its rows are unlike the sample that the task was made from, so the "
            "model will learn less from them. Ask for a task whose sample has all the classes.",
            Advice,
        )
    centres = np.tile(centre, (len(data.labels.classes), 1))
    sums, gram = offset_sums(features, data, centres, radius / gain, products=True)
    share = (1 - _HELPED_PRODUCTS_SHARE) * accountant.unspent
    accountant.release("class_sums", gain * sums, share, radius)
    _release_products(gain**2 * gram, accountant, radius)


def has_centre(task: Task) -> bool:
    """A table's columns are centred by their scales instead."""
    return task.helpers is not None and not layout_of(task)


def with_centre(task: Task, sample: Dataset, accountant: Accountant) -> Task:
    """The task gets the mean features of the sample's people, with noise."""
    assert task.helpers is not None
    features = collected(sample, Encoding(task, "auto", None), Stage(UNMONITORED.checkpoints))
    origin = np.zeros((len(sample.labels.classes), features.shape[1]))
    total = offset_sums(features, sample, origin, 1)[0].sum(0, keepdims=True)
    accountant.release_counts(task.listed[:1], [np.sum(sample.labels.units())], 0.1)
    accountant.release("class_sums", total, accountant.unspent)
    (centre,), radius = _centres(accountant.released)
    if 1 - radius**2 < _LEAST_CENTRE:
        return task
    # A centre that is too long, as from a count that came out low, would clip every row.
    centre *= math.sqrt((1 - radius**2 + _LEAST_SPREAD) / (centre @ centre))
    return task.model_copy(update={"helpers": task.helpers.centred_on(centre)})


def site_payload(task: Task, released: Released, public: Public) -> Payload:
    """The sums about the origin, so that they add up across sites; masked or compressed."""
    (class_sums, deviation), counts = _class_sums(released), released.counts
    gram = with_true_diagonal(released.values["gram"], class_sums.shape[1])
    if "offset_sums" in released.values:
        centres, _ = _centres(released, (class_sums, deviation))
        gram += pack((centres.T * counts.clip(min=1)) @ centres)
    noise = {"class_sums": deviation, "gram": math.sqrt(2) * released.deviations.get("gram", 0)}
    tensors, steps, seals = {"gram": gram, "class_sums": class_sums}, None, None
    if isinstance(public.mask, Sealer):  # helpers add noise to the very arrays that were counted
        tensors, seals = public.mask({**released.values, "counts": counts}), public.mask.seals
    elif task.helpers:
        raise RuntimeError("sums that wait for a helper's noise may leave only under its mask")
    elif public.mask is not None:  # a share of the noise is too little to round after
        tensors = public.mask(tensors | {"counts": counts})
    elif not released.is_exact:
        (tensors, steps), counts = compressed(tensors, noise), counts.round()
    details = Sums(
        fingerprint=task.fingerprint or built_in(task, "--encoder")[1],
        features=class_sums.shape[1],
        noise=None if released.is_exact else noise,
        steps=steps,
        counts=None if public.mask else tuple(counts.tolist()),
        seals=seals,
    )
    return Payload(details, tensors)


def _products_share(accountant: Accountant, features: int) -> float:
    """Means do most of the work, so products get much only once the means are clear."""
    counts = accountant.released.counts.clip(min=1)
    noise = (
        features
        * (accountant.deviation_at(accountant.unspent) * counts.sum() / (counts @ counts)) ** 2
    )
    clear = _CLEAR_NOISE / (_CLEAR_NOISE + float(noise))
    return _LEAST_PRODUCTS_SHARE + (_MOST_PRODUCTS_SHARE - _LEAST_PRODUCTS_SHARE) * clear


def _class_sums(released: Released) -> tuple[Array, float]:
    """From both releases, each by its precision; and the deviation of what noise is left."""
    first, deviation = released.values["class_sums"], released.deviations.get("class_sums", 0)
    if "offset_sums" not in released.values:
        return first, deviation
    centres, _ = _centres(released)
    second = released.values["offset_sums"] + released.counts.clip(min=1)[:, None] * centres
    precisions = deviation**-2, released.deviations["offset_sums"] ** -2
    return np.average([first, second], 0, precisions), sum(precisions) ** -0.5


def _centres(released: Released, sums: tuple[Array, float] | None = None) -> tuple[Floats, float]:
    """Each class's mean, shrunk as far as it is noise; and a typical row's distance from it."""
    class_sums, deviation = sums or (
        released.values["class_sums"],
        released.deviations["class_sums"],
    )
    counts = released.counts.clip(min=1)
    centres = denoised(class_sums, np.full(len(counts), deviation**2), counts) / counts[:, None]
    centres /= np.linalg.norm(centres, axis=1, keepdims=True).clip(min=1)
    # A count that came out too low makes its centre seem too long, and its rows too close.
    reliability = (1 - released.deviations["counts"] / counts).clip(min=0) ** 2
    spread = 1 - np.average(reliability * np.square(centres).sum(1), weights=counts)
    return centres, math.sqrt(min(1, spread + _LEAST_SPREAD))


def _release_products(grams: Floats, accountant: Accountant, radius: float) -> None:
    """Each entry above the diagonal stands for two of the matrix, and needs half the variance."""
    triangles = pack(grams)
    triangles[..., diagonal_places(grams.shape[-1])] /= math.sqrt(2)
    accountant.release("gram", triangles, accountant.unspent, radius**2 / math.sqrt(2))
