"""Writing the task file that sites share."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from oneshotfl.common.errors import Advice, OneShotError, OneShotWarning, warn
from oneshotfl.common.names import listed_names
from oneshotfl.common.validation import whole_number
from oneshotfl.data import Data, Dataset, open_data
from oneshotfl.data.modalities import modality_of
from oneshotfl.data.source import DataSource
from oneshotfl.data.tables.dictionary import from_dictionary
from oneshotfl.data.tables.outcomes import unsupported_labels
from oneshotfl.data.tables.proposal import Proposal
from oneshotfl.exchange.cohorts import identity_of
from oneshotfl.formats.columns import Outcome
from oneshotfl.formats.images import Images
from oneshotfl.formats.task import Task, read_keys, read_roster
from oneshotfl.methods import complete_task, settle_task
from oneshotfl.methods.ridge.release import has_centre, with_centre
from oneshotfl.privacy.ledger import Ledger
from oneshotfl.privacy.randomness import Secret
from oneshotfl.site.model_choice import with_suited_model
from oneshotfl.site.plan import Options, Plan, proposal_for
from oneshotfl.site.task_text import task_text
from oneshotfl.storage.guards import Kind, check_output
from oneshotfl.storage.output import PathLike, write_text
from oneshotfl.storage.transfers import Transfers

_REMEDIES = {"pixel_range": "Give BLACK WHITE", "crop": "Give LEFT TOP RIGHT BOTTOM, from 0 to 1"}


def init(
    data: Data,
    output: PathLike,
    *,
    method: str | None = None,
    encoder: str | None = None,
    network: str | None = None,
    preset: str | None = None,
    epochs: int | None = None,
    pixel_range: tuple[float, float] | None = None,
    mirror: bool = False,
    force: bool = False,
    label: str | None = None,
    read: Mapping[str, str] | None = None,
    skip_unreadable: bool = False,
    classes: Iterable[str | int] | None = None,
    epsilon: float | None = None,
    delta: float | None = None,
    roster: PathLike | None = None,
    run: str | None = None,
    colluding: int | None = None,
    exact: bool = False,
    group: str | None = None,
    cuts: Iterable[float] | str | None = None,
    resolution: int | None = None,
    crop: tuple[float, float, float, float] | None = None,
    tiles: int | None = None,
    pooling: str | None = None,
    stages: int | None = None,
    slices: str | int | None = None,
    plane: str | None = None,
    dictionary: bool = False,
    helper: PathLike | Iterable[PathLike] | None = None,
    receiver: PathLike | None = None,
) -> Path:
    """Check that a sample of data can be read, and write a task file for it.

    For a table, it proposes each column's type and scale; `label` names the column of classes.
    The table may be a header alone or, with `dictionary`, have a row that describes each column.
    Where the label is a measurement, `cuts` divides it into ranges, which are the classes.
    Unless `encoder` is given, the sample also decides whether boundaries are straight.
    `classes` lists all the federation's classes. With the .pub files of a `helper` (or several)
    and of the `receiver`, sites mask their sums and the helper adds the noise once.
    With `roster` and `run`, sites mask their sums in pairs, and share the noise so that it holds
    while at most `colluding` of them (0) side with the receiver.
    `exact` asks sites for sums without noise, to which each must still agree.
    `group` is the column, array or pattern that names each row's patient, part or session.
    Pictures are cut to `crop` (left, top, right and bottom, from 0 to 1) and resized to
    `resolution`. With `tiles` along each side, each is encoded, and `pooling` is rms, max or mean.
    `stages` adds the features of that many earlier stages of a pretrained encoder.
    A volume gives `slices` (middle, max, mean or a square number) in one `plane`.
    An existing file is replaced only with `force`, since it may hold edits.
    """
    with Transfers() as transfers:
        encoder = transfers.local(encoder, "--encoder")
        data, roster = transfers.input(data), transfers.input(roster)
        helpers = transfers.files(helper, "--helper") if helper else []
        receiver, output = transfers.input(receiver), transfers.output(output)
        options = Options(
            method=method,
            encoder=encoder,
            network=network,
            preset=preset,
            epochs=epochs,
            epsilon=epsilon,
            delta=delta,
            exact=exact,
            label=label,
            read=read,
            skip_unreadable=skip_unreadable,
            group=group,
        )
        source = replace(options.source(data), is_sample=True)
        proposal = _proposal(source, None if cuts is None else _outcome_of(cuts), dictionary)
        if cuts is not None and proposal is None:
            raise OneShotError("--cuts", "applies only to a table's label", "Leave it out")
        table, left_out = (proposal.table, proposal.left_out) if proposal else (None, {})
        for_pictures = {
            "pixel_range": pixel_range,
            "mirror": bool(mirror) or None,
            "crop": crop,
            "resolution": resolution,
            "tiles": tiles,
            "pooling": pooling,
            "stages": stages,
            "slices": int(slices) if isinstance(slices, str) and slices.isdecimal() else slices,
            "plane": plane,
        }
        images, given = _images_of(for_pictures)
        task, family = settle_task(None, source, table, images=images, **options.settings)
        if family.sends_sums and task.fingerprint is None:
            task = task.with_text_marks()
        if classes is None and proposal:
            classes = proposal.classes
        task = _with_lists(task, classes, roster, run, colluding)
        if helpers or receiver:
            task = _with_helpers(task, helpers, receiver)
        modality = modality_of(task)
        if given and not modality.is_spatial:
            raise OneShotError(given[0], "applies only to pictures", "Leave it out")
        if pooling and not task.images.tiles:
            raise OneShotError("--pooling", "applies only to tiles", "Add --tiles")
        path = check_output(output, Kind.TASK, data, encoder, roster)
        if path.exists() and not force:
            raise OneShotError(
                path, "already exists", "Give another path, or replace it with --force"
            )
        sample = None
        if proposal is None or proposal.has_rows:
            sample = _tried(task, source, labelled=label is not None or table is not None)
        if encoder is None:
            task = with_suited_model(task, sample)
        if has_centre(task) and sample is not None:
            task = _centred(Plan(options, task, source, "auto", None, task.level))
        subject = source.path or "the table"
        for name, reason in left_out.items():
            warn(f"{subject}: the column '{name}' is left out, since it {reason}.")
        if proposal and proposal.unfilled:
            warn(
                f"{subject}: {proposal.unfilled}, so the task has placeholders, with which a model "
                'learns less. Complete the lines marked "fill in" from general knowledge, before '
                "you send it.",
                Advice,
            )
        write_text(path, task_text(task, left_out))
        return transfers.done(path)


def _proposal(source: DataSource, outcome: Outcome | None, is_dictionary: bool) -> Proposal | None:
    return (from_dictionary if is_dictionary else proposal_for)(source, outcome)


def _tried(task: Task, source: DataSource, *, labelled: bool) -> Dataset:
    """Read every row of the sample as a site would."""
    dataset = open_data(source, task, labelled=labelled)
    for _batch in dataset.batches("Reading rows"):
        pass
    if modality_of(task).has_scales and len(dataset.labels.classes) == 1:
        warn(f"{dataset.name}: has one class, whose scales may not suit the others. Review them.")
    for finding in unsupported_labels(dataset, task) if dataset.known_labels else ():
        warn(f"{dataset.name}: {finding}")
    return dataset


def _images_of(settings: Mapping[str, object]) -> tuple[Images, list[str]]:
    """The settings that are given, and their options."""
    images, options = Images(preparation="rgb-v2"), []
    for name, value in settings.items():
        if value is not None:
            options.append(f"--{name.replace('_', '-')}")
            remedy = _REMEDIES.get(name, "Give another value")
            images = Images.checked(images.plain() | {name: value}, options[-1], remedy)
    return images, options


def _outcome_of(cuts: Iterable[float] | str) -> Outcome:
    remedy = "Give rising numbers, as in 3,7.5"
    try:
        numbers = [float(cut) for cut in (cuts.split(",") if isinstance(cuts, str) else cuts)]
    except (TypeError, ValueError):
        raise OneShotError("--cuts", f"{cuts!r} is not a list of numbers", remedy) from None
    return Outcome.checked({"cuts": numbers}, "--cuts", remedy)


def _with_lists(
    task: Task,
    classes: Iterable[str | int] | None,
    roster: PathLike | None,
    run: str | None,
    colluding: int | None,
) -> Task:
    settings = task.plain() | {"classes": listed_names(() if classes is None else classes)}
    task = Task.checked(settings, "--classes", "List each class once")
    if roster is None and run is None and colluding is None:
        return task
    if roster is None or run is None:
        raise OneShotError(
            "--run" if roster else "--roster", "is needed for a masked sum", "Give both"
        )
    sites = read_roster(roster).sites
    colluding = whole_number(colluding or 0, "--colluding", least=0, most=len(sites) - 1)
    settings["secure"] = {"run": run, "sites": sites, "colluding": colluding}
    return complete_task(
        Task.checked(settings, "--roster", "Give --classes, and three or more keys")
    )[0]


def _with_helpers(task: Task, helpers: list[PathLike], receiver: PathLike | None) -> Task:
    if not (helpers and receiver):
        raise OneShotError(
            "--receiver" if helpers else "--helper", "is needed too", "Give both .pub files"
        )
    first, *others = read_roster(receiver).sites.values()
    if others:
        raise OneShotError(receiver, "lists several keys", "Give the receiver's own .pub file")
    settings = task.plain() | {
        "helpers": {"keys": read_keys(helpers, "--helper"), "receiver": first}
    }
    remedy = "Give --classes, another key than the receiver's, and no --roster"
    return complete_task(Task.checked(settings, "--helper", remedy))[0]


def _centred(plan: Plan) -> Task:
    """The sample's mean leaves with the task, so it is a release like any site's file."""
    try:
        with warnings.catch_warnings(action="ignore", category=OneShotWarning):  # given already
            sample = plan.data
    except OneShotError:  # people are found only among labelled rows
        warn(
            f"{plan.source.path or 'the sample'}: cannot be read with its labels, so the task has "
            "no centre and the model will have more noise. Give a sample that train could read.",
            Advice,
        )
        return plan.task
    secret = Secret.of_site()
    inputs = "centre", plan.task.plain(), *identity_of(plan.prints, sample.labels)
    accountant = plan.accountant(secret.about(*inputs))
    task = with_centre(plan.task, sample, accountant)
    Ledger(secret, plan.cohort()).spend(task.level, accountant.released.name())
    return task
