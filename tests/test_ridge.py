import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import (
    DROWNED,
    EXACT_SUMS,
    MODEL_LACKS,
    SMALL,
    SMALL_CLASSES,
    may_warn,
    noise,
    pictures,
    rewrite_sums,
)
from numpy.lib.stride_tricks import sliding_window_view

import oneshotfl
from oneshotfl import OneShotError, OneShotWarning
from oneshotfl.data import open_data
from oneshotfl.encoders import ENCODERS
from oneshotfl.encoders.pictures.patches import filter_bank
from oneshotfl.formats.container import open_file
from oneshotfl.formats.task import Task

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def default_files(digits, tmp_path_factory):
    folder = tmp_path_factory.mktemp("default")
    return [
        oneshotfl.train(digits.train(*classes), folder / name, site=name)
        for name, classes in {"a": (0, 1), "b": (2, 3), "c": (4,)}.items()
    ]


def features(x):
    return (
        ENCODERS[SMALL].load(Task(), CPU)(pictures(open_data(x, Task(), labelled=False))).double()
    )


def test_the_encoder_equals_its_definition_patch_by_patch():
    image = np.random.default_rng(0).random((3, 32, 32))
    image[:, :12] = 0.9  # a flat area, where the variance floor matters
    patches = sliding_window_view(image, (3, 5, 5)).reshape(28, 28, 75)
    patches = patches - patches.mean(-1, keepdims=True)
    patches /= np.sqrt(patches.var(-1, keepdims=True) + 1e-3)
    responses = patches @ filter_bank().flatten(1).numpy().T
    maps = np.maximum(np.concatenate([responses, -responses], -1) - 0.5, 0)
    cells = [maps[y : y + 14, x : x + 14].mean((0, 1)) for y in (0, 7, 14) for x in (0, 7, 14)]
    expected = np.sqrt(np.concatenate(cells))
    encoded = ENCODERS["patches-v1"].load(Task(), CPU)(torch.from_numpy(image).float()[None])
    np.testing.assert_allclose(encoded[0], expected / np.linalg.norm(expected), atol=1e-5)


@may_warn(EXACT_SUMS)
def test_a_site_file_holds_the_packed_sums(digits):
    x, y = digits.train()  # more rows than one update takes
    tensors = open_file(oneshotfl.train((x, y), "site", encoder=SMALL, exact=True)).tensors()
    encoded = features(x).numpy()
    expected = (encoded.T @ encoded)[np.triu_indices(encoded.shape[1])]
    np.testing.assert_allclose(tensors["gram"], expected, rtol=1e-5, atol=1e-6)
    np.testing.assert_allclose(tensors["class_sums"][3], encoded[y == 3].sum(0), rtol=1e-5)


@may_warn(EXACT_SUMS, MODEL_LACKS)
@pytest.mark.parametrize(
    ("sites", "exact"),
    [(slice(None), True), (slice(2, 3), True), (slice(2, 3), False), (slice(1), False)],
    ids=["five exact classes", "one exact class", "one class", "two classes"],
)
def test_unseen_digits_and_noise_are_unknown(federation, default_files, digits, sites, exact):
    files = federation("ridge", exact=True).files if exact else default_files
    model = oneshotfl.combine(files[sites], "model")
    figures = oneshotfl.evaluate(model, digits.test())
    assert figures.false_unknown_rate < 0.3 < 0.75 < figures.true_unknown_rate
    assert oneshotfl.predict(model, noise(20, 32)).unknown.all()


@pytest.mark.slow
def test_no_draw_of_noise_turns_a_small_sites_own_rows_away(digits, state):
    x, y = digits.train(4)
    rates = []
    for draw in range(8):
        (state / "noise.key").write_bytes(bytes([draw]) * 32)
        oneshotfl.train((x[:80], y[:80]), "site")
        rates.append(oneshotfl.evaluate(oneshotfl.combine("site", "model"), (x[80:], y[80:])))
    assert max(figures.unknown_rate for figures in rates) < 0.2


@may_warn(MODEL_LACKS)
def test_through_noise_many_unseen_digits_are_still_unknown(default_files, digits):
    figures = oneshotfl.evaluate(oneshotfl.combine(default_files, "model"), digits.test())
    assert figures.false_unknown_rate < 0.15 < 0.3 < figures.true_unknown_rate


@may_warn(EXACT_SUMS)
def test_rare_classes_are_not_drowned_by_common_ones(digits):
    x, y = digits.train()
    rare = [np.flatnonzero(y == label)[:5] for label in range(5, 10)]
    rows = np.concatenate([np.flatnonzero(y < 5), *rare])
    site = oneshotfl.train((x[rows], y[rows]), "site", encoder=SMALL, exact=True)
    equal, by_rows = (
        oneshotfl.evaluate(oneshotfl.combine(site, "model", priors=priors), digits.test()).accuracy
        for priors in ("equal", "rows")
    )
    assert equal > by_rows + 0.04


@may_warn(DROWNED)
def test_blank_pictures_give_numbers():
    blank = np.zeros((20, 8, 8), np.uint8)
    model = oneshotfl.combine(oneshotfl.train((blank, [0] * 20), "site", encoder=SMALL), "model")
    assert oneshotfl.predict(model, blank).confidence.tolist() == [1] * 20


@may_warn(SMALL_CLASSES, EXACT_SUMS)
def test_an_exact_class_of_under_five_rows_needs_consent():
    data = noise(9), ["common"] * 5 + ["rare"] * 4
    with pytest.raises(OneShotError, match=r"exposed by the file: rare .4 rows.*--allow-small"):
        oneshotfl.train(data, "site", encoder=SMALL, exact=True)
    assert not Path("site").exists()
    info = oneshotfl.train(data, "site", encoder=SMALL, exact=True, allow_small_classes=True)
    assert "rare (4 rows)" in info.warnings[-1]


@may_warn(EXACT_SUMS)
def test_fewer_exact_rows_than_features_bring_the_membership_warning():
    rows = ENCODERS[SMALL].features(Task())
    with pytest.warns(OneShotWarning, match="membership"):
        oneshotfl.train((noise(rows - 1), [0] * (rows - 1)), "few", encoder=SMALL, exact=True)
    with pytest.warns(OneShotWarning, match="rebuilt") as caught:
        oneshotfl.train((noise(rows), [0] * rows), "enough", encoder=SMALL, exact=True)
    assert len(caught) == 1
    assert [len(oneshotfl.inspect(name).warnings) for name in ("few", "enough")] == [2, 1]


@pytest.mark.slow
def test_training_never_holds_the_whole_array(monkeypatch):
    monkeypatch.setattr("oneshotfl.data.near_copies.MOST_ROWS", 2048)  # so both sizes are past it
    monkeypatch.setattr("oneshotfl.data.store.MOST_BYTES_IN_MEMORY", 2**20)  # and their features
    # Whether the one batch that is read ahead adds to the peak depends on the threads' timing.
    monkeypatch.setattr("oneshotfl.data.dataset._read_ahead", iter)

    def peak(rows):
        np.savez_compressed("data.npz", x=np.zeros((rows, 64, 64), np.uint8), y=np.zeros(rows, int))
        tracemalloc.start()
        oneshotfl.train("data.npz", "site", encoder=SMALL)
        highest = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return highest

    peak(64)  # loads the modules and the encoder
    extra_pixels = 6144 * 64 * 64
    assert peak(8192) - peak(2048) < extra_pixels / 20


@pytest.mark.parametrize("exact", [False, True])
def test_impossible_sums_are_refused(federation, exact):
    def negate(_, tensors):
        tensors["gram"] *= -1

    forged = rewrite_sums(federation("ridge", exact=exact).files[0], "forged", negate)
    with pytest.raises(OneShotError, match=r"^forged: its sums cannot have come from real rows"):
        oneshotfl.combine([forged], "model")
