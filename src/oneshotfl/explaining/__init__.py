"""`explain`: a table model's equation, or what drives any model's answers on given rows."""

from collections.abc import Mapping, Sequence
from typing import Any, overload

import numpy as np

from oneshotfl.common.errors import OneShotError
from oneshotfl.common.validation import whole_number
from oneshotfl.data import Data, Dataset, sourced
from oneshotfl.data.modalities import modality_of
from oneshotfl.encoders import Running
from oneshotfl.explaining.columns import ColumnExplainer, DimensionExplainer
from oneshotfl.explaining.equation import Equation, equation_of, equation_page
from oneshotfl.explaining.interface import Explainer, sample
from oneshotfl.explaining.page import explanation_page
from oneshotfl.explaining.regions import RegionExplainer
from oneshotfl.explaining.results import Drivers, Explanation, Reason, RowReasons
from oneshotfl.explaining.words import WordExplainer
from oneshotfl.report import Outputs
from oneshotfl.scoring.decision import class_named, positive_class, singled_out
from oneshotfl.scoring.model import Model
from oneshotfl.storage.output import PathLike
from oneshotfl.storage.transfers import Transfers


@overload
def explain(model: PathLike, data: None = None, **options: Any) -> Equation: ...
@overload
def explain(model: PathLike, data: Data, **options: Any) -> Explanation: ...
def explain(  # type: ignore[misc]  # the overloads leave the options to this signature
    model: PathLike,
    data: Data | None = None,
    *,
    towards: str | int | None = None,
    top: int = 5,
    rows: int | None = None,
    background: Data | None = None,
    report: PathLike | None = None,
    csv: PathLike | None = None,
    device: str = "auto",
    id_column: str | None = None,
    read: Mapping[str, str] | None = None,
    skip_unreadable: bool = False,
) -> Explanation | Equation:
    """Find what drives the model on `data`, and the `top` reasons for each row. No label is read.

    An effect is a change in the log-odds of the row's label, or of the class `towards`. `rows`
    limits the work to a sample. A column is compared with its values in `background`, by default
    `data`. `report` writes an HTML page, and `csv` a line for each reason.

    With no `data`, give a table model's equation: odds ratios with intervals, and the cohort.
    """
    with Transfers() as transfers:
        model, data = transfers.input(model), transfers.input(data)
        background = transfers.input(background)
        report, csv = transfers.output(report), transfers.output(csv)
        outputs = Outputs.checked(report, csv, model, data, background)
        top = whole_number(top, "--top", least=1)
        most = None if rows is None else whole_number(rows, "--rows", least=1)
        opened = Model(model, device, Running(cached=False))  # altered rows are never seen again
        classes = opened.card.classes
        if len(classes) == 1:
            raise OneShotError(
                model, "has only one class, so no row can change its label", "Combine more classes"
            )
        if data is None:
            if any(option is not None for option in (towards, rows, background)):
                raise OneShotError(
                    "explain", "--towards, --rows and --background apply to rows", "Give DATA too"
                )
            equation = equation_of(opened.file)
            outputs.write(lambda: equation_page(equation, opened.file), equation.records)
            return transfers.done(equation)
        sought = None if towards is None else class_named(towards, classes, "--towards")
        every = opened.open(sourced(data, None, read, skip_unreadable, id_column), labelled=False)
        if background is not None:
            background = sourced(background, None, read, skip_unreadable)
        dataset = every if most is None else sample(every, most)
        explainers = _explainers(opened, dataset, every, background)
        result = _explained(opened, dataset, explainers, sought, top)
        outputs.write(
            lambda: explanation_page(result, explainers, opened.file, dataset), result.records
        )
        return transfers.done(result)


def _explainers(
    model: Model, data: Dataset, every: Dataset, background: Data | None
) -> list[Explainer]:
    task = model.card.task
    has_columns = bool(task.table.structured if task.table else task.embeddings)
    if background is not None and not has_columns:
        raise OneShotError(
            "--background", "applies to columns, not words or pictures", "Leave it out"
        )
    if modality_of(task).is_spatial:
        return [RegionExplainer(model, data)]
    others = None if background is None else model.open(background, labelled=False)
    explainers: list[Explainer] = []
    if has_columns:
        kind = ColumnExplainer if task.table else DimensionExplainer
        explainers.append(kind(model, data, others or every, is_chosen=others is not None))
    if task.table and task.table.texts:
        explainers.append(WordExplainer(model, data))
    return explainers


def _explained(
    model: Model, data: Dataset, explainers: Sequence[Explainer], towards: str | None, top: int
) -> Explanation:
    classes = model.card.classes
    drivers = Drivers(classes, positive_class(classes, towards, singled_out(model.card)))
    rows, maps = [], []
    for at, batch in data.batches("Explaining rows", 8):
        scores = model.score(batch)
        answers = zip(batch, *model.answers(scores), scores.unknown.tolist(), strict=True)
        for row, (prepared, label, confidence, unknown) in enumerate(answers, at.start):
            column = classes.index(towards) if towards else int(label)
            reasons = []
            for explainer in explainers:
                parts, effects = explainer.effects(row, prepared)
                drivers.add(parts, effects, int(label), column)
                reasons += [
                    Reason(part.kind, part.name, part.value, float(effect))
                    for part, effect in zip(parts, effects[:, column], strict=True)
                ]
                if explainer.grid:
                    maps.append(effects[:, column].reshape(explainer.grid))
            reasons.sort(key=lambda reason: -abs(reason.effect))
            rows.append(
                RowReasons(
                    id=str(data.ids[row]),
                    label=classes[label],
                    confidence=float(confidence),
                    unknown=unknown,
                    towards=classes[column],
                    reasons=reasons[:top],
                )
            )
    return Explanation(
        method=" ".join(explainer.method for explainer in explainers),
        drivers=drivers.ranked([row.label for row in rows]),
        rows=rows,
        maps=np.array(maps, np.float32) if maps else None,
    )
