"""Loss terms. Each returns one value per row, and "unknown" is always the last output."""

from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from oneshotfl.networks import TURNS, Network
from oneshotfl.networks.ascent import climbed, climbed_and_learned

_CONTRAST_TEMPERATURE = 0.2


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return functional.cross_entropy(logits, labels, reduction="none")


def entropy(logits: Tensor) -> Tensor:
    """Subtracted from a loss, this is the confidence penalty of Pereyra et al. (2017)."""
    logs = logits.log_softmax(-1)
    return -(logs.exp() * logs).sum(-1)


def hinge_loss(outputs: Tensor, labels: Tensor) -> Tensor:
    """How far the label's output falls short of leading every other by one."""
    rivals = outputs.scatter(1, labels[:, None], -torch.inf).amax(1)
    return (1 + rivals - outputs.gather(1, labels[:, None])[:, 0]).relu()


def contrastive_loss(hidden: Tensor, is_main: Tensor, rows: int) -> Tensor:
    """Supervised contrastive loss (Khosla et al., 2020), as networks × the first `rows` rows.

    Only rows of "main" are anchors: "other" is many things, and need not gather in one place.
    """
    unit = functional.normalize(hidden, dim=2)
    itself = torch.eye(rows, hidden.shape[1], dtype=torch.bool, device=hidden.device)
    likeness = (unit[:, :rows] @ unit.mT / _CONTRAST_TEMPERATURE).masked_fill(itself, -1e4)
    pairs = is_main[:, :rows, None] & is_main[:, None] & ~itself
    return -(likeness.log_softmax(2) * pairs).sum(2) / pairs.sum(2).clamp(min=1)


def normalised_logits(logits: Tensor, temperature: float) -> Tensor:
    """LogitNorm (Wei et al., 2022): logits / (temperature × their L2 norm)."""
    return functional.normalize(logits, dim=1) / temperature


def mixup_loss(logits: Tensor, labels: Tensor, partners: Tensor, weights: Tensor) -> Tensor:
    """Cross-entropy of pictures that are `weights` of their own row and the rest a partner's."""
    own, other = cross_entropy(logits, labels), cross_entropy(logits, labels[partners])
    return torch.lerp(other, own, weights)


def unknown_loss(logits: Tensor) -> Tensor:
    """−log p(unknown), from N × (K + 1) logits."""
    return -logits.log_softmax(1)[:, -1]


def masked_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """FedOV's first extra term: with the true class masked out, "unknown" should win."""
    return unknown_loss(logits.scatter(1, labels[:, None], -torch.inf))


def mixed_loss(logits: Tensor, labels: Tensor, partners: Tensor, weights: Tensor) -> Tensor:
    """FedOV's second: a mix of the hidden features of two classes should be "unknown".

    The head is linear, so mixing logits equals mixing the last hidden features. A row whose
    partner is of its own class adds nothing.
    """
    mixed = torch.lerp(logits[partners], logits, weights[:, None])
    return unknown_loss(mixed) * (labels != labels[partners])


def enhance(network: Network, destroyed: Tensor, steps: int, step_size: float) -> Tensor:
    """FedOV's third: signed-gradient steps that make destroyed pictures look less "unknown".

    `step_size` is in normalised units, and the result is not clamped.
    """
    return climbed(network, destroyed, partial(_unknown_slope, network), steps, step_size)


def enhance_and_score(
    network: Network, destroyed: Tensor, steps: int, step_size: float
) -> tuple[Tensor, Tensor]:
    """`enhance`, and the `unknown_loss` of the destroyed pictures, from its first step's pass.

    The rows share the body's gradient evenly, so it is right for their sum or mean, not for one.
    """
    slope = partial(_unknown_slope, network)
    enhanced, hidden, zero = climbed_and_learned(network, destroyed, slope, steps, step_size)
    return enhanced, unknown_loss(network.head(hidden)) + zero / len(hidden)


def _unknown_slope(network: Network, hidden: Tensor) -> Tensor:
    """The gradient of `unknown_loss` at the hidden features."""
    surplus: Tensor = network.head(hidden).softmax(1)
    surplus[:, -1] -= 1
    return surplus @ network.head.weight


def rotation_loss(logits: Tensor) -> Tensor:
    """Mean cross-entropy over the four turns, from 4N × 4 logits stacked turn by turn."""
    return -logits.log_softmax(1).view(TURNS, -1, TURNS).diagonal(dim1=0, dim2=2).mean(1)
