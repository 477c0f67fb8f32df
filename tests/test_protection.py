"""The default noise: it is there, it is secret, it is stated truly, and files with it combine."""

import math
import shutil
import warnings
import zlib
from pathlib import Path

import dp_accounting
import numpy as np
import pytest
import torch
from helpers import (
    DROWNED,
    EXACT_SUMS,
    FAINT_CLASSES,
    SHORT_EMBEDDINGS,
    SMALL,
    SMALL_CLASSES,
    may_warn,
    noise,
    rewrite,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from tables import rings
from test_privacy import accounted, vectors

import oneshotfl
from oneshotfl import OneShotError, OneShotWarning
from oneshotfl.formats.container import open_file
from oneshotfl.formats.task import Task, read_task
from oneshotfl.methods.ridge import compression

EARLIER = Path(__file__).parent / "fixtures" / "format-1" / "ridge" / "site.safetensors"


def texts(rows=40):
    return [f"note {row} about {'cats' if row % 2 else 'owls'}" for row in range(rows)]


@pytest.fixture(params=["pictures", "table", "text", "embeddings"])
def site(request, digits):
    """Rows of each kind, and the options that train them."""
    if request.param == "table":
        return rings(), {"task": oneshotfl.init(rings(), "task.toml")}
    if request.param == "text":
        return (texts(), [0, 1] * 20), {"encoder": "table-small-v1"}
    if request.param == "pictures":
        return digits.train(0, 1), {"encoder": SMALL}
    return vectors(), {}


@may_warn(EXACT_SUMS)
def test_every_kind_of_file_has_the_noise_that_it_declares(site):
    data, options = site
    noisy, exact = (
        oneshotfl.statistics(oneshotfl.train(data, f"site-{exact}", exact=exact, **options))
        for exact in (False, True)
    )
    assert exact.noise == {}
    added = (noisy.class_sums - exact.class_sums) / noisy.noise["class_sums"]
    assert float(added.std()) == pytest.approx(1, rel=0.25)
    # Clipping and centring move the sums too.
    spread = (noisy.gram - exact.gram).abs().mean() * math.sqrt(math.pi)
    assert 0.95 < float(spread) / noisy.noise["gram"] < 3


@may_warn(FAINT_CLASSES)
def test_the_card_gives_the_true_terms_by_another_accountant(site, cli):
    data, options = site
    file = oneshotfl.train(data, "site", **options)
    terms, task = file.card["privacy"], Task(**file.card["task"])
    assert terms["mu"] == pytest.approx(default_mu(task, sum(file.rows.values())))
    assert terms["mu"] == pytest.approx(math.hypot(*(1 / d for d in terms["noise"].values())))
    assert terms["epsilon"] == pytest.approx(
        dp_accounting.get_epsilon_gaussian(1 / terms["mu"], terms["delta"]), rel=1e-3
    )
    shown = " ".join(cli("inspect", "site")[1].split())
    for words in (f"μ = {terms['mu']:.3g}", "rebuilding a row", "not stop membership", "--epsilon"):
        assert words in shown
    assert file.warnings == []


@pytest.mark.parametrize("mu", [0.5, 3])
def test_epsilon_follows_from_mu_as_the_accountant_composes_it(mu):
    terms = {"noise": {"a": 2**0.5 / mu, "b": 2**0.5 / mu}, "delta": 1e-5}
    assert epsilon_for(mu, 1e-5) == pytest.approx(accounted(terms), rel=1e-3)


@may_warn(FAINT_CLASSES)
@pytest.mark.parametrize("is_centred", [True, False])
@pytest.mark.parametrize("odd_row", [-1e3, 1e-3, 1.0])
def test_one_row_moves_each_release_by_no_more_than_its_sensitivity(
    is_centred, odd_row, monkeypatch
):
    """The second run is given the first one's noisy numbers, as a composition's proof is."""
    monkeypatch.setattr(protection, "_MOST_HELD_VALUES", 2**28 * is_centred)
    seen, answers, real = {}, {}, Budget.released

    def released(self, name, values, share, scale=1):
        seen.setdefault(name, []).append(values / scale)
        return answers.setdefault(name, real(self, name, values, share, scale)).copy()

    monkeypatch.setattr(Budget, "released", released)
    x, y = vectors()
    x[:, 0] += 3
    x[0] = odd_row * np.eye(40)[5]
    for first in (0, 1):
        file = oneshotfl.train((x[first:], y[first:]), "site", epsilon=50)
    assert (file.card["details"]["radius"] or 1) < 0.5 or not is_centred
    moved = {name: np.linalg.norm(first - second) for name, (first, second) in seen.items()}
    assert 0.9 < moved["class_sums"] <= 1
    assert 0.1 < moved["gram"] <= 1 + 1e-6


@pytest.mark.usefixtures("true_keying")
def test_equal_rows_give_equal_bytes_at_one_site_and_other_noise_elsewhere(monkeypatch):
    x, y = vectors()
    first = oneshotfl.train((x, y), "first").path.read_bytes()
    assert oneshotfl.train((x, y), "again").path.read_bytes() == first
    changed = x.copy()
    changed[0] += 0.01
    oneshotfl.train((changed, y), "changed")
    monkeypatch.setenv("ONESHOTFL_STATE", "another-site")
    oneshotfl.train((x, y), "elsewhere")
    own = oneshotfl.statistics("first")
    for name in ("changed", "elsewhere"):
        difference = oneshotfl.statistics(name).class_sums - own.class_sums
        assert float(difference.std()) == pytest.approx(2**0.5 * own.noise["class_sums"], rel=0.25)
    key = Path("another-site/noise.key")
    assert key.read_bytes() not in Path("elsewhere").read_bytes()
    assert key.stat().st_mode & 0o077 in (0, 0o066)


@pytest.mark.parametrize("fault", ["is damaged", "cannot be kept"])
def test_without_a_key_the_file_is_still_protected(fault, state, monkeypatch):
    (state / "noise.key").write_bytes(b"")
    if fault == "cannot be kept":
        monkeypatch.setenv("ONESHOTFL_STATE", str(state / "noise.key" / "below"))
    with pytest.warns(OneShotWarning, match=fault):
        files = [oneshotfl.train(vectors(), "site") for _ in range(2)]
    assert files[0].digest != files[1].digest


@pytest.mark.usefixtures("true_keying")
def test_a_simulation_needs_no_key_to_repeat_its_noise(monkeypatch):
    def confidence(**options):
        options |= {"partition": "classes:1", "sites": 2, "baselines": False}
        (run,) = oneshotfl.simulate(vectors(20), vectors(seed=1), **options).runs
        return run.combined.evaluation.calibration_error

    first = confidence()
    monkeypatch.setenv("ONESHOTFL_STATE", "another-machine")
    assert first == confidence() != confidence(exact=True)
    assert not Path("another-machine").exists()


@pytest.mark.parametrize("is_earlier", [False, True])
def test_every_command_warns_of_an_exact_file(is_earlier, cli):
    if is_earlier:
        shutil.copy(EARLIER, "site")
    else:
        np.savez("data.npz", **dict(zip("xy", vectors(), strict=True)))
        told = cli("train", "data.npz", "--exact", "--site", "a", "-o", "site")[2]
        assert "rows can be rebuilt" in told
    for command in (["inspect"], ["combine", "-o", "model"], ["publish"]):
        code, _, told = cli(command[0], "site", *(command[1:] or ["hub"] * ("publish" in command)))
        assert (code, "rows can be rebuilt" in told) == (0, True)


def test_no_command_warns_of_a_default_file():
    with warnings.catch_warnings(action="error"):
        file = oneshotfl.train(vectors(), "site", site="a")
        oneshotfl.publish(file, "hub")
        assert oneshotfl.combine(file, "model").card["privacy"]["mu"] == file.card["privacy"]["mu"]


@may_warn(EXACT_SUMS)
def test_a_task_cannot_switch_the_noise_off_alone():
    task = oneshotfl.init(vectors()[0], "task.toml", exact=True)
    with pytest.warns(OneShotWarning, match="asks for exact sums.*add --exact"):
        file = oneshotfl.train(vectors(), "noisy", task=task)
    assert (file.card["privacy"]["mechanism"], file.card["task"]["exact"]) == (
        "default-noise",
        False,
    )
    assert "asks for exact sums" in oneshotfl.check(vectors(), task=task).warnings[0]
    agreed = oneshotfl.train(vectors(seed=1), "exact", task=task, exact=True)
    assert oneshotfl.combine([file, agreed], "model").card["privacy"] == {"mechanism": "none"}


@may_warn(FAINT_CLASSES)
def test_nor_can_a_large_epsilon():
    task = oneshotfl.init(rings(), "task.toml", epsilon=100.0, delta=0.01, encoder="table-v2")
    with pytest.warns(OneShotWarning, match="less noise than a file made with no options"):
        weak = oneshotfl.train(rings(), "site", task=task).card["privacy"]["noise"]
    most = MARGIN * default_mu(read_task(task), 240)
    assert math.hypot(1 / weak["gram"], 1 / weak["class_sums"]) == pytest.approx(most)


@may_warn(FAINT_CLASSES)
@pytest.mark.parametrize(
    ("options", "cause"),
    [({"epsilon": 1}, "asks for no noise"), ({"method": "fedov"}, "does not apply")],
)
def test_exact_is_refused_where_it_means_nothing(options, cause):
    with pytest.raises(OneShotError, match=f"^--exact: .*{cause}"):
        oneshotfl.train(vectors(), "site", exact=True, **options)


@may_warn(EXACT_SUMS)
def test_an_earlier_file_combines_with_a_new_one(digits):
    model = oneshotfl.combine(
        [EARLIER, oneshotfl.train(digits.train(0, 1), "new", encoder=SMALL)], "model"
    )
    assert oneshotfl.evaluate(model, digits.test(0, 1, 4, 8)).accuracy > 0.9


def test_withdrawing_a_site_gives_the_model_that_never_had_it(federation):
    files = federation("ridge").files
    withdrawn, never = (
        oneshotfl.combine(files, "a", without="b"),
        oneshotfl.combine(files[::2], "b"),
    )
    assert withdrawn.digest == never.digest


def test_a_tiny_sites_noise_does_not_drown_a_large_one(digits, monkeypatch):
    large = oneshotfl.train(digits.train(), "large", encoder=SMALL)
    monkeypatch.setattr("oneshotfl.methods.ridge.protection.default_mu", lambda *_: 0.1)
    tiny = oneshotfl.train(tuple(part[:5] for part in digits.test(3)), "tiny", encoder=SMALL)
    alone, joined = (
        oneshotfl.evaluate(oneshotfl.combine(files, "model"), digits.test()).accuracy
        for files in ([large], [large, tiny])
    )
    assert joined > alone - 0.01 > 0.9


@may_warn(DROWNED)
def test_a_noisy_small_class_does_not_draw_in_the_large_ones(digits):
    x, y = digits.train()
    rows = np.flatnonzero((y < 9) | (np.cumsum(y == 9) <= 5))
    files = [oneshotfl.train((x[rows][m], y[rows][m]), f"{n}", encoder=SMALL) for n, m in
             enumerate([y[rows] < 9, y[rows] == 9])]  # fmt: skip
    model = oneshotfl.combine(files, "model")
    assert oneshotfl.evaluate(model, digits.test(*range(9))).accuracy > 0.88


def test_confidence_from_noisy_sums_is_near_the_accuracy():
    def overlapping(seed):
        rng, y = np.random.default_rng(seed), np.arange(3000) % 5
        return np.eye(200)[y] + rng.normal(0, 1, (3000, 200)) / np.arange(2, 202) ** 0.5, y

    model = oneshotfl.combine(oneshotfl.train(overlapping(0), "site"), "model")
    figures = oneshotfl.evaluate(model, overlapping(1))
    assert 0.7 < figures.accuracy < 0.95
    assert figures.calibration_error < 0.1  # odds are tempered for tails that Gaussians lack
    assert figures.false_unknown_rate < 0.1


def test_lanczos_gives_the_function_of_a_matrix_that_its_eigenvectors_do():
    torch.manual_seed(0)
    rows = torch.randn(1500, 1300) / torch.arange(1, 1301).sqrt()
    matrix, starts = rows.T @ rows, torch.randn(1300, 3)
    found = spectrum_of(matrix, starts, depth=40)
    assert found.vectors.shape[1] < 650
    inverse = torch.linalg.inv(matrix.double() + 5 * torch.eye(1300))
    solved = found.vectors @ (found.vectors.T @ starts.double() / (found.values + 5)[:, None])
    torch.testing.assert_close(solved, inverse @ starts.double(), atol=5e-3, rtol=0)
    trace = found.weights @ (1 / (found.values + 5))
    assert float(trace) == pytest.approx(float(inverse.trace()), rel=0.03)


@pytest.mark.slow
def test_the_default_files_can_be_emailed():
    picture = oneshotfl.train((noise(40, 32), [0] * 40), "picture")
    columns = np.random.default_rng(0).normal(size=(40, 48))
    table = rings(40).assign(**{f"c{n}": values for n, values in enumerate(columns.T)})
    file = oneshotfl.train(table, "table", task=oneshotfl.init(table, "task.toml"))
    assert picture.bytes < 16e6
    assert file.bytes < 1e6


@given(st.integers(1, 300), st.floats(-3, 12), st.integers(0, 99))
def test_compression_errs_by_at_most_half_a_step(count, power, seed):
    values = np.random.default_rng(seed).standard_cauchy(count) * 10**power
    coded, steps = compression.compressed({"gram": values}, {"gram": 1})
    back = compression.inflated(coded["deflated.gram"], steps["gram"], values.shape)
    np.testing.assert_allclose(back, values, atol=steps["gram"] * 0.5001, rtol=1e-6)


def test_a_huge_sites_sums_get_coarser_steps_and_still_fit():
    values = np.random.default_rng(0).normal(0, 1e5, 525_000)
    coded, steps = compression.compressed({"gram": values}, {"gram": 1})
    assert coded["deflated.gram"].size < 950_000
    assert 1 < steps["gram"] < 1000


@pytest.mark.parametrize(
    "content",
    [b"junk", zlib.compress(b""), zlib.compress(bytes(819)), zlib.compress(bytes(820 * 10**5))],
    ids=["junk", "empty", "short", "a bomb"],
)
def test_damaged_compressed_sums_are_refused(content):
    def change(_, tensors):
        tensors["deflated.gram"] = np.frombuffer(content, np.uint8)

    rewrite(oneshotfl.train(vectors(), "site").path, "odd", change, fresh_digest=True)
    with pytest.raises(OneShotError, match=r"^odd: its compressed sums are damaged"):
        oneshotfl.combine("odd", "model")


def test_inflated_sums_are_refused_through_the_noise():
    def change(card, _):
        card["details"]["steps"]["class_sums"] *= 5

    rewrite(oneshotfl.train(vectors(), "site").path, "odd", change, fresh_digest=True)
    with pytest.raises(OneShotError, match=r"^odd: its sums cannot have come from real rows"):
        oneshotfl.combine("odd", "model")


@may_warn(EXACT_SUMS)
@pytest.mark.parametrize("exact", [False, True])
def test_many_equal_rows_of_a_table_combine(exact):
    answers = np.random.default_rng(0).random((3000, 3)) < 0.3
    answers[:, 2] = answers[:, 0] ^ (answers[:, 2] & answers[:, 1])
    table = rings(3000)[[]].assign(
        **dict(zip(["a", "b", "label"], np.where(answers, "yes", "no").T, strict=True))
    )
    task = oneshotfl.init(table, "task.toml", encoder="table-small-v1")
    model = oneshotfl.combine(oneshotfl.train(table, "site", task=task, exact=exact), "model")
    assert oneshotfl.evaluate(model, table).accuracy > 0.88


@pytest.mark.slow
@may_warn(
    EXACT_SUMS,
    FAINT_CLASSES,
    SHORT_EMBEDDINGS,
    SMALL_CLASSES,
    "has less noise than a file made",
    "rows? repeats? another",
)
@settings(max_examples=120)
@given(
    rows=st.sampled_from([1, 2, 7, 300, 5000]),
    distinct=st.sampled_from([1, 2, 5, 5000]),
    jitter=st.sampled_from([0, 1e-7, 1e-3]),
    scale=st.sampled_from([0, 1e-20, 1, 1e15]),
    width=st.sampled_from([2, 9, 200]),
    classes=st.integers(1, 4),
    options=st.sampled_from([{}, {"exact": True}, {"epsilon": 0.1}, {"epsilon": 100}]),
    seed=st.integers(0, 9),
)
def test_whatever_train_accepts_combines(
    rows, distinct, jitter, scale, width, classes, options, seed, tmp_path_factory
):
    rng, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("honest")
    x = rng.normal(1, 1, (distinct, width))[rng.integers(distinct, size=rows)]
    x = scale * (x + jitter * rng.normal(size=x.shape))
    data = x, rng.integers(classes, size=rows)
    file = oneshotfl.train(data, folder / "site", allow_small_classes=True, **options)
    model = oneshotfl.combine(file, folder / "model")
    assert np.isfinite(oneshotfl.predict(model, x[:5]).familiarity).all()


@may_warn(EXACT_SUMS)
@pytest.mark.parametrize("exact", [False, True])
def test_many_equal_pictures_combine(exact):
    x = noise(2)[np.arange(2100) % 2]
    file = oneshotfl.train((x, np.arange(2100) % 2), "site", encoder=SMALL, exact=exact)
    assert oneshotfl.predict(oneshotfl.combine(file, "model"), x[:2]).labels == ["0", "1"]
    assert open_file(file).card.format == 2
