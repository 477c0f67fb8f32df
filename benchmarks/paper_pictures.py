"""The confusion matrices and the t-SNE of the papers page, from short runs. It needs GCC."""

import argparse
import runpy
import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from rows import load

import oneshotfl

SIDE, MARGIN = 200, 24
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#8c510a")
PUBLISHED_TEACHERS = """
preset = "paper"
epochs = 8
recipe = { batch_size = 64, learning_rate = 0.003, decay = "cosine" }
"""
KNOWN_CLASSES = """
title = "FedAdav with 1, 2, 4 and 8 known classes"
kind = "known-classes"
data = ["cifar10"]
methods = ["fedadav"]
known = [1, 2, 4, 8]
preset = "paper"
network = "compact"
epochs = 6
train_rows = 10000
test_rows = 2000
recipe = { decay = "cosine", learning_rate = 0.004, shift = 4, flip = true, check_after = 0.85 }
"""


def save(panels: dict[str, Image.Image], path: Path) -> None:
    sheet = Image.new("RGB", (len(panels) * (SIDE + MARGIN), SIDE + 2 * MARGIN), "white")
    for place, (title, panel) in enumerate(panels.items()):
        left = place * (SIDE + MARGIN) + MARGIN // 2
        sheet.paste(panel, (left, 3 * MARGIN // 2))
        ImageDraw.Draw(sheet).text((left, MARGIN // 2), title, "black", font_size=14)
    sheet.quantize(64).save(path, optimize=True)


def confusions(folder: Path) -> dict[str, Image.Image]:
    train = tuple(part[:2000] for part in load("mnist", "train"))
    test = tuple(part[:1000] for part in load("mnist", "test"))
    panels = {}
    for preset, setup in (("paper", "A"), ("paper", "C"), ("paper", "E"), ("default", "E")):
        task = folder / f"{preset}.toml"
        task.write_text('method = "monoclass"' + PUBLISHED_TEACHERS * (preset == "paper"))
        options = {"task": task, "exact": True, "baselines": False, "output": folder}
        result = oneshotfl.simulate(train, test, partition=f"setup:{setup}", **options)
        counts = np.array(result.runs[0].combined.evaluation.confusion)
        shades = 255 - (counts / counts.sum(1, keepdims=True))[..., None] ** 0.5 * (255, 170, 100)
        print(title := f"{preset}, setup {setup}: {result.accuracy:.1%}", flush=True)
        panels[title] = Image.fromarray(shades.astype(np.uint8)).resize((SIDE, SIDE), Image.NEAREST)
    return panels


def embeddings(folder: Path) -> dict[str, Image.Image]:
    (config := folder / "known.toml").write_text(KNOWN_CLASSES)
    study = oneshotfl.study(config, output=folder)
    print(*study.records, sep="\n", flush=True)
    panels = {}
    for plot in study._page.sections[-1].blocks:
        every = np.array([point for series in plot.series for point in series.points])
        draw = ImageDraw.Draw(panel := Image.new("RGB", (SIDE, SIDE), "white"))
        for series, colour in zip(plot.series, ("#c4c9ce", *COLOURS), strict=False):
            for point in (np.array(series.points) - every.min(0)) / np.ptp(every, axis=0):
                draw.circle(tuple(3 + point * (SIDE - 6)), 2, colour)
        panels[plot.title] = panel
    return panels


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="keeps the runs, and gets the pictures")
    runs = parser.parse_args().folder
    runs.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore", oneshotfl.OneShotWarning)
    runpy.run_path(str(Path(__file__).with_name("compiled.py")))
    save(confusions(runs), runs / "confusion.png")
    save(embeddings(runs), runs / "tsne.png")
