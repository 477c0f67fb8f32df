"""The default noise: it is there, it is secret, it is stated truly, and files with it combine."""

import math
import shutil
import warnings
import zlib
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    EXACT_SUMS,
    FAINT_CLASSES,
    OWN_ROWS,
    SHORT_EMBEDDINGS,
    SMALL,
    SMALL_CLASSES,
    allowing,
    may_warn,
    noise,
    rewrite,
    told,
    write_task,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from tables import rings
from test_privacy import accounted, vectors

import oneshotfl
from oneshotfl import OneShotError, OneShotWarning
from oneshotfl.formats.container import open_file
from oneshotfl.methods.ridge import compression
from oneshotfl.privacy.randomness import Secret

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
def test_the_card_gives_the_true_terms_by_another_accountant(site):
    data, options = site
    file = oneshotfl.train(data, "site", **options)
    terms = file.card["privacy"]
    assert (terms["mechanism"], terms["epsilon"], terms["delta"]) == ("gaussian", 8, 1e-5)
    assert terms["mu"] == pytest.approx(math.hypot(*(1 / d for d in terms["noise"].values())))
    assert accounted(terms) == pytest.approx(8, rel=1e-3)
    assert file.warnings == []


@pytest.mark.parametrize(
    ("options", "who", "limit"),
    [
        ({}, "person", "is right at most one time in 1,0"),
        ({"group": "none"}, "row", "is right at most one time in 1,0"),
        ({"group": range(400)}, "group", "is right at most one time in 1,0"),
        ({"method": "msp", "epochs": 1}, "person", "is right at most one time in 334 "),
        ({"epsilon": 100}, "person", "may, at this ε, be right"),
    ],
)
def test_inspect_says_what_it_means_in_three_sentences(options, who, limit, cli):
    file = oneshotfl.train(vectors(), "site", **options)
    (meaning,) = [words for words in file.discloses if "differentially private" in words]
    rule, effect, example = meaning.split(". ")
    assert f"for each {who}, at ε = {options.get('epsilon', 8)} and δ = 1e-05" in rule
    assert f"any one {who}, whatever else its reader knows" in effect
    assert f"one time in a million without their data {limit}" in example
    assert meaning in " ".join(cli("inspect", "site")[1].split())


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


@pytest.mark.usefixtures("true_keying")
@pytest.mark.parametrize("method", ["fedov", "monoclass"])
def test_a_private_network_has_equal_bytes_too(method):
    first, again, reseeded = (
        oneshotfl.train(vectors(100), "site", method=method, epochs=1, seed=seed).digest
        for seed in (0, 0, 1)
    )
    assert first == again != reseeded


@pytest.mark.usefixtures("true_keying")
@pytest.mark.parametrize(
    "change", ["a value", "a label", "a spelling", "a person", "the task", "epsilon", "delta"]
)
def test_any_change_gives_new_noise_for_every_release(change, monkeypatch):
    draws, real = {}, Secret.with_noise

    def with_noise(secret, name, values, deviation):
        noisy = real(secret, name, values, deviation)
        draws.setdefault(name, []).append(np.ravel(noisy - values)[:2] / deviation)
        return noisy

    monkeypatch.setattr(Secret, "with_noise", with_noise)
    x, y, people = vectors()[0], ["a", "b"] * 200, np.arange(400)
    oneshotfl.train((x, y), "site", group=people)
    x[0, 0] += 0.01 * (change == "a value")
    y[0] = {"a label": "b", "a spelling": "A"}.get(change, "a")
    people[0] = 2 * (change == "a person")
    others = {"the task": {"task": write_task('aliases = { c = "a" }')}}
    others |= {"epsilon": {"epsilon": 7}, "delta": {"delta": 1e-6}}
    oneshotfl.train((x, y), "site", group=people, **others.get(change, {}))
    assert [name for name, pair in draws.items() if np.allclose(*pair)] == []


@pytest.mark.parametrize("fault", ["is damaged", "cannot be kept"])
def test_without_a_key_the_file_is_still_protected(fault, state, monkeypatch):
    (state / "noise.key").write_bytes(b"")
    if fault == "cannot be kept":
        monkeypatch.setenv("ONESHOTFL_STATE", str(state / "noise.key" / "below"))
    for name in ("first", "second"):
        assert fault in told(oneshotfl.train, vectors(), name)[0]
    assert oneshotfl.statistics("first").gram[0, 0] != oneshotfl.statistics("second").gram[0, 0]


@may_warn(FAINT_CLASSES)
@pytest.mark.usefixtures("true_keying")
def test_a_simulation_needs_no_key_to_repeat_its_noise(monkeypatch):
    def confidence(**options):
        options |= {"partition": "classes:1", "sites": 2, "baselines": False, "group": "none"}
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
        said = cli("train", "data.npz", "--exact", "--site", "a", "-o", "site")[2]
        assert "rows can be rebuilt" in said
    for command in (["inspect"], ["combine", "-o", "model"], ["publish"]):
        code, _, said = cli(command[0], "site", *(command[1:] or ["hub"] * ("publish" in command)))
        assert (code, "rows can be rebuilt" in said) == (0, True)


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
    assert (file.card["privacy"]["epsilon"], file.card["task"]["exact"]) == (8, False)
    assert "asks for exact sums" in oneshotfl.check(vectors(), task=task).warnings[0]
    agreed = oneshotfl.train(vectors(seed=1), "exact", task=task, exact=True)
    assert oneshotfl.combine([file, agreed], "model").card["privacy"] == {"mechanism": "none"}


@pytest.mark.parametrize(("name", "asked"), [("epsilon", 100.0), ("delta", 0.01)])
def test_nor_can_a_large_epsilon_or_delta(name, asked):
    task = oneshotfl.init(rings(), "task.toml", **{name: asked})
    with pytest.warns(OneShotWarning, match=f"asks for less noise.*add --{name} {asked:g}"):
        usual = oneshotfl.train(rings(), "site", task=task).card["privacy"]
    assert (usual["epsilon"], usual["delta"]) == (8, 1e-5)
    assert accounted(usual) == pytest.approx(8, rel=1e-3)
    assert (
        oneshotfl.train(rings(), "site", task=task, **{name: asked}).card["privacy"][name] == asked
    )


def test_a_site_that_adds_less_noise_than_the_task_asks_is_told():
    with pytest.warns(OneShotWarning, match="--epsilon 4 protects less than the 2"):
        file = oneshotfl.train(vectors(), "site", task=write_task("epsilon = 2.0"), epsilon=4)
    assert file.card["privacy"]["epsilon"] == 4


def test_simulated_files_claim_nothing_and_cannot_be_published():
    options = {"partition": "iid", "sites": 2, "baselines": False, "output": "run"}
    oneshotfl.simulate(vectors(), vectors(seed=1), **options)
    file = oneshotfl.inspect(next(Path("run/work/sites").iterdir()))
    assert file.card["privacy"]["mechanism"] == "simulated"
    assert not {"epsilon", "mu"} & file.card["privacy"].keys()
    assert "anyone can compute" in file.warnings[0]
    with pytest.raises(OneShotError, match="was made by simulate"):
        oneshotfl.publish(file, "hub")
    assert not Path("hub").exists()
    real = oneshotfl.train(vectors(seed=2), "real")
    with allowing("anyone can compute"):
        model = oneshotfl.combine([file, real], "model")
    assert model.card["privacy"]["mechanism"] == "simulated"


@may_warn(OWN_ROWS)
@pytest.mark.parametrize("use", ["adapt", "calibrate", "distill"])
def test_a_model_with_the_receivers_own_rows_is_marked(use, cli):
    site, (x, y) = oneshotfl.train(vectors(), "site"), vectors(seed=1)
    assert oneshotfl.combine(site, "plain").card["unprotected_rows"] == []
    if use == "distill":
        marked = oneshotfl.distill("plain", x, "marked", epochs=1)
    elif use == "adapt":
        marked = oneshotfl.adapt("plain", (x, y), "marked")
    else:
        marked = oneshotfl.combine(site, "marked", calibrate=(x, y))
    assert marked.card["unprotected_rows"] == [use]
    for command in (["inspect", "marked"], ["publish", "marked", "hub"]):
        assert "own rows went into it with no noise" in " ".join(cli(*command)[2].split())


@pytest.mark.parametrize("options", [{"epsilon": 1}, {"delta": 1e-6}])
def test_exact_is_refused_beside_terms(options):
    with pytest.raises(OneShotError, match=r"^--exact: asks for no noise"):
        oneshotfl.train(vectors(), "site", exact=True, **options)


@may_warn(EXACT_SUMS, "made with the earlier preparation")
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


def test_a_tiny_sites_noise_does_not_drown_a_large_one(digits):
    large = oneshotfl.train(digits.train(), "large", encoder=SMALL)
    options = {"task": write_task(f'classes = [3]\nencoder = "{SMALL}"'), "epsilon": 0.35}
    tiny = oneshotfl.train(tuple(part[:5] for part in digits.test(3)), "tiny", **options)
    alone, joined = (
        oneshotfl.evaluate(oneshotfl.combine(files, "model"), digits.test()).accuracy
        for files in ([large], [large, tiny])
    )
    assert joined > alone - 0.01 > 0.9


@may_warn(FAINT_CLASSES)
def test_a_noisy_small_class_does_not_draw_in_the_large_ones(digits):
    x, y = digits.train()
    rows = np.flatnonzero((y < 9) | (np.cumsum(y == 9) <= 5))
    x, y, task = x[rows], y[rows], write_task(f'classes = {[*range(10)]}\nencoder = "{SMALL}"')
    files = [
        oneshotfl.train((x[own], y[own]), f"{n}", task=task)
        for n, own in enumerate([y < 9, y == 9])
    ]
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


@pytest.mark.slow
def test_the_default_files_can_be_emailed():
    picture = oneshotfl.train((noise(40, 32), [0] * 40), "picture")
    columns = np.random.default_rng(0).normal(size=(40, 48))
    table = rings(40).assign(**{f"c{n}": values for n, values in enumerate(columns.T)})
    file = oneshotfl.train(table, "table", task=oneshotfl.init(table, "task.toml"))
    assert picture.bytes < 3e6
    assert file.bytes < 1e6


@given(st.integers(1, 300), st.floats(-3, 12), st.integers(0, 99))
def test_compression_errs_by_at_most_half_a_step(count, power, seed):
    values = np.random.default_rng(seed).standard_cauchy(count) * 10**power
    coded, steps = compression.compressed({"gram": values}, {"gram": 1})
    back = compression.inflated(coded["deflated.gram"], steps["gram"], values.shape)
    np.testing.assert_allclose(back, values, atol=steps["gram"] * 0.5001, rtol=1e-6)


def test_a_huge_sites_sums_get_coarser_steps_and_still_fit():
    values = np.random.default_rng(0).normal(0, 1e5, 1_500_000)
    coded, steps = compression.compressed({"gram": values}, {"gram": 1})
    assert coded["deflated.gram"].size <= 2_800_000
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
    group=st.sampled_from([None, "none"]),
    is_listed=st.booleans(),
    seed=st.integers(0, 9),
)
def test_whatever_train_accepts_combines(
    rows, distinct, jitter, scale, width, classes, options, group, is_listed, seed, tmp_path_factory
):
    rng, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("honest")
    x = rng.normal(1, 1, (distinct, width))[rng.integers(distinct, size=rows)]
    x = scale * (x + jitter * rng.normal(size=x.shape))
    data = x, rng.integers(classes, size=rows)
    task = write_task("classes = [0, 1, 2, 3]", folder / "task.toml") if is_listed else None
    options = options | {"task": task, "group": group, "allow_small_classes": True}
    try:
        file = oneshotfl.train(data, folder / "site", **options)
    except OneShotError as error:
        assert not is_listed
        assert "no class that can be named" in error.cause  # noqa: PT017
        return
    model = oneshotfl.combine(file, folder / "model")
    assert np.isfinite(oneshotfl.predict(model, x[:5]).familiarity).all()


@may_warn(EXACT_SUMS)
@pytest.mark.parametrize("exact", [False, True])
def test_many_equal_pictures_combine(exact):
    x = noise(2)[np.arange(2100) % 2]
    file = oneshotfl.train((x, np.arange(2100) % 2), "site", encoder=SMALL, exact=exact)
    assert oneshotfl.predict(oneshotfl.combine(file, "model"), x[:2]).labels == ["0", "1"]
    assert open_file(file).card.format == 3


@pytest.mark.slow
@may_warn(FAINT_CLASSES, SHORT_EMBEDDINGS)
@pytest.mark.parametrize("epsilon", [0.1, 100])
@pytest.mark.parametrize("spread", [0, 0.1, 0.5])
@pytest.mark.parametrize("opposite", [0.002, 0.03, 0.3])
def test_clipping_about_a_centre_never_makes_honest_sums_look_forged(opposite, spread, epsilon):
    """A few far rows are clipped, which lengthens their class's mean; many rows would show it."""
    rng, y = np.random.default_rng(0), (np.arange(20_000) % 5 == 0).astype(int)
    x = np.eye(6)[y] + rng.normal(0, 1, (len(y), 6)) * np.where(y, 0.3, spread)[:, None]
    x[rng.random(len(y)) < opposite] *= -1
    file = oneshotfl.train((x, y), "site", epsilon=epsilon, group="none")
    assert oneshotfl.combine(file, "model").classes == ["0", "1"]
