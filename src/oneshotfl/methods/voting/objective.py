"""The loss of every voting method, put together from its recipe's terms."""

from collections.abc import Iterator

import torch
from numpy.random import Generator
from torch import Tensor

from oneshotfl.common.errors import OneShotError
from oneshotfl.methods.voting.recipes import Hooks, Recipe
from oneshotfl.networks import Network
from oneshotfl.networks.ascent import is_by_hand
from oneshotfl.networks.training import augmentation, losses
from oneshotfl.networks.training.destruction import Operation, destroy, tensor_like
from oneshotfl.networks.training.loop import Objective, State
from oneshotfl.networks.training.pixmix import Fractals, pixmix

_LEAST_GRADIENT = 1e-18
"""A one-class site's loss soon vanishes. Smaller gradients move no weight, but turn into subnormal
numbers in the body, on which an Intel processor is several times slower."""


class VotingObjective(Objective[Network]):
    def __init__(
        self,
        recipe: Recipe,
        hooks: Hooks | None = None,
        *,
        mirror: bool,
        several_classes: bool,
        can_turn: bool = True,
        destroy: Operation = destroy,
    ) -> None:
        self.destroy = destroy
        self.recipe = recipe
        self.hooks = hooks or Hooks()
        self.mirror = mirror
        self.several_classes = several_classes
        self.rotating = recipe.rotation_weight > 0 and can_turn
        self._rotation_losses: list[Tensor] = []
        self._fractals = Fractals()

    def losses(self, network: Network, images: Tensor, targets: Tensor, rng: Generator) -> Tensor:
        recipe, self._device = self.recipe, images.device
        images = self.augmented(images, rng)
        copies, destroyed_loss = self._copies(network, images, rng)
        if recipe.mixup_weight:
            partners = tensor_like(images, rng.permutation(len(images)))
            shares = tensor_like(
                images, rng.beta(recipe.mixup_beta, recipe.mixup_beta, len(images))
            )
            copies["mixup"] = torch.lerp(
                images[partners], images, shares.view(-1, *[1] * (images.dim() - 1))
            )
        features = self._hidden(network, list(copies.values()))
        if features.requires_grad:
            features.register_hook(lambda gradient: gradient.hardshrink(_LEAST_GRADIENT))
        hidden = dict(zip(copies, features.split([len(x) for x in copies.values()]), strict=True))
        logits = network.head(hidden["clean"])

        temperature = recipe.logit_temperature
        scaled = losses.normalised_logits(logits, temperature) if temperature else logits
        terms = [losses.cross_entropy(scaled, targets)]
        if recipe.mixup_weight:
            mixup = losses.mixup_loss(network.head(hidden["mixup"]), targets, partners, shares)
            terms.append(recipe.mixup_weight * mixup)
        if recipe.has_unknown:
            if destroyed_loss is None:
                destroyed_loss = losses.unknown_loss(network.head(hidden["destroyed"]))
            terms.append(recipe.destroyed_weight * destroyed_loss)
            terms += self._fedov_terms(network, hidden, logits, targets, rng)
        if self.rotating:
            turns = network.rotation_head(torch.cat([hidden["clean"], hidden["turned"]]))
            rotation = losses.rotation_loss(turns)
            self._rotation_losses.append(rotation.detach().mean())
            terms.append(recipe.rotation_weight * rotation)
        if self.hooks.loss is not None:
            terms.append(self.hooks.loss(logits, hidden["clean"], targets))
            if not isinstance(terms[-1], Tensor) or terms[-1].shape != targets.shape:
                raise OneShotError(
                    "register_recipe",
                    "loss did not give one value for each row",
                    "Return a tensor of shape (N,)",
                )
        return torch.stack(terms).sum(0)

    def end_epoch(self, done: int, epochs: int) -> None:
        limit = self.recipe.rotation_check
        if self.rotating and limit and done == max(1, int(epochs * self.recipe.check_after)):
            # In a short run this is the first epoch, whose early steps say nothing about the data.
            latest = self._rotation_losses[len(self._rotation_losses) // 2 :]
            self.rotating = float(torch.stack(latest).mean()) <= limit
        self._rotation_losses.clear()

    def state(self) -> State:
        latest = torch.stack(self._rotation_losses) if self._rotation_losses else torch.zeros(0)
        return {"rotating": torch.tensor(self.rotating), "rotation_losses": latest}

    def restore(self, state: State) -> None:
        self.rotating = bool(state["rotating"])
        self._rotation_losses = list(state["rotation_losses"].to(self._device))

    def augmented(self, images: Tensor, rng: Generator) -> Tensor:
        recipe, mirror = self.recipe, self.mirror or self.recipe.flip
        images = augmentation.varied(
            images, rng, mirror=mirror, most_shift=recipe.shift, black_edge=recipe.black_edge
        )
        if recipe.pixmix:
            images = pixmix(images, self._fractals.bank_for(images, rng), rng)
        return images if self.hooks.augment is None else self.hooks.augment(images, rng)

    def _hidden(self, network: Network, copies: list[Tensor]) -> Tensor:
        """In one pass, so that batch norm cannot tell the copies apart by their statistics."""
        return network.hidden(torch.cat(copies))

    def _copies(
        self, network: Network, images: Tensor, rng: Generator
    ) -> tuple[dict[str, Tensor], Tensor | None]:
        """Those that need a pass, and the destroyed ones' loss if enhancing has found it."""
        recipe, copies, loss = self.recipe, {"clean": images}, None
        if self.rotating:
            copies["turned"] = torch.cat(augmentation.other_turns(images))
        if recipe.destroyed_weight:
            copies["destroyed"] = self.destroy(images, rng)
        if recipe.enhanced_weight:
            steps = recipe.enhance_steps, recipe.enhance_step_size
            if is_by_hand(network, images):
                destroyed = copies.pop("destroyed")
                copies["enhanced"], loss = losses.enhance_and_score(network, destroyed, *steps)
            else:
                copies["enhanced"] = losses.enhance(network, copies["destroyed"], *steps)
        return copies, loss

    def _fedov_terms(
        self,
        network: Network,
        hidden: dict[str, Tensor],
        logits: Tensor,
        targets: Tensor,
        rng: Generator,
    ) -> Iterator[Tensor]:
        recipe = self.recipe
        if recipe.enhanced_weight:
            yield recipe.enhanced_weight * losses.unknown_loss(network.head(hidden["enhanced"]))
        if recipe.masked_weight and self.several_classes:
            yield recipe.masked_weight * losses.masked_loss(logits, targets)
        if recipe.mixed_weight and self.several_classes:
            partners = tensor_like(logits, rng.permutation(len(logits)))
            shares = tensor_like(logits, rng.random(len(logits)))
            yield recipe.mixed_weight * losses.mixed_loss(logits, targets, partners, shares)
