"""The five kinds of study: which federations each runs, and what it records of them."""

import statistics
from dataclasses import replace
from itertools import product

import numpy as np
from sklearn.manifold import TSNE

from oneshotfl.common.arrays import generator
from oneshotfl.common.devices import OnDevice, choose_device
from oneshotfl.common.errors import OneShotError
from oneshotfl.common.names import positions
from oneshotfl.data import open_data
from oneshotfl.evaluation.page import confusion_grid
from oneshotfl.formats.container import open_file
from oneshotfl.formats.task import Task
from oneshotfl.lab.federation import Design, Federation
from oneshotfl.lab.jobs import Job, Outside, Share
from oneshotfl.lab.keys import key_of
from oneshotfl.lab.running import RunCache
from oneshotfl.lab.simulation_page import run_blocks
from oneshotfl.lab.studies.experiment import Experiment, means
from oneshotfl.methods import family_of, open_checked
from oneshotfl.methods.interface import Choices
from oneshotfl.methods.voting import Voting
from oneshotfl.methods.voting.recipes import RECIPES, Recipe
from oneshotfl.methods.voting.scores import WEIGHTED
from oneshotfl.methods.voting.voter import NETWORK_PREFIX, Voter
from oneshotfl.report.blocks import Block, Plot, Section, Series, Table

_LEAST_SWEPT_RULES = 3
_MOST_DETAILED_CELLS = 30_000  # of confusion matrices, to keep the page light
_RECEIVER_SHARE = 0.2
_EMBEDDED_ROWS = 600


class Accuracy(Experiment):
    """By method, familiarity rule and partition: the FedAdav paper's tables and sweeps."""

    axes = "variant", "partition", "accuracy"

    def plan(self) -> None:
        protocol, data = self.protocol, self.data.name
        for partition, method, score, rule, normalise in product(
            protocol.partitions,
            protocol.methods,
            protocol.scores,
            protocol.rules,
            protocol.normalise,
        ):
            task = protocol.task(method, data)
            voting = _published_rule(task) if rule == "default" else rule
            choices = Choices(None if score == "default" else score, voting, normalise)
            variant = [
                protocol.title_of(method, data),
                *[score] * (score != "default"),
                *[rule] * (protocol.rules != ("default",)),
                *["normalised"] * normalise,
            ]
            self.add(", ".join(variant), Design(task, partition, protocol.sites_of(data), choices))

    def measure(self, federation: Federation, variant: str, cache: RunCache) -> None:
        run, design = federation.run(cache), federation.design
        figures = run.combined.evaluation
        self.records.append(
            {
                "variant": variant,
                "method": design.task.method,
                "epsilon": design.task.epsilon,
                "rule": federation.choices.rule,
                "normalise": design.choices.normalise,
                "partition": design.partition,
                "seed": run.seed,
                "accuracy": figures.accuracy,
                "unknown_rate": figures.unknown_rate,
                "bytes_sent": run.bytes_sent,
                "seconds": run.seconds,
                "dropped_rotation": _dropped_rotation(federation, cache),
            }
        )
        has_room = len(self.details) * len(figures.classes) ** 2 < _MOST_DETAILED_CELLS
        if run.seed == self.protocol.seeds[0] and has_room:
            title = f"{self.data.name}: {variant}, {design.partition}, seed {run.seed}"
            self.details.append(Section(title, run_blocks(run), is_folded=True))

    def blocks(self) -> list[Block]:
        blocks, shown = super().blocks(), ("method", "partition", "seed", "dropped_rotation")
        checked = [record for record in self.records if record["dropped_rotation"]]
        if rows := dict.fromkeys(tuple(str(one[name]) for name in shown) for one in checked):
            header = ("Method", "Partition", "Seed", "Their classes")
            blocks.append(Table("Sites that dropped rotation", header, list(rows)))
        for kind, partition in product(("tpr", "sigma"), self.protocol.partitions):
            rules = [rule for rule in self.protocol.rules if rule.startswith(f"{kind}:")]
            if len(rules) >= _LEAST_SWEPT_RULES:
                series = self._sweep(rules, partition)
                blocks.append(Plot(f"Threshold curve, {partition}", series, kind, "accuracy (%)"))
        return blocks

    def _sweep(self, rules: list[str], partition: str) -> list[Series]:
        swept = [
            record | {"line": record["variant"].replace(f", {record['rule']}", "")}
            for record in self.records
            if record["partition"] == partition and record["rule"] in rules
        ]
        return [
            Series(line, sorted((float(r.partition(":")[2]), 100 * s.mean) for r, s in own.items()))
            for line, own in means(swept, "line", "rule", "accuracy").items()
        ]


class Monoclass(Experiment):
    """Teachers, their aggregate, the student and its supervised reference, for each setup."""

    axes, corner, digits = ("setup", "model", "accuracy"), "Setup", 2

    def plan(self) -> None:
        protocol, data = self.protocol, self.data.name
        for method, partition in product(protocol.methods, protocol.partitions):
            setup = f"{protocol.title_of(method, data)}, " * (len(protocol.methods) > 1) + partition
            self.add(setup, _with_student(self, protocol.task(method, data), partition))

    def measure(self, federation: Federation, variant: str, cache: RunCache) -> None:
        run = federation.run(cache)
        assert run.student is not None
        assert run.supervised is not None
        # A teacher's figure is the mean of its accuracy on its own class and on all the others.
        teachers = [
            (voice.own_rate + 1 - voice.wrong_rate) / 2
            for voice in run.combined.evaluation.voices
            if voice.own_rate is not None and voice.wrong_rate is not None
        ]
        accuracies = {
            "teacher": statistics.fmean(teachers) if teachers else None,
            "aggregate": run.combined.evaluation.accuracy,
            "student": run.student.evaluation.accuracy,
            "supervised": run.supervised.evaluation.accuracy,
        }
        self.records += [
            {"setup": variant, "seed": run.seed, "model": model, "accuracy": accuracy}
            for model, accuracy in accuracies.items()
        ]
        if run.seed == self.protocol.seeds[0]:
            student = confusion_grid(run.student.evaluation, "The student's confusion")
            title = f"{self.data.name}: {variant}, seed {run.seed}"
            self.details.append(Section(title, [*run_blocks(run), student], is_folded=True))


class Remedies(Experiment):
    """An ablation: the aggregate and the student under each variant of a recipe."""

    axes, corner = ("variant", "model", "accuracy"), "Variant"

    def plan(self) -> None:
        protocol, data, outside = self.protocol, self.data, None
        for method, partition, (name, variant) in product(
            protocol.methods, protocol.partitions, protocol.variants.items()
        ):
            task = protocol.task(method, data.name, variant)
            design = _with_student(self, task, protocol.spelled_out(variant.partition or partition))
            recipe = None if variant.student is False else protocol.student | variant.student
            design = replace(design, student_recipe=recipe, supervised=False)
            if task.recipe.get("outside_weight") and family_of(method).takes_outside:
                if data.outside is None:
                    cause = f"names none for {data.name}"
                    raise OneShotError("outside", cause, "Add it to [outside]")
                outside = outside or Outside.of(data.outside, task)
                design = replace(design, outside=outside)
            title = [protocol.title_of(method, data.name)] * (len(protocol.methods) > 1)
            title += [partition] * (len(protocol.partitions) > 1)
            self.add(", ".join([*title, name]), design)

    def measure(self, federation: Federation, variant: str, cache: RunCache) -> None:
        run = federation.run(cache)
        for model, outcome in (("aggregate", run.combined), ("student", run.student)):
            if outcome is not None:
                record = {"variant": variant, "seed": run.seed, "model": model}
                self.records.append(record | {"accuracy": outcome.evaluation.accuracy})


class _OneSite(Experiment):
    """One site holds the first few classes, in the data set's own numbering."""

    def plan(self) -> None:
        protocol, data, train = self.protocol, self.data.name, self.data.train
        labels = train.pool.dataset.labels
        for method, known in product(protocol.methods, protocol.known):
            if known > len(labels.classes):
                cause = f"has fewer than {known} classes"
                raise OneShotError(data, cause, "Lower the numbers in 'known'")
            is_known = np.isin(labels.indices[train.rows], labels.listed[:known])
            # Under this rule, FedAdav's familiarity takes in its "unknown" output, as its authors'.
            choices = Choices(rule=WEIGHTED if method == "fedadav" else None)
            design = Design(protocol.task(method, data), "iid", 1, choices)
            self.add(protocol.title_of(method, data), design, train.at(np.flatnonzero(is_known)))


class KnownClasses(_OneSite):
    """The site is tested on all classes: its AUROC, and t-SNE of its features."""

    title = "AUROC (%), by the number of known classes"
    axes = "variant", "known", "auroc"

    def plan(self) -> None:
        if (most := max(self.protocol.known)) >= len(self.data.test.pool.dataset.labels.classes):
            cause = f"{most} known classes leave {self.data.name} none to be unknown"
            raise OneShotError("known", cause, "Give smaller numbers")
        self._plots: dict[str, list[Plot]] = {}
        super().plan()

    def measure(self, federation: Federation, variant: str, cache: RunCache) -> None:
        figures, (job,) = federation.run(cache).combined.evaluation, federation.jobs
        method, known = str(federation.design.task.method), len(figures.classes)
        self.records.append(
            {
                "variant": variant,
                "method": method,
                "known": known,
                "seed": job.seed,
                "auroc": figures.auroc,
                "known_accuracy": figures.known_accuracy,
                "false_unknown_rate": figures.false_unknown_rate,
                "dropped_rotation": _dropped_rotation(federation, cache),
            }
        )
        if job.seed != self.protocol.seeds[0]:
            return
        sample = self.data.test.sample(_EMBEDDED_ROWS, generator(0, "t-SNE"))
        key = key_of(job.key, sample.key)
        if series := cache.remembered(list[Series], key, lambda: _embedding(job, sample, cache)):
            if method not in self._plots:
                title = f"{self.data.name}: t-SNE of {method}'s last hidden layer"
                plots = self._plots[method] = []
                self.details.append(Section(title, plots, is_folded=bool(self.details)))
            self._plots[method].append(Plot(f"{known} known", series))


class EpochTime(_OneSite):
    """Seconds for one epoch at the site, always measured afresh and on this machine."""

    title = "Median seconds an epoch after the first, by the site's number of classes"
    axes, scale, digits = ("method", "classes", "seconds_per_epoch"), 1, 2

    def plan(self) -> None:
        for method in self.protocol.methods:
            if self.protocol.task(method, self.data.name).network is None:
                raise OneShotError("methods", f"{method} has no epochs to time", "Leave it out")
        if (self.protocol.epochs or 0) < 2:
            raise OneShotError("epochs", "the first epoch only warms up", "Set epochs to 2 or more")
        super().plan()

    def run(self, cache: RunCache) -> None:
        super().run(replace(cache, cluster=None))

    def measure(self, federation: Federation, variant: str, cache: RunCache) -> None:
        (job,) = federation.jobs
        seconds: list[float] = []
        cache.train_here(job, seconds)
        self.records.append(
            {
                "method": federation.design.task.method,
                "classes": len(job.share.labels.classes),
                "rows": len(job.share.rows),
                "seed": job.seed,
                "seconds_per_epoch": statistics.median(seconds[1:]),
            }
        )


KINDS: dict[str, type[Experiment]] = {
    "accuracy": Accuracy,
    "monoclass": Monoclass,
    "remedies": Remedies,
    "known-classes": KnownClasses,
    "epoch-time": EpochTime,
}


def _with_student(experiment: Experiment, task: Task, partition: str) -> Design:
    protocol = experiment.protocol
    return Design(
        task,
        partition,
        protocol.sites_of(experiment.data.name),
        receiver_share=_RECEIVER_SHARE,
        student_epochs=protocol.student_epochs,
        student_recipe=protocol.student,
    )


def _published_rule(task: Task) -> str | None:
    """A study votes as the paper does, under any preset, unless it names a rule."""
    recipe = RECIPES.get(task.method or "")
    return None if recipe is None or "rule" in task.recipe else recipe.rule


def _dropped_rotation(federation: Federation, cache: RunCache) -> str | None:
    """The classes of each site that failed the rotation check. None where there is no check."""
    task = federation.task
    recipe = family_of(task.method).schedule(task, 1) if task.network else None
    if not (isinstance(recipe, Recipe) and recipe.rotation_weight and recipe.rotation_check):
        return None
    files = map(open_file, cache.site_files(federation.jobs))
    dropped = (file.card.classes for file in files if not file.details(Voter).rotation_kept)
    return ", ".join("+".join(classes) for classes in dropped) or "none"


def _embedding(job: Job, sample: Share, cache: RunCache) -> list[Series]:
    """Test rows in two dimensions, with the classes that the site never saw as one faint series."""
    file, family = open_checked(cache.site_files([job])[0])
    device = choose_device(cache.device)
    built = file.details(Voter).architecture if isinstance(family, Voting) else None
    if built is None or built.inputs or len(sample.rows) < 4:
        return []
    network = built.restore(file.tensors(), NETWORK_PREFIX, device)
    with sample.on_its_own() as rows:
        data = open_data(rows, job.task, labelled=True)
        hidden = [OnDevice(network.hidden, device)(x) for _, x in data.batches("Embedding")]
    perplexity = min(30, (len(sample.rows) - 1) / 3)
    embedder = TSNE(perplexity=perplexity, init="random", max_iter=500, random_state=0)
    points = embedder.fit_transform(np.concatenate(hidden))
    places = np.array(positions(data.labels.classes, file.card.classes))[data.labels.indices]
    return [
        Series(name, [(x, y) for x, y in points[places == place].tolist()], is_faint=place < 0)
        for place, name in enumerate(["other classes", *file.card.classes], -1)
    ]
