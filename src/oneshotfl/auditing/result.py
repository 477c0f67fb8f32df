"""What `audit` returns. It holds figures, and no row."""

from dataclasses import asdict, dataclass, field
from typing import Any

from oneshotfl.auditing.attacks import Attack
from oneshotfl.auditing.reconstruction import Reconstruction


@dataclass(frozen=True)
class Audit:
    auc: float
    """Of the attack with the highest: the chance that it ranks a used row above an unused one."""
    true_positive_rate: float
    """Of the attack with the highest: the share of used rows found at 1% false positives."""
    rows: int
    """How many used rows were tested, and as many unused ones."""
    attacks: list[Attack]
    most_true_positive_rate: float | None
    """What the file's ε and δ allow any attack, if it has them."""
    rebuilt: int | None = None
    """How many used rows a search recovered from the file alone. None if no search was made."""
    reconstruction: Reconstruction = field(default_factory=lambda: Reconstruction(method=""))

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)
