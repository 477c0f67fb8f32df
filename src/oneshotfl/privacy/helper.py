"""Noise added once, by a helper that never sees the sums. docs/security.md has the argument.

    a site's file   sums + the helpers' masks + the receiver's mask    modulo 2⁶⁴
    a release       the total of one helper's masks + noise
    the receiver    files − releases − its own masks = the total of the sums − noise

Each mask is the ChaCha20 stream of a seed, which the site seals to that party with the terms.
"""

import base64
import hashlib
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from oneshotfl.common.errors import OneShotError
from oneshotfl.common.progress import working
from oneshotfl.formats.container import Array, Tensors, tensors_digest
from oneshotfl.formats.helper import Query, ReleaseCard, Seal, SealedTerms, Seals
from oneshotfl.formats.keys import PrivateKey, PublicKey
from oneshotfl.formats.task import Level, Task
from oneshotfl.privacy.accountant import Accountant, mu_for
from oneshotfl.privacy.masks import STEP, add_mask, fixed_point
from oneshotfl.privacy.randomness import Secret

_PURPOSE = b"oneshotfl mask seed 1"
_SEED_BYTES = 32


@dataclass(frozen=True)
class Opened:
    """What a seal holds."""

    seed: bytes = field(repr=False)
    terms: SealedTerms

    @classmethod
    def of(cls, sealed: str, key: PrivateKey) -> "Opened":
        """Raises `ValueError` unless it was sealed for this key."""
        content = key.unseal(base64.b64decode(sealed), _PURPOSE)
        return cls(content[:_SEED_BYTES], SealedTerms.model_validate_json(content[_SEED_BYTES:]))

    @property
    def tag(self) -> str:
        return tag_of(self.seed)

    def sealed_for(self, party: str) -> Seal:
        content = self.seed + self.terms.model_dump_json().encode()
        try:
            sealed = PublicKey.parse(party).seal(content, _PURPOSE)
        except ValueError:
            raise OneShotError(
                "--task", f"lists a key that keygen cannot have made, {party}", "Correct it"
            ) from None
        return Seal(tag=self.tag, sealed=base64.b64encode(sealed).decode())


def tag_of(seed: bytes) -> str:
    return hashlib.sha256(_PURPOSE + seed).hexdigest()[:32]


class Sealer:
    """Masks the sums that an accountant has counted, for helpers to noise at this `level`."""

    def __init__(self, task: Task, level: Level, accountant: Accountant) -> None:
        assert task.helpers is not None
        self._parties, self._level, self._accountant = task.helpers.parties, level, accountant
        agreed = task.agreed_settings(), sorted(task.classes), task.helpers.plain(), level
        self._task = hashlib.sha256(json.dumps(agreed, sort_keys=True).encode()).hexdigest()
        self.seals: Seals | None = None
        self.name = ""
        """Equal only for the same masked sums."""

    def __call__(self, sums: Mapping[str, Array]) -> Tensors:
        queries = {}
        for name, values in sorted(sums.items()):
            share, sensitivity = self._accountant.spent[name]
            # Rounding to the grid can move each entry of a difference by one more step.
            sensitivity += STEP * math.sqrt(values.size)
            queries[name] = Query(shape=values.shape, sensitivity=sensitivity, share=share)
        terms = SealedTerms(task=self._task, **self._level._asdict(), queries=queries)
        # Other sums or terms get other seeds, so no mask ever serves twice.
        secret = self._accountant.secret.about(terms.model_dump_json(), *map(sums.get, queries))
        tensors, seals = fixed_point(sums), {}
        for party in self._parties:
            opened = Opened(secret.about("seed", party).key, terms)
            add_mask(tensors, opened.seed)
            seals[party] = opened.sealed_for(party)
        self.seals, self.name = (
            Seals(task=self._task, parties=seals),
            secret.about("name").key.hex(),
        )
        return tensors


def deviations(terms: SealedTerms) -> dict[str, float]:
    """Of one helper's noise: what a site would add to a file of its own."""
    mu = mu_for(*terms.level)
    return {
        name: query.sensitivity / (mu * math.sqrt(query.share))
        for name, query in terms.queries.items()
    }


def noisy_masks(
    seeds: Sequence[bytes], terms: SealedTerms, key: PrivateKey
) -> tuple[ReleaseCard, Tensors]:
    """A helper's answer. Its noise is the same for the same files, and new for any other set.

    The noise is rounded to the grid apart from the sums, which lie on the grid already. So the
    result is a rounding of the Gaussian mechanism's, and its low bits say nothing of the sums.
    """
    tags = sorted(map(tag_of, seeds))
    secret = Secret(key.exchange.private_bytes_raw()).about("dose", terms.model_dump_json(), tags)
    tensors = fixed_point(
        {
            name: secret.with_noise(name, np.zeros(terms.shapes[name]), deviation)
            for name, deviation in deviations(terms).items()
        }
    )
    with working("Adding masks", len(seeds)) as advance:
        for seed in seeds:
            add_mask(tensors, seed)
            advance(1)
    digest = tensors_digest(tensors)
    return ReleaseCard(helper=str(key.public), terms=terms, tags=tags, tensors=digest), tensors
