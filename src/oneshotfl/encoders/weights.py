"""Finding a pretrained encoder's files, and telling that they are the ones that a task pins."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

from oneshotfl.common.errors import OneShotError, unreadable
from oneshotfl.common.extras import MissingExtraError, needed
from oneshotfl.common.folders import cache_folder
from oneshotfl.encoders import sentence_settings as sentences
from oneshotfl.encoders.model_files import (
    CONFIG,
    SHARDS,
    TENSORS,
    files_of,
    folder_of,
    is_onnx,
    reads_text,
    settings_in,
)
from oneshotfl.storage.output import write_text

LOCAL = "local"
"""What files call an encoder that came from a folder, since they hold no paths."""
DINOV2 = "facebook/dinov2-small"
DINOV2_FINGERPRINT = "73bb6f8d1c13691d951c713066f1cc2d806f4a5b9642b6e1c92d78404278d8a1"
_REVISIONS = {(DINOV2, DINOV2_FINGERPRINT): "ed25f3a31f01632728cabb09d1542f84ab7b0056"}
"""The commits that hold these weights, whatever becomes of the main branch."""
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_FROM_A_FOLDER = (
    "put a copy of the model in a folder, and run: oneshotfl encoder FOLDER (or its .onnx file)"
)


@dataclass(frozen=True)
class Weights:
    name: str
    path: Path
    """A folder, or an ONNX file."""
    fingerprint: str
    is_first: bool = False
    """Whether it is a first fingerprint, which leaves out the model's own preparation."""

    @property
    def folder(self) -> Path:
        return folder_of(self.path)

    @property
    def bytes(self) -> int:
        layers = sentences.module_files(self.folder) if reads_text(self.path) else ()
        files = {*files_of(self.path), *layers}
        return sum(file.stat().st_size for file in files if file.exists())


def is_hub_name(name: str) -> bool:
    return _HUB_NAME.fullmatch(name) is not None and not is_onnx(Path(name))


def is_on_disk(path: Path) -> bool:
    return path.is_dir() or (is_onnx(path) and path.is_file())


def from_disk(path: Path, fingerprint: str | None = None, name: str = LOCAL) -> Weights:
    """With its own preparation, unless `fingerprint` is its first one."""
    first = _joined(*(_file_digest(file, path) for file in files_of(path)))
    if fingerprint == first:
        return Weights(name, path, first, is_first=True)
    if not reads_text(path):
        return Weights(name, path, _joined(first, "own preparation"))
    own = sentences.sentence_settings(folder := folder_of(path))
    layers = [folder / place for place in own.layers if place != sentences.NORMALISE]
    digests = [_file_digest(one / file, one) for one in layers for file in (CONFIG, TENSORS)]
    return Weights(name, path, _joined(first, own.stated(), *digests) if own.stated() else first)


def from_hub(name: str) -> Weights:
    """The copy that this machine has, else the hub's."""
    return from_disk(next(_hub_copies(name)), name=name)


def remember(weights: Weights) -> None:
    """Note where the weights lie, so that a model's fingerprint is enough to find them."""
    place = weights.path.absolute() if is_onnx(weights.path) else weights.path.resolve()
    first = _joined(*(_file_digest(file, place) for file in files_of(place)))
    for fingerprint in {weights.fingerprint, first}:
        write_text(_note(fingerprint), str(place))


def by_fingerprint(name: str, fingerprint: str, subject: str) -> Weights:
    """`name` may come from someone else's file, so it is never taken for a path."""
    try:
        noted = from_disk(Path(_note(fingerprint).read_text(encoding="utf-8")), fingerprint, name)
        if noted.fingerprint == fingerprint:
            return noted
    except MissingExtraError:
        raise
    except (OSError, ValueError, OneShotError):
        pass
    for folder in _hub_copies(name, fingerprint) if is_hub_name(name) else ():
        if (weights := from_disk(folder, fingerprint, name)).fingerprint == fingerprint:
            return weights
    lack = f"{name} has other weights" if is_hub_name(name) else "this machine does not have them"
    raise OneShotError(
        subject,
        f"needs the encoder whose weights have the fingerprint {fingerprint[:12]}, and {lack}",
        f"Ask whoever made the task, {_FROM_A_FOLDER}",
    )


def _hub_copies(name: str, fingerprint: str | None = None) -> Iterator[Path]:
    hub = needed("huggingface_hub", "pretrained", "--encoder")
    pinned = _REVISIONS.get((name, fingerprint or ""))
    # This machine may hold the same files under another commit.
    for is_offline, revision in dict.fromkeys([(True, pinned), (True, None), (False, pinned)]):
        download = partial(
            hub.hf_hub_download, name, revision=revision, local_files_only=is_offline
        )
        try:
            folder = Path(download(file := CONFIG)).parent
            check_type(folder)
            for file, is_needed in _wanted(folder):
                # This machine's copy may be only the files of a first fingerprint.
                is_needed |= is_offline and fingerprint is None and file == sentences.MODULES
                with suppress(*[hub.errors.EntryNotFoundError] * (not is_needed)):
                    download(file)
        except OneShotError:
            raise
        except Exception as error:  # the hub's client and its transports share no base class
            if is_offline:
                continue
            reason = re.split(r"\n|\. ", str(error).strip())[0] or type(error).__name__
            remedy = "Check the name and the connection"
            if file == TENSORS:
                remedy = "If it has only ONNX weights, download those and give the file"
            raise OneShotError(
                name,
                f"is no folder, and its {file} could not be fetched from Hugging Face ({reason})",
                f"{remedy}, or {_FROM_A_FOLDER}",
            ) from None
        yield folder


def check_type(folder: Path) -> None:
    if "pretrained_cfg" in settings_in(folder / CONFIG):
        raise OneShotError(
            folder / CONFIG,
            "describes a timm model, which transformers cannot load alone",
            "Export it to ONNX, put this file beside it, and give the .onnx file",
        )


def _wanted(folder: Path) -> Iterator[tuple[str, bool]]:
    """Each file, and whether it is needed. Those that have come decide on the next."""
    yield TENSORS, False
    if not (folder / TENSORS).exists():
        yield SHARDS, False
    yield from ((file.relative_to(folder).as_posix(), True) for file in files_of(folder))
    if reads_text(folder):
        yield from ((file, False) for file in (sentences.MODULES, *sentences.OPTIONAL))
        for file in sentences.module_files(folder):
            yield file.relative_to(folder).as_posix(), True


def _note(fingerprint: str) -> Path:
    return cache_folder() / "encoders" / f"{fingerprint}.txt"


def _joined(*digests: str) -> str:
    return hashlib.sha256("".join(digests).encode()).hexdigest()


def _file_digest(file: Path, model: Path) -> str:
    try:
        status = file.stat()
        return _digest(file.resolve(), status.st_size, status.st_ctime_ns)
    except FileNotFoundError:
        remedy = "Give a folder with all that save_pretrained writes, for the model and its input"
        raise OneShotError(
            model, f"has no {file.name}", "Put it beside this file" if is_onnx(model) else remedy
        ) from None
    except OSError as error:
        raise unreadable(file, error) from None


@lru_cache
def _digest(path: Path, _size: int, _changed: int) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
