"""Score tables from noisy histograms, and the networks' files that are made through the noise."""

import numpy as np
import pytest
from helpers import FAINT_CLASSES, ONE_CLASS_TEACHER, may_warn, noise, write_task

import oneshotfl
from oneshotfl import OneShotError, OneShotWarning
from oneshotfl.formats.container import open_file
from oneshotfl.methods.score_table import ANY_SIZE, LEVELS, ScoreTable
from oneshotfl.methods.voting.scores import SCORES

NETWORKS = ["fedov", "monoclass"]


def table_of(scores, edges, deviation, seed=0):
    counts = np.histogram(np.clip(scores, edges[0], edges[-1]), edges)[0]
    noisy = counts + np.random.default_rng(seed).normal(0, deviation, len(counts))
    return ScoreTable.of_histogram(noisy, edges, deviation)


def embeddings(rows, classes=2):
    y = np.arange(rows) % classes
    return np.eye(40)[y] + np.random.default_rng(0).normal(0, 0.1, (rows, 40)), y


def test_a_clear_histogram_gives_the_rows_own_table():
    scores = np.random.default_rng(0).normal(5, 1.5, 5000)
    table = table_of(scores, ANY_SIZE, deviation=1.5)
    passing = [(scores >= table.quantiles[place]).mean() for place in (5, 20, 50)]
    assert passing == pytest.approx([0.95, 0.8, 0.5], abs=0.01)
    assert (table.mean, table.deviation) == pytest.approx((5, 1.5), abs=0.15)


@pytest.mark.parametrize("typical", [1e-1, 1e-3, 1e-5])
def test_a_threshold_on_a_saturated_loss_passes_its_share_of_a_hundred_rows(typical):
    scores = -typical * np.exp(np.random.default_rng(0).normal(0, 2, 100))
    tables = (table_of(scores, SCORES["rotation"].edges, 1.5, seed) for seed in range(30))
    passing = [(scores >= table.quantiles[20]).mean() for table in tables]
    assert np.mean(passing) == pytest.approx(0.8, abs=0.05)


@pytest.mark.parametrize(("name", "low"), [("known", 1e-9), ("msp-rotation", -20)])
def test_scores_below_the_narrow_bins_still_pass_their_own_threshold(name, low):
    assert table_of(np.full(30, low), SCORES[name].edges, 1.5).quantiles[5] <= low


@pytest.mark.parametrize("counts", [np.zeros(96), np.full(96, -1.0), np.linspace(-2, 0.4, 96)])
def test_noise_alone_still_gives_a_table(counts):
    table = ScoreTable.of_histogram(counts, ANY_SIZE, 1)
    assert table.quantiles.shape == LEVELS.shape
    assert np.isfinite(table.packed()).all()
    assert (np.diff(table.quantiles) >= 0).all()


@pytest.mark.parametrize("name", NETWORKS)
def test_on_pictures_the_weights_are_as_published_and_every_table_has_noise(name, digits):
    noisy, exact = (
        oneshotfl.train(digits.train(0, 1), f"{one}", method=name, epochs=1, exact=one)
        for one in (False, True)
    )
    assert noisy.card["privacy"]["mechanism"] == "noisy-statistics"
    assert noisy.card["privacy"].get("epsilon") is None
    tensors = open_file(noisy).tensors()
    for key, tensor in open_file(exact).tensors().items():
        assert np.array_equal(tensors[key], tensor) != key.startswith("table."), key


@pytest.mark.usefixtures("true_keying")
@pytest.mark.parametrize("name", NETWORKS)
def test_on_embeddings_a_network_is_private_and_equal_rows_give_equal_bytes(name):
    first, again = (oneshotfl.train(embeddings(80), out, method=name, epochs=2) for out in "ab")
    assert (first.card["privacy"]["mechanism"], first.card["privacy"]["epsilon"]) == ("dp-sgd", 8)
    assert first.path.read_bytes() == again.path.read_bytes()


@pytest.mark.parametrize("name", ["regmixup", "react"])
def test_a_recipe_that_cannot_be_private_needs_exact(name):
    with pytest.raises(OneShotError, match=r"cannot be made private.*--exact"):
        oneshotfl.train(embeddings(40), "site", method=name, epochs=1)
    oneshotfl.train(embeddings(40), "site", method=name, epochs=1, exact=True)


def test_private_teachers_can_be_chosen_and_calibrated():
    x, y = embeddings(600)
    site = oneshotfl.train((x, y), "site", method="monoclass")
    model = oneshotfl.combine(site, "model", teachers="best", score="calibrated")
    assert oneshotfl.evaluate(model, (x, y)).accuracy > 0.95


@may_warn(FAINT_CLASSES, ONE_CLASS_TEACHER)
@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("form", ["pictures", "encoded", "embeddings"])
def test_a_site_with_no_row_of_its_files_class_sends_and_is_left_out(name, form):
    encoder = 'encoder = "patches-small-v1"\n' * (form == "encoded")
    task = write_task(f'method = "{name}"\nepochs = 1\n{encoder}classes = {list(range(300))}')
    x, y = embeddings(60) if form == "embeddings" else (noise(60), np.arange(60) % 2)
    tiny = oneshotfl.train((x[:1], y[:1]), "tiny", site="tiny", task=task)
    assert "0" not in tiny.classes  # the noise on some other count was larger
    large = oneshotfl.train((x, y), "large", site="large", task=task)
    with pytest.warns(OneShotWarning, match="The model leaves out tiny"):
        assert list(oneshotfl.combine([tiny, large], "model").sources) == ["large"]
    assert np.isfinite(oneshotfl.predict(oneshotfl.combine(tiny, "own"), x).probabilities).all()
