"""Each modality's ONNX inputs."""

from oneshotfl.exporting.inputs.arrays import PictureInputs, VectorInputs
from oneshotfl.exporting.inputs.interface import Inputs
from oneshotfl.exporting.inputs.sentences import SentenceInputs
from oneshotfl.exporting.inputs.tables import TableInputs
from oneshotfl.scoring.model import Model


def inputs_of(model: Model) -> Inputs:
    task = model.card.task
    if (table := task.table) is not None:
        return TableInputs(table) if task.fingerprint is None else SentenceInputs(table, model)
    return PictureInputs(task.images) if task.embeddings is None else VectorInputs(task.embeddings)
