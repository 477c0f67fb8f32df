"""Making keys, and sealing a file so that only one key's holder can read it."""

from dataclasses import dataclass
from pathlib import Path

import tomli_w

from oneshotfl.common.errors import OneShotError, as_path, unreadable
from oneshotfl.common.limits import MOST_SEALED_BYTES, within
from oneshotfl.common.names import check_site_name
from oneshotfl.formats.container import ASK_AGAIN, SEALED_START, open_file
from oneshotfl.formats.keys import PrivateKey, PublicKey
from oneshotfl.formats.task import read_roster
from oneshotfl.storage.guards import Kind, check_folder, check_output, existing
from oneshotfl.storage.output import PathLike, write_bytes, write_private, write_text
from oneshotfl.storage.places import is_url
from oneshotfl.storage.transfers import Transfers


@dataclass(frozen=True)
class KeyFiles:
    private: Path
    public: Path
    """One line of a roster."""
    public_key: str


def keygen(site: str, output: PathLike) -> KeyFiles:
    """Write a private key to `output`, and its public half beside it with the suffix `.pub`."""
    check_site_name(site)
    private = Path(output)
    if is_url(output) or not private.name or private.suffix == ".pub":
        raise OneShotError(
            output, "cannot name a private key", "Give a local path such as north.key"
        )
    public = private.with_suffix(".pub")
    for path in (private, public):
        if path.exists():
            raise OneShotError(
                path, "already exists, and a key is never replaced", "Give another path"
            )
    check_folder(private.parent, output)
    key = PrivateKey.new()
    try:
        write_private(private, key.file_content())
    except OSError as error:
        raise OneShotError(
            output, f"could not be written ({error.strerror})", "Give another path"
        ) from None
    # In ASCII, since Windows PowerShell's `cat` would read UTF-8 in the local code page.
    line = tomli_w.dumps({site.strip(): str(key.public)})
    write_text(public, "".join(c if c.isascii() else f"\\U{ord(c):08x}" for c in line))
    return KeyFiles(private, public, str(key.public))


def encrypt(file: PathLike, output: PathLike, *, to: PathLike) -> Path:
    """Seal a site's file or a model for the holder of a key. `to` is that party's `.pub` file."""
    with Transfers() as transfers:
        file, to = transfers.input(file), transfers.input(to)
        output = transfers.output(output)
        path, content = check_output(output, Kind.SEALED, file, to), _content(file)
        open_file(file).verify()
        first, *others = read_roster(to).sites.values()
        if others:
            raise OneShotError(to, "lists several keys", "Give the receiver's own .pub file")
        try:
            sealed = PublicKey.parse(first).seal(content, SEALED_START)
        except ValueError:
            raise OneShotError(to, "holds a key that keygen cannot have made", ASK_AGAIN) from None
        write_bytes(path, SEALED_START + sealed)
        return transfers.done(path)


def decrypt(file: PathLike, output: PathLike, *, key: PathLike) -> Path:
    """Open a file that was sealed for this private key."""
    with Transfers() as transfers:
        key, file = transfers.local(key, "--key"), transfers.input(file)
        path = check_output(transfers.output(output), Kind.WEIGHTS, file)
        secret, content = PrivateKey.read(key), _content(file)
        if not content.startswith(SEALED_START):
            raise OneShotError(file, "is not an encrypted file", "Use it as it is")
        try:
            opened = secret.unseal(content[len(SEALED_START) :], SEALED_START)
        except ValueError:
            raise OneShotError(
                file, "was sealed for another key, or was altered or cut short", ASK_AGAIN
            ) from None
        write_bytes(path, opened)
        return transfers.done(path)


def _content(file: PathLike) -> bytes:
    path = existing(as_path(file), "Give a site's file or a model")
    within(path.stat().st_size, MOST_SEALED_BYTES, "bytes", file, "Send it another way")
    try:
        return path.read_bytes()
    except OSError as error:
        raise unreadable(file, error) from None
