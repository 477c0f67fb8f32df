"""Summed statistics: a classifier from sums of a frozen encoder's features, after AFL and Fed3R.

    rows → features → sums → release → file → total → shrunk moments → classifier

At a site, `accumulation` adds up the rows, `release` adds the noise, and `sums` and `compression`
lay out the file. At the receiver, `plausibility` checks each file and `pooling` adds them. A table
then goes through `moments` and `stand_ins`, and all else through `spectrum` and `discriminant`.
`classifier` writes the `solution`, and `scorers` reads it back.

Sums do not depend on who held which row. Exact ones are the case of no noise.
"""

from collections.abc import Sequence

import numpy as np

from oneshotfl.common.errors import OneShotError, name_of, warn
from oneshotfl.common.names import absent, positions
from oneshotfl.common.progress import working
from oneshotfl.common.wording import listing
from oneshotfl.data import Dataset
from oneshotfl.data.modalities import modality_of
from oneshotfl.encoders import Running, built_in, load_encoder
from oneshotfl.encoders.columns import COLUMNS
from oneshotfl.formats.container import Shapes, StoredFile
from oneshotfl.formats.task import Task
from oneshotfl.methods.interface import (
    DROWNED,
    Choices,
    Description,
    Family,
    Payload,
    Public,
    Scorer,
    SiteOptions,
    in_fixed_order,
)
from oneshotfl.methods.ridge.classifier import Classifier, model_of
from oneshotfl.methods.ridge.disclosure import description_of
from oneshotfl.methods.ridge.discriminant import discriminant
from oneshotfl.methods.ridge.moments import MOST_FEATURES, Moments
from oneshotfl.methods.ridge.pooling import Pool, Sites
from oneshotfl.methods.ridge.prevalence import check_choices, class_shares
from oneshotfl.methods.ridge.release import release_sums, site_payload
from oneshotfl.methods.ridge.scorers import RidgeScorer, TableScorer
from oneshotfl.methods.ridge.shrinkage import shrunk_counts
from oneshotfl.methods.ridge.stand_ins import MOST_CLASSES, table_solution
from oneshotfl.methods.ridge.sums import (
    Sums,
    layout_of,
    site_shapes,
    suits_quadratic,
)
from oneshotfl.privacy.accountant import Released


class Ridge(Family):
    name = "ridge"
    ignored_settings = ("network", "epochs", "preset", "recipe", "groups")
    sends_sums = True
    counts_share = 0.1

    def complete(self, task: Task) -> Task:
        modality = modality_of(task)
        usual = modality.exact_encoder if task.exact else modality.default_encoder
        task = task.model_copy(update={"encoder": task.encoder or usual})
        if task.classifier == "quadratic" and not suits_quadratic(task):
            raise OneShotError(
                "[classifier]",
                f"quadratic needs the encoder {COLUMNS}, and a narrow table of measurements",
                "Leave it out",
            )
        return task

    def fit(self, data: Dataset, task: Task, options: SiteOptions) -> None:
        release_sums(data, task, options)

    def payload(self, task: Task, released: Released, public: Public) -> Payload:
        return site_payload(task, released, public)

    def usable(self, files: Sequence[StoredFile]) -> Sequence[StoredFile]:
        return files

    def offered(self, files: Sequence[StoredFile]) -> tuple[str, ...]:
        """Masked and private files list every class, and only their total shows which have rows."""
        sites = Sites(files, super().offered(files))
        is_held, least = sites.held()
        held = [name for name, is_one in zip(sites.classes, is_held, strict=True) if is_one]
        if lost := absent(sites.classes, held):
            why = f"under about {least:.0f} rows, too few for the noise" if least > 1 else "no rows"
            warn(f"The model leaves out {listing(lost)}: in the total, each has {why}.")
        return tuple(held)

    def select(
        self, files: Sequence[StoredFile], classes: Sequence[str], choices: Choices
    ) -> list[StoredFile]:
        # Rows of classes that were not requested teach the model what to call unknown.
        return in_fixed_order(files)

    def combine(
        self, files: Sequence[StoredFile], classes: Sequence[str], choices: Choices
    ) -> Payload:
        check_choices(choices)
        task, features = files[0].card.task, _features(files[0])
        if odd := [file for file in files if _features(file) != features]:
            raise odd[0].refusal(f"has another number of features than {files[0].path}")
        held = self.offered(files)
        pool, kept = Sites(files, held).pooled(features, choices.cap), positions(classes, held)
        counts = shrunk_counts(pool.rows, pool.count_noise)[kept]
        shares = class_shares(choices, task, classes, counts)
        _warn_of_drowned(pool, held, classes)
        layout, moments = layout_of(task) if len(held) <= MOST_CLASSES else None, None
        with working("Solving", 1):
            solution = table_solution(pool, layout) if layout else discriminant(pool)
        if layout and features <= MOST_FEATURES:
            moments = Moments.of(pool, layout, files, classes, kept)
        fingerprint = files[0].details(Sums).fingerprint
        return model_of(solution, fingerprint, kept, shares, solution.anchors(pool), moments)

    def plan(self, task: Task, choices: Choices, classes: Sequence[str]) -> tuple[Task, Choices]:
        check_choices(choices)
        return task, choices

    def shapes(self, file: StoredFile) -> Shapes:
        if file.card.kind == "site":
            return site_shapes(file, _features(file))
        return file.details(Classifier).shapes(_features(file), len(file.card.classes))

    def scorer(self, model: StoredFile, device: str, running: Running) -> Scorer:
        if model.details(Classifier).measures is not None:
            return TableScorer(model)
        encoder = load_encoder(model.card.task, device, name_of(model.path), running)
        if encoder.features != _features(model):
            raise model.refusal("its weights do not fit its encoder")
        return RidgeScorer(model, encoder.encode)

    def describe(self, file: StoredFile) -> Description:
        return description_of(file, _features(file))


def _warn_of_drowned(pool: Pool, held: Sequence[str], classes: Sequence[str]) -> None:
    """No row is longer than one, and so neither is a class's mean."""
    lengths = np.sqrt(pool.mean_noise * pool.means.shape[1])[positions(classes, held)]
    if drowned := [name for name, own in zip(classes, lengths, strict=True) if own > DROWNED]:
        warn(
            f"Noise is large beside the sums of {listing(drowned)}, so the model may miss many of "
            "their rows. More rows would help, or an encoder with fewer features."
        )


def _features(file: StoredFile) -> int:
    """How many its encoder gives, once the file is seen to have been made with that encoder."""
    task, details = file.card.task, file.details(Sums if file.card.kind == "site" else Classifier)
    fingerprint, features = task.fingerprint, details.features
    if fingerprint is None:
        encoder, fingerprint = built_in(task, name_of(file.path))
        features = encoder.features(task)
    if details.fingerprint != fingerprint or features is None:
        raise file.refusal(f"was made with other filters than {task.encoder} has")
    return features
