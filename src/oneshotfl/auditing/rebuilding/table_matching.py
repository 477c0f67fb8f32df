"""Moment matching for tables: move a whole made-up site until its sums are the file's.

Guesses Φ have weights w and mixed labels L. The loss is |ΦᵀwΦ − G|² + |LᵀwΦ − S|², which under
Gaussian noise is the likelihood. With little noise it is whitened by (G + λ)⁻¹, λ falling, so that
the weak directions that tell rows apart count as much as the strong ones that they share.
"""

import torch
from torch import Tensor

from oneshotfl.auditing.rebuilding.relaxed_rows import RelaxedRows, on_simplex
from oneshotfl.auditing.rebuilding.table_sums import TableSums
from oneshotfl.common.progress import working

_STEPS, _STEPS_A_ROUND = 300, 25
_RATE, _WEIGHT_RATE, _JITTER = 0.15, 0.05, 0.015
_FIRST_SOFTNESS, _LAST_SOFTNESS, _SOFTNESS_PER_NOISE = 3.0, 0.03, 50.0
_EXPLORING, _CHOOSING = 0.7, 0.85
"""Shares of the steps: idle guesses are replaced until one, and categories set at the other."""
_SPARE = 24
_LEAST_GUESSES, _MOST_GUESSES, _MOST_PRODUCTS, _MOST_PAIRS = 600, 5500, 5e8, 2e8


def matched_rows(
    sums: TableSums, space: RelaxedRows, generator: torch.Generator, effort: int
) -> Tensor:
    """As many prepared rows as the site has. At a large site, each guess stands for several."""
    affordable = min(max(_LEAST_GUESSES, _MOST_PRODUCTS / len(sums.gram) ** 2), _MOST_GUESSES)
    count = int(min(1.1 * sums.rows + _SPARE, affordable, _MOST_PAIRS / sums.rows + _SPARE))
    unit, spectrum = max(1, sums.rows / count), sums.spectrum(generator)
    guesses = space.random(count, generator).requires_grad_()
    weights = torch.full((count,), sums.rows / count / unit)
    labels = (sums.counts / sums.counts.sum()).repeat(count, 1).requires_grad_()
    groups = [{"params": [guesses]}, {"params": [weights, labels]}]
    optimiser = torch.optim.Adam(groups, betas=(0.9, 0.99), eps=1e-12)
    steps = effort * _STEPS
    with working("Matching the sums", steps) as advance:
        for step in range(steps):
            done = step / steps
            softness = max(
                unit * _FIRST_SOFTNESS * (_LAST_SOFTNESS / _FIRST_SOFTNESS) ** done,
                _SOFTNESS_PER_NOISE * sums.noise * sums.rows**0.5,
            )
            features = sums.encode(space.rows(guesses))
            masses = unit * weights[:, None]
            with torch.no_grad():
                by_feature, weights.grad, lean = _gradients(
                    sums, spectrum, softness, features, masses, labels
                )
            (pull,) = torch.autograd.grad(features, guesses, by_feature)
            with torch.no_grad():
                # The task's centres and scales are a prior, which counts where noise is large.
                pull[:, space.numbers] += (
                    sums.noise**2 * guesses[:, space.numbers] / masses.clamp(min=0.3)
                )
                guesses.grad = pull
                labels.grad = lean - lean.mean(1, keepdim=True)
                for group, rate in zip(optimiser.param_groups, (_RATE, _WEIGHT_RATE), strict=True):
                    group["lr"] = rate * min(1, 0.01 + (1 - done) / 0.4)
                optimiser.step()
                moved = space.jittered(guesses, _JITTER * max(0, 1 - done / _EXPLORING), generator)
                guesses.copy_(
                    space.rounded(moved)
                    if done > _CHOOSING
                    else space.bounded(moved, 0.15 * done**2)
                )
                weights.clamp_(0, 1 if unit == 1 else 10)
                labels.copy_(on_simplex(labels))
                if (step + 1) % _STEPS_A_ROUND == 0 and done < _EXPLORING:
                    _replace_idle(guesses, unit * weights, space, generator)
            advance(1)
    return space.rows(guesses.detach())[weights.argsort(descending=True)[: sums.rows]]


def _gradients(
    sums: TableSums,
    spectrum: tuple[Tensor, Tensor],
    softness: float,
    features: Tensor,
    masses: Tensor,
    labels: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    """For features, weights and labels. By hand, so that G is multiplied only once."""
    values, axes = spectrum
    shares = values / (values + softness)
    shares, axes = shares[shares > 0.02], axes[:, shares > 0.02]

    def whitened(vectors: Tensor) -> Tensor:
        return vectors - (vectors @ axes * shares) @ axes.T

    white, weighted = whitened(features), masses * features
    if 2 * len(features) < len(sums.gram):
        errors = white @ features.T @ weighted - white @ sums.gram
    else:
        errors = white @ (features.T @ weighted - sums.gram)
    trust = (sums.noise / sums.class_noise) ** 2 if sums.class_noise else 1
    class_errors = whitened((masses * labels).T @ features - sums.class_sums)
    class_errors *= (trust * softness / (softness + sums.counts))[:, None]
    by_class = features @ class_errors.T
    by_weight = (errors * white).sum(1) + (labels * by_class).sum(1)
    return 2 * whitened(errors) + labels @ class_errors, by_weight, by_class


def _replace_idle(
    guesses: Tensor, masses: Tensor, space: RelaxedRows, generator: torch.Generator
) -> None:
    """Half start afresh, and half beside a busy guess, which may be standing for two rows."""
    is_idle = masses < 0.1
    if count := int(is_idle.sum()):
        busy = torch.multinomial(masses + 1e-6, count, replacement=True, generator=generator)
        guesses[is_idle] = torch.where(
            torch.rand(count, 1, generator=generator) < 0.5,
            space.random(count, generator),
            space.jittered(guesses[busy], 0.3, generator),
        )
