"""Training once, and writing the file that a site sends."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from oneshotfl.common.arrays import generator
from oneshotfl.common.cluster import connected
from oneshotfl.common.errors import Advice, OneShotError, warn
from oneshotfl.common.names import check_site_name, name_key
from oneshotfl.common.validation import whole_number
from oneshotfl.data import Data, Grouping
from oneshotfl.data.class_choice import ClassChoice, ClassNames
from oneshotfl.encoders import Running
from oneshotfl.exchange.cohorts import identity_of
from oneshotfl.exchange.inspection import FileInfo, inspect
from oneshotfl.formats.card import Card, Guarantee, NoGuarantee, NoPrivacy, Site, Terms
from oneshotfl.formats.container import Array, write_file
from oneshotfl.formats.task import Task
from oneshotfl.methods import family_of
from oneshotfl.methods.interface import Public, SiteOptions
from oneshotfl.privacy.accountant import Released
from oneshotfl.privacy.helper import Sealer
from oneshotfl.privacy.ledger import Ledger
from oneshotfl.privacy.masks import Masker
from oneshotfl.privacy.randomness import Secret
from oneshotfl.site.classes import release_classes
from oneshotfl.site.consent import signing_key
from oneshotfl.site.plan import Options, Plan
from oneshotfl.site.review import review
from oneshotfl.storage.checkpoints import Monitor, checkpointing
from oneshotfl.storage.guards import Kind, check_output
from oneshotfl.storage.output import PathLike
from oneshotfl.storage.transfers import Transfers


@dataclass(frozen=True)
class Sender:
    """Whose file it is."""

    name: str | None = None
    revision: int = 1
    seed: int = 0
    key: PathLike | None = None
    is_simulated: bool = False
    """Then the file never leaves this machine: it spends no budget, and a seed fixes its noise."""


def train(
    data: Data,
    output: PathLike,
    *,
    task: PathLike | None = None,
    site: str | None = None,
    revision: int = 1,
    method: str | None = None,
    encoder: str | None = None,
    network: str | None = None,
    preset: str | None = None,
    epochs: int | None = None,
    seed: int = 0,
    device: str = "auto",
    allow_small_classes: bool = False,
    outside: Data | None = None,
    label: str | None = None,
    read: Mapping[str, str] | None = None,
    skip_unreadable: bool = False,
    epsilon: float | None = None,
    delta: float | None = None,
    key: PathLike | None = None,
    ray: str | None = None,
    exact: bool = False,
    group: Grouping | None = None,
    classes: ClassNames | None = None,
    without: ClassNames | None = None,
    fast: bool = False,
    trust: PathLike | Iterable[PathLike] | None = None,
) -> FileInfo:
    """Train on one site's labelled rows and write its file.

    `task` is the shared task file. `site` names the site in its file, so that a receiver never
    counts two of its files. `outside` holds rows of none of the classes, for `monoclass` teachers.
    A long training that was stopped goes on from its checkpoint when it is called again.

    The file is differentially private for each person, at `epsilon` (8) and `delta` (0.00001). A
    network on pictures is so only if `epsilon` is given. `exact` leaves all noise out, and
    `allow_small_classes` then accepts that a `ridge` class of under five rows is exposed.
    `trust` is the .pub file of a helper that the task lists, got from the helper itself. The site
    then leaves the noise to that helper, and relies on it not to collude with the receiver.

    `key` is the site's private key, which signs the file and, if the task asks, masks it. `ray` is
    the address of the site's own cluster, which then does the encoding. `fast` runs a pretrained
    encoder in 8-bit arithmetic; the file still combines with the others.

    `group` names each row's patient, part or session: a column, an array of an .npz, a pattern
    for file names, or a value for each row in memory. A group then counts, and is protected, as
    one. Without it, people are found from the data; "none" switches that off.
    `classes` uses only these classes of the data, and `without` leaves these out.
    """
    with Transfers() as transfers:
        key = transfers.local(key, "--key")
        options = Options(
            task=task,
            method=method,
            encoder=encoder,
            network=network,
            preset=preset,
            epochs=epochs,
            epsilon=epsilon,
            delta=delta,
            exact=exact,
            allow_small_classes=allow_small_classes,
            outside=outside,
            label=label,
            read=read,
            skip_unreadable=skip_unreadable,
            device=device,
            fast=fast,
            group=group,
            trust=trust,
        ).fetched(transfers)
        data, output = transfers.input(data), transfers.output(output)
        plan = Plan.of(options.source(data, ClassChoice.of(classes, without)), options)
        inputs = data, options.task, options.outside, options.encoder, key
        path = check_output(output, Kind.WEIGHTS, *inputs)
        check_site_name(site)
        seed = whole_number(seed, "--seed", least=0)
        sender = Sender(site, whole_number(revision, "--revision", least=1), seed, key)
        written = carry_out(plan, sender, path, ray)
        for warning in written.warnings:
            warn(f"{path}: {warning}")
        for advice in review(plan):
            warn(f"{plan.data.name}: {advice}", Advice)
        return transfers.done(written)


def carry_out(
    plan: Plan,
    sender: Sender,
    path: Path,
    ray: str | None = None,
    epoch_seconds: list[float] | None = None,
) -> FileInfo:
    task = plan.task
    masker: Masker | Sealer | None = None
    if ray is not None and task.encoder is None:
        raise OneShotError(
            "--ray", "shares out encoding, and this method has no encoder", "Leave it out"
        )
    key = signing_key(sender.key, sender.name, task)
    if task.secure and key and sender.key:
        masker = Masker(task, key, Path(sender.key), plan.sharing)
    outside = plan.outside
    for refusal in plan.refusals():
        raise refusal
    secret = Secret(f"{sender.seed} {sender.name}".encode()) if sender.is_simulated else None
    secret = secret or Secret.of_site()
    accountant = plan.accountant(secret.about(*_inputs(plan, sender)))
    if task.helpers:
        masker = Sealer(task, plan.agreed_level, accountant)
    data = release_classes(plan.data, task, plan.family, accountant)
    rng = generator(sender.seed, name_key(sender.name or ""), *map(name_key, data.labels.classes))
    if task.epsilon:
        rng = np.random.default_rng(list(accountant.secret.about("training").key))

    def identity() -> object:
        return accountant.secret.key, sender.name, data.identity()

    with checkpointing(path, identity) as checkpoints:
        with connected(ray) as cluster:
            monitor, running = Monitor(checkpoints, epoch_seconds), Running(fast=plan.options.fast)
            options = SiteOptions(rng, plan.device, accountant, outside, cluster, monitor, running)
            plan.family.fit(data, task, options)
        terms, origin = accountant.terms(plan.unit), None
        if not sender.is_simulated:
            origin = secret.about("origin", task.agreed_settings()).key[:16].hex()
        elif not isinstance(terms, NoPrivacy):
            terms = NoGuarantee(mechanism="simulated", noise=terms.noise, helpers=terms.helpers)
        public = Public(masker, outside is not None)
        card, tensors = site_file(task, accountant.released, terms, public, sender, origin)
        if isinstance(terms, Guarantee):
            # Equal sums that are sealed under other terms get another dose, and so cost again.
            name = masker.name if isinstance(masker, Sealer) else accountant.released.name()
            Ledger(secret, plan.cohort()).spend(task.level, name, is_helped=bool(terms.helpers))
        write_file(path, card, tensors, key)
    return inspect(path)


def _inputs(plan: Plan, sender: Sender) -> list[object]:
    """All that the file depends on. If any of it differs, so does every draw of the noise."""
    inputs = [plan.task.plain(), *identity_of(plan.prints, plan.data.labels)]
    inputs += [plan.options.fast, _device_type(plan), plan.outside and plan.outside.identity()]
    return inputs + [sender.seed] * (not plan.family.sends_sums)


def _device_type(plan: Plan) -> str:
    """The built-in encoders of tables, text and embeddings run on the CPU, whatever is asked."""
    task = plan.task
    if task.form != "pictures" and not task.fingerprint and not task.network:
        return "cpu"
    from oneshotfl.common.devices import choose_device

    return choose_device(plan.device).type


def site_file(
    task: Task,
    released: Released,
    terms: Terms,
    public: Public,
    sender: Sender,
    origin: str | None = None,
) -> tuple[Card, Mapping[str, Array]]:
    """The card and the tensors. No row reaches this, but through the accountant."""
    family = family_of(task.method)
    payload = family.payload(task, released, public)
    rows = [max(int(released.is_exact), round(count)) for count in released.counts.tolist()]
    shown = () if task.is_masked else rows
    site = Site(name=sender.name, revision=sender.revision, rows=shown, origin=origin)
    card = Card(
        kind="site",
        family=family.name,
        task=task,
        classes=released.classes,
        site=site,
        details=payload.details.plain(),
        privacy=terms,
    )
    return card, payload.tensors
