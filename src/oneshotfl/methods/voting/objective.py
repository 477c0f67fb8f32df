"""The loss of every voting method, put together from its recipe's terms."""

import torch
from numpy.random import Generator
from torch import Tensor

from oneshotfl.methods.voting.recipes import Recipe
from oneshotfl.networks import Network
from oneshotfl.training import augmentation, losses
from oneshotfl.training.destruction import beside, destroy
from oneshotfl.training.loop import Objective


class VotingObjective(Objective):
    def __init__(self, recipe: Recipe, *, mirror: bool, several_classes: bool) -> None:
        self.recipe = recipe
        self.mirror = mirror
        self.several_classes = several_classes
        self.rotating = recipe.rotation_weight > 0
        self._rotation_losses: list[Tensor] = []

    def losses(self, network: Network, images: Tensor, targets: Tensor, rng: Generator) -> Tensor:
        recipe = self.recipe
        copies = self._copies(network, images, rng)
        # One pass for all copies, so that batch norm cannot tell them apart by their statistics.
        features = network.hidden(torch.cat(list(copies.values())))
        hidden = dict(zip(copies, features.split([len(x) for x in copies.values()]), strict=True))
        logits = network.head(hidden["clean"])

        total = losses.cross_entropy(logits, targets)
        for name, weight in (
            ("destroyed", recipe.destroyed_weight),
            ("enhanced", recipe.enhanced_weight),
        ):
            if weight:
                total = total + weight * losses.unknown_loss(network.head(hidden[name]))
        if recipe.masked_weight and self.several_classes:
            total = total + recipe.masked_weight * losses.masked_loss(logits, targets)
        if recipe.mixed_weight and self.several_classes:
            partners = beside(images, rng.permutation(len(images)))
            shares = beside(images, rng.random(len(images)))
            total = total + recipe.mixed_weight * losses.mixed_loss(
                logits, targets, partners, shares
            )
        if self.rotating:
            turns = network.rotation_head(torch.cat([hidden["clean"], hidden["turned"]]))
            rotation = losses.rotation_loss(turns)
            self._rotation_losses.append(rotation.detach().mean())
            total = total + recipe.rotation_weight * rotation
        return total

    def end_epoch(self, done: int, epochs: int) -> None:
        limit = self.recipe.rotation_check
        if self.rotating and limit and done == max(1, epochs // 4):
            self.rotating = float(torch.stack(self._rotation_losses).mean()) <= limit
        self._rotation_losses.clear()

    def _copies(self, network: Network, images: Tensor, rng: Generator) -> dict[str, Tensor]:
        recipe = self.recipe
        if self.mirror:
            images = augmentation.mirror(images, rng)
        if recipe.shift:
            images = augmentation.shift(images, recipe.shift, rng)
        copies = {"clean": images}
        if self.rotating:
            copies["turned"] = torch.cat(augmentation.other_turns(images))
        if recipe.destroyed_weight:
            copies["destroyed"] = destroy(images, rng)
        if recipe.enhanced_weight:
            copies["enhanced"] = losses.enhance(
                network, copies["destroyed"], recipe.enhance_steps, recipe.enhance_step_size
            )
        return copies
