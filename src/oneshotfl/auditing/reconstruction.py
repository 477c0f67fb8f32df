"""The part of an audit that tries to rebuild rows from the file alone."""

from dataclasses import dataclass

import torch
from numpy.random import Generator

from oneshotfl.auditing.rebuilding import search_for
from oneshotfl.auditing.rebuilding.search import RebuiltRow
from oneshotfl.auditing.statistics import statistics_of
from oneshotfl.data import Dataset
from oneshotfl.formats.container import StoredFile
from oneshotfl.methods import family_for

_NOT_ASKED = "--effort is 0."
_NOT_SUMS = "there is none for networks, which can still memorise rows."
_NO_SEARCH = (
    "there is none for embeddings or a pretrained encoder. Without noise, the sums still give the "
    "span of the rows' features, in which someone who can run the encoder may find the rows."
)


@dataclass(frozen=True)
class Reconstruction:
    """Distances from a row are shares of the distance from it to the nearest unused row."""

    method: str
    """What was searched for, or why no search was made."""
    used: int = 0
    unused: int = 0
    matched_used: int = 0
    """Rows with a candidate at a distance under 0.5, before chance is allowed for."""
    matched_unused: int = 0
    closest_used: float | None = None
    closest_unused: float | None = None
    nearness: float | None = None
    """Candidates' distance from used rows over that from unused ones: about 1 with no leak."""


def reconstruct(
    file: StoredFile,
    used: Dataset,
    unused: Dataset,
    effort: int,
    device: torch.device,
    rng: Generator,
) -> tuple[int | None, Reconstruction, list[RebuiltRow]]:
    """How many rows were rebuilt, the search's figures, and the rows to show."""
    if not effort:
        return None, Reconstruction(_NOT_ASKED), []
    if not family_for(file).sends_sums:
        return None, Reconstruction(_NOT_SUMS), []
    if (search := search_for(statistics_of(file, device), effort)) is None:
        return None, Reconstruction(_NO_SEARCH), []
    judgement, shown = search.judged(search.candidates(rng), used, unused, rng)
    figures = {name: value for name, value in vars(judgement).items() if name != "matches"}
    return len(judgement.matches), Reconstruction(search.description, **figures), shown
