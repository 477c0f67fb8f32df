"""Finding a pretrained encoder's files, and telling that they are the ones that a task pins."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path

from oneshotfl.common.errors import OneShotError, unreadable
from oneshotfl.common.extras import MissingExtraError, needed
from oneshotfl.common.folders import cache_folder
from oneshotfl.encoders import model_files
from oneshotfl.encoders.model_files import CONFIG, SHARDS, TENSORS, ModelFiles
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
class Weights(ModelFiles):
    name: str
    fingerprint: str
    version: int
    """Of the fingerprint, which also fixes how the model is run. See `_fingerprints`."""

    @property
    def bytes(self) -> int:
        files = {*self.files(), *(self.module_files() if self.reads_text else ())}
        return sum(file.stat().st_size for file in files if file.exists())


def is_hub_name(name: str) -> bool:
    return _HUB_NAME.fullmatch(name) is not None and not ModelFiles(Path(name)).is_onnx


def is_on_disk(path: Path) -> bool:
    return path.is_dir() or (ModelFiles(path).is_onnx and path.is_file())


def _fingerprints(model: ModelFiles) -> Iterator[str]:
    """Version 1, 2 and, where it differs, 3. Stored tasks hold all of them.

    1. The files alone. Pictures are stretched to 224 pixels, and a text's tokens are averaged.
    2. With the model's own preparation, pooling and prompt.
    3. A long text is read in windows, and an input of integer pixels gets 0 to 255.
    """
    yield (first := _joined(*(_file_digest(file, model.path) for file in model.files())))
    if model.reads_text:
        own = model.sentence_settings()
        layers = [model.folder / place for place in own.layers if place != model_files.NORMALISE]
        digests = [_file_digest(one / file, one) for one in layers for file in (CONFIG, TENSORS)]
        yield (second := _joined(first, own.stated(), *digests) if own.stated() else first)
        yield _joined(second, "windows")
    else:
        yield _joined(first, "own preparation")
        if model.takes_integer_pixels:
            yield _joined(first, "integer pixels")


def from_disk(path: Path, fingerprint: str | None = None, name: str = LOCAL) -> Weights:
    """In the version that has this fingerprint, or else in the latest."""
    for version, own in enumerate(_fingerprints(ModelFiles(path)), 1):
        found = Weights(path, name, own, version)
        if own == fingerprint:
            break
    return found


def remember(weights: Weights) -> None:
    """Note where the weights lie, so that a model's fingerprint is enough to find them."""
    place = weights.path.absolute() if weights.is_onnx else weights.path.resolve()
    for fingerprint in islice(_fingerprints(ModelFiles(place)), weights.version):
        write_text(_note(fingerprint), str(place))


def by_fingerprint(name: str, fingerprint: str, subject: str) -> Weights:
    """`name` may come from someone else's file, so it is never taken for a path."""
    for weights in _copies(name, fingerprint):
        if weights and weights.fingerprint == fingerprint:
            return weights
    lack = f"{name} has other weights" if is_hub_name(name) else "this machine does not have them"
    raise OneShotError(
        subject,
        f"needs the encoder whose weights have the fingerprint {fingerprint[:12]}, and {lack}",
        f"Ask whoever made the task, {_FROM_A_FOLDER}",
    )


def _copies(name: str, fingerprint: str) -> Iterator[Weights | None]:
    """This machine's first, so that the hub is asked only when none of them fits."""
    with suppress(OSError, UnicodeError):
        yield _if_whole(Path(_note(fingerprint).read_text(encoding="utf-8")), fingerprint, name)
    if is_hub_name(name):
        pinned = _REVISIONS.get((name, fingerprint))
        yield from (_cached(name, revision, fingerprint) for revision in {pinned, None})
        yield from_disk(_downloaded(name, pinned), fingerprint, name)


def from_hub(name: str) -> Weights:
    """The copy that this machine has, if it is known to be complete, or else the hub's."""
    if cached := _cached(name):
        has_all = all((cached.folder / file).exists() for file in _wanted(cached))
        if has_all or _note(cached.fingerprint).exists():
            return cached
    remember(weights := from_disk(_downloaded(name), name=name))
    return weights


def _cached(
    name: str, revision: str | None = None, fingerprint: str | None = None
) -> Weights | None:
    hub = needed("huggingface_hub", "pretrained", "--encoder")
    with suppress(ValueError):  # the download reports a name that the hub does not allow
        if isinstance(config := hub.try_to_load_from_cache(name, CONFIG, revision=revision), str):
            return _if_whole(Path(config).parent, fingerprint, name)
    return None


def _if_whole(path: Path, fingerprint: str | None, name: str) -> Weights | None:
    try:
        return from_disk(path, fingerprint, name)
    except MissingExtraError:
        raise
    except OneShotError:
        return None


def _downloaded(name: str, revision: str | None = None) -> Path:
    """Only the hub's list says that a file is absent. A failed request never means that."""
    hub = needed("huggingface_hub", "pretrained", "--encoder").HfApi()
    try:
        folder = Path(hub.hf_hub_download(name, file := CONFIG, revision=revision)).parent
        ModelFiles(folder).refuse_timm()
        commit, file = folder.name, "list of files"
        listed = set(hub.list_repo_files(name, revision=commit))
        if not listed & {TENSORS, SHARDS}:
            remedy = "If it has ONNX weights, download those and give the .onnx file"
            raise OneShotError(name, f"has no {TENSORS}, and pickles are never loaded", remedy)
        for file in filter(listed.__contains__, _wanted(ModelFiles(folder))):
            hub.hf_hub_download(name, file, revision=commit)
    except OneShotError:
        raise
    except Exception as error:  # the hub's client and its transports share no base class
        reason = re.split(r"\n|\. ", str(error).strip())[0] or type(error).__name__
        raise OneShotError(
            name,
            f"is no folder, and its {file} could not be fetched from Hugging Face ({reason})",
            f"Check the name and the connection, or {_FROM_A_FOLDER}",
        ) from None
    return folder


def _wanted(model: ModelFiles) -> Iterator[str]:
    """The files to fetch, if the hub has them. Those that have arrived decide on the next."""
    yield TENSORS
    if not (model.folder / TENSORS).exists():
        yield SHARDS
    if not model.reads_text:
        yield model_files.PREPROCESSOR
        if not (model.folder / model_files.PREPROCESSOR).exists():
            yield model_files.PROCESSOR
    yield from (file.relative_to(model.folder).as_posix() for file in model.tensor_files())
    if model.reads_text:
        yield from (model_files.TOKENIZER, model_files.MODULES, *model_files.SENTENCE_SETTINGS)
        yield from (file.relative_to(model.folder).as_posix() for file in model.module_files())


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
        if ModelFiles(model).is_onnx:
            remedy = "Put it beside this file"
        raise OneShotError(model, f"has no {file.name}", remedy) from None
    except OSError as error:
        raise unreadable(file, error) from None


@lru_cache
def _digest(path: Path, _size: int, _changed: int) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
