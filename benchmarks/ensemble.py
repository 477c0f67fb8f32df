"""Prediction by a voting model of 100 sites, against a plain PyTorch loop over its members."""

import tempfile
from pathlib import Path

import plain
import torch
from copies import copies_of
from timing import colour_noise, heading, race, show, timed

import oneshotfl
from oneshotfl.scoring.model import Model

SITES, ROWS = 100, 256


def measure(method: str, turns: int, folder: Path) -> None:
    task = folder / "task.toml"
    task.write_text(f'method = "{method}"\nepochs = 1\n[recipe]\nrotation_check = 0')
    rows = colour_noise(8), [0] * 8
    site = oneshotfl.train(rows, folder / "site", task=task, device="cpu", exact=True)
    model = Model(oneshotfl.combine(copies_of(site, SITES, folder), folder / "model"), "cpu")
    data = model.open(colour_noise(ROWS), labelled=False)
    members, images = [plain.lenet(2).eval() for _ in range(SITES)], torch.randn(ROWS, 3, 32, 32)

    @torch.no_grad()
    def loop() -> object:
        turned = [images.rot90(turn, (2, 3)).contiguous() for turn in range(turns)]
        return [[member(batch).softmax(1) for batch in turned] for member in members]

    seconds = race({"ours": timed(lambda: list(model.scored(data))), "loop": timed(loop)}, 5)
    note = f"{seconds['ours']:.2f} s against {seconds['loop']:.2f} s"
    show(f"{method}, times as fast", seconds["loop"] / seconds["ours"], least=2, note=note)


if __name__ == "__main__":
    heading(f"{SITES} lenet voters on {ROWS} pictures, once both are loaded")
    with tempfile.TemporaryDirectory() as scratch:
        measure("fedov", 1, Path(scratch))
        measure("fedadav", 4, Path(scratch))
