"""Seeing on one machine whether joining would help."""

from collections.abc import Iterable, Mapping

from oneshotfl.common.errors import OneShotError, warn
from oneshotfl.common.names import absent
from oneshotfl.common.validation import whole_number
from oneshotfl.common.wording import listing
from oneshotfl.data import Data, Grouping
from oneshotfl.data.groups import UNGROUPED
from oneshotfl.data.overlap import warn_of_overlap
from oneshotfl.formats.task import read_task
from oneshotfl.lab.datasets import by_name
from oneshotfl.lab.federation import Design, Federation
from oneshotfl.lab.jobs import Outside, Share
from oneshotfl.lab.keys import key_of
from oneshotfl.lab.real_sites import Layout, new_rows
from oneshotfl.lab.running import hardware, keep_results, run_cache, task_facts
from oneshotfl.lab.simulation_page import simulation_page
from oneshotfl.lab.sources import SiteSources
from oneshotfl.lab.summary import Simulation
from oneshotfl.methods.interface import Choices
from oneshotfl.report import Outputs
from oneshotfl.scoring.calibration import checked_rate
from oneshotfl.site.plan import Options, Plan, unlisted_classes
from oneshotfl.storage.output import PathLike
from oneshotfl.storage.transfers import Transfers


def simulate(
    train: SiteSources,
    test: SiteSources | None = None,
    *,
    partition: str | None = None,
    sites: int | None = None,
    seeds: Iterable[int] = (0,),
    task: PathLike | None = None,
    method: str | None = None,
    encoder: str | None = None,
    network: str | None = None,
    preset: str | None = None,
    epochs: int | None = None,
    allow_small_classes: bool = False,
    score: str | None = None,
    rule: str | None = None,
    normalise: bool = False,
    teachers: str | None = None,
    priors: str | None = None,
    outside: Data | None = None,
    distill: float = 0,
    baselines: bool = True,
    output: PathLike | None = None,
    report: PathLike | None = None,
    csv: PathLike | None = None,
    device: str = "auto",
    label: str | None = None,
    read: Mapping[str, str] | None = None,
    skip_unreadable: bool = False,
    epsilon: float | None = None,
    delta: float | None = None,
    ray: str | None = None,
    exact: bool = False,
    cap: int | None = None,
    reject: float | None = None,
    calibrate: Data | None = None,
    group: Grouping | None = None,
    leave_one_out: bool = False,
    fast: bool = False,
) -> Simulation:
    """Split `train` among sites, run the whole flow through real files, and measure on `test`.

    Each seed draws its own split and training. `baselines` adds each site alone and pooled
    training. `distill` is the share of rows that the receiver keeps, unlabelled, for a student.
    Repeating an interrupted call resumes it; `output` is a folder that keeps every file. `ray` is
    the address of a cluster, on which the sites then train. `cap`, `reject` and `calibrate` are as
    in `combine`. With `group`, as in `train`, all the rows of a patient or part go to one site.
    `fast` applies to the sites, as in `train`.

    Sites are real where `partition` is `column:NAME`, or is left out and `train` gives data for
    each: as a list, by name, or in one folder. `test` may then be given by site too, and without it
    each site holds back a quarter of its rows. `leave_one_out` also tries each site on the model of
    all the others.
    """
    with Transfers() as transfers:
        encoder = transfers.local(encoder, "--encoder")
        layout = Layout.of(train, test, partition, transfers.input)
        task, outside = transfers.input(task), transfers.input(outside)
        calibrate = transfers.input(calibrate)
        output = transfers.output(output, is_folder=True)
        report = transfers.output(report)
        csv = transfers.output(csv)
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
        )
        reject = checked_rate(reject)
        plan = Plan.of(layout.train.parts[0], options, "simulate")
        settings = layout.without_site_column(plan.task, is_proposed=not read_task(task).table)
        outputs = Outputs.checked(report, csv, *layout.inputs, task, outside, calibrate)
        seeds = [whole_number(seed, "--seeds", least=0) for seed in seeds]
        if not seeds or len(set(seeds)) < len(seeds):
            raise OneShotError("--seeds", "must list each seed once", "Give them as in 0,1,2")
        data = layout.opened(plan, settings, sites)
        training, splits = data.train, [data.for_seed(seed) for seed in seeds]
        held_out = None if calibrate is None else new_rows([calibrate], options, settings)
        for refusal in unlisted_classes(training.pool.dataset, settings):
            raise refusal
        if settings.secure:
            noise = ", and their noise differs" * (not settings.exact)
            warn(f"The task's masks are not simulated. With them, files are larger{noise}.")
        # Real sites would be given the list, without which a small one cannot send.
        classes = settings.classes or training.pool.dataset.labels.classes * (not settings.exact)
        settings = settings.model_copy(update={"secure": None, "classes": classes})
        if plan.source.is_ungrouped:
            settings = settings.model_copy(update={"group": UNGROUPED})
        if data.real is None and (copies := training.pool.people):
            warn(
                f"{training.pool.dataset.name}: its rows are near-duplicates of about "
                f"{len(copies):,}, each of which is dealt to one site. Name each row's patient, "
                "part or session with --group."
            )
        _warn_of_test_data(splits[0].train, splits[0].test)

        design = Design(
            settings,
            partition or "as given",
            sites,
            Choices(score, rule, normalise, teachers, priors, cap),
            baselines,
            distill,
            outside=None if outside is None else Outside.of(by_name(outside, "train"), settings),
            reject=reject,
            calibration=held_out,
            leave_one_out=leave_one_out,
            fast=fast,
        )
        federations = [
            Federation(design, split.train, split.test, seed, split.real)
            for split, seed in zip(splits, seeds, strict=True)
        ]
        key = key_of([(one.key, one.test.key) for one in federations], baselines)
        with run_cache(output, key, device, ray) as cache:
            cache.expect(job for federation in federations for job in federation.every_job)
            runs = [federation.run(cache) for federation in federations]
        if not allow_small_classes and any(s.has_small_classes for run in runs for s in run.sites):
            warn(
                "Some simulated sites hold a class so small that their file would expose it. A "
                "real site would be refused, unless it passed --allow-small-classes."
            )

        facts = {
            **splits[0].facts(),
            **_design_facts(federations[0]),
            "Seeds": ", ".join(map(str, seeds)),
            "Hardware": hardware(device, ray),
        }
        result = Simulation.of(settings.method or "", design.partition, runs, facts)
        keep_results(output, "simulation", result.to_dict(), result.records())
        outputs.write(lambda: simulation_page(result), result.records)
        return transfers.done(result)


def _design_facts(federation: Federation) -> dict[str, str]:
    facts, choices = task_facts(federation.design.task), federation.choices
    if choices.rule is not None:
        divided = ", each class divided by its holders" * choices.normalise
        facts["Vote"] = f"{choices.rule} on the score {choices.score}{divided}"
    if choices.teachers is not None:
        facts["Teachers"] = f"chosen by {choices.teachers}, read by {choices.score}"
    if choices.cap is not None:
        facts["Cap"] = f"{choices.cap:,} rows a site"
    if (rows := federation.design.calibration) is not None:
        facts["Calibration data"] = f"{rows.pool.dataset.name}, {len(rows.rows):,} rows"
    if federation.design.outside is not None:
        facts["Outside rows"] = "given to every site"
    if unlabelled := len(federation.receiver.rows):
        facts["Receiver's unlabelled rows"] = f"{unlabelled:,}"
    return facts


def _warn_of_test_data(training: Share, testing: Share) -> None:
    test = testing.pool.dataset
    if strays := absent(test.labels.classes, training.pool.dataset.labels.classes):
        warn(f"{test.name}: no site will hold {listing(strays)}, whose rows count as wrong.")
    warn_of_overlap(*(one.pool.prints.at(one.rows) for one in (testing, training)))
