"""Frozen encoders: built in and named by an id, or pretrained and pinned by a fingerprint."""

import os
from dataclasses import dataclass
from pathlib import Path

from oneshotfl.common.errors import OneShotError, warn
from oneshotfl.common.extras import needed
from oneshotfl.common.limits import MOST_TEXT_BYTES
from oneshotfl.common.validation import one_of
from oneshotfl.common.wording import counted
from oneshotfl.data.dataset import Dataset
from oneshotfl.data.modalities import modality_of
from oneshotfl.data.tables.ngrams import MOST_CHARACTERS
from oneshotfl.encoders import weights
from oneshotfl.encoders.model_files import CONFIG, PREPROCESSOR, ModelFiles
from oneshotfl.encoders.registry import ENCODERS, USUAL, BuiltIn, Encode, Encoder, Running, ids_for
from oneshotfl.formats.images import SIDE, Images
from oneshotfl.formats.task import Task
from oneshotfl.storage.output import PathLike
from oneshotfl.storage.transfers import Transfers

__all__ = ["ENCODERS", "USUAL", "Encode", "Encoder", "Running"]


def built_in(task: Task, subject: str) -> tuple[BuiltIn, str]:
    """The task's encoder, if it takes the task's rows, and its fingerprint."""
    name = _known_id(task.encoder, subject)
    if ENCODERS[name].form != task.form:
        raise OneShotError(
            subject,
            f"the encoder {name} does not take {modality_of(task).description}",
            f"Choose from {', '.join(ids_for(task.form))}",
        )
    return ENCODERS[name], ENCODERS[name].digest or name


def _known_id(name: str | None, subject: str) -> str:
    try:
        return one_of(name or "", ENCODERS, "encoder", subject)
    except OneShotError as error:
        remedy = f"{error.remedy}, or give a Hugging Face name, a model's folder or an ONNX file"
        raise OneShotError(subject, error.cause, remedy) from None


def _check_takes(task: Task, found: weights.Weights, subject: str) -> None:
    takes, modality = "text" if found.reads_text else "pictures", modality_of(task)
    if takes != modality.pretrained_input:
        raise OneShotError(
            subject,
            f"that encoder takes {takes}, not {modality.description}",
            "Choose another, or leave it out",
        )


def pinned(task: Task) -> Task:
    """The task with its encoder checked, and the fingerprint and preparation that go with it."""
    name, fingerprint = task.encoder, task.fingerprint
    if name is not None and name not in ENCODERS:
        found = find_weights(name, fingerprint)
        _check_takes(task, found, "--encoder")
        task = _with_own_preparation(task, found)
        name, fingerprint = found.name, found.fingerprint
    elif fingerprint is not None:
        raise OneShotError(
            "--encoder",
            f"the task has a pretrained encoder's fingerprint, but names {name or 'no encoder'}",
            "Name that encoder, or take the fingerprint out of the task",
        )
    elif name is not None:
        built_in(task, "--encoder")
    if fingerprint is None:
        _check_resolution(task)
    task = task.prepared_for(pretrained=fingerprint is not None)
    return task.model_copy(update={"encoder": name, "fingerprint": fingerprint})


def _check_resolution(task: Task) -> None:
    """Built-in encoders and networks take one size, which only tiles can add to."""
    images = task.images
    if images.stages:
        raise OneShotError("--stages", "only a pretrained encoder has stages", "Add --encoder")
    if not (images.resolution or images.tiles):
        return
    option = "--resolution" if images.resolution else "--tiles"
    if task.encoder is None and images.side * (images.tiles or 1) > SIDE:
        cause = f"the method {task.method} trains a network on {SIDE} × {SIDE} pictures"
        raise OneShotError(option, cause, "Add --encoder, or leave it out")
    if images.resolution not in (None, fitting := images.in_tiles_of(SIDE).side):
        cause = f"{task.encoder} takes tiles of {SIDE} pixels, which do not make {images.side}"
        raise OneShotError(option, cause, f"Give a resolution of {fitting}, or only the tiles")


def _with_own_preparation(task: Task, found: weights.Weights) -> Task:
    """The task states the processor's sizes, so that all sites use the same ones."""
    from oneshotfl.encoders.pretrained.pictures import PretrainedEncoder

    images = task.images
    if task.form != "pictures" or (not images.is_rgb_v2 and found.version == 1):
        return task
    if task.fingerprint is None and found.lacks_preparation and not found.takes_integer_pixels:
        warn(
            f"{found.path}: is given RGB from 0 to 1. If it needs other values, put a "
            f"{PREPROCESSOR} beside it, with image_mean and image_std."
        )
    model = PretrainedEncoder(found, images.model_copy(update={"preparation": "rgb-v2"}))
    return task.model_copy(update={"images": model.images})


def find_weights(name: str, fingerprint: str | None = None) -> weights.Weights:
    """The weights that a user names by a folder, an ONNX file or a Hugging Face name."""
    path = Path(name)
    is_pinned_copy = bool(fingerprint) and name == weights.LOCAL
    if path.name == name and not (is_pinned_copy or path.exists() or ModelFiles(path).is_onnx):
        _known_id(name, "--encoder")
        raise OneShotError(name, "is built in", "Give a Hugging Face name or a model's folder")
    needed("torch", "pretrained", "--encoder")
    from oneshotfl.encoders.pretrained.transformer_models import model_class

    if weights.is_on_disk(path) and not is_pinned_copy:
        inner = [*path.glob("*.onnx"), *path.glob("onnx/*.onnx")]
        if inner and not any(path.glob("*.safetensors")):
            raise OneShotError(name, "holds an ONNX model", f"Give the file itself, {min(inner)}")
        if (path / CONFIG).is_file():
            model_class(ModelFiles(path))
        found = weights.from_disk(path, fingerprint)
        if fingerprint not in (None, found.fingerprint):
            raise OneShotError(
                name,
                f"has the fingerprint {found.fingerprint[:12]}, not the task's {fingerprint:.12}",
                "Get the very files that the task was made with",
            )
        weights.remember(found)
        return found
    if fingerprint is not None and (is_pinned_copy or weights.is_hub_name(name)):
        return weights.by_fingerprint(name, fingerprint, "--encoder")
    if path.exists() or not weights.is_hub_name(name):
        cause = "is not a folder or an ONNX file" if path.exists() else "does not exist"
        raise OneShotError(name, cause, "Give the model's folder, or its .onnx file")
    found = weights.from_hub(name)
    model_class(found)
    return found


def check_fast(fast: bool, task: Task) -> None:
    if fast and task.fingerprint is None:
        raise OneShotError("--fast", "applies only to a pretrained encoder", "Leave it out")


def load_encoder(
    task: Task, device: str = "cpu", subject: str = "--encoder", running: Running = USUAL
) -> Encoder:
    """The encoder of a pinned task, which may come from someone else's file."""
    if task.fingerprint is None:
        chosen, fingerprint = built_in(task, subject)
        return Encoder(chosen.features(task), fingerprint, chosen.load(task, device))
    needed("torch", "pretrained", subject)
    from oneshotfl.encoders.pretrained import pretrained_encoder

    found = weights.by_fingerprint(task.encoder or "", task.fingerprint, subject)
    _check_takes(task, found, subject)
    return pretrained_encoder(found, task, device, running)


def warn_of_cut_texts(data: Dataset, task: Task, device: str) -> None:
    """Say in how many rows the end of the text goes unread."""
    if task.table is None or not task.table.texts or not data.values:
        return
    texts = map("\n".join, zip(*(data.values[name] for name in task.table.texts), strict=True))
    remedy = "Keep the parts that matter, or give each part a row and --group them"
    if task.fingerprint is None:
        count = sum(len(text) > MOST_CHARACTERS for text in texts)
        limit = f"{MOST_CHARACTERS:,} characters"
    else:
        from oneshotfl.encoders.pretrained.sentences import SentenceEncoder

        found = weights.by_fingerprint(task.encoder or "", task.fingerprint, "--encoder")
        windows = SentenceEncoder(found, device).windows
        count = sum(windows.cuts(" ".join(text.split())) for text in texts)
        limit = f"{MOST_TEXT_BYTES:,} bytes" if windows.is_whole else f"{windows.length} tokens"
        if not windows.is_whole:
            remedy = "A task that init makes now reads long texts in windows"
    if count:
        warn(
            f"{data.name}: only the start of the text is read in {counted(count, 'row')} of "
            f"{len(data):,}, since the limit is {limit}. {remedy}."
        )


@dataclass(frozen=True)
class EncoderInfo:
    name: str
    """As tasks and files give it: the Hugging Face name, or `local`."""
    fingerprint: str
    features: int


def encoder(source: PathLike) -> EncoderInfo:
    """Fetch an encoder by its Hugging Face name, or note its folder or ONNX file, and load it.

    From then on, tasks and models with its fingerprint work here with no connection.
    """
    with Transfers() as transfers:
        source = transfers.local(source, "--source")
        found = find_weights(os.fspath(source))
        from oneshotfl.encoders.pretrained import loaded

        return EncoderInfo(found.name, found.fingerprint, loaded(found, Images()).features)
