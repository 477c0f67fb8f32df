"""Draw a filter bank for the patch encoder from synthetic "dead leaves" pictures.

    python tools/make_patch_filters.py OUT.npy [--filters N]

The bank that ships with the package is the definition of its encoder. Random streams and linear
algebra differ between library versions, so a bank drawn again needs a new encoder id.
"""

import argparse

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Floats = NDArray[np.float64]
PATCH = 5
VARIANCE_FLOOR = 1e-3  # the encoder's own
WHITENING_FLOOR = 0.1


def dead_leaves(rng: np.random.Generator, discs: int = 150) -> Floats:
    """One 3 x 32 x 32 picture of overlapping discs, drawn at 64 x 64 for soft edges."""
    rows, columns = np.mgrid[:64, :64]
    picture = np.full((3, 64, 64), rng.random())
    for radius in np.minimum(3 / np.sqrt(1 - rng.random(discs)) ** 1.5, 40):
        y, x = rng.uniform(-8, 72, 2)
        # As in photographs, brightness varies more than hue.
        colour = np.clip(rng.random() + rng.normal(0, 0.1, 3), 0, 1)
        picture[:, (rows - y) ** 2 + (columns - x) ** 2 < radius**2] = colour[:, None]
    halved: Floats = picture.reshape(3, 32, 2, 32, 2).mean((2, 4))
    return halved + rng.normal(0, 0.01, halved.shape)


def normalised_patches(picture: Floats) -> Floats:
    patches = sliding_window_view(picture, (3, PATCH, PATCH)).reshape(-1, 3 * PATCH**2)
    centred = patches - patches.mean(1, keepdims=True)
    scaled: Floats = centred / np.sqrt(centred.var(1, keepdims=True) + VARIANCE_FLOOR)
    return scaled


def cluster_directions(points: Floats, count: int, rng: np.random.Generator) -> Floats:
    """Spherical k-means in which a direction and its opposite are one cluster."""
    centres = points[rng.choice(len(points), count, replace=False)]
    for _ in range(10):
        centres /= np.linalg.norm(centres, axis=1, keepdims=True)
        responses = points @ centres.T
        nearest = np.abs(responses).argmax(1)
        np.add.at(centres, nearest, points * responses[np.arange(len(points)), nearest, None])
    unit: Floats = centres / np.linalg.norm(centres, axis=1, keepdims=True)
    return unit


def filter_bank(count: int, seed: int = 0) -> NDArray[np.float32]:
    """Filters of shape count x 3 x 5 x 5, with the whitening folded in."""
    rng = np.random.default_rng(seed)
    patches = np.concatenate([normalised_patches(dead_leaves(rng)) for _ in range(150)])
    variances, axes = np.linalg.eigh(patches.T @ patches / len(patches))
    whitening = axes / np.sqrt(variances + WHITENING_FLOOR) @ axes.T
    filters = cluster_directions(patches @ whitening, count, rng) @ whitening
    # A filter that sums to zero takes out each patch's mean by itself.
    filters -= filters.mean(1, keepdims=True)
    return filters.reshape(count, 3, PATCH, PATCH).astype(np.float32)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Draw a filter bank for the patch encoder.")
    parser.add_argument("output")
    parser.add_argument("--filters", type=int, default=256)
    arguments = parser.parse_args()
    np.save(arguments.output, filter_bank(arguments.filters))
