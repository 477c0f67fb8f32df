"""Summed statistics: a classifier from sums of a frozen encoder's features, after AFL and Fed3R.

    rows → features → sums → release → file → total → shrunk moments → classifier

Sums do not depend on who held which row. Exact ones are the case of no noise.
"""

from collections.abc import Collection, Iterable, Sequence
from functools import partial

import numpy as np
import torch

from oneshotfl.common.errors import OneShotError, SmallClassError, warn
from oneshotfl.common.names import absent, positions
from oneshotfl.common.progress import working
from oneshotfl.common.wording import listing
from oneshotfl.data import Dataset
from oneshotfl.data.modalities import modality_of
from oneshotfl.formats.container import Shapes, StoredFile, Tensors
from oneshotfl.formats.task import Task
from oneshotfl.methods.interface import (
    DROWNED,
    Choices,
    Description,
    Family,
    MembershipAttack,
    Payload,
    Public,
    Scorer,
    SiteGap,
    SiteOptions,
    in_fixed_order,
)
from oneshotfl.methods.ridge.adaptation import adapted
from oneshotfl.methods.ridge.classifier import Classifier, model_of
from oneshotfl.methods.ridge.compression import compressed
from oneshotfl.methods.ridge.disclosure import LEAST_CLASS_ROWS, description_of, small_classes
from oneshotfl.methods.ridge.discriminant import discriminant
from oneshotfl.methods.ridge.membership import membership_attack_on
from oneshotfl.methods.ridge.odd_columns import odd_columns
from oneshotfl.methods.ridge.plausibility import impossibility
from oneshotfl.methods.ridge.pooling import Pool, Sites
from oneshotfl.methods.ridge.prevalence import check_choices, class_shares
from oneshotfl.methods.ridge.release import release_sums, sums_of
from oneshotfl.methods.ridge.scorers import RidgeScorer, TableScorer
from oneshotfl.methods.ridge.shrinkage import shrunk_counts
from oneshotfl.methods.ridge.site_gaps import site_gaps
from oneshotfl.methods.ridge.stand_ins import MOST_CLASSES, table_solution
from oneshotfl.methods.ridge.sums import (
    Sums,
    layout_of,
    site_shapes,
    suits_quadratic,
    totals_of,
)
from oneshotfl.models.encoders import Running, built_in, load_encoder
from oneshotfl.models.encoders.batches import Encoding
from oneshotfl.models.encoders.columns import COLUMNS
from oneshotfl.privacy.accountant import Released

_IMPOSSIBLE = "sums cannot have come from real rows"


class Ridge(Family):
    name = "ridge"
    ignored_settings = ("network", "epochs", "preset", "recipe", "groups")
    sends_sums = True
    counts_share = 0.1

    def methods(self) -> Collection[str]:
        return ["ridge"]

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

    def exposed_classes(self, data: Dataset) -> list[SmallClassError]:
        unit = data.labels.unit
        if not (small := small_classes(data.labels.classes, data.labels.whole_units(), unit)):
            return []
        cause = f"a class of under {LEAST_CLASS_ROWS} {unit}s would be exposed by the file: {small}"
        remedy = (
            f"Add {unit}s, leave the class out with --without CLASS, or accept that with "
            "--allow-small-classes"
        )
        return [SmallClassError(data.name, cause, remedy)]

    def fit(self, data: Dataset, task: Task, options: SiteOptions) -> None:
        release_sums(data, task, options)

    def payload(self, task: Task, released: Released, public: Public) -> Payload:
        sums, counts, steps = sums_of(released), released.counts, None
        tensors = {"gram": sums.gram, "class_sums": sums.class_sums}
        if public.mask is not None:  # a share of the noise is too little to round after
            tensors = public.mask(tensors | {"counts": counts})
        elif not released.is_exact:
            (tensors, steps), counts = compressed(tensors, sums.noise), counts.round()
        details = Sums(
            fingerprint=task.fingerprint or built_in(task, "--encoder")[1],
            features=sums.class_sums.shape[1],
            noise=None if released.is_exact else sums.noise,
            steps=steps,
            counts=None if public.mask else tuple(counts.tolist()),
        )
        return Payload(details, tensors)

    def check_received(self, file: StoredFile, tensors: Tensors) -> None:
        if not file.card.is_masked and (fault := impossibility(totals_of(file, tensors))):
            raise OneShotError(file.path, f"its {_IMPOSSIBLE}: {fault}", "Ask the site about it")

    def differences(self, files: Sequence[StoredFile]) -> Iterable[str]:
        return odd_columns(files)

    def usable(self, files: Sequence[StoredFile]) -> Sequence[StoredFile]:
        return files

    def offered(self, files: Sequence[StoredFile]) -> tuple[str, ...]:
        """Masked and private files list every class, and only their total shows which have rows."""
        sites = Sites(files, super().offered(files))
        if sites.masked_total is not None and (fault := impossibility(sites.masked_total)):
            raise OneShotError(
                "combine",
                f"the total of these masked {_IMPOSSIBLE}: {fault}",
                "Masks hide which site is at fault, so have each run check, and start a new run",
            )
        is_held, least = sites.held()
        held = [name for name, is_one in zip(sites.classes, is_held, strict=True) if is_one]
        if lost := absent(sites.classes, held):
            why = f"under about {least:.0f} rows, too few for the noise" if least > 1 else "no rows"
            warn(f"The model leaves out {listing(lost)}: in the total, each has {why}.")
        return tuple(held)

    def site_gaps(
        self, files: Sequence[StoredFile], classes: Sequence[str]
    ) -> Sequence[SiteGap | None]:
        if len(files) < 2 or files[0].card.is_masked:
            return super().site_gaps(files, classes)
        return site_gaps(files, classes)

    def membership_attack(self, file: StoredFile, device: torch.device) -> MembershipAttack:
        return membership_attack_on(file, device)

    def select(
        self, files: Sequence[StoredFile], classes: Sequence[str], choices: Choices
    ) -> list[StoredFile]:
        # Rows of classes that were not requested teach the model what to call unknown.
        return in_fixed_order(files)

    def combine(
        self, files: Sequence[StoredFile], classes: Sequence[str], choices: Choices
    ) -> Payload:
        return self.adapt(files, classes, choices, (), torch.device("cpu"))

    def adapt(
        self,
        files: Sequence[StoredFile],
        classes: Sequence[str],
        choices: Choices,
        sources: Sequence[Dataset],
        device: torch.device,
    ) -> Payload:
        check_choices(choices)
        task, features = files[0].card.task, _features(files[0])
        if odd := [file for file in files if _features(file) != features]:
            raise odd[0].refusal(f"has another number of features than {files[0].path}")
        if choices.cap is not None and files[0].card.is_masked:
            raise OneShotError(
                "--cap", "cannot work on masked files, which hide each site's sums", "Leave it out"
            )
        held = self.offered(files)
        pool, kept = Sites(files, held).pooled(features, choices.cap), positions(classes, held)
        shares = class_shares(
            choices, task, classes, shrunk_counts(pool.rows, pool.count_noise)[kept]
        )
        _warn_of_drowned(pool, held, classes)
        layout = layout_of(task) if len(held) <= MOST_CLASSES else None
        solved = partial(table_solution, layout=layout) if layout else discriminant
        if sources:
            pool, solution, added = adapted(pool, solved, sources, Encoding(task, device, None))
        else:
            with working("Solving", 1):
                solution, added = solved(pool), 0
        fingerprint = files[0].details(Sums).fingerprint
        return model_of(solution, fingerprint, kept, shares, solution.anchors(pool), added)

    def plan(self, task: Task, choices: Choices, classes: Sequence[str]) -> tuple[Task, Choices]:
        check_choices(choices)
        return task, choices

    def fold(self, files: Sequence[StoredFile], classes: Sequence[str]) -> Payload | None:
        if files[0].card.task.classifier == "quadratic":  # such files are small
            return None
        features = _features(files[0])
        sites = Sites(files, classes)
        total = sites.pooled(features, as_sent=True).total
        details = Sums(
            fingerprint=files[0].details(Sums).fingerprint,
            features=features,
            counts=tuple(total.counts.tolist()),
            class_noise=sites.class_noise() if total.noise else None,
            copies=sites.copies(),
        )
        sums = {"gram": total.triangle, "class_sums": total.class_sums}
        return Payload(details, sums, noise=total.noise)

    def shapes(self, file: StoredFile) -> Shapes:
        if file.card.kind == "site":
            return site_shapes(file, _features(file))
        return file.details(Classifier).shapes(_features(file), len(file.card.classes))

    def scorer(self, model: StoredFile, device: torch.device, running: Running) -> Scorer:
        if model.details(Classifier).measures is not None:
            return TableScorer(model, device)
        encoder = load_encoder(model.card.task, device, str(model.path), running)
        if encoder.features != _features(model):
            raise model.refusal("its weights do not fit its encoder")
        return RidgeScorer(model, encoder.encode, device)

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
        encoder, fingerprint = built_in(task, str(file.path))
        features = encoder.features(task)
    if details.fingerprint != fingerprint or features is None:
        raise file.refusal(f"was made with other filters than {task.encoder} has")
    return features
