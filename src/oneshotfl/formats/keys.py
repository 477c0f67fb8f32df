"""A party's two keys: Ed25519 to sign, and X25519 to agree on masks and to receive sealed files."""

import base64
import hashlib
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Self

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from pydantic import AfterValidator

from oneshotfl.common.errors import OneShotError, name_of, unreadable
from oneshotfl.storage.guards import PRIVATE_START

_PUBLIC_START = "oneshotfl1-"
_SIGNED_AS = b"oneshotfl file digest 1\0"
_PEM_START = b"-----BEGIN"


@dataclass(frozen=True)
class PublicKey:
    """Both public halves, which are written as one word with a checksum."""

    raw: bytes

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            key = cls(base64.urlsafe_b64decode(text.removeprefix(_PUBLIC_START))[:64])
        except ValueError:
            key = cls(b"")
        if len(key.raw) != 64 or str(key) != text:
            raise ValueError("it is not a whole public key from keygen")
        return key

    def __str__(self) -> str:
        checksum = hashlib.sha256(self.raw).digest()[:5]
        return _PUBLIC_START + base64.urlsafe_b64encode(self.raw + checksum).decode()

    @property
    def exchange(self) -> X25519PublicKey:
        return X25519PublicKey.from_public_bytes(self.raw[32:])

    def has_signed(self, digest: str, signature: str) -> bool:
        try:
            signed = base64.b64decode(signature, validate=True)
            verifier = Ed25519PublicKey.from_public_bytes(self.raw[:32])
            verifier.verify(signed, _SIGNED_AS + digest.encode())
        except (InvalidSignature, ValueError):
            return False
        return base64.b64encode(signed).decode() == signature


PublicKeyText = Annotated[str, AfterValidator(lambda text: str(PublicKey.parse(text.strip())))]


@dataclass(frozen=True)
class PrivateKey:
    signing: Ed25519PrivateKey = field(repr=False)
    exchange: X25519PrivateKey = field(repr=False)

    @classmethod
    def new(cls) -> Self:
        return cls(Ed25519PrivateKey.generate(), X25519PrivateKey.generate())

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        if _PEM_START.decode() in name_of(path):  # an error must not repeat it
            raise OneShotError("--key", "holds the key itself", "Give the path of its file")
        try:
            with Path(path).open("rb") as stream:
                content, mode = stream.read(4096), os.fstat(stream.fileno()).st_mode
        except OSError as error:
            raise unreadable(path, error) from None
        try:
            signing, exchange = (
                serialization.load_pem_private_key(_PEM_START + block, None)
                for block in content.split(_PEM_START)[1:]
            )
            if not (
                isinstance(signing, Ed25519PrivateKey) and isinstance(exchange, X25519PrivateKey)
            ):
                raise ValueError
        except (ValueError, TypeError, UnsupportedAlgorithm):
            raise OneShotError(
                path, "is not a private key from keygen", "Give the .key file, not the .pub"
            ) from None
        if os.name == "posix" and mode & 0o077:
            raise OneShotError(path, "can be read by others than its owner", "Run chmod 600 on it")
        return cls(signing, exchange)

    @property
    def public(self) -> PublicKey:
        halves = (self.signing.public_key(), self.exchange.public_key())
        return PublicKey(b"".join(half.public_bytes_raw() for half in halves))

    def sign(self, digest: str) -> str:
        return base64.b64encode(self.signing.sign(_SIGNED_AS + digest.encode())).decode()

    def file_content(self) -> bytes:
        form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
        plain = serialization.NoEncryption()
        return PRIVATE_START + b"".join(
            key.private_bytes(*form, plain) for key in (self.signing, self.exchange)
        )
