"""The built-in encoders of pictures, and tiling, which keeps small details."""

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.nn import functional

from oneshotfl.common.devices import OnDevice, choose_device
from oneshotfl.encoders.pictures.layers import LayerEncoder
from oneshotfl.encoders.pictures.patches import CentredPatchEncoder, PatchEncoder
from oneshotfl.formats.images import Images

_KINDS: dict[str, Callable[..., Callable[[Tensor], Tensor]]] = {
    "layers": LayerEncoder,
    "patches": PatchEncoder,
    "centred patches": CentredPatchEncoder,
}
_POOLINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "rms": lambda features: features.square().mean(1).sqrt(),
    "max": lambda features: features.amax(1),
    "mean": lambda features: features.mean(1),
}


def tiled(encode: Callable[[Tensor], Tensor], settings: Images) -> Callable[[Tensor], Tensor]:
    """The tiles' features, pooled and scaled to unit length."""
    if (count := settings.tiles or 1) == 1:
        return encode
    side = settings.side // count

    def pooled(images: Tensor) -> Tensor:
        grid = images.reshape(-1, 3, count, side, count, side).permute(0, 2, 4, 1, 3, 5)
        features = encode(grid.reshape(-1, 3, side, side)).unflatten(0, (-1, count**2))
        return functional.normalize(_POOLINGS[settings.pooling or "rms"](features), dim=1)

    return pooled


def built_in_encoder(kind: str, size: Any, settings: Images, name: str) -> OnDevice:
    """`size` is a choice of the layers' coefficients, or the number of patch filters."""
    device = choose_device(name)
    return OnDevice(tiled(_KINDS[kind](size, settings.mirror, device), settings), device)
