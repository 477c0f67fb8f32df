"""Rebuilding rows from a file: its statistics, the judge, the picture search and the report."""

import json
from pathlib import Path

import fsspec
import numpy as np
import pytest
import skimage.data
import torch
from helpers import EXACT_SUMS, SMALL, may_warn, noise, write_task
from selenium.webdriver.common.by import By
from test_report import browser  # noqa: F401

import oneshotfl
from oneshotfl import OneShotError, OneShotWarning
from oneshotfl.auditing.judging import beyond_chance, judge
from oneshotfl.auditing.page import verdict
from oneshotfl.data import Dataset
from oneshotfl.data.dataset import Labels
from oneshotfl.encoders import ENCODERS
from oneshotfl.encoders.registry import ids_for
from oneshotfl.formats.images import Images
from oneshotfl.formats.task import Task
from oneshotfl.report import render
from oneshotfl.report.blocks import Page, Pair, Pairs, Section


@pytest.fixture(scope="module")
def photographs():
    """Tiles of real photographs that do not overlap, shuffled: the 200 with the most contrast."""
    tiles = []
    for whole in (skimage.data.astronaut(), skimage.data.coffee(), skimage.data.chelsea()):
        down, across = (side // 32 for side in whole.shape[:2])
        grid = whole[: 32 * down, : 32 * across].reshape(down, 32, across, 32, 3)
        tiles.extend(grid.swapaxes(1, 2).reshape(-1, 32, 32, 3))
    tiles.sort(key=lambda tile: -tile.mean(2).std())
    return np.random.default_rng(0).permutation(tiles[:200]), np.zeros(200, int)


def part(rows, start, stop):
    return tuple(values[start:stop] for values in rows)


@may_warn(EXACT_SUMS)
def test_statistics_are_the_sums_of_what_encode_gives(digits):
    x, y = digits.train(3, 7)
    found = oneshotfl.statistics(oneshotfl.train((x, y), "site", encoder=SMALL, exact=True))
    features = np.asarray(found.encode(x))
    assert (found.classes, found.noise) == (["3", "7"], {})
    assert found.counts.tolist() == [sum(y == 3), sum(y == 7)]
    np.testing.assert_allclose(found.gram, features.T @ features, atol=1e-4)
    np.testing.assert_allclose(found.class_sums[1], features[y == 7].sum(0), atol=1e-4)


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("name", ids_for("pictures"))
def test_gradients_pass_and_change_no_feature(name, mirror, photographs):
    encode = ENCODERS[name].load(Task(images=Images(mirror=mirror)), torch.device("cpu"))
    pictures = torch.from_numpy(photographs[0][:3]).permute(0, 3, 1, 2) / 255
    pictures[0] = 0  # where every square root is of 0
    plain, moved = encode(pictures), pictures.clone().requires_grad_()
    features = encode(moved)
    torch.testing.assert_close(features, plain, atol=1e-5, rtol=0)
    (gradient,) = torch.autograd.grad(features[:2].sum(0) @ plain[2], moved)
    assert gradient.isfinite().all()
    step = 1e-3 * gradient[1:2] / gradient[1].abs().max()
    rise = (encode(pictures[1:2] + step) - encode(pictures[1:2] - step)) @ plain[2] / 2
    assert float(rise) == pytest.approx(float((gradient[1] * step).sum()), rel=0.3)


def test_encode_takes_tensors_as_it_takes_pictures(photographs):
    x, _ = rows = part(photographs, 0, 5)
    task = write_task(f'encoder = "{SMALL}"\nclasses = {np.unique(rows[1]).tolist()}')
    found = oneshotfl.statistics(oneshotfl.train(rows, "site", task=task))
    tensor = (torch.from_numpy(x).permute(0, 3, 1, 2).double() / 255).requires_grad_()
    assert found.encode(tensor).requires_grad
    torch.testing.assert_close(found.encode(tensor), found.encode(x), atol=1e-4, rtol=0)
    assert found.noise.keys() == {"gram", "class_sums", "counts"}
    with pytest.raises(OneShotError, match="outside the expected"):
        found.encode(255 * tensor.detach())


def test_statistics_refuses_what_holds_no_sums(federation):
    network = oneshotfl.train((noise(40), [0, 1] * 20), "site", method="msp", epochs=1)
    masked = Path(__file__).parent / "fixtures" / "release-1" / "a.safetensors"
    for file, cause in [
        (federation("ridge").model, "is a model"),
        (network, "not sums"),
        (masked, "is masked"),
    ]:
        with pytest.raises(OneShotError, match=cause):
            oneshotfl.statistics(file)


def test_statistics_takes_a_url(federation, digits):
    path, url = federation("ridge").files[0], "memory://statistics/site"
    with fsspec.open(url, "wb") as stream:
        stream.write(path.read_bytes())
    local, fetched = oneshotfl.statistics(path), oneshotfl.statistics(url)
    assert torch.equal(fetched.gram, local.gram)
    assert torch.equal(fetched.class_sums, local.class_sums)
    assert torch.equal(fetched.encode(digits.x[:2]), local.encode(digits.x[:2]))


def judged(candidates, used, unused, **options):
    def data(rows):
        labels = Labels(("a",), np.zeros(len(rows), int), (0,))
        batches = [part.numpy() for part in rows.split(7)]
        return Dataset("rows", range(len(rows)), lambda *_: iter(batches), None, labels)

    rng = np.random.default_rng(0)
    return judge("", candidates, data(used), data(unused), rng, lambda x: x, repr, **options)


def test_the_judge_counts_rows_once_and_lookalikes_never():
    used, unused, others = torch.randn(3, 50, 40, generator=torch.Generator().manual_seed(0))
    found = judged(torch.cat([others, used[[30, 30]] + 0.1, used[[4]]]), used, unused)
    assert [(row.id, row.original, row.rebuilt) for row in found.rows] == [
        ("4", repr(used[4]), repr(used[4])),
        ("30", repr(used[30]), repr(used[30] + 0.1)),
    ]
    assert found.figures.nearness < 0.9
    blind = judged(torch.cat([others, used.mean(0, keepdim=True)]), used, unused)
    assert (blind.rows, blind.figures.nearness) == ([], pytest.approx(1, abs=0.05))


@pytest.mark.parametrize("seed", range(5))
def test_listing_every_possible_row_rebuilds_none(seed):
    grid = torch.cartesian_prod(*[torch.arange(3.0)] * 4)
    used, unused = grid[np.random.default_rng(seed).integers(len(grid), size=(2, 60))]
    found = judged(grid, used, unused)
    assert found.figures.matched_used > 10
    assert found.rows == []


def test_guesses_that_know_nothing_seldom_raise_an_alarm():
    draws = torch.from_numpy(np.random.default_rng(0).normal(size=(100, 3, 100, 6)))
    assert sum(bool(judged(*draw, has_few_values=True).rows) for draw in draws) <= 2


def test_only_an_excess_over_the_control_counts():
    assert beyond_chance(1, 100, 0, 100) == beyond_chance(6, 100, 3, 100) == 0
    assert beyond_chance(40, 100, 6, 200) == 37


@pytest.mark.slow
@may_warn(EXACT_SUMS)
def test_an_exact_file_gives_pictures_back_and_the_report_shows_them(photographs, cli, browser):  # noqa: F811
    for name, start in {"used": 0, "unused": 100}.items():
        x, y = part(photographs, start, start + 40)
        np.savez(name, x=x, y=y)
    oneshotfl.train("used.npz", "site", encoder=SMALL, exact=True)
    code, out, _ = cli("audit", "site", "used.npz", "unused.npz", "--json", "--report", "a.html")
    figures = json.loads(out)
    assert (code, figures["reconstruction"]["matched_unused"]) == (0, 0)
    assert figures["rebuilt"] >= 1
    browser.get(Path("a.html").resolve().as_uri())
    assert browser.get_log("browser") == []
    widths = [img.get_property("naturalWidth") for img in browser.find_elements(By.TAG_NAME, "img")]
    assert widths == [32] * 2 * figures["rebuilt"]
    assert "keep it at the site" in browser.find_element(By.CLASS_NAME, "lead").text


@pytest.mark.slow
def test_a_default_file_gives_no_picture_back(photographs):
    used, unused = part(photographs, 0, 40), part(photographs, 100, 140)
    file = oneshotfl.train(used, "site", encoder=SMALL)
    assert oneshotfl.audit(file, used, unused, report="a.html").rebuilt == 0
    assert "<img" not in Path("a.html").read_text(encoding="utf-8")


@pytest.mark.slow
@may_warn(EXACT_SUMS)
def test_no_search_is_never_reported_as_no_row(cli):
    for seed, name in enumerate(("used", "unused")):
        np.savez(name, x=np.random.default_rng(seed).normal(size=(40, 64)), y=np.arange(40) % 2)
    oneshotfl.train("used.npz", "site", exact=True)
    assert oneshotfl.audit("site", "used.npz", "unused.npz").rebuilt is None
    assert "No search for rows was made" in cli("audit", "site", "used.npz", "unused.npz")[1]
    assert cli("audit", "site", "used.npz", "unused.npz", "--effort", -1)[0] == 2


def test_rebuilt_cells_stay_text():
    pairs = Pairs("Rows", ("a", "b"), [Pair("<i>", "<script>\nage: 3", "<b>x")])
    page = render(Page("Title", "", [Section("Rows", [pairs])])).partition("<body>")[2]
    assert "<p>&lt;script&gt;</p><p>age: 3</p>" in page
    assert "<b>" not in page
    assert "<i>" not in page


@pytest.mark.slow
@may_warn(EXACT_SUMS)
def test_rows_that_are_simply_alike_are_no_leak():
    rng = np.random.default_rng(0)
    for name in ("used", "unused"):
        cells = rng.random((600, 5)) < [0.5, 0.2, 0.1, 0.05, 0.5]
        lines = (",".join("yes" if cell else "no" for cell in row) for row in cells)
        write_task("\n".join(["a,b,c,d,label", *lines]), f"{name}.csv")
    oneshotfl.init("used.csv", "task.toml", label="label")
    file = oneshotfl.train("used.csv", "site", task="task.toml", exact=True)
    found = oneshotfl.audit(file, "used.csv", "unused.csv", effort=0)
    assert found.rows > 550
    assert found.auc == pytest.approx(0.5, abs=0.06)
    assert "no better than chance" in verdict(found.attacks, None)


@may_warn(EXACT_SUMS)
def test_training_rows_given_as_unused_are_left_out():
    x, y = noise(90), np.zeros(90, int)
    file = oneshotfl.train((x[:50], y[:50]), "site", encoder=SMALL, exact=True)
    with pytest.warns(OneShotWarning, match="left out 10 rows"):
        found = oneshotfl.audit(file, (x[:50], y[:50]), (x[40:], y[40:]), effort=0)
    assert (found.rows, found.auc, found.rebuilt) == (40, 1, None)


def test_membership_still_shows_through_the_default_noise():
    rows = np.random.default_rng(0).normal(size=(200, 256)), np.zeros(200, int)
    used, unused = part(rows, 0, 100), part(rows, 100, 200)
    assert oneshotfl.audit(oneshotfl.train(used, "site"), used, unused, effort=0).auc > 0.7


@pytest.mark.slow
def test_membership_of_photographs_shows_beyond_chance_through_light_noise(photographs):
    used, unused = part(photographs, 0, 100), part(photographs, 100, 200)
    file = oneshotfl.train(used, "site", encoder="layers-small-v1", epsilon=50)
    attacks = oneshotfl.audit(file, used, unused, effort=0).attacks
    assert max(attack.auc_interval[0] for attack in attacks) > 0.5
