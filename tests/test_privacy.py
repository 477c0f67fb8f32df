"""Differential privacy: the stated ε is earned, and nothing escapes it."""

import json
import math

import dp_accounting
import numpy as np
import pytest
import safetensors.numpy
import scipy.stats
import torch
from helpers import (
    EXACT_SUMS,
    FAINT_CLASSES,
    SMALL_CLASSES,
    may_warn,
    noise,
    rewrite_sums,
    write_task,
)
from tables import rings, saved

import oneshotfl
from oneshotfl import OneShotError, OneShotWarning
from oneshotfl.formats.card import Sgd
from oneshotfl.formats.task import Task
from oneshotfl.methods.monoclass.objective import TeacherObjective
from oneshotfl.methods.monoclass.recipes import teacher_recipe
from oneshotfl.methods.ridge.accumulation import clipped
from oneshotfl.methods.ridge.sums import diagonal_places, unpack
from oneshotfl.methods.voting.objective import VotingObjective
from oneshotfl.methods.voting.recipes import recipe_for
from oneshotfl.models.networks import Architecture, Network, NetworkStack
from oneshotfl.models.training import private
from oneshotfl.privacy import randomness

pytestmark = may_warn(FAINT_CLASSES)

CENTRED = "patches-centred-v1"
LISTED = "classes = [0, 1, 2, 3, 4]\n"


def accounted(terms):
    """ε by Google's accountant, from the noise that a card declares."""
    delta, accountants = terms["delta"] / (2 if terms.get("sgd") else 1), []
    total = [noise * terms.get("shared_among", 1) ** 0.5 for noise in terms["noise"].values()]
    events = [[dp_accounting.GaussianDpEvent(noise) for noise in total]]
    if sgd := terms.get("sgd"):
        step = dp_accounting.GaussianDpEvent(sgd["noise_multiplier"])
        sampled = dp_accounting.PoissonSampledDpEvent(sgd["sample_rate"], step)
        events.append([dp_accounting.SelfComposedDpEvent(sampled, sgd["steps"])])
    for part in events:
        accountants.append(dp_accounting.pld.PLDAccountant())
        accountants[-1].compose(dp_accounting.ComposedDpEvent(part))
    return sum(accountant.get_epsilon(delta) for accountant in accountants)


def vectors(rows=400, classes=2, seed=0):
    rng, y = np.random.default_rng(seed), np.arange(rows) % classes
    return np.eye(40)[y] + rng.normal(0, 0.1, (rows, 40)), y


@pytest.mark.parametrize(("epsilon", "delta"), [(0.6, None), (1, 1e-7), (8, None)])
def test_ridge_spends_exactly_its_budget_by_another_accountant(epsilon, delta):
    file = oneshotfl.train(vectors(), "site", task=write_task(LISTED), epsilon=epsilon, delta=delta)
    terms = file.card["privacy"]
    assert accounted(terms) == pytest.approx(epsilon, rel=1e-3)
    assert set(terms["noise"]) == {"counts", "class_sums", "gram"}
    assert (terms["delta"], terms["unit"]) == (delta or 1e-5, "one row, added or removed")
    assert f"ε = {epsilon}" in " ".join(file.discloses)


@may_warn(EXACT_SUMS)
@pytest.mark.parametrize("is_centred", [False, True])
def test_the_declared_noise_is_really_there(digits, is_centred, monkeypatch):
    monkeypatch.setattr(protection, "_MOST_HELD_VALUES", 2**28 * is_centred)
    data = digits.train(0, 1)
    exact = oneshotfl.statistics(oneshotfl.train(data, "plain", encoder=CENTRED, exact=True))
    file = oneshotfl.train(data, "site", epsilon=2)
    noisy, declared = oneshotfl.statistics(file), file.card["privacy"]["noise"]
    sensitivity = (file.card["details"]["radius"] or 1) ** 2
    added = (noisy.gram - exact.gram).numpy() / (declared["gram"] * sensitivity)
    # Rounding to steps adds 1%, and undoing the centring a little more.
    assert 1 < added[np.triu_indices(864, 1)].std() / 0.5**0.5 < 1.03
    assert added.diagonal().std() == pytest.approx(1, rel=0.15)
    added = (noisy.class_sums - exact.class_sums) / declared["class_sums"]
    assert float(added.std()) == pytest.approx(1, rel=0.1)
    matrix = unpack(np.arange(6.0), 3)
    assert matrix.diagonal().tolist() == diagonal_places(3).tolist()


def test_counts_are_noisy_and_no_seed_repeats_the_noise():
    np.random.seed(0)
    files = [oneshotfl.train(vectors(), "site", epsilon=0.3, seed=0) for _ in range(30)]
    errors = np.array([list(file.rows.values()) for file in files]) - 200
    assert errors.std() == pytest.approx(files[0].card["privacy"]["noise"]["counts"], rel=0.5)
    assert len({file.digest for file in files}) == 30


def test_secret_draws_are_normal_and_come_from_the_operating_system(monkeypatch):
    monkeypatch.setattr("os.urandom", np.random.default_rng(0).bytes)
    draws = randomness.secret_normal(50_000)
    assert scipy.stats.kstest(draws, "norm").pvalue > 0.01
    monkeypatch.setattr("os.urandom", np.random.default_rng(0).bytes)
    assert (randomness.secret_normal(50_000) == draws).all()


def test_features_are_bounded_whatever_the_encoder_gives():
    features = clipped(torch.tensor([[3, 4], [0.3, 0.4], [math.nan, math.inf]]))
    torch.testing.assert_close(features.float(), torch.tensor([[0.6, 0.8], [0.3, 0.4], [0, 0]]))


def test_a_budget_cannot_be_overspent():
    spending = budget.Budget(1, None, trains_networks=False)
    spending.released("a", np.zeros(1), 0.6)
    for name, share in (("b", 0.6), ("a", 0.1)):
        with pytest.raises(RuntimeError, match="overspend"):
            spending.released(name, np.zeros(1), share)


@pytest.mark.slow
@may_warn("left out the classes that the task does not list")
@pytest.mark.parametrize("method", ["ridge", "fedadav", "monoclass"])
@pytest.mark.parametrize("label", ["0", "4", "secret"])
def test_one_more_row_changes_nothing_but_the_noisy_numbers(method, label, monkeypatch):
    """With the noisy numbers held still, all else in a card must be a function of them."""
    answers, real = {}, budget.Budget.released

    def released(self, name, values, share, scale=1):
        noisy = real(self, name, values, share, scale)
        if name == "counts":
            return np.round(values, -1)
        return answers.setdefault(name, noisy).copy()

    monkeypatch.setattr(budget.Budget, "released", released)
    options = {"task": write_task(LISTED), "method": method, "epsilon": 20}
    options |= {} if method == "ridge" else {"epochs": 1}
    x, y = noise(81), ["0", "1"] * 40 + [label]
    cards = [oneshotfl.train((x[:rows], y[:rows]), "site", **options).card for rows in (80, 81)]
    for card in cards:
        card["details"].pop("bar", None)  # read off the noisy table
    assert cards[0] == cards[1]
    assert cards[0]["classes"] == list("01234" if method == "ridge" else "01")


def test_the_spelling_of_a_class_is_the_tasks_and_a_faint_class_is_left_out():
    x, y = vectors(203, 1)[0], ["CAT"] * 200 + ["dog"] * 3
    task = write_task('classes = ["Cat", "dog", "owl"]')
    file = oneshotfl.train((x, y), "site", task=task, epsilon=1)
    assert file.classes == ["Cat", "dog", "owl"]
    assert file.card["privacy"]["class_list"] == "protected"
    with pytest.warns(OneShotWarning, match="leaves out dog, owl: .*about 41 rows"):
        assert oneshotfl.combine(file, "model").classes == ["Cat"]


def test_a_network_leaves_out_a_faint_class_at_the_site():
    x, y = vectors(403, 1)[0], ["CAT"] * 400 + ["dog"] * 3
    task = write_task('classes = ["Cat", "dog", "owl"]\nmethod = "fedov"\nepochs = 1')
    with pytest.warns(OneShotWarning, match=r"left out dog, since.*about \d+ rows"):
        file = oneshotfl.train((x, y), "site", task=task, epsilon=1)
    assert (file.classes, file.card["privacy"]["class_list"]) == (["Cat"], "protected")


def test_a_class_list_read_from_the_data_is_declared_unprotected():
    with pytest.warns(OneShotWarning, match="that list is unprotected"):
        file = oneshotfl.train(vectors(4), "site", epsilon=1)
    assert (file.classes, file.card["privacy"]["class_list"]) == (["0", "1"], "unprotected")
    assert "unprotected" in " ".join(oneshotfl.combine(file, "model").discloses)


@may_warn(SMALL_CLASSES)
def test_no_row_decides_how_another_is_read():
    task = write_task('[table.columns]\nv = { type = "number", centre = 0, scale = 1 }')
    table = saved("v;label\n1.234;a\n0,5;a\n")
    assert oneshotfl.train(table, "site", task=task, allow_small_classes=True).rows == {"a": 2}
    with pytest.raises(OneShotError, match="--read decimal="):
        oneshotfl.train(table, "site", task=task, epsilon=1)


def test_training_again_on_some_of_the_same_rows_warns_that_budgets_add_up(recwarn, state):
    x, y = vectors()
    oneshotfl.train((x[:200], y[:200]), "a", epsilon=1)
    oneshotfl.train((x[300:], y[300:]), "b", epsilon=5)
    oneshotfl.check((x, y), epsilon=1)
    oneshotfl.simulate(
        (x, y), vectors(seed=1), partition="iid", sites=2, epsilon=8, baselines=False
    )
    assert [one for one in recwarn if "add up" in str(one.message)] == []
    with pytest.warns(OneShotWarning, match=r"50 rows.*1 private training.*ε = 1\.5 and δ = 2e-05"):
        oneshotfl.train((x[150:300], y[150:300]), "c", epsilon=0.5)
    assert {file.stat().st_mode & 0o077 for file in (state / "budgets").iterdir()} <= {0, 0o066}


@may_warn(EXACT_SUMS)
def test_noisy_sites_combine_into_a_good_model_that_states_the_weakest_terms(digits):
    files = [
        oneshotfl.train(digits.train(n), f"site{n}", task=write_task(LISTED), epsilon=10 + n)
        for n in range(5)
    ]
    model = oneshotfl.combine(files, "model")
    assert (model.card["task"]["encoder"], model.card["privacy"]["epsilon"]) == (CENTRED, 14)
    assert oneshotfl.evaluate(model, digits.test(*range(5))).accuracy > 0.8
    usual = oneshotfl.train(digits.train(5), "usual", encoder=CENTRED)
    terms = oneshotfl.combine([*files, usual], "mixed").card["privacy"]
    assert terms["mechanism"] == "default-noise"
    assert terms["epsilon"] == max(14, usual.card["privacy"]["epsilon"])
    plain = oneshotfl.train(digits.train(5), "plain", encoder=CENTRED, exact=True)
    assert oneshotfl.combine([*files, plain], "mixed").card["privacy"] == {"mechanism": "none"}


@may_warn("has less noise than a file made")
@pytest.mark.parametrize("epsilon", [0.01, 100])
def test_the_solve_holds_at_any_noise(epsilon):
    files = [oneshotfl.train(vectors(6, 3, seed), f"{seed}", epsilon=epsilon) for seed in range(3)]
    answers = oneshotfl.predict(oneshotfl.combine(files, "model"), vectors()[0])
    assert np.isfinite(answers.familiarity).all()


@pytest.mark.slow
@pytest.mark.parametrize(("method", "classes"), [("fedov", 2), ("monoclass", 6)])
def test_networks_learn_within_their_budget(method, classes, monkeypatch):
    steps, real = [], private.PrivateSteps.take
    monkeypatch.setattr(private.PrivateSteps, "take", lambda *given: steps.append(real(*given)))
    options = {"task": write_task(f"classes = {[*range(8)]}"), "method": method, "epochs": 3}
    file = oneshotfl.train(vectors(150 * classes, classes), "site", epsilon=8, **options)
    terms = file.card["privacy"]
    assert 6 < accounted(terms) <= 8
    assert (terms["mechanism"], terms["sgd"]["steps"]) == ("dp-sgd", len(steps))
    model = oneshotfl.combine(file, "model")
    assert oneshotfl.evaluate(model, vectors(200, classes, seed=1)).accuracy > 0.7


def objective_and_network(name):
    task = Task(method=name, network="lenet", epsilon=1)
    if name == "monoclass":
        recipe = teacher_recipe(task.model_copy(update={"preset": "remedied"}), 100)
        stack = NetworkStack([Network(Architecture.of("lenet", 2)) for _ in range(2)])
        return TeacherObjective(recipe, torch.eye(2).bool(), None, mirror=True), stack
    recipe = recipe_for(task, 100)
    network = Network(Architecture.of("lenet", 2 + recipe.has_unknown, rotation_head=True))
    return VotingObjective(recipe, mirror=True, several_classes=True), network


@pytest.mark.parametrize("name", ["fedadav", "rotpred+pixmix", "logitnorm", "monoclass"])
def test_a_rows_gradient_holds_all_its_copies_and_nothing_of_other_rows(name):
    torch.manual_seed(0)
    (objective, network), images = objective_and_network(name), torch.rand(5, 3, 32, 32)
    network = network.placed_on(torch.device("cpu"))

    def losses(_):
        return objective.losses(
            network, images, torch.tensor([0, 1, 0, 1, 1]), np.random.default_rng(0)
        )

    losses(None)  # draws what is drawn only once
    found = private.row_gradients(network, losses, np.arange(5))
    with network.layer_by_layer():
        expected = torch.autograd.grad(losses(None)[3], list(found), materialize_grads=True)
    for gradients, own in zip(found.values(), expected, strict=True):
        torch.testing.assert_close(gradients[3], own, atol=1e-4, rtol=1e-3)
    images[0] = torch.rand(3, 32, 32)
    changed = private.row_gradients(network, losses, np.arange(5))
    for weight, gradients in found.items():
        torch.testing.assert_close(changed[weight][1:], gradients[1:], atol=1e-5, rtol=1e-4)


def step_of(rows, noise_multiplier, rate=1.0):
    """The summed gradient of one private step, in which every row's own gradient is huge."""
    torch.manual_seed(0)
    network = Network(Architecture.of("multilayer", 2, inputs=4))
    plain = torch.optim.SGD(network.parameters(), lr=1)
    before = torch.nn.utils.parameters_to_vector(network.parameters()).detach().clone()
    steps = private.PrivateSteps(
        network, plain, Sgd(noise_multiplier=noise_multiplier, sample_rate=rate, steps=1), 10
    )
    steps.take(lambda drawn: 1e6 * network(torch.ones(len(drawn), 4))[:, 0], np.arange(rows))
    return 10 * (before - torch.nn.utils.parameters_to_vector(network.parameters()).detach())


def test_a_step_clips_each_row_samples_and_adds_noise_once(monkeypatch):
    monkeypatch.setattr(private, "_MOST_VALUES", 2**20)
    assert float(step_of(100, 0).norm()) == pytest.approx(100, rel=1e-3)
    assert 20 < float(step_of(200, 0, rate=0.25).norm()) < 85
    assert float(step_of(0, 3).std()) == pytest.approx(3, rel=0.03)
    assert float((step_of(100, 3) - step_of(100, 0)).std()) == pytest.approx(3, rel=0.03)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ('method = "fedov"\nnetwork = "small"', "batch norm"),
        ('method = "regmixup"', "mixes rows"),
        ('method = "react"', "activations"),
        ('method = "fedov"\nrecipe = { mixed_weight = 1 }', "mixed_weight"),
        ('method = "fedadav"\nrecipe = { rotation_check = 0.5 }', "rotation_check"),
        ('method = "msp"\nrecipe = { bar_rows = "held-out" }', "bar_rows"),
        ('method = "monoclass"\nrecipe = { contrastive_weight = 1 }', "contrastive_weight"),
        ('method = "monoclass"\nrecipe = { teachers = "best" }', "measurements"),
    ],
)
def test_a_recipe_that_cannot_be_private_is_refused(settings, cause):
    with pytest.raises(OneShotError, match=f"^task.toml: .*{cause}.*cannot be made private"):
        oneshotfl.train((noise(9), [0] * 9), "site", task=write_task(settings), epsilon=1)


@pytest.mark.parametrize(
    "options",
    [{"epsilon": 0}, {"epsilon": math.inf}, {"epsilon": 1, "delta": 0.5}, {"delta": 1e-5}],
)
def test_terms_that_mean_nothing_are_refused(options):
    with pytest.raises(OneShotError, match=f"^--{[*options][-1]}: "):
        oneshotfl.train(vectors(), "site", **options)


def test_a_private_voter_sends_one_table_and_joins_plain_ones(federation, digits):
    file = oneshotfl.train(digits.train(5), "site", method="fedadav", epochs=1, epsilon=8)
    assert [name for name in safetensors.numpy.load_file(file.path) if "table" in name] == [
        "table.rotation"
    ]
    assert len(oneshotfl.combine([*federation("fedadav").files, file], "model").classes) == 6
    with pytest.raises(OneShotError, match="table only of the score rotation"):
        oneshotfl.combine(file, "model", score="mls")


def test_a_task_can_ask_for_privacy(cli):
    rings(900).to_csv("rows.csv", index=False)
    assert (
        cli(
            "init",
            "rows.csv",
            "--epsilon",
            "4",
            "--classes",
            "inner,middle,outer",
            "-o",
            "task.toml",
        )[0]
        == 0
    )
    report = json.loads(cli("check", "rows.csv", "--task", "task.toml", "--json")[1])
    assert "ε = 4" in " ".join(report["leaves"])
    assert "private at ε = 4" in cli("train", "rows.csv", "--task", "task.toml", "-o", "site")[1]
    assert oneshotfl.evaluate(oneshotfl.combine("site", "model"), rings(seed=1)).accuracy > 0.7


@may_warn(SMALL_CLASSES, "names no encoder")
@pytest.mark.parametrize(
    ("text", "encoding", "cause"),
    [
        ('v\tlabel\n"x"\ta\n"big" one\ta\n', "utf-8", "quotation"),
        ("v,label\nłódź,a\n", "cp1250", "not utf-8"),
    ],
)
def test_no_row_decides_the_quoting_or_the_encoding(text, encoding, cause):
    task = write_task('[table.columns]\nv = { type = "category", values = ["łódź"] }')
    table, options = saved(text, encoding=encoding), {"task": task, "allow_small_classes": True}
    assert oneshotfl.train(table, "site", encoder="table-small-v1", **options).classes == ["a"]
    with pytest.raises(OneShotError, match=cause):
        oneshotfl.train(table, "site", epsilon=1, **options)


def test_other_scales_do_not_hide_that_rows_were_used_before():
    for sample in (rings(30), rings(30, seed=1)):
        task = oneshotfl.init(sample, "task.toml", epsilon=1, force=True)
        with pytest.warns(OneShotWarning) as caught:
            oneshotfl.train(rings(), "site", task=task)
    assert "240 rows of it already went" in str(caught[0].message)


def test_check_foresees_that_no_class_will_show():
    report = oneshotfl.check(vectors(10), task=write_task(LISTED), epsilon=1, method="fedov")
    assert "needs to show through the noise" in report.problems[0]


def test_sums_too_faint_alone_are_sent_all_the_same_and_the_receiver_decides():
    options = {"task": write_task(LISTED), "epsilon": 0.5}
    report = oneshotfl.check(vectors(10), **options)
    assert report.problems == []
    assert "rows in all, and these may be left out: 0, 1" in report.warnings[0]
    file = oneshotfl.train(vectors(10), "site", **options)
    with pytest.raises(OneShotError, match=r"^combine: no class shows through the noise"):
        oneshotfl.combine(file, "model")


@pytest.mark.slow
def test_a_class_that_is_faint_at_every_site_shows_in_the_total_and_an_absent_one_does_not():
    """At a site, class 1 lies one deviation above zero; in the total of 60 sites, eight."""
    task, files = write_task("classes = [0, 1, 2]\nepsilon = 1.0"), []
    for seed in range(60):
        x, y = vectors(200, seed=seed)
        kept = (y == 0) | (np.arange(200) < 24)
        files.append(oneshotfl.train((x[kept], y[kept]), f"site{seed}", task=task))
    faint = [f for f in files if f.rows["1"] < 3 * f.card["privacy"]["noise"]["counts"]]
    assert oneshotfl.combine(faint[0], "alone").classes == ["0"]
    with pytest.warns(OneShotWarning, match="leaves out 2: in the total"):
        model = oneshotfl.combine(faint, "model")
    assert model.classes == ["0", "1"]
    assert oneshotfl.evaluate(model, vectors(seed=99)).per_class["1"].recall > 0.9


def test_a_site_adds_no_noise_for_a_class_that_it_does_not_hold():
    def negate_the_absent(_, tensors):
        tensors["class_sums"][[1, 3, 4]] *= -1

    x, y = vectors(900, 3)
    options = {"task": write_task(LISTED), "epsilon": 2}
    own = oneshotfl.train((x[y != 1], y[y != 1]), "own", **options)
    other = oneshotfl.train((x[y == 1], y[y == 1]), "other", **options)
    models = [
        oneshotfl.combine([rewrite_sums(own.path, "copy", change), other], name)
        for name, change in (("same", lambda *_: None), ("negated", negate_the_absent))
    ]
    assert [model.classes for model in models] == [["0", "1", "2"]] * 2
    first, second = (safetensors.numpy.load_file(model.path) for model in models)
    np.testing.assert_equal(first, second)


@pytest.mark.parametrize("epsilon", [None, 1])
@pytest.mark.parametrize("options", [{}, {"method": "fedov", "epochs": 1}], ids=["ridge", "fedov"])
def test_a_model_of_one_class_from_several_listed_comes_with_a_warning(options, epsilon):
    x, y = vectors(403, 1)
    y[:3] = epsilon is not None  # too few to show through the noise
    file = oneshotfl.train((x, y), "site", task=write_task(LISTED), epsilon=epsilon, **options)
    with pytest.warns(OneShotWarning, match="only one class, 0, of the 5 that the task lists"):
        assert oneshotfl.combine(file, "model").classes == ["0"]


def test_combine_names_a_class_that_the_noise_drowns():
    y = np.repeat([0, 1], [1000, 130])
    x = np.eye(400)[y] + np.random.default_rng(0).normal(0, 0.01, (len(y), 400))
    site = oneshotfl.train((x, y), "site", task=write_task(LISTED), epsilon=1)
    with pytest.warns(OneShotWarning, match="Noise is large beside the sums of 1, so"):
        oneshotfl.combine(site, "model")


def test_a_private_network_on_few_rows_is_pointed_to_ridge():
    with pytest.warns(OneShotWarning, match="learns little from so few rows"):
        oneshotfl.train(vectors(), "site", method="msp", epochs=1, epsilon=8)
