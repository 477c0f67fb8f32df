"""Running an ONNX file, one row at a time: a quantised one would let rows affect each other."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from oneshotfl.common.extras import needed
from oneshotfl.encoders.model_files import blamed_on

DOMAIN = "oneshotfl"
"""Of the node that stands for the file in a traced graph."""
_TYPES = {"float": "float32", "double": "float64"}


def session_of(model: Path | bytes, threads: int = 1) -> Any:
    runtime = needed("onnxruntime", "export", "--encoder")
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    # Waiting threads would take the cores from PyTorch.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return runtime.InferenceSession(model, options, ["CPUExecutionProvider"])


class OnnxFile:
    def __init__(self, path: Path, preferred: Sequence[str] = ()) -> None:
        """Of its outputs, it gives the earliest of `preferred` that it has, or else its first."""
        with blamed_on(path):
            self.session = session_of(path, torch.get_num_threads())
        self.path, self.inputs = path, {one.name: one for one in self.session.get_inputs()}
        outputs = [one.name for one in self.session.get_outputs()]
        self.output = next((name for name in preferred if name in outputs), outputs[0])
        self._shape: tuple[int, ...] = ()

    def __call__(self, given: Mapping[str, Tensor]) -> Tensor:
        given = {name: given[name].to(self._type(name)) for name in self.inputs}
        first = next(iter(given.values()))
        if torch.compiler.is_exporting():
            return self._stand_in(given, first)
        rows = [
            self._row({name: values[row].cpu().numpy() for name, values in given.items()})
            for row in range(len(first))
        ]
        self._shape = rows[0].shape
        return torch.from_numpy(np.stack(rows)).to(first.device, torch.float32)

    @property
    def copies(self) -> int:
        """How often a row is given, to fill a batch of fixed size."""
        size = next(iter(self.inputs.values())).shape[0]
        return size if isinstance(size, int) else 1

    def _row(self, row: Mapping[str, np.ndarray]) -> np.ndarray:
        batch = {name: np.repeat(values[None], self.copies, 0) for name, values in row.items()}
        return np.asarray(self.session.run([self.output], batch)[0][0])

    def _type(self, name: str) -> torch.dtype:
        kind = self.inputs[name].type.removeprefix("tensor(").removesuffix(")")
        dtype: torch.dtype = getattr(torch, _TYPES.get(kind, kind))
        return dtype

    def _stand_in(self, given: Mapping[str, Tensor], first: Tensor) -> Tensor:
        has_tokens = first.dim() == 2 and len(self._shape) == 2
        return torch.onnx.ops.symbolic(
            f"{DOMAIN}::File",
            list(given.values()),
            {"path": str(self.path), "output": self.output, "copies": self.copies},
            dtype=torch.float32,
            shape=(*first.shape[: 1 + has_tokens], *self._shape[has_tokens:]),
            version=1,
        )
