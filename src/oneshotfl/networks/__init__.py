"""Networks by id. An id never changes meaning, since files hold weights and no code."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Annotated, Any, Literal, Self, cast

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field, model_validator
from torch import Tensor, nn

from oneshotfl.common.devices import keep_freed_memory
from oneshotfl.common.errors import OneShotError
from oneshotfl.common.limits import MOST_INPUTS
from oneshotfl.common.validation import Record, one_of
from oneshotfl.networks import bodies

PixelScale = Literal["fixed", "mnist", "cifar10", "cifar100"]
# Never measured: statistics of a site's pixels would differ between sites and disclose more.
PIXEL_SCALES = {
    "fixed": ((0.5,) * 3, (0.25,) * 3),
    "mnist": ((0.5,) * 3, (0.5,) * 3),
    "cifar10": ((0.4914, 0.4822, 0.4465), (0.2470, 0.2435, 0.2616)),
    "cifar100": ((0.5071, 0.4867, 0.4408), (0.2675, 0.2565, 0.2761)),
}
"""Each channel's mean and deviation. All but the first are those of the FedAdav authors' code."""
TURNS = 4
_LEAST_PICTURES = 64
_MOST_PASSES = 1280
"""Networks × pictures in one stacked pass. More would only fall out of the cache."""

Normalisation = Literal["none", "batch"]


@dataclass(frozen=True)
class Body:
    """Builds a module that maps N × 3 × 32 × 32 pictures to N × `width` hidden features."""

    build: Callable[[], nn.Module]
    width: int
    normalisation: Normalisation

    @cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        with torch.random.fork_rng(devices=[]):
            return {name: tuple(item.shape) for name, item in stored_state(self.build()).items()}


BODIES = {
    "lenet": Body(bodies.lenet, 84, "none"),
    "resnet18": Body(bodies.resnet18, 512, "batch"),
    "small": Body(bodies.small, 16, "batch"),
    "compact": Body(bodies.compact, 104, "batch"),
}
HEAD = "head"
"""The network that takes a frozen encoder's features in place of pictures."""
MLP = "multilayer"
"""The network that takes the prepared rows of a table, of text or of embeddings."""
_FLAT_BODIES = {HEAD: bodies.head, MLP: bodies.mlp}
_FLAT_WIDTH = 128
BUILT_IN_NETWORKS = frozenset([*BODIES, *_FLAT_BODIES])


def body_of(name: str, subject: str = "--network", inputs: int | None = None) -> Body:
    if name in _FLAT_BODIES and inputs is not None:
        return _flat(name, inputs)
    try:
        return BODIES[one_of(name, BODIES, "network", subject)]
    except OneShotError as error:
        remedy = f"{error.remedy}, or load the code that registers it with --plugin"
        raise OneShotError(subject, error.cause, remedy) from None


@cache
def _flat(name: str, inputs: int) -> Body:
    body = Body(partial(_FLAT_BODIES[name], inputs, _FLAT_WIDTH), _FLAT_WIDTH, "none")
    with torch.device("meta"):  # `inputs` may come from a card, so nothing is allocated for it
        _ = body.shapes
    return body


def stored_state(module: nn.Module) -> dict[str, Tensor]:
    """Weights and running statistics. Batch norm's step counter plays no part in prediction."""
    return {name: item for name, item in module.state_dict().items() if item.is_floating_point()}


class Architecture(Record):
    """All that is needed to build a network again."""

    name: str
    normalisation: Normalisation
    outputs: Annotated[int, Field(strict=True, ge=1, le=2**20)]
    rotation_head: bool = False
    inputs: Annotated[int, Field(strict=True, ge=1, le=MOST_INPUTS)] | None = None
    """For a head or a multilayer network, the length of its rows."""
    pixel_scale: PixelScale = "fixed"

    @classmethod
    def of(
        cls,
        name: str,
        outputs: int,
        rotation_head: bool = False,
        inputs: int | None = None,
        pixel_scale: PixelScale = "fixed",
    ) -> "Architecture":
        return cls(
            name=name,
            normalisation=body_of(name, inputs=inputs).normalisation,
            outputs=outputs,
            rotation_head=rotation_head,
            inputs=inputs,
            pixel_scale=pixel_scale,
        )

    @model_validator(mode="after")
    def _only_heads_take_features(self) -> Self:
        if (self.name in _FLAT_BODIES) != (self.inputs is not None):
            raise ValueError(
                "a head or multilayer network, and no other, must give its number of inputs"
            )
        return self

    def body(self, subject: str = "--network") -> Body:
        return body_of(self.name, subject, self.inputs)

    def shapes(self, prefix: str, subject: str) -> dict[str, tuple[int, ...]]:
        """The stored tensors' shapes, found without allocating what a card may declare."""
        body = self.body(subject)
        one_of(self.normalisation, [body.normalisation], "variant", subject)
        shapes = {f"body.{name}": shape for name, shape in body.shapes.items()}
        heads = {"head": self.outputs} | ({"rotation_head": TURNS} if self.rotation_head else {})
        for head, outputs in heads.items():
            shapes |= {f"{head}.weight": (outputs, body.width), f"{head}.bias": (outputs,)}
        return {prefix + name: shape for name, shape in shapes.items()}

    def build(self, seed: int | None = None) -> "Network":
        """A new network. With a `seed`, its first weights are the same at every site."""
        with torch.random.fork_rng(devices=[], enabled=seed is not None):
            if seed is not None:
                torch.default_generator.manual_seed(seed)
            return Network(self)

    def restore(
        self, tensors: Mapping[str, NDArray[Any]], prefix: str, device: torch.device
    ) -> "Network":
        with torch.random.fork_rng(devices=[]):  # leave the caller's random stream alone
            network = Network(self)
        for name, value in stored_state(network).items():
            value.copy_(torch.from_numpy(tensors[prefix + name]))
        return network.placed_on(device).eval().requires_grad_(False)


class Trainable(nn.Module):
    """One network, or several that see the same pictures."""

    half_precision: torch.dtype | None = None
    may_stack = True

    @contextmanager
    def layer_by_layer(self) -> Iterator[None]:
        """Without the fast paths, which read the layers' weights but never call the layers."""
        parts = [module for module in self.modules() if isinstance(module, Trainable)]
        for part in parts:
            part.may_stack = False
        try:
            yield
        finally:
            for part in parts:
                part.may_stack = True

    def compute_in(self, half_precision: torch.dtype | None) -> None:
        """Bodies use this type from now on. Weights, features and losses stay float32."""
        for module in self.modules():
            if isinstance(module, Trainable):
                module.half_precision = half_precision

    def placed_on(self, device: torch.device) -> Self:
        if device.type == "cpu":
            keep_freed_memory()
        # Channels-last convolution and pooling are faster on CPUs and on tensor cores.
        placed: Self = self.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        return placed


class Network(Trainable):
    """A body, a head for classes and, where asked, a head for the four turns."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        body = architecture.body()
        self.body = body.build()
        mean, deviation = torch.tensor(PIXEL_SCALES[architecture.pixel_scale]).view(2, 3, 1, 1)
        self.register_buffer("mean", mean.clone(), persistent=False)
        self.register_buffer("deviation", deviation.clone(), persistent=False)
        # A head's features have unit length, and are scaled so that each is of about unit size.
        self.gain = (architecture.inputs or 1) ** 0.5 if architecture.name == HEAD else 1.0
        self.head = nn.Linear(body.width, architecture.outputs)
        if architecture.rotation_head:
            self.rotation_head = nn.Linear(body.width, TURNS)

    def hidden(self, images: Tensor) -> Tensor:
        """Last hidden features of pictures in [0, 1]."""
        return hidden_together([self], images).squeeze(0)

    def is_stackable(self, images: Tensor) -> bool:
        is_plain_cpu = images.is_cpu and self.half_precision is None
        may_stack = self.may_stack and not torch.compiler.is_exporting()
        return is_plain_cpu and may_stack and isinstance(self.body, bodies.Stackable)

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.head(self.hidden(images))
        return logits

    def arrays(self, prefix: str = "") -> dict[str, NDArray[np.float32]]:
        return {prefix + name: item.cpu().numpy() for name, item in stored_state(self).items()}


class NetworkStack(Trainable):
    """Networks of one architecture. Each has its own weights, and learns as it would alone."""

    def __init__(self, members: Sequence[Network]) -> None:
        super().__init__()
        self.members = cast(Sequence[Network], nn.ModuleList(members))

    def hidden(self, images: Tensor) -> Tensor:
        return hidden_together(self.members, images)

    def heads(self, features: Tensor) -> Tensor:
        pairs = zip(self.members, features, strict=True)
        return torch.stack([member.head(hidden) for member, hidden in pairs], 1)

    def forward(self, images: Tensor) -> Tensor:
        """Pictures × members × outputs."""
        return self.heads(self.hidden(images))


def hidden_together(networks: Sequence[Network], images: Tensor) -> Tensor:
    """Networks × pictures × last hidden features, for networks of one body and pixel scale."""
    first, modules = networks[0], [network.body for network in networks]
    if images.dim() == 2:
        return torch.stack([module(images * first.gain) for module in modules])
    normalised = (images - first.mean).div_(first.deviation)
    if first.is_stackable(images):
        together = cast(bodies.Stackable, first.body).together
        size = max(_LEAST_PICTURES, _MOST_PASSES // len(modules))
        if first.training or len(images) <= size:  # batch norm must see a whole training batch
            return together(modules, normalised)
        return torch.cat([together(modules, part) for part in normalised.split(size)], 1)
    normalised = normalised.contiguous(memory_format=torch.channels_last)
    half = first.half_precision
    with torch.autocast(images.device.type, half) if half else nullcontext():
        return torch.stack([module(normalised) for module in modules]).to(images.dtype)
