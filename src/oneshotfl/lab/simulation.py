"""Seeing on one machine whether joining would help."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial

from oneshotfl.common.errors import OneShotError, each_warning_once, warn
from oneshotfl.common.names import absent
from oneshotfl.common.validation import whole_number
from oneshotfl.common.wording import listing
from oneshotfl.data import Data, Grouping
from oneshotfl.data.groups import UNGROUPED
from oneshotfl.data.overlap import warn_of_overlap
from oneshotfl.diagnostics.class_means import ClassMeans
from oneshotfl.diagnostics.sites import miscodings
from oneshotfl.formats.container import open_file
from oneshotfl.formats.task import Task
from oneshotfl.lab.comparison import compare
from oneshotfl.lab.datasets import by_name
from oneshotfl.lab.federation import Design, Federation
from oneshotfl.lab.helper import with_simulated_helpers
from oneshotfl.lab.jobs import Outside
from oneshotfl.lab.keys import key_of
from oneshotfl.lab.real_sites import Layout, SiteSources, new_rows
from oneshotfl.lab.running import RunCache, hardware, keep_results, run_cache, task_facts
from oneshotfl.lab.simulation_page import simulation_page
from oneshotfl.lab.site_trials import site_trials
from oneshotfl.lab.summary import Simulation
from oneshotfl.methods import family_of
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
    helper: bool = False,
) -> Simulation:
    """Split `train` among sites, run the whole flow through real files, and measure on `test`.

    Each seed draws its own split and training. `baselines` adds pooled training, and each site's
    own and adapted models. `distill` is the share of rows that the receiver keeps, unlabelled, for
    a student. Repeating an interrupted call resumes it, and `output` is a folder that keeps every
    file. `ray` is the address of a cluster on which the sites train. The other options are those of
    `train` and `combine`. Several methods, as in `method="ridge,fedavg"`, give a `Comparison`.
    With `helper`, or a task that names one, all sites trust a simulated helper to add the noise.

    Sites are real where `partition` is `column:NAME`, or is left out and `train` gives data for
    each: as a list, by name, or in one folder. `test` may then be given by site too, and without it
    each site holds back a quarter of its rows. `leave_one_out` also tries each site on the model of
    all the others.
    """
    with Transfers() as transfers:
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
        ).fetched(transfers)
        layout = Layout.of(train, test, partition, transfers.input)
        choices = Choices(score, rule, normalise, teachers, priors, cap)
        calibrate, output = transfers.input(calibrate), transfers.output(output, is_folder=True)
        inputs = *layout.inputs, options.task, options.outside, calibrate
        outputs = Outputs.checked(transfers.output(report), transfers.output(csv), *inputs)
        seeds = [whole_number(seed, "--seeds", least=0) for seed in seeds]
        if not seeds or len(set(seeds)) < len(seeds):
            raise OneShotError("--seeds", "must list each seed once", "Give them as in 0,1,2")
        design = Design(
            Task(), partition or "as given", sites, choices, baselines, distill, fast=fast
        )
        design = replace(design, reject=checked_rate(reject), leave_one_out=leave_one_out)

        def run(own: Options, choices: Choices) -> Simulation:
            is_helped = helper and (own is options or family_of(own.method).sends_sums)
            with each_warning_once():
                federations = _federations(
                    layout, own, replace(design, choices=choices), seeds, calibrate, is_helped
                )
            return _simulated(federations, own, output, ray)

        result: Simulation
        if "," in (method or ""):
            result = compare(layout, options, choices, run)
            page = result.page
        else:
            page = partial(simulation_page, result := run(options, choices))
        keep_results(output, "simulation", result.to_dict(), result.records())
        outputs.write(page, result.records)
        return transfers.done(result)


def _federations(
    layout: Layout,
    options: Options,
    design: Design,
    seeds: list[int],
    calibrate: Data | None,
    helper: bool,
) -> list[Federation]:
    """One for each seed and fold. This reads and checks all the data, and trains nothing."""
    plan = Plan.of(layout.train.parts[0], options, "simulate")
    task = layout.without_site_column(plan.task, is_proposed=plan.is_proposed)
    splits = layout.splits(plan, task, design.sites, seeds)
    train, test = splits[0].train, splits[0].test
    data, tested = train.pool.dataset, test.pool.dataset
    for refusal in unlisted_classes(data, task):
        raise refusal
    if task.secure:
        noise = ", and their noise differs" * (not task.exact)
        warn(f"The task's masks are not simulated. With them, files are larger{noise}.")
    if splits[0].sites is None and train.pool.people:
        warn(
            f"{data.name}: its rows are near-duplicates of about {len(train.pool.people):,}, each "
            "of which is dealt to one site. Name each row's patient, part or session with --group."
        )
    if strays := absent(tested.labels.classes, data.labels.classes):
        warn(f"{tested.name}: no site will hold {listing(strays)}, whose rows count as wrong.")
    warn_of_overlap(test.pool.prints.at(test.rows), train.pool.prints.at(train.rows))
    if calibrate is not None:
        design = replace(design, calibration=new_rows([calibrate], options, task))
    # Real sites would be given the list of classes, without which a small one cannot send.
    listed = task.classes or data.labels.classes * (not task.exact)
    task = task.model_copy(update={"secure": None, "classes": listed})
    if helper or task.helpers:
        task = with_simulated_helpers(task, train)
    if plan.source.is_ungrouped:
        task = task.model_copy(update={"group": UNGROUPED})
    if options.outside is not None:
        design = replace(design, outside=Outside.of(by_name(options.outside, "train"), task))
    return [Federation(replace(design, task=task), split) for split in splits]


def _simulated(
    federations: list[Federation], options: Options, output: PathLike | None, ray: str | None
) -> Simulation:
    design = federations[0].design
    key = key_of(
        [[job.key for job in one.every_job] + [one.test.key] for one in federations],
        vars(design.choices),
    )
    with run_cache(output, key, options.device, ray) as cache:
        cache.train_on_cluster(job for federation in federations for job in federation.every_job)
        results = [(one.run(cache), list(site_trials(one, cache))) for one in federations]
        faults = _miscodings(federations[0], cache)
    with each_warning_once():
        for message in faults:
            warn(message)
    has_small_classes = any(site.has_small_classes for run, _ in results for site in run.sites)
    if has_small_classes and not options.allow_small_classes:
        warn(
            "Some simulated sites hold a class so small that their file would expose it. A real "
            "site would be refused, unless it passed --allow-small-classes."
        )
    facts = _facts(federations) | {"Hardware": hardware(options.device, ray)}
    return Simulation.of(design.task.method or "", design.partition, results, facts)


def _miscodings(federation: Federation, cache: RunCache) -> list[str]:
    """What `combine` would say of real sites, once for all the runs. Masks would hide it."""
    task, jobs = federation.task, federation.jobs
    if (
        not (federation.split.sites and jobs[1:] and family_of(task.method).sends_sums)
        or task.helpers
    ):
        return []
    classes = open_file(federation.model(cache)[0]).card.classes
    return miscodings(ClassMeans.of(list(map(open_file, cache.site_files(jobs))), classes), classes)


def _facts(federations: list[Federation]) -> dict[str, str]:
    federation, seeds = federations[0], dict.fromkeys(str(one.seed) for one in federations)
    train, test, choices = federation.split.train, federation.test, federation.choices
    tested = f"{test.pool.dataset.name}, {len(test.rows):,} rows"
    if test.pool is train.pool:
        which = "each" if len(federations) > len(seeds) else "one"
        tested = f"{which} quarter of the sites' rows, held back"
    facts = {
        "Training data": f"{train.pool.dataset.name}, {len(train.pool.dataset):,} rows",
        "Test data": tested,
        **task_facts(federation.design.task),
    }
    if chosen := [f"{name} = {value}" for name, value in vars(choices).items() if value]:
        facts["Combining"] = ", ".join(chosen)
    if (rows := federation.design.calibration) is not None:
        facts["Calibration data"] = f"{rows.pool.dataset.name}, {len(rows.rows):,} rows"
    if federation.design.outside is not None:
        facts["Outside rows"] = "given to every site"
    if unlabelled := len(federation.receiver.rows):
        facts["Receiver's unlabelled rows"] = f"{unlabelled:,}"
    return facts | {"Seeds": ", ".join(seeds)}
