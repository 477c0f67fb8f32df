"""The commands that the receiver runs."""

import sys
from dataclasses import asdict
from typing import Annotated, Any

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
Id = Annotated[
    str | None, Option("--id", metavar="COLUMN", help="A table's column to give as the id.")
]
Positive = Annotated[
    str | None,
    Option(
        metavar="CLASS",
        help="The class to be found. By default the one with a threshold, or the later of two.",
    ),
]


@options.sharing(
    options.receiver_choices,
    options.calibrating,
    options.deciding,
    options.reading,
    options.grouping,
)
def combine(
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
    **shared: Any,
) -> None:
    """Combine the sites' files into one model."""
    printing.combined(oneshotfl.combine(**_keywords(locals())))


@options.sharing(options.receiver_choices, options.reading, options.grouping)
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
    json: options.Json = False,
    device: options.Device = "auto",
    mapping: Map = None,
    roster: options.Roster = None,
    **shared: Any,
) -> None:
    """Show what each site brings, and what would be lost without it."""
    sites = oneshotfl.contributions(**_keywords(locals()))
    if json:
        terminal.show_json([asdict(site) for site in sites])
    else:
        printing.contributions(sites)


def predict(
    model: options.ModelFile,
    data: options.Unlabelled,
    output: Annotated[str | None, options.output("By default, standard output.", "CSV")] = None,
    probabilities: Annotated[
        bool, Option("--probabilities", help="Add a column p_CLASS for each class.")
    ] = False,
    device: options.Device = "auto",
    id_column: Id = None,
    read: options.Read = None,
    skip_unreadable: options.Skip = False,
    ray: options.Ray = None,
    fast: options.Fast = False,
) -> None:
    """Label rows, as CSV with id, label, confidence and unknown."""
    predictions = oneshotfl.predict(**options.keywords(locals()))
    if output is None:
        sys.stdout.write(predictions.to_csv(probabilities=probabilities))
    else:
        rows = counted(len(predictions.ids), "row")
        terminal.show(
            f"Wrote {without_secrets(output)}: {rows}, {predictions.unknown.sum():,} flagged "
            "unknown."
        )


@options.sharing(options.reading, options.grouping)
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
    labels_only: Annotated[
        bool, Option("--labels-only", help="Keep the probabilities out of the counts.")
    ] = False,
    epsilon: options.Epsilon = None,
    delta: options.Delta = None,
    exact: options.Exact = False,
    positive: Positive = None,
    train: Annotated[
        str | None,
        Option(metavar="DATA", help="The training rows, to see whether these repeat them."),
    ] = None,
    device: options.Device = "auto",
    fast: options.Fast = False,
    **shared: Any,
) -> None:
    """Measure a model on labelled rows."""
    figures = oneshotfl.evaluate(**options.keywords(locals()))
    if json:
        terminal.show_json(figures.to_dict())
    else:
        printing.evaluation(figures)
        if counts is not None:
            from oneshotfl.formats.task import DEFAULT_LEVEL

            bands = ", and each class's rows in narrow bands of probability" * (not labels_only)
            terminal.show()
            level = epsilon or DEFAULT_LEVEL.epsilon
            noise = "The counts " + ("are exact" if exact else f"have noise, for ε = {level:g}")
            terminal.show(
                f"Wrote {without_secrets(counts)}. It holds the confusion matrix{bands}. {noise}."
            )


def merge(
    files: Annotated[list[str], Argument(metavar="FILE...", help="From evaluate --counts.")],
    positive: Positive = None,
    json: options.Json = False,
    report: options.Report = None,
    csv: options.Csv = None,
) -> None:
    """Add up the sites' evaluations of one model."""
    figures = oneshotfl.merge(**options.keywords(locals()))
    if json:
        terminal.show_json(figures.to_dict())
    else:
        printing.evaluation(figures, figures.sites)


def explain(
    model: options.ModelFile,
    data: options.Unlabelled,
    towards: Annotated[
        str | None, Option(metavar="CLASS", help="Give reasons for this class, not for the label.")
    ] = None,
    top: Annotated[int, Option(metavar="N", help="How many reasons to give for each row.")] = 5,
    rows: Annotated[int | None, Option(metavar="N", help="Explain only a sample of rows.")] = None,
    background: Annotated[
        str | None, Option(metavar="DATA", help="Ordinary rows to compare columns with.")
    ] = None,
    json: options.Json = False,
    report: options.Report = None,
    csv: options.Csv = None,
    device: options.Device = "auto",
    id_column: Id = None,
    read: options.Read = None,
    skip_unreadable: options.Skip = False,
) -> None:
    """Show the columns, words or regions that drive the model and each row's label."""
    explanation = oneshotfl.explain(**options.keywords(locals()))
    if json:
        terminal.show_json(explanation.to_dict())
    else:
        printing.explanation(explanation)


@options.sharing(options.calibrating, options.deciding, options.reading, options.grouping)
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
    test: Annotated[
        str | None, Option(metavar="DATA", help="Labelled rows on which to compare accuracy.")
    ] = None,
    json: options.Json = False,
    report: options.Report = None,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    **shared: Any,
) -> None:
    """Train one small student from one model or several, on unlabelled rows."""
    *models, data = paths
    if not models:
        raise OneShotError("distill", "needs a model and data", "Run it as: distill MODEL DATA")
    recipe = {k: options.typed(v) for k, v in options.pairs(fields, "--set", "shift=2").items()}
    student = oneshotfl.distill(models, **options.keywords(locals(), "paths", "models", "fields"))
    if json:
        terminal.show_json(student.to_dict())
    else:
        printing.distillation(student)


def _keywords(arguments: dict[str, Any]) -> dict[str, Any]:
    mapping = options.pairs(arguments["mapping"], "--map", "OLD=NEW")
    return options.keywords(arguments) | {"mapping": mapping, "without": arguments["without"] or ()}
