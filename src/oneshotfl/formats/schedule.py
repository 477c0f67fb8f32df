"""How long and how fast a network is trained, as tasks set it and cards state it."""

import math
from collections.abc import Collection
from typing import Annotated, Literal, Self

from pydantic import Field

from oneshotfl.common.validation import Count, Record, Weight

_WARM_UP = 0.05
_LEAST_STEPS_PER_EPOCH = 16
_LEAST_BATCH = 8
_LEAST_STEPS = 600
_MOST_STRETCHED_EPOCHS = 100

Decay = Literal["none", "cosine", "annealed"]


class Schedule(Record):
    """`cosine` warms up, then decays to zero. `annealed` does the same with no warming up."""

    epochs: Count
    batch_size: Count
    learning_rate: Annotated[float, Field(gt=0, le=1)]
    decay: Decay
    optimiser: Literal["adam", "sgd"] = "adam"
    """SGD has Nesterov momentum."""
    weight_decay: Weight = 0

    def for_small_sites(self, rows: int, fixed: Collection[str]) -> Self:
        """Smaller batches and more epochs, unless `fixed`, where few rows give too few steps."""
        batch_size, epochs = self.batch_size, self.epochs
        if "batch_size" not in fixed:
            batch_size = min(batch_size, max(_LEAST_BATCH, rows // _LEAST_STEPS_PER_EPOCH))
        if "epochs" not in fixed:
            needed = math.ceil(_LEAST_STEPS / math.ceil(rows / batch_size))
            epochs = max(epochs, min(needed, _MOST_STRETCHED_EPOCHS))
        return self.model_copy(update={"batch_size": batch_size, "epochs": epochs})

    def batches(self, rows: int) -> int:
        return math.ceil(rows / self.batch_size)

    def rate(self, step: int, steps: int) -> float:
        if self.decay == "none":
            return self.learning_rate
        warm_up = min(1.0, (step + 1) / (_WARM_UP * steps)) if self.decay == "cosine" else 1.0
        return self.learning_rate * warm_up * (1 + math.cos(math.pi * step / steps)) / 2
