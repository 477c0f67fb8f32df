"""The usual baselines of one-shot federated learning, added as a user would add a method."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oneshotfl.common.arrays import Floats, Prepared, softmax, unit_length
from oneshotfl.methods.plugins import (
    BUILT_IN_METHODS,
    ScoreRows,
    SiteRows,
    Upload,
    register_method,
)

Arrays = dict[str, NDArray[Any]]

_TEMPERATURE = 0.05
"""Of the softmax over cosines. It changes the confidence, and never the label."""


def class_means(site: SiteRows) -> Arrays:
    return {"means": np.stack([site.x[site.y == k].mean(0) for k in range(len(site.classes))])}


def nearest_mean(uploads: Sequence[Upload], classes: int) -> ScoreRows:
    """FedNCM (Legate et al., 2023): the class whose mean has the largest cosine with the row."""
    sums = np.zeros((classes, uploads[0].arrays["means"].shape[1]))
    for site in uploads:
        sums[site.columns] += site.counts[:, None] * site.arrays["means"]
    directions = unit_length(sums)

    def score(x: Prepared) -> tuple[Floats, Floats]:
        cosines = unit_length(x) @ directions.T
        return softmax(cosines / _TEMPERATURE), cosines.max(1)

    return score


def network_from_common_start(site: SiteRows) -> Arrays:
    from oneshotfl.methods.plain_networks import trained_weights

    return trained_weights(site, start_seed=0)


def averaged_weights(uploads: Sequence[Upload], classes: int) -> ScoreRows:
    """One round of FedAvg (McMahan et al., 2017): the sites' weights, averaged by their rows."""
    from oneshotfl.methods.plain_networks import classifier

    if len({site.task.network for site in uploads}) > 1:
        raise ValueError("weights can be averaged only if every site has the same network")
    rows, weights = [site.counts.sum() for site in uploads], {}
    for name, first in uploads[0].arrays.items():
        if name.startswith("head."):  # one row for each class, so these are joined by name
            total, held = np.zeros((classes, *first.shape[1:])), np.zeros(classes)
            for site, count in zip(uploads, rows, strict=True):
                total[site.columns] += count * site.arrays[name]
                held[site.columns] += count
            weights[name] = (total.T / held).T
        else:
            weights[name] = np.average([site.arrays[name] for site in uploads], 0, rows)
    return classifier(uploads[0].task, weights)


def own_network(site: SiteRows) -> Arrays:
    from oneshotfl.methods.plain_networks import trained_weights

    return trained_weights(site)


def averaged_probabilities(uploads: Sequence[Upload], classes: int) -> ScoreRows:
    """A plain average of the sites' softmax outputs (Guha et al., 2019)."""
    from oneshotfl.methods.plain_networks import classifier

    members = [classifier(site.task, site.arrays) for site in uploads]

    def score(x: Prepared) -> Floats:
        total = np.zeros((len(x), classes))
        for site, member in zip(uploads, members, strict=True):
            total[:, site.columns] += member(x)
        return total / len(members)

    return score


register_method("fedavg", network_from_common_start, averaged_weights, network=True)
register_method("ensemble", own_network, averaged_probabilities, network=True)
register_method("fedncm", class_means, nearest_mean)
BUILT_IN_METHODS.update(["fedavg", "ensemble", "fedncm"])
