"""Voting methods as frozen recipes. One objective trains them all."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Literal, Self

from numpy.random import Generator
from pydantic import Field, StrictBool, model_validator
from torch import Tensor

from oneshotfl.common.errors import OneShotError
from oneshotfl.common.validation import Count, Weight
from oneshotfl.data.modalities import modality_of
from oneshotfl.formats.schedule import Decay, Schedule
from oneshotfl.formats.task import Task
from oneshotfl.methods.tuning import not_private, tuned, without_pictures
from oneshotfl.methods.voting.scores import WEIGHTED, available_scores, parse_rule
from oneshotfl.networks import PixelScale, body_of

Augment = Callable[[Tensor, Generator], Tensor]
ExtraLoss = Callable[[Tensor, Tensor, Tensor], Tensor]
ThresholdRows = Literal["held-out", "training", "augmented"]


@dataclass(frozen=True)
class Hooks:
    """The parts of a user's recipe that are code. They stay at the site."""

    augment: Augment | None = None
    loss: ExtraLoss | None = None


class Recipe(Schedule):
    """Augmentation, loss terms, score and threshold. A term whose weight is 0 is left out."""

    epochs: Count = 8
    batch_size: Count = 64
    learning_rate: Annotated[float, Field(gt=0, le=1)] = 0.005
    decay: Decay = "cosine"
    same_start: StrictBool = False
    """Whether every site starts from the same weights."""
    pixel_scale: PixelScale = "fixed"

    shift: Annotated[int, Field(strict=True, ge=0, le=16)] = 0
    """Pictures move at random by up to this many pixels."""
    black_edge: StrictBool = False
    flip: StrictBool = False
    """Pictures are mirrored at random, even where the task's `mirror` is off."""
    pixmix: StrictBool = False
    logit_temperature: Weight = 0
    """Above 0, cross-entropy takes LogitNorm's normalised logits."""
    mixup_weight: Weight = 0
    mixup_beta: Annotated[float, Field(gt=0)] = 20
    destroyed_weight: Weight = 0
    """Destroyed copies, labelled with an extra "unknown" output."""
    destruction: Literal["paper", "authors"] = "paper"
    masked_weight: Weight = 0
    mixed_weight: Weight = 0
    enhanced_weight: Weight = 0
    enhance_steps: Count = 5
    enhance_step_size: Weight = 0.002
    rotation_weight: Weight = 0
    rotation_check: Weight = 0
    """Rotation is dropped if its loss exceeds this after the share `check_after` of the epochs."""
    check_after: Annotated[float, Field(gt=0, le=1)] = 0.25

    outputs: Literal["own", "task"] = "own"
    """Whether the output layer covers the site's classes or the task's whole list."""
    score: str = "msp"
    rule: str = "tpr:0.95"
    vote: Literal["whole", "top"] = "whole"
    """A site adds all its class probabilities, or only the top one."""
    bar_rows: ThresholdRows = "held-out"
    own_code: StrictBool = False
    """Whether a user's own augmentation or loss took part."""

    @property
    def has_unknown(self) -> bool:
        return self.destroyed_weight > 0

    def differences(self, other: "Recipe", *, any_private: bool = False) -> list[str]:
        """The fields that differ, apart from the rule and what follows a site's size or network."""
        own = {
            "epochs",
            "batch_size",
            "rule",
            *_FEDOV_EXTRAS,
            *("rotation_check", "bar_rows") * any_private,
        }
        return [name for name, value in self if name not in own and value != getattr(other, name)]

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if not self.has_unknown and (
            self.masked_weight or self.mixed_weight or self.enhanced_weight
        ):
            raise ValueError("the masked, mixed and enhanced terms need a destroyed_weight above 0")
        scores = available_scores(self.has_unknown, self.rotation_weight > 0, self.score)
        if self.score not in scores:
            raise ValueError(
                f"these loss terms give no score '{self.score}', only {', '.join(scores)}"
            )
        try:
            parse_rule(self.rule)
        except OneShotError as error:
            raise ValueError(error.cause) from None
        return self


_FEDOV_EXTRAS = {"masked_weight": 1.0, "mixed_weight": 0.01, "enhanced_weight": 1.0}
_MIX_ROWS = ("mixup_weight", "mixed_weight", "rotation_check")
_FEDOV = {"destroyed_weight": 1.0, **_FEDOV_EXTRAS}
_ROTPRED = {"rotation_weight": 1.0, "score": "rotpred"}
_FEDADAV = {"rotation_weight": 1.0, "rotation_check": 0.5, "score": "rotation", "rule": "tpr:0.8"}
_LOGITNORM = {"logit_temperature": 0.04}
_PAPER = {
    "epochs": 200,
    "learning_rate": 0.001,
    "decay": "none",
    "outputs": "task",
    "bar_rows": "training",
}
_AUTHORS = _PAPER | {
    "batch_size": 128,
    "weight_decay": 1e-5,
    "shift": 4,
    "black_edge": True,
    "flip": True,
    "destruction": "authors",
    "bar_rows": "augmented",
}
_AUTHORS_BUT_FEDOV = {"optimiser": "sgd", "decay": "annealed", "same_start": True, "vote": "top"}
_AUTHORS_FEDADAV = {"score": "authors", "masked_weight": 0.0, "mixed_weight": 0.0}
_NEED_PICTURES = ("shift", "pixmix", "flip", "black_edge", "destruction", "pixel_scale")

RECIPES = {
    name: Recipe.model_validate(settings)
    for name, settings in {
        "fedadav": _FEDOV | _FEDADAV,
        "fedov": _FEDOV | {"score": "known", "rule": "confidence"},
        "rotpred": _ROTPRED,
        "msp": {},
        "mls": {"score": "mls"},
        "gen": {"score": "gen"},
        "react": {"score": "react"},
        "logitnorm": _LOGITNORM,
        "regmixup": {"mixup_weight": 1.0},
        "pixmix": {"pixmix": True},
        "rotpred+pixmix": _ROTPRED | {"pixmix": True},
        "logitnorm+pixmix": _LOGITNORM | {"pixmix": True},
    }.items()
}
PUBLISHED_RULES = {RECIPES[name].score: RECIPES[name].rule for name in ("fedadav", "fedov")}
"""By score, for the methods whose default preset votes otherwise."""
HOOKS: dict[str, Hooks] = {}


def first_trained_alike(method: str) -> str:
    """The first method whose recipe differs from this one's only in score and rule."""

    def training(name: str) -> object:
        return RECIPES[name].model_dump(exclude={"score", "rule"}), HOOKS.get(name, Hooks())

    return next(name for name in RECIPES if training(name) == training(method))


def recipe_for(task: Task, rows: int) -> Recipe:
    assert task.method is not None
    assert task.network is not None
    recipe = RECIPES[task.method]
    if task.preset == "paper":
        recipe = recipe.model_copy(update=_PAPER)
    if task.preset == "authors":
        recipe = recipe.model_copy(update=_authors_changes(recipe, task.network))
    if not modality_of(task).networks_see_pictures:
        _refuse_picture_methods(task, task.method)
    elif body_of(task.network).normalisation == "batch":  # as the FedAdav paper does
        recipe = recipe.model_copy(update=dict.fromkeys(_FEDOV_EXTRAS, 0.0))
    if task.epsilon and (recipe.mixup_weight or recipe.own_code):
        fault = "runs code of your own" if recipe.own_code else "mixes rows"
        raise not_private("--method", f"{task.method} {fault}", "Choose one such as fedov")
    recipe = tuned(with_default_vote(recipe, task), task, rows, _NEED_PICTURES, _MIX_ROWS)
    if task.epsilon and recipe.score == "react":
        raise not_private("--method", "react measures the rows' activations", "Choose another")
    return recipe


def with_default_vote(recipe: Recipe, task: Task) -> Recipe:
    """The default preset weighs FedAdav's and FedOV's votes, unless the task says how to vote."""
    is_open = task.preset == "default" and not {"score", "rule"} & task.recipe.keys()
    if is_open and PUBLISHED_RULES.get(recipe.score) == recipe.rule:
        return recipe.model_copy(update={"rule": WEIGHTED})
    return recipe


def _authors_changes(recipe: Recipe, network: str) -> dict[str, object]:
    """Their code runs LeNet on MNIST alone, and trains FedOV by a loop of its own."""
    changes = _AUTHORS | {"pixel_scale": "mnist" if network == "lenet" else "cifar10"}
    if recipe.has_unknown and not recipe.rotation_weight:
        return changes
    return changes | _AUTHORS_BUT_FEDOV | (_AUTHORS_FEDADAV if recipe.has_unknown else {})


def _refuse_picture_methods(task: Task, method: str) -> None:
    """FedAdav is let through, since it is made to work at sites that drop rotation."""
    recipe, augment = RECIPES[method], HOOKS.get(method, Hooks()).augment
    if recipe.pixmix or augment or (recipe.rotation_weight and not recipe.rotation_check):
        is_spatial = modality_of(task).is_spatial
        raise OneShotError(
            "--encoder" if is_spatial else "--method",
            f"{method} turns or changes pictures, and {without_pictures(task)}",
            "Choose a method such as fedov" + ", or no encoder" * is_spatial,
        )
