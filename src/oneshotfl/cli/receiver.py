"""The commands that the receiver runs."""

import sys
from contextlib import suppress
from dataclasses import asdict
from typing import Annotated

from typer import Argument, Option

import oneshotfl
from oneshotfl.cli import options, printing, terminal
from oneshotfl.errors import OneShotError, without_secrets
from oneshotfl.wording import counted

SiteFiles = Annotated[list[str], Argument(metavar="FILE...", help="The sites' files, or one hub.")]
Without = Annotated[
    list[str] | None, Option(metavar="SITE", help="Leave this site out. May be given again.")
]
Newest = Annotated[bool, Option("--newest", help="Take each site's highest revision.")]
Map = Annotated[
    list[str] | None,
    Option("--map", metavar="OLD=NEW", help="Rename a class, or join two. May be given again."),
]


def combine(
    files: SiteFiles,
    output: Annotated[str, options.output("The model to write.")],
    classes: Annotated[
        str | None, Option(metavar="A,B", help="Only these classes. By default, all on offer.")
    ] = None,
    without: Without = None,
    newest: Newest = False,
    reject: options.Reject = None,
    calibrate: options.Calibrate = None,
    score: options.Score = None,
    rule: options.Rule = None,
    normalise: options.Normalise = False,
    teachers: options.Teachers = None,
    priors: options.Priors = None,
    device: options.Device = "auto",
    mapping: Map = None,
    label: options.Label = None,
    read: options.Read = None,
    skip_unreadable: options.Skip = False,
    roster: options.Roster = None,
    cap: options.Cap = None,
    validate: Annotated[
        str | None,
        Option(metavar="DATA", help="Labelled rows on which to look for a harmful site."),
    ] = None,
) -> None:
    """Combine the sites' files into one model."""
    printing.written(
        oneshotfl.combine(
            files,
            output,
            classes=classes,
            without=without or (),
            newest=newest,
            reject=reject,
            calibrate=calibrate,
            score=score,
            rule=rule,
            normalise=normalise,
            teachers=teachers,
            priors=priors,
            device=device,
            mapping=options.pairs(mapping, "--map", "OLD=NEW"),
            label=label,
            read=options.spelling(read),
            skip_unreadable=skip_unreadable,
            roster=roster,
            cap=cap,
            validate=validate,
        )
    )


def contributions(
    files: SiteFiles,
    data: Annotated[
        str | None,
        Option(
            "--data", metavar="DATA", help="Labelled rows on which to try leaving each site out."
        ),
    ] = None,
    without: Without = None,
    newest: Newest = False,
    score: options.Score = None,
    rule: options.Rule = None,
    normalise: options.Normalise = False,
    teachers: options.Teachers = None,
    priors: options.Priors = None,
    json: options.Json = False,
    device: options.Device = "auto",
    mapping: Map = None,
    label: options.Label = None,
    read: options.Read = None,
    skip_unreadable: options.Skip = False,
    roster: options.Roster = None,
    cap: options.Cap = None,
) -> None:
    """Show what each site brings, and what would be lost without it."""
    sites = oneshotfl.contributions(
        files,
        data,
        without=without or (),
        newest=newest,
        score=score,
        rule=rule,
        normalise=normalise,
        teachers=teachers,
        priors=priors,
        device=device,
        mapping=options.pairs(mapping, "--map", "OLD=NEW"),
        label=label,
        read=options.spelling(read),
        skip_unreadable=skip_unreadable,
        roster=roster,
        cap=cap,
    )
    if json:
        terminal.show_json([asdict(site) for site in sites])
    else:
        printing.contributions(sites)


def predict(
    model: options.ModelFile,
    data: options.Unlabelled,
    output: Annotated[str | None, options.output("By default, standard output.", "CSV")] = None,
    device: options.Device = "auto",
    id_column: Annotated[
        str | None, Option("--id", metavar="COLUMN", help="A table's column to give as the id.")
    ] = None,
    read: options.Read = None,
    skip_unreadable: options.Skip = False,
    ray: options.Ray = None,
) -> None:
    """Label rows, as CSV with id, label, confidence and unknown."""
    predictions = oneshotfl.predict(
        model,
        data,
        output,
        device=device,
        id_column=id_column,
        ray=ray,
        read=options.spelling(read),
        skip_unreadable=skip_unreadable,
    )
    if output is None:
        sys.stdout.write(predictions.to_csv())
    else:
        rows = counted(len(predictions.ids), "row")
        terminal.show(
            f"Wrote {without_secrets(output)}: {rows}, {predictions.unknown.sum():,} flagged "
            "unknown."
        )


def evaluate(
    model: options.ModelFile,
    data: options.Labelled,
    json: options.Json = False,
    report: options.Report = None,
    csv: options.Csv = None,
    counts: Annotated[
        str | None, Option(metavar="FILE", help="Write counts alone, to send back for merge.")
    ] = None,
    site: options.Site = None,
    device: options.Device = "auto",
    label: options.Label = None,
    read: options.Read = None,
    skip_unreadable: options.Skip = False,
) -> None:
    """Measure a model on labelled rows."""
    figures = oneshotfl.evaluate(
        model,
        data,
        report=report,
        csv=csv,
        counts=counts,
        site=site,
        device=device,
        label=label,
        read=options.spelling(read),
        skip_unreadable=skip_unreadable,
    )
    if json:
        terminal.show_json(figures.to_dict())
    else:
        printing.evaluation(figures)


def merge(
    files: Annotated[list[str], Argument(metavar="FILE...", help="From evaluate --counts.")],
    json: options.Json = False,
) -> None:
    """Add up the sites' evaluations of one model."""
    figures = oneshotfl.merge(files)
    if json:
        terminal.show_json(figures.to_dict())
    else:
        printing.merged(figures)


def distill(
    paths: Annotated[
        list[str],
        Argument(metavar="MODEL... DATA", help="Models of any families, then unlabelled rows."),
    ],
    output: Annotated[str, options.output("The student to write.")],
    network: Annotated[
        str | None,
        Option(
            metavar="ID",
            help="For pictures: compact (default), lenet, small or resnet18.",
        ),
    ] = None,
    epochs: options.Epochs = None,
    targets: Annotated[
        str, Option(metavar="KIND", help="probabilities or, from monoclass, logits.")
    ] = "probabilities",
    fields: Annotated[
        list[str] | None,
        Option(
            "--set", metavar="FIELD=VALUE", help="Change the student's recipe. May be given again."
        ),
    ] = None,
    reject: options.Reject = None,
    calibrate: options.Calibrate = None,
    test: Annotated[
        str | None, Option(metavar="DATA", help="Labelled rows on which to compare accuracy.")
    ] = None,
    json: options.Json = False,
    report: options.Report = None,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    label: options.Label = None,
    read: options.Read = None,
    skip_unreadable: options.Skip = False,
) -> None:
    """Train one small student from one model or several, on unlabelled rows."""
    *models, data = paths
    if not models:
        raise OneShotError("distill", "needs a model and data", "Run it as: distill MODEL DATA")
    student = oneshotfl.distill(
        models,
        data,
        output,
        network=network,
        epochs=epochs,
        targets=targets,
        recipe={k: _typed(v) for k, v in options.pairs(fields, "--set", "shift=2").items()},
        reject=reject,
        calibrate=calibrate,
        test=test,
        report=report,
        seed=seed,
        device=device,
        label=label,
        read=options.spelling(read),
        skip_unreadable=skip_unreadable,
    )
    if json:
        terminal.show_json(student.to_dict())
    else:
        printing.distillation(student)


def _typed(value: str) -> object:
    for number in (int, float):
        with suppress(ValueError):
            return number(value)
    return value
