"""Adding a recipe or a network from your own code. Files never carry that code."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import nn

from oneshotfl.common.errors import OneShotError
from oneshotfl.common.validation import one_of
from oneshotfl.formats.images import SHAPE
from oneshotfl.methods.plugins import BUILT_IN_METHODS, METHODS, check_name
from oneshotfl.methods.voting.recipes import HOOKS, RECIPES, Augment, ExtraLoss, Hooks
from oneshotfl.networks import BODIES, BUILT_IN_NETWORKS, Body, stored_state

_MOST_BRIGHTNESS = 5


def register_recipe(
    name: str,
    base: str = "msp",
    *,
    augment: Augment | None = None,
    loss: ExtraLoss | None = None,
    **fields: Any,
) -> None:
    """Add a voting method: the recipe of `base` with some fields changed.

    `augment(images, rng)` changes each training batch of N × 3 × 32 × 32 values in [0, 1].
    `loss(logits, hidden, labels)` gives N values to add to the rows' losses. Only sites need this
    call: a receiver finds all that it needs in their files.
    """
    check_name(name, BUILT_IN_METHODS, "register_recipe")
    start = RECIPES[one_of(base, RECIPES, "voting method", "register_recipe")]
    inherited = HOOKS.get(base, Hooks())
    hooks = Hooks(augment or inherited.augment, loss or inherited.loss)
    settings = start.plain() | fields | {"own_code": hooks != Hooks()}
    recipe = start.checked(settings, f"the recipe {name}", "Correct that field")
    _try_hooks(hooks, f"the recipe {name}")
    METHODS[name], RECIPES[name], HOOKS[name] = "voting", recipe, hooks


def register_network(name: str, build: Callable[[], nn.Module]) -> None:
    """Add a network. `build()` makes a module from N × 3 × 32 × 32 pictures to N × D features.

    The output layers are added to it. Whoever opens its files must make this same call.
    """
    check_name(name, BUILT_IN_NETWORKS, "register_network")
    subject = f"the network {name}"
    with _trial(subject, "Give a function that returns a new module for 3 × 32 × 32 pictures"):
        body, copy, images = build().eval(), build().eval(), torch.rand(2, *SHAPE)
        features = body(images)
        for stored, target in zip(*(stored_state(m).values() for m in (body, copy)), strict=True):
            target.copy_(stored)
        is_restored = body is not copy and torch.allclose(copy(images), features)
    if features.ndim != 2 or len(features) != 2:
        raise OneShotError(
            subject,
            f"gives the shape {tuple(features.shape)}, not N × D",
            "End it with nn.Flatten()",
        )
    if not is_restored:
        raise OneShotError(
            subject,
            "cannot be rebuilt from its floating-point weights and buffers alone",
            "Make a new module on each call, and keep anything random in a float buffer",
        )
    has_batch_norm = any(isinstance(m, nn.modules.batchnorm._BatchNorm) for m in body.modules())
    BODIES[name] = Body(build, features.shape[1], "batch" if has_batch_norm else "none")


def registered_code(method: str, network: str) -> list[object]:
    hooks = HOOKS.get(method, Hooks())
    return [BODIES[network].build if network in BODIES else None, hooks.augment, hooks.loss]


def _try_hooks(hooks: Hooks, subject: str) -> None:
    """The loss is checked in training instead: it may rely on the network's sizes."""
    if hooks.augment is not None:
        with _trial(subject, "augment(images, rng) must return a tensor like images"):
            images = torch.rand(2, *SHAPE)
            changed = hooks.augment(images, np.random.default_rng(0))
            if (changed.shape, changed.dtype) != (images.shape, images.dtype):
                raise ValueError(f"augment gave {changed.dtype} of shape {tuple(changed.shape)}")
            if changed.abs().mean() > _MOST_BRIGHTNESS:
                raise ValueError("augment gave values far outside 0 to 1")


@contextmanager
def _trial(subject: str, remedy: str) -> Iterator[None]:
    """Run a user's code on made-up rows, so that a mistake shows at once and not in training."""
    try:
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            yield
    except Exception as error:
        raise OneShotError(subject, f"fails on a trial batch ({error})", remedy) from error
