"""How common each class is taken to be, which is one term of its log-odds."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from oneshotfl.common.errors import OneShotError
from oneshotfl.common.names import positions
from oneshotfl.common.validation import one_of, whole_number
from oneshotfl.common.wording import listing
from oneshotfl.formats.task import Task
from oneshotfl.methods.interface import Choices

_OPTION = "--prevalence"
_ROUNDING = 0.011
"""Thirds may be written as 0.33."""


def check_choices(choices: Choices) -> None:
    choices.refuse_all("ridge", but=("priors", "cap", "prevalence"))
    if choices.cap is not None:
        whole_number(choices.cap, "--cap", least=1)
    one_of(choices.priors or "rows", ("equal", "rows"), "kind of priors", "--priors")
    if choices.prevalence is None:
        return
    if choices.priors:
        raise OneShotError(_OPTION, "says how common classes are, as --priors does", "Keep one")
    if not isinstance(choices.prevalence, Mapping):
        raise OneShotError(_OPTION, "names no class", "Give a dict, such as {'yes': 0.02}")
    for name, share in choices.prevalence.items():
        if not (isinstance(share, float | np.floating) and 0 < share < 1):
            raise OneShotError(
                _OPTION,
                f"{share!r}, for '{name}', is not a share",
                "Give a number between 0 and 1, such as 0.02 for 2%",
            )


def class_shares(
    choices: Choices, task: Task, classes: Sequence[str], rows: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Classes whose prevalence is not stated divide the rest in proportion to their `rows`."""
    shares = np.ones(len(rows)) if choices.priors == "equal" else rows.clip(min=1)
    stated = choices.prevalence or {}
    names = task.class_names(map(str, stated))
    places = [positions([name], classes)[0] for name in names]
    if strays := [name for name, place in zip(names, places, strict=True) if place < 0]:
        raise OneShotError(
            _OPTION, f"the model has no class {listing(strays)}", f"Choose from {listing(classes)}"
        )
    total = float(sum(stated.values()))
    if len(set(places)) < len(places):
        raise OneShotError(_OPTION, "names one class twice", "Keep one")
    shares[places] = 0
    if shares.any() and total < 1:
        shares *= (1 - total) / shares.sum()
    elif shares.any() or abs(total - 1) > _ROUNDING:
        raise OneShotError(
            _OPTION,
            f"its shares add up to {total:g}",
            "Leave a share for the other classes" if shares.any() else "Make them add up to 1",
        )
    shares[places] = list(stated.values())
    return np.asarray(shares / shares.sum())
