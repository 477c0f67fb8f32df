"""The built-in networks, up to their last hidden layer."""

from collections.abc import Callable, Sequence

from torch import Tensor, nn

from oneshotfl.networks import stacked

Together = Callable[[Sequence[nn.Module], Tensor], Tensor]


class Stackable(nn.Sequential):
    """Layers with a faster equivalent on a CPU, which also serves several networks at once."""

    def __init__(self, together: Together, *layers: nn.Module) -> None:
        super().__init__(*layers)
        self.together = together


def lenet() -> nn.Module:
    """LeNet-5. On 32 × 32 input the first convolution needs no padding."""
    # Pooling before ReLU gives the same values with a quarter of the work.
    return Stackable(
        stacked.lenet,
        nn.Conv2d(3, 6, 5),
        nn.MaxPool2d(2),
        nn.ReLU(),
        nn.Conv2d(6, 16, 5),
        nn.MaxPool2d(2),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(16 * 5 * 5, 120),  # the 5 × 5 convolution of a 5 × 5 map
        nn.ReLU(),
        nn.Linear(120, 84),
        nn.ReLU(),
    )


def small() -> nn.Module:
    """The monoclass paper's network, of about 18,000 parameters."""

    def block(inputs: int, outputs: int) -> nn.Module:
        return nn.Sequential(
            nn.Conv2d(inputs, outputs, 3, padding=1),
            nn.BatchNorm2d(outputs),
            nn.MaxPool2d(2),
            nn.ReLU(),
            nn.Dropout(0.3),
        )

    return Stackable(
        stacked.small,
        block(3, 8),
        block(8, 16),
        nn.Flatten(),
        nn.Linear(16 * 8 * 8, 16),
        nn.LayerNorm(16),
        nn.ReLU(),
        nn.Dropout(0.3),
    )


def compact() -> nn.Module:
    """The default student: the most that fits in a file of 1 MB, with up to a hundred classes."""

    def block(inputs: int, outputs: int, *, pooled: bool) -> nn.Module:
        # Pooling first leaves a quarter as much to normalise.
        return nn.Sequential(
            nn.Conv2d(inputs, outputs, 3, padding=1, bias=False),
            nn.MaxPool2d(2) if pooled else nn.Identity(),
            nn.BatchNorm2d(outputs),
            nn.ReLU(),
        )

    return nn.Sequential(
        block(3, 24, pooled=True),
        block(24, 48, pooled=True),
        block(48, 96, pooled=True),
        block(96, 96, pooled=False),
        block(96, 104, pooled=False),
        nn.MaxPool2d(4),
        nn.Flatten(),
    )


def head(inputs: int, width: int) -> nn.Module:
    """One hidden layer on a frozen encoder's features."""
    return nn.Sequential(nn.Linear(inputs, width), nn.ReLU())


def mlp(inputs: int, width: int) -> nn.Module:
    """For a table's rows. Wide rows are text or embeddings, which need a narrower first layer."""
    first = 256 if inputs <= 1024 else 64
    return nn.Sequential(nn.Linear(inputs, first), nn.ReLU(), nn.Linear(first, width), nn.ReLU())


def resnet18() -> nn.Module:
    """ResNet-18 with a 3 × 3 stem and no first pooling, as is usual for CIFAR."""
    layers: list[nn.Module] = [_convolution(3, 64, 3, 1), nn.ReLU()]
    for inputs, outputs, stride in ((64, 64, 1), (64, 128, 2), (128, 256, 2), (256, 512, 2)):
        layers += [Residual(inputs, outputs, stride), Residual(outputs, outputs, 1)]
    return nn.Sequential(*layers, nn.AvgPool2d(4), nn.Flatten())


def _convolution(inputs: int, outputs: int, kernel: int, stride: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(outputs)
    )


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.main = nn.Sequential(
            _convolution(inputs, outputs, 3, stride),
            nn.ReLU(),
            _convolution(outputs, outputs, 3, 1),
        )
        self.shortcut = nn.Identity() if stride == 1 else _convolution(inputs, outputs, 1, stride)

    def forward(self, maps: Tensor) -> Tensor:
        summed: Tensor = self.main(maps) + self.shortcut(maps)
        return summed.relu()
