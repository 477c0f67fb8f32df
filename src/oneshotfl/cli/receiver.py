"""The commands that the receiver runs."""

import sys
from dataclasses import asdict
from typing import Annotated

from typer import Argument, Option

import oneshotfl
from oneshotfl.cli import options, printing, terminal
from oneshotfl.common.errors import OneShotError, without_secrets
from oneshotfl.common.wording import counted

SiteFiles = Annotated[list[str], Argument(metavar="FILE...", help="The sites' files, or one hub.")]
Without = Annotated[
    list[str] | None, Option(metavar="SITE", help="Leave this site out. May be given again.")
]
Newest = Annotated[bool, Option("--newest", help="Take each site's highest revision.")]
Map = Annotated[
    list[str] | None,
    Option("--map", metavar="OLD=NEW", help="Rename a class, or join two. May be given again."),
]


@options.sharing(
    options.receiver_choices,
    options.calibrating,
    options.deciding,
    options.reading,
    options.grouping,
)
def combine(
    given: options.Keywords,
    files: SiteFiles,
    output: Annotated[str, options.output("The model to write.")],
    classes: Annotated[
        str | None, Option(metavar="A,B", help="Only these classes. By default, all on offer.")
    ] = None,
    without: Without = None,
    newest: Newest = False,
    device: options.Device = "auto",
    mapping: Map = None,
    roster: options.Roster = None,
    release: Annotated[
        list[str] | None, Option(metavar="FILE", help="A helper's release. May be given again.")
    ] = None,
    key: Annotated[
        str | None, Option(metavar="FILE", help="The receiver's private key. Goes with --release.")
    ] = None,
    validate: Annotated[
        str | None,
        Option(metavar="DATA", help="Labelled rows on which to look for a harmful site."),
    ] = None,
    prevalence: Annotated[
        list[str] | None,
        Option(
            metavar="CLASS=SHARE",
            help="ridge: how common the class is where the model will be used. May be given again.",
        ),
    ] = None,
    unlabelled: Annotated[
        list[str] | None,
        Option(
            metavar="DATA",
            help="ridge: adapt to rows from where the model will be used. Once for each source.",
        ),
    ] = None,
) -> None:
    """Combine the sites' files into one model."""
    printing.combined(oneshotfl.combine(**given))


@options.sharing(options.receiver_choices, options.reading, options.grouping)
def contributions(
    given: options.Keywords,
    files: SiteFiles,
    data: Annotated[
        str | None,
        Option(
            "--data", metavar="DATA", help="Labelled rows on which to try leaving each site out."
        ),
    ] = None,
    without: Without = None,
    newest: Newest = False,
    json: options.Json = False,
    device: options.Device = "auto",
    mapping: Map = None,
    roster: options.Roster = None,
) -> None:
    """Show what each site brings, and what would be lost without it."""
    sites = oneshotfl.contributions(**given)
    if json:
        terminal.show_json([asdict(site) for site in sites])
    else:
        printing.contributions(sites)


@options.sharing()
def predict(
    given: options.Keywords,
    model: options.ModelFile,
    data: options.Unlabelled,
    output: Annotated[str | None, options.output("By default, standard output.", "CSV")] = None,
    probabilities: Annotated[
        bool, Option("--probabilities", help="Add a column p_CLASS for each class.")
    ] = False,
    device: options.Device = "auto",
    id_column: options.Id = None,
    read: options.Read = None,
    skip_unreadable: options.Skip = False,
    ray: options.Ray = None,
    fast: options.Fast = False,
) -> None:
    """Label rows, as CSV with id, label, confidence and unknown."""
    predictions = oneshotfl.predict(**given)
    if output is None:
        sys.stdout.write(predictions.to_csv(probabilities=probabilities))
    else:
        rows = counted(len(predictions.ids), "row")
        terminal.show(
            f"Wrote {without_secrets(output)}: {rows}, {predictions.unknown.sum():,} flagged "
            "unknown."
        )


@options.sharing(options.calibrating, options.deciding, options.reading, options.grouping)
def distill(
    given: options.Keywords,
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
    test: Annotated[
        str | None, Option(metavar="DATA", help="Labelled rows on which to compare accuracy.")
    ] = None,
    json: options.Json = False,
    report: options.Report = None,
    seed: options.Seed = 0,
    device: options.Device = "auto",
) -> None:
    """Train one small student from one model or several, on unlabelled rows."""
    *models, data = paths
    if not models:
        raise OneShotError("distill", "needs a model and data", "Run it as: distill MODEL DATA")
    recipe = {k: options.typed(v) for k, v in options.pairs(fields, "--set", "shift=2").items()}
    del given["paths"], given["fields"]
    student = oneshotfl.distill(models, data, recipe=recipe, **given)
    if json:
        terminal.show_json(student.to_dict())
    else:
        printing.distillation(student)
