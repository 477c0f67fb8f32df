"""The two-layer picture encoders on a CPU, against their plain formulation."""

import torch
from timing import colour_noise, heading, race, show, timed

from oneshotfl.encoders.pictures.layers import LayerEncoder

ROWS, ROUNDS = 1024, 5
SIZES = {"layers-v1": "full", "layers-small-v1": "small"}


def measure(name: str, mirror: bool) -> None:
    images = torch.from_numpy(colour_noise(ROWS)).permute(0, 3, 1, 2).contiguous() / 255
    encoder = LayerEncoder(SIZES[name], mirror, torch.device("cpu"))
    ours, plain = timed(lambda: encoder(images)), timed(lambda: encoder.plain(images))
    seconds = race({"ours": ours, "plain": plain}, ROUNDS)
    each = {who: f"{1000 * spent / ROWS:.2f} ms" for who, spent in seconds.items()}
    show(
        f"{name}{', mirrored' * mirror}, times as fast as plain",
        seconds["plain"] / seconds["ours"],
        least=2 if name == "layers-v1" else 0,
        note=f"{each['ours']} a picture against {each['plain']}",
    )


if __name__ == "__main__":
    heading(f"Encoding {ROWS:,} pictures")
    measure("layers-v1", mirror=False)
    measure("layers-v1", mirror=True)
    measure("layers-small-v1", mirror=False)
