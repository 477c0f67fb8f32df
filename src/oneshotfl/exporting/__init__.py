"""One ONNX file that needs no PyTorch, checked against `predict` before it is written."""

from collections.abc import Mapping

import numpy as np

from oneshotfl.common.errors import OneShotError, warn
from oneshotfl.common.extras import needed
from oneshotfl.common.names import positions
from oneshotfl.data import Data, sourced
from oneshotfl.encoders import Running
from oneshotfl.exchange.inspection import inspect
from oneshotfl.exporting.model_card import Export, model_card, outputs_of
from oneshotfl.scoring.model import Model
from oneshotfl.storage.guards import Kind, check_distinct, check_output
from oneshotfl.storage.output import PathLike, replacing, write_text
from oneshotfl.storage.transfers import Transfers

_LEAST_AGREEMENT = 0.95
"""Rounding can tip a row over a threshold, and so change a vote or a flag."""
_MOST_BYTES = 1_900_000_000
_DISTIL = "Run oneshotfl distill on it, and export the student"


def export(
    model: PathLike,
    output: PathLike,
    *,
    int8: bool = False,
    test: Data | None = None,
    card: PathLike | None = None,
    label: str | None = None,
    read: Mapping[str, str] | None = None,
    skip_unreadable: bool = False,
) -> Export:
    """Write a model or a student as ONNX, with a model card in Markdown.

    `int8` stores the learned weights in a quarter of the space. With labelled `test`, the export's
    accuracy and its shares flagged unknown are measured, beside the model's. `card` is by default
    the output's path with the suffix `.md`.
    """
    with Transfers() as transfers:
        model, test = transfers.input(model), transfers.input(test)
        output = transfers.output(output, companions=() if card else [".md"])
        card = transfers.output(card)
        path = check_output(output, Kind.ONNX, model, test)
        card_path = check_output(card or path.with_suffix(".md"), Kind.MODEL_CARD, model, test)
        check_distinct(path, card_path)
        for package in ("torch", "onnx", "onnxruntime", "onnxscript", "regex"):
            needed(package, "export", "export")
        from oneshotfl.encoders.pretrained.onnx_file import session_of
        from oneshotfl.exporting import trial
        from oneshotfl.exporting.graph import quantise, serialised, weight_bytes
        from oneshotfl.exporting.inputs import inputs_of
        from oneshotfl.exporting.tracing import traced

        opened = Model(model, "cpu", Running(cached=False))
        inputs, data = inputs_of(opened), None
        if clashing := outputs_of(opened.card).keys() & inputs.names:
            raise OneShotError(
                model,
                f"has a column named like the output '{min(clashing)}'",
                "Use predict, or rename the column and train again",
            )
        _refuse_if_large(model, opened.file.path.stat().st_size)
        if test is not None:
            data = opened.open(sourced(test, label, read, skip_unreadable), labelled=True)

        graph = traced(opened, inputs)
        _refuse_if_large(model, weight_bytes(graph))  # now with any pretrained encoder
        content = serialised(graph)
        session, made_up = session_of(content), list(inputs.made_up(np.random.default_rng(0)))
        compared = trial.compare(session, opened, made_up)
        if compared.is_close.mean() < _LEAST_AGREEMENT:
            raise OneShotError(
                model,
                f"was not exported, since ONNX Runtime differs from predict on "
                f"{1 - compared.is_close.mean():.0%} of trial rows",
                _DISTIL,
            )
        if int8:
            quantise(graph)
            session = session_of(content := serialised(graph))
        rates = {}
        if data is not None:
            batches = data.batches("Trying the export", inputs.rows_at_once)
            probes = (inputs.probe(data, *batch) for batch in batches)
            compared = trial.compare(session, opened, probes)
            places = np.array(positions(data.labels.classes, opened.card.classes))
            rates = compared.rates(places[data.labels.indices])
        elif int8:
            compared = trial.compare(session, opened, made_up)
        result = Export(
            path=path,
            card=card_path,
            int8=int8,
            bytes=len(content),
            milliseconds=trial.milliseconds(session, made_up[0][0]),
            rows=len(compared.labels),
            agreement=float((compared.labels == compared.model_labels).mean()),
            **rates,
        )
        if data is not None and result.agreement < _LEAST_AGREEMENT:
            remedy = "Export it without --int8" if int8 else "Use predict for such rows"
            warn(
                f"{path}: gives predict's label for only {result.agreement:.1%} of the test rows. "
                f"{remedy}."
            )
        with replacing(path) as stream:
            stream.write(content)
        write_text(card_path, model_card(result, inspect(model), opened.card, inputs.described()))
        return transfers.done(result)


def _refuse_if_large(model: PathLike, size: int) -> None:
    if size > _MOST_BYTES:
        raise OneShotError(model, "is too large for one ONNX file", _DISTIL)
