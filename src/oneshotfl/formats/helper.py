"""What passes through a helper: the seals in a site's file, the request, and the release."""

import hashlib
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, Self

import safetensors
import safetensors.numpy
from pydantic import Field, StringConstraints, model_validator

from oneshotfl.common.errors import OneShotError, as_path, unreadable
from oneshotfl.common.limits import MOST_CARD_BYTES, MOST_FEATURES, within
from oneshotfl.common.validation import Count, Delta, Digest, Epsilon, Record
from oneshotfl.formats.container import Shapes, Tensors, tensors_digest
from oneshotfl.formats.keys import PrivateKey, PublicKey, PublicKeyText
from oneshotfl.formats.task import Level
from oneshotfl.storage.output import PathLike, replacing

ASK_HELPER = "Ask the helper to run release on the same request again, which costs nothing"
_MOST_NUMBERS = 2 * MOST_FEATURES**2

Sealed = Annotated[str, StringConstraints(max_length=10_000)]
"""In base 64."""
Tag = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{32}$")]
"""The hash of a seed, by which a helper knows a file."""


class Query(Record):
    """An array of sums, which one person moves by a length of at most `sensitivity`."""

    shape: Annotated[tuple[Count, ...], Field(min_length=1, max_length=4)]
    sensitivity: Annotated[float, Field(gt=0, le=1e3)]
    share: Annotated[float, Field(ge=1e-6, le=1)]
    """Of μ²."""


class SealedTerms(Record):
    """All that the helper's noise follows from. The site seals them together with its seed."""

    task: Digest
    epsilon: Epsilon
    delta: Delta
    queries: Annotated[dict[str, Query], Field(min_length=1, max_length=8)]

    @property
    def level(self) -> Level:
        return Level(self.epsilon, self.delta)

    @property
    def shapes(self) -> Shapes:
        return {name: query.shape for name, query in self.queries.items()}

    @model_validator(mode="after")
    def _is_within_bounds(self) -> Self:
        if sum(query.share for query in self.queries.values()) > 1 + 1e-9:
            raise ValueError("its shares add up to more than the whole budget")
        if sum(map(math.prod, self.shapes.values())) > _MOST_NUMBERS:
            raise ValueError("its sums are larger than any site's")
        return self


class Seal(Record):
    tag: Tag
    sealed: Sealed


class Seals(Record):
    """In a site's file: one for each helper and one for the receiver, by their public keys."""

    task: Digest
    parties: dict[PublicKeyText, Seal]


class RequestFile(Record):
    format: Literal["oneshotfl request 1"] = "oneshotfl request 1"
    seals: dict[PublicKeyText, Annotated[tuple[Sealed, ...], Field(min_length=1)]]
    """For each helper."""

    @classmethod
    def read(cls, path: PathLike) -> Self:
        remedy = "Give the file that oneshotfl request wrote, or ask for it again"
        try:
            with Path(path).open("rb") as stream:
                content = stream.read(MOST_CARD_BYTES + 1)
            within(len(content), MOST_CARD_BYTES, "bytes or more", path, remedy)
            return cls.model_validate_json(content.removeprefix(b"\xef\xbb\xbf"))
        except OSError as error:
            raise unreadable(path, error) from None
        except ValueError:
            raise OneShotError(path, "is not a whole request", remedy) from None


class ReleaseCard(Record):
    format: Literal["oneshotfl release 1"] = "oneshotfl release 1"
    helper: PublicKeyText
    terms: SealedTerms
    tags: Annotated[tuple[Tag, ...], Field(min_length=1)]
    """Of the files that it is for."""
    tensors: Digest

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()


class _SignedCard(Record):
    card: ReleaseCard
    signature: str


@dataclass(frozen=True)
class ReleaseFile:
    """The total of a batch's masks, with noise. Its signature has been checked."""

    path: Path
    card: ReleaseCard

    @classmethod
    def read(cls, location: PathLike) -> Self:
        path = as_path(location)
        if not path.is_file():
            raise OneShotError(path, "no such file", f"Check the path. If it is lost: {ASK_HELPER}")
        try:
            with safetensors.safe_open(path, framework="numpy") as stream:
                signed = _SignedCard.model_validate_json((stream.metadata() or {})["release"])
            if not PublicKey.parse(signed.card.helper).has_signed(
                signed.card.digest, signed.signature
            ):
                raise ValueError
        except OSError as error:
            raise unreadable(path, error) from None
        except (safetensors.SafetensorError, KeyError, ValueError):
            raise OneShotError(path, "is not a release, or is damaged", ASK_HELPER) from None
        return cls(path, signed.card)

    def tensors(self) -> Tensors:
        try:
            tensors = safetensors.numpy.load_file(self.path)
            if tensors_digest(tensors) != self.card.tensors:
                raise ValueError
        except (OSError, safetensors.SafetensorError, ValueError, TypeError):
            raise OneShotError(self.path, "is damaged", ASK_HELPER) from None
        return tensors


def write_release(path: Path, card: ReleaseCard, tensors: Tensors, key: PrivateKey) -> None:
    signed = _SignedCard(card=card, signature=key.sign(card.digest))
    with replacing(path) as stream:
        stream.write(safetensors.numpy.save(tensors, {"release": signed.model_dump_json()}))
