"""The baselines: the same networks and passes, written the usual way in plain PyTorch."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from oneshotfl.networks import bodies

BATCH = 64
COPIES = {"fedov": 3, "fedadav": 6}
"""Clean, destroyed and enhanced pictures; FedAdav adds three turns."""


def lenet(outputs: int) -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(3, 6, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2)),
        nn.Flatten(),
        *(nn.Linear(400, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU()),
        nn.Linear(84, outputs),
    )


def small(outputs: int) -> nn.Module:
    def block(inputs: int, channels: int) -> nn.Module:
        convolution = nn.Conv2d(inputs, channels, 3, padding=1)
        rest = nn.BatchNorm2d(channels), nn.ReLU(), nn.MaxPool2d(2), nn.Dropout(0.3)
        return nn.Sequential(convolution, *rest)

    hidden = nn.Linear(1024, 16), nn.LayerNorm(16), nn.ReLU(), nn.Dropout(0.3)
    return nn.Sequential(block(3, 8), block(8, 16), nn.Flatten(), *hidden, nn.Linear(16, outputs))


def resnet18(outputs: int) -> nn.Module:
    return nn.Sequential(bodies.resnet18(), nn.Linear(512, outputs))


def epoch(network: nn.Module, rows: int, copies: int = 1, adversarial_steps: int = 0) -> None:
    """An epoch's network passes alone, on pictures that are ready: no augmentation, no loading."""
    device = next(network.parameters()).device
    images = torch.randn(copies * BATCH, 3, 32, 32, device=device)
    labels = torch.randint(2, (len(images),), device=device)
    optimiser = torch.optim.Adam(network.parameters())
    for start in range(0, rows, BATCH):
        size = min(BATCH, rows - start)
        for _ in range(adversarial_steps):
            batch = images[:size].detach().requires_grad_()
            torch.autograd.grad(_loss(network, batch, labels), batch)
        optimiser.zero_grad()
        _loss(network, images[: copies * size], labels).backward()
        optimiser.step()


def _loss(network: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
    return functional.cross_entropy(network(images), labels[: len(images)])
