from collections.abc import Sequence
from dataclasses import dataclass

from oneshotfl.diagnostics.sites import compare_sites
from oneshotfl.formats.container import StoredFile


@dataclass(frozen=True)
class Confounding:
    differences: list[float | None]

    @classmethod
    def among(cls, sites: Sequence[StoredFile], classes: Sequence[str]) -> "Confounding":
        return cls(compare_sites(sites, classes))

    def warn(self) -> None:
        """`compare_sites` has done so."""
