"""The commands that the receiver runs."""

import sys
from typing import Annotated

from typer import Argument, Option

import oneshotfl
from oneshotfl.cli import options, printing, terminal
from oneshotfl.wording import counted


def combine(
    files: Annotated[list[str], Argument(metavar="FILE...", help="The sites' files.")],
    output: Annotated[str, options.output("The model to write.")],
    classes: Annotated[
        str | None, Option(metavar="A,B", help="Only these classes. By default, all on offer.")
    ] = None,
    score: options.Score = None,
    rule: options.Rule = None,
    normalise: options.Normalise = False,
) -> None:
    """Combine the sites' files into one model."""
    printing.written(
        oneshotfl.combine(
            files, output, classes=classes, score=score, rule=rule, normalise=normalise
        )
    )


def predict(
    model: options.ModelFile,
    data: options.Unlabelled,
    output: Annotated[str | None, options.output("By default, standard output.", "CSV")] = None,
    device: options.Device = "auto",
) -> None:
    """Label pictures, as CSV with id, label, confidence and unknown."""
    predictions = oneshotfl.predict(model, data, output, device=device)
    if output is None:
        sys.stdout.write(predictions.to_csv())
    else:
        rows = counted(len(predictions.ids), "row")
        terminal.show(f"Wrote {output}: {rows}, {predictions.unknown.sum():,} flagged unknown.")


def evaluate(
    model: options.ModelFile,
    data: options.Labelled,
    json: options.Json = False,
    report: options.Report = None,
    csv: options.Csv = None,
    device: options.Device = "auto",
) -> None:
    """Measure a model on labelled pictures."""
    figures = oneshotfl.evaluate(model, data, report=report, csv=csv, device=device)
    if json:
        terminal.show_json(figures.to_dict())
    else:
        printing.evaluation(figures)


def distill(
    model: options.ModelFile,
    data: options.Unlabelled,
    output: Annotated[str, options.output("The student to write.")],
    network: Annotated[
        str | None,
        Option(metavar="ID", help="lenet (default), small or resnet18; monoclass keeps its own."),
    ] = None,
    epochs: options.Epochs = None,
    targets: Annotated[
        str, Option(metavar="KIND", help="probabilities or, from monoclass, logits.")
    ] = "probabilities",
    seed: options.Seed = 0,
    device: options.Device = "auto",
) -> None:
    """Train a small student from a model, on unlabelled pictures."""
    printing.written(
        oneshotfl.distill(
            model,
            data,
            output,
            network=network,
            epochs=epochs,
            targets=targets,
            seed=seed,
            device=device,
        )
    )
