"""Holding a site's --encoder to its task, where comparing their names is not enough."""

from contextlib import suppress
from pathlib import Path

from oneshotfl.common.errors import OneShotError, warn
from oneshotfl.data.source import DataSource
from oneshotfl.formats.task import Task, read_task
from oneshotfl.methods.interface import Family
from oneshotfl.methods.photographs import RESOLUTION, wants_photo_encoder
from oneshotfl.models.encoders import find_weights, weights
from oneshotfl.storage.output import PathLike


def check_encoder_option(
    path: PathLike, option: str, settled: Task, family: Family, data: DataSource | None
) -> None:
    """`settled` is the task at `path` with the option laid over it, and completed."""
    agreed = read_task(path)
    if agreed.fingerprint is not None:
        is_known = option in (agreed.encoder, weights.LOCAL)
        # A fingerprint finds this machine's copy under any name, so the name is looked up alone.
        if (weights.is_on_disk(Path(option)) or not is_known) and (
            weights.from_disk(find_weights(option).path, agreed.fingerprint).fingerprint
            != agreed.fingerprint
        ):
            raise OneShotError(
                path,
                f"pins the encoder {agreed.encoder or weights.LOCAL} (weights "
                f"{agreed.fingerprint:.12}), but --encoder says {option}, which has other weights",
                "Drop --encoder, or change the task file at every site",
            )
    elif agreed.encoder is None:
        # Not refused: all sites may have agreed to give the same option.
        bare = agreed.model_copy(update={"method": settled.method, **settled.form_settings()})
        with suppress(OneShotError):  # a task that cannot do without the option
            usual = family.complete(bare).encoder
            if wants_photo_encoder(bare, family, data):
                usual = f"{weights.DINOV2} at {agreed.images.resolution or RESOLUTION} pixels"
            if usual != settled.encoder:
                warn(
                    f"{path}: names no encoder, so sites that follow it use {usual or 'none'}. "
                    f"This file combines only with those also trained with --encoder {option}. "
                    "Name the encoder in the task."
                )
