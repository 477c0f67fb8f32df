"""A pretrained encoder's copy in 8-bit arithmetic, which ONNX Runtime runs faster on a CPU.

No row of the site's goes into it, so that one row's features never depend on another.
"""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from oneshotfl.common.errors import warn
from oneshotfl.common.extras import needed, silenced
from oneshotfl.common.folders import cache_folder
from oneshotfl.encoders.model_files import blamed_on
from oneshotfl.encoders.pretrained.onnx_file import OnnxFile
from oneshotfl.storage.output import replacing

Rows = Sequence[tuple[Tensor, ...]]
_LEAST_COSINE = 0.9
_STEPS = 64


class _Traced(nn.Module):
    def __init__(self, owner: nn.Module, run: Callable[..., Tensor]) -> None:
        super().__init__()
        self.owner, self.run = owner, run

    def forward(self, given: tuple[Tensor, ...]) -> Tensor:
        return self.run(*given)


def int8_copy(
    owner: nn.Module, run: Callable[..., Tensor], rows: Callable[[], Rows], name: str, subject: Path
) -> Callable[..., Tensor]:
    """`rows` gives sample inputs of one row each. The copy is made once, and kept under `name`."""
    path = cache_folder() / "encoders" / f"{name}.onnx"
    if not path.exists():
        for package in ("onnx", "onnxruntime", "onnxscript"):
            needed(package, "export", "--fast")
        with tempfile.TemporaryDirectory() as folder, blamed_on(subject):
            made = _exported(_Traced(owner, run).eval(), rows(), Path(folder))
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as stream:
                stream.write(made.read_bytes())
    return _runner(path)


def _runner(path: Path) -> Callable[..., Tensor]:
    file = OnnxFile(path)
    # Rounding must not lengthen a row, since the noise is set for unit length.
    return lambda *given: functional.normalize(file(dict(zip(file.inputs, given, strict=True))))


def _exported(module: _Traced, rows: Rows, folder: Path) -> Path:
    """Half of the rows calibrate the copy, and the others test it."""
    plain, small = folder / "plain.onnx", folder / "int8.onnx"
    is_text = rows[0][0].dim() == 2
    lengths = (tuple({1: torch.export.Dim.DYNAMIC} for _ in rows[0]),) if is_text else None
    with silenced(), torch.no_grad():
        torch.onnx.export(module, (rows[0],), plain, dynamic_shapes=lengths, external_data=False)
        _quantise(plain, small, rows[::2])
        runs = (module.run, _runner(small))
        exact, rounded = (torch.cat([run(*row) for row in rows[1::2]]) for run in runs)
    cosine = torch.cosine_similarity(exact - exact.mean(0), rounded - exact.mean(0)).mean()
    if cosine >= _LEAST_COSINE:
        return small
    warn("--fast: 8 bits would change this encoder's features too much, so it keeps 32.")
    return plain


def _quantise(plain: Path, small: Path, rows: Rows) -> None:
    import onnx

    quantization = needed("onnxruntime.quantization", "export", "--fast")
    model = onnx.load(plain)
    graph = model.graph
    del graph.value_info[:]  # the quantiser infers shapes anew, and trips over these
    convolutions = [node for node in graph.node if node.op_type == "Conv"]
    # Without VNNI, the sums of full 8-bit products would saturate, so weights get 7 bits.
    shared: dict[str, Any] = {"per_channel": True, "reduce_range": True}
    if sum(node.op_type == "MatMul" for node in graph.node) >= len(convolutions):
        quantization.quantize_dynamic(model, small, ["MatMul"], **shared)
        return
    kernels = {node.input[1] for node in convolutions[1:]}  # the first only maps colours
    for one in graph.initializer:
        if one.name in kernels:
            rounded = _rounded(onnx.numpy_helper.to_array(one))
            one.CopyFrom(onnx.numpy_helper.from_array(rounded, one.name))
    given = ({graph.input[0].name: picture.numpy()} for (picture,) in rows)
    quantization.quantize_static(
        model,
        small,
        SimpleNamespace(get_next=lambda: next(given, None)),
        quantization.QuantFormat.QOperator,
        ["Conv", "Add", "Relu", "MaxPool"],
        activation_type=quantization.QuantType.QUInt8,
        nodes_to_exclude=[convolutions[0].name],
        calibrate_method=quantization.CalibrationMethod.Percentile,
        extra_options={"CalibPercentile": 99.99},
        **shared,
    )


def _rounded(kernels: NDArray[np.float32]) -> NDArray[np.float32]:
    """Each weight's rounding error is carried to the next, so that flat regions get no bias."""
    flat = kernels.reshape(len(kernels), -1).astype(np.float64)
    step = np.abs(flat).max(1, keepdims=True).clip(min=1e-30) / _STEPS
    steps = np.diff(np.rint((flat / step).cumsum(1)), prepend=0).clip(-_STEPS, _STEPS)
    return np.asarray(steps * step, np.float32).reshape(kernels.shape)


def sample_pictures(side: int) -> Rows:
    """Crops of many sizes from the two photographs that come with scikit-learn."""
    from sklearn.datasets import load_sample_images

    photographs, rng, views = load_sample_images().images, np.random.default_rng(0), []
    for number in range(16):
        pixels = torch.tensor(photographs[number // 2 % 2]).permute(2, 0, 1)[None] / 255
        size = int(min(pixels.shape[2:]) / 1.21**number)
        top, left = (rng.integers(length - size + 1) for length in pixels.shape[2:])
        part = pixels[..., top : top + size, left : left + size]
        view = functional.interpolate(part, side, mode="bicubic", antialias=True)
        views.append((view.clamp(0, 1).contiguous(),))
    return views


def sample_texts() -> list[str]:
    nouns = ["rain", "a loan", "the left knee", "soup", "an old engine", "the vote", "tea", "42"]
    return [f"{one} and {other} came late" for one in nouns for other in nouns[:2]]
