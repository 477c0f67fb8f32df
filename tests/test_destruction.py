import numpy as np
import pytest
import torch
from torch.nn import functional

from oneshotfl.networks.training import augmentation, destruction

COUNT = 300
# Channel 0 holds each pixel's row and channel 1 its column, so a result shows where it came from.
GRID = torch.stack(torch.meshgrid(torch.arange(32.0), torch.arange(32.0), indexing="ij"))
GRIDS = GRID.expand(COUNT, -1, -1, -1)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_crop_enlarges_a_tenth_to_a_third_of_the_area(rng):
    shares = []
    for result in destruction.crop(GRIDS, rng):
        (top, left), (bottom, right) = result[:, 0, 0].int(), result[:, -1, -1].int() + 1
        kept = GRID[None, :, top:bottom, left:right]
        torch.testing.assert_close(result, functional.interpolate(kept, 32, mode="bilinear")[0])
        shares.append(kept[0, 0].numel() / 1024)
    assert 0.09 < min(shares) < 0.12
    assert 0.31 < max(shares) < 0.36


def test_blur_spreads_a_point_over_a_near_box(rng):
    points = torch.zeros(COUNT, 1, 32, 32)
    points[..., 16, 16] = 1
    sizes = set()
    for (result,) in destruction.blur(points, rng):
        lit = result > 0
        sizes.add((int(lit.any(1).sum()), int(lit.any(0).sum())))
        assert result.sum() == pytest.approx(1, abs=1e-5)
        assert result[lit].min() > 0.9 * result.max()
    assert sizes == {(tall, wide) for tall in (3, 5, 7, 9) for wide in (1, 3, 5)}


def test_blur_does_not_darken_the_edges(rng):
    white = torch.ones(20, 3, 32, 32)
    torch.testing.assert_close(destruction.blur(white, rng), white)


def test_erase_removes_one_rectangle_of_a_third_to_a_half(rng):
    erased = destruction.erase(torch.ones(COUNT, 3, 32, 32), rng)[:, 0] == 0
    areas = erased.sum((1, 2))
    assert torch.equal(areas, erased.any(1).sum(1) * erased.any(2).sum(1))
    assert 0.31 < areas.min() / 1024 < 0.35
    assert 0.48 < areas.max() / 1024 < 0.53


def test_copy_or_swap_moves_half_the_picture_along_one_axis(rng):
    swaps, axes = 0, []
    for moved in destruction.copy_or_swap(GRIDS, rng) - GRID:
        (axis,) = moved.flatten(1).any(1).nonzero()[:, 0].tolist()
        line = moved[0, :, 0] if axis == 0 else moved[1, 0]
        axes.append(axis)
        if line.all():
            assert line.tolist() == [16] * 16 + [-16] * 16
            swaps += 1
        else:
            band = line.nonzero()[:, 0]
            assert (len(band), band[-1] - band[0]) == (16, 15)
            assert len(line[band].unique()) == 1
            assert line[band[0]].abs() >= 8
    assert swaps / COUNT == pytest.approx(1 / 3, abs=0.08)
    assert np.mean(axes) == pytest.approx(0.5, abs=0.08)


def test_turn_rotates_the_two_squares_of_a_band(rng):
    def turned(top, turns):
        expected = GRID.clone()
        for left in (0, 16):
            square = np.s_[:, top : top + 16, left : left + 16]
            expected[square] = GRID[square].rot90(turns, (1, 2))
        return expected.numpy().tobytes()

    every = {turned(top, turns) for top in range(17) for turns in (1, 2, 3)}
    assert {result.numpy().tobytes() for result in destruction.turn(GRIDS, rng)} == every


def test_operations_are_drawn_per_picture_by_the_published_weights(rng, monkeypatch):
    assert [operation.__name__ for operation in destruction.OPERATIONS] == [
        *("crop", "blur", "erase", "copy_or_swap", "turn")
    ]
    calls = []

    def marking(mark):
        def operation(images, _):
            calls.append(mark)
            return images + mark

        return operation

    marked = {marking(i): weight for i, weight in enumerate(destruction.OPERATIONS.values())}
    monkeypatch.setattr(destruction, "OPERATIONS", marked)
    marks = destruction.destroy(torch.zeros(7000, 1, 1, 1), rng).flatten().long()
    np.testing.assert_allclose(marks.bincount() / 1000, [1, 1, 1, 2, 2], atol=0.12)
    assert calls == [0, 1, 2, 3, 4]  # one call each, however many pictures


def test_destroying_changes_every_copy_and_no_original(rng):
    images = torch.rand(50, 3, 32, 32)
    before = images.clone()
    assert (destruction.destroy(images, rng) != images).flatten(1).any(1).all()
    assert torch.equal(images, before)


def test_shift_and_mirror_move_each_picture_on_its_own(rng):
    moves = (augmentation.shift(GRIDS, 1, rng) - GRID)[:, :, 16, 16]
    assert {tuple(move) for move in moves.tolist()} == {
        (y, x) for y in (-1, 0, 1) for x in (-1, 0, 1)
    }
    assert augmentation.mirrored(GRIDS, rng)[:, 1, 0, 0].unique().tolist() == [0, 31]
