"""A party's two keys: Ed25519 to sign, and X25519 to agree on masks and to open what is sealed.

`cryptography` is imported only where a key is used, since most commands use none.
"""

import base64
import hashlib
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Self

from pydantic import AfterValidator

from oneshotfl.common.errors import OneShotError, name_of, unreadable
from oneshotfl.storage.guards import PRIVATE_START

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric import ed25519, x25519
    from cryptography.hazmat.primitives.hpke import Suite

_PUBLIC_START = "oneshotfl1-"
_SIGNED_AS = b"oneshotfl file digest 1\0"
_PEM_START = b"-----BEGIN"


def _hpke() -> "Suite":
    from cryptography.hazmat.primitives import hpke

    return hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.CHACHA20_POLY1305)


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
    def exchange(self) -> "x25519.X25519PublicKey":
        from cryptography.hazmat.primitives.asymmetric import x25519

        return x25519.X25519PublicKey.from_public_bytes(self.raw[32:])

    def has_signed(self, digest: str, signature: str) -> bool:
        from cryptography.exceptions import InvalidSignature
        from cryptography.hazmat.primitives.asymmetric import ed25519

        try:
            signed = base64.b64decode(signature, validate=True)
            verifier = ed25519.Ed25519PublicKey.from_public_bytes(self.raw[:32])
            verifier.verify(signed, _SIGNED_AS + digest.encode())
        except (InvalidSignature, ValueError):
            return False
        return base64.b64encode(signed).decode() == signature

    def seal(self, content: bytes, purpose: bytes) -> bytes:
        """Raises `ValueError` for a key that keygen cannot have made."""
        return _hpke().encrypt(content, self.exchange, purpose)


PublicKeyText = Annotated[str, AfterValidator(lambda text: str(PublicKey.parse(text.strip())))]


@dataclass(frozen=True)
class PrivateKey:
    signing: "ed25519.Ed25519PrivateKey" = field(repr=False)
    exchange: "x25519.X25519PrivateKey" = field(repr=False)

    @classmethod
    def new(cls) -> Self:
        return cls.from_bytes(os.urandom(64))

    @classmethod
    def from_bytes(cls, raw: bytes) -> Self:
        from cryptography.hazmat.primitives.asymmetric import ed25519, x25519

        return cls(
            ed25519.Ed25519PrivateKey.from_private_bytes(raw[:32]),
            x25519.X25519PrivateKey.from_private_bytes(raw[32:]),
        )

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        from cryptography.exceptions import UnsupportedAlgorithm
        from cryptography.hazmat.primitives.asymmetric import ed25519, x25519
        from cryptography.hazmat.primitives.serialization import load_pem_private_key

        if _PEM_START.decode() in name_of(path):  # an error must not repeat it
            raise OneShotError("--key", "holds the key itself", "Give the path of its file")
        try:
            with Path(path).open("rb") as stream:
                content, mode = stream.read(4096), os.fstat(stream.fileno()).st_mode
        except OSError as error:
            raise unreadable(path, error) from None
        try:
            blocks = content.split(_PEM_START)[1:]
            signing, exchange = (load_pem_private_key(_PEM_START + one, None) for one in blocks)
            if not (
                isinstance(signing, ed25519.Ed25519PrivateKey)
                and isinstance(exchange, x25519.X25519PrivateKey)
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

    def unseal(self, sealed: bytes, purpose: bytes) -> bytes:
        """Raises `ValueError` for what was altered, or sealed for another key or purpose."""
        from cryptography.exceptions import InvalidTag

        try:
            return _hpke().decrypt(sealed, self.exchange, purpose)
        except InvalidTag:
            raise ValueError("the seal does not open") from None

    def file_content(self) -> bytes:
        from cryptography.hazmat.primitives import serialization

        form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
        plain = serialization.NoEncryption()
        return PRIVATE_START + b"".join(
            key.private_bytes(*form, plain) for key in (self.signing, self.exchange)
        )
