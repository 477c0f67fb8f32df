"""The teachers' loss: "main" against the site's other rows, and against made-up ones."""

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from oneshotfl.common.devices import sent
from oneshotfl.methods.monoclass.recipes import OTHERS, TeacherRecipe
from oneshotfl.networks import NetworkStack
from oneshotfl.networks.training import augmentation, losses, outliers
from oneshotfl.networks.training.destruction import Operation, destroy
from oneshotfl.networks.training.loop import DeviceRows, Objective

MAIN, OTHER = 0, 1
_NEED_PICTURES = {"turned": outliers.turned, "warped": outliers.warped}


def encoded_views(recipe: TeacherRecipe) -> dict[str, Operation]:
    """For heads: the "others" that are made from each picture once, and encoded with it."""
    return {
        kind: make for kind, make in _NEED_PICTURES.items() if getattr(recipe, f"{kind}_weight")
    }


class TeacherObjective(Objective[NetworkStack]):
    """`is_main` is the site's classes × the stack's teachers. Targets are the rows' classes."""

    def __init__(
        self,
        recipe: TeacherRecipe,
        is_main: Tensor,
        outside: DeviceRows | None,
        *,
        mirror: bool,
        destroy: Operation = destroy,
    ) -> None:
        self.destroy = destroy
        self.recipe = recipe
        self.is_main = is_main
        self.outside = outside
        self.mirror = mirror
        self.synthetic = outliers.Synthetic()
        weights = {kind: getattr(recipe, f"{kind}_weight") for kind in OTHERS}
        self.others: dict[str, float] = {kind: weight for kind, weight in weights.items() if weight}

    def losses(
        self, network: NetworkStack, images: Tensor, targets: Tensor, rng: Generator
    ) -> Tensor:
        recipe, rows = self.recipe, len(images)
        ready: dict[str, Tensor] = {}
        if images.dim() == 3:
            images, *views = images.unbind(1)
            ready = dict(zip(encoded_views(recipe), views, strict=True))
        images = augmentation.varied(images, rng, mirror=self.mirror, most_shift=recipe.shift)
        others = [ready[k] if k in ready else self._others(k, images, rng) for k in self.others]
        copies = torch.cat([images, *others])
        if self.is_main.device != targets.device:
            self.is_main = sent(self.is_main, targets.device)
        is_main = self.is_main[targets]
        is_main = torch.cat([is_main, *[torch.zeros_like(is_main)] * len(self.others)])
        hidden = network.hidden(copies)
        logits = network.heads(hidden)
        lead = (logits[..., MAIN] - logits[..., OTHER]) * (2 * is_main - 1)
        each = torch.nn.functional.softplus(recipe.margin - lead)
        if recipe.entropy_weight:
            each = each - recipe.entropy_weight * losses.entropy(logits)
        # A sum over teachers, so that each gets the gradient that it would get alone.
        own, *made_up = each.sum(1).view(-1, rows)
        for weight, loss in zip(self.others.values(), made_up, strict=True):
            own = own + weight * loss
        if recipe.contrastive_weight:
            contrastive = losses.contrastive_loss(hidden, is_main.T, rows)
            own = own + recipe.contrastive_weight * contrastive.sum(0)
        total: Tensor = own
        return total

    def _others(self, kind: str, images: Tensor, rng: Generator) -> Tensor:
        if kind == "outside":
            assert self.outside is not None
            return self.outside.take(
                rng.integers(len(self.outside), size=len(images), dtype=np.int64)
            )
        makers: dict[str, Operation] = {
            "destroyed": self.destroy,
            **_NEED_PICTURES,
            "synthetic": self.synthetic,
        }
        return makers[kind](images, rng)
