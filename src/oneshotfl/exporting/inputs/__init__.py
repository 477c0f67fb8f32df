"""Each modality's ONNX inputs."""

from oneshotfl.exporting.inputs.arrays import PictureInputs, VectorInputs
from oneshotfl.exporting.inputs.interface import Inputs
from oneshotfl.exporting.inputs.sentences import SentenceInputs
from oneshotfl.exporting.inputs.tables import TableInputs
from oneshotfl.formats.task import Task

__all__ = ["Inputs", "inputs_of"]


def inputs_of(task: Task) -> Inputs:
    if task.table is not None:
        return (TableInputs if task.fingerprint is None else SentenceInputs)(task.table)
    return PictureInputs(task.images) if task.embeddings is None else VectorInputs(task.embeddings)
