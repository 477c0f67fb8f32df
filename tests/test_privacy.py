"""Differential privacy: the stated ε is earned, and nothing escapes it."""

import json
import math

import dp_accounting
import numpy as np
import pytest
import safetensors.numpy
import torch
from helpers import (
    EXACT_SUMS,
    FAINT_CLASSES,
    NO_ROTATION,
    ONE_CLASS_TEACHER,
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
from oneshotfl.networks import Architecture, Network, NetworkStack
from oneshotfl.networks.training import private
from oneshotfl.privacy.randomness import Secret

pytestmark = may_warn(FAINT_CLASSES)

CENTRED = "patches-centred-v1"
LISTED = "classes = [0, 1, 2, 3, 4]\n"


def accounted(terms):
    """ε by Google's accountant, from the noise that a card declares."""
    delta = terms["delta"] / (2 if terms.get("sgd") else 1)
    total = [noise * terms.get("shared_among", 1) ** 0.5 for noise in terms["noise"].values()]
    lone_names = 0.1 if terms.get("class_threshold") else 0
    parts = [([dp_accounting.GaussianDpEvent(noise) for noise in total], (1 - lone_names) * delta)]
    if sgd := terms.get("sgd"):
        step = dp_accounting.GaussianDpEvent(sgd["noise_multiplier"])
        sampled = dp_accounting.PoissonSampledDpEvent(sgd["sample_rate"], step)
        parts.append(([dp_accounting.SelfComposedDpEvent(sampled, sgd["steps"])], delta))
    return sum(
        dp_accounting.pld.PLDAccountant(value_discretization_interval=1e-3)
        .compose(dp_accounting.ComposedDpEvent(events))
        .get_epsilon(own)
        for events, own in parts
    )


def vectors(rows=400, classes=2, seed=0):
    rng, y = np.random.default_rng(seed), np.arange(rows) % classes
    return np.eye(40)[y] + rng.normal(0, 0.1, (rows, 40)), y


@pytest.mark.parametrize("is_listed", [True, False])
@pytest.mark.parametrize(("epsilon", "delta"), [(0.6, None), (1, 1e-7), (None, None)])
def test_ridge_spends_exactly_its_budget_by_another_accountant(epsilon, delta, is_listed):
    task = write_task(LISTED) if is_listed else None
    file = oneshotfl.train(vectors(), "site", task=task, epsilon=epsilon, delta=delta)
    terms, names = file.card["privacy"], set() if is_listed else {"names"}
    assert accounted(terms) == pytest.approx(epsilon or 8, rel=1e-3)
    assert set(terms["noise"]) == {"counts", "class_sums", "offset_sums", "gram"} | names
    assert (terms["delta"], terms["unit"]) == (delta or 1e-5, "one person, added or removed")
    assert f"ε = {epsilon or 8}" in " ".join(file.discloses)


def test_the_declared_noise_is_really_there(digits, monkeypatch):
    added, real = {}, Secret.with_noise

    def with_noise(secret, name, values, deviation):
        noisy = real(secret, name, values, deviation)
        added[name] = (noisy - values) / deviation
        return noisy

    monkeypatch.setattr(Secret, "with_noise", with_noise)
    file = oneshotfl.train(digits.train(0, 1), "site", epsilon=2, encoder=CENTRED)
    assert added.keys() == file.card["privacy"]["noise"].keys()
    assert added["gram"].std() == pytest.approx(1, rel=0.01)
    for name in ("class_sums", "offset_sums"):
        assert added[name].std() == pytest.approx(1, rel=0.1)
    assert abs(np.corrcoef(added["class_sums"].ravel(), added["offset_sums"].ravel())[0, 1]) < 0.1
    # The file itself differs from another site's of the same rows by twice that variance.
    monkeypatch.setattr(Secret, "of_site", lambda: Secret(b"another site"))
    other = oneshotfl.train(digits.train(0, 1), "other", epsilon=2, encoder=CENTRED)
    first, second = map(oneshotfl.statistics, (file, other))
    gap = (first.gram - second.gram).numpy() / math.hypot(first.noise["gram"], second.noise["gram"])
    assert 0.99 < gap[np.triu_indices(864, 1)].std() / 0.5**0.5 < 1.03
    assert gap.diagonal().std() == pytest.approx(1, rel=0.15)
    matrix = unpack(np.arange(6.0), 3)
    assert matrix.diagonal().tolist() == diagonal_places(3).tolist()


@pytest.mark.usefixtures("true_keying")
def test_counts_are_noisy():
    options = {"task": write_task("classes = [0, 1]"), "epsilon": 0.3, "seed": 0}
    files = [oneshotfl.train(vectors(seed=seed), "site", **options) for seed in range(15)]
    errors = np.array([list(file.rows.values()) for file in files]) - 200
    assert errors.std() == pytest.approx(files[0].card["privacy"]["noise"]["counts"], rel=0.4)


def test_features_are_bounded_whatever_the_encoder_gives():
    features = clipped(np.array([[3, 4], [0.3, 0.4], [math.nan, math.inf]]))
    np.testing.assert_allclose(features, [[0.6, 0.8], [0.3, 0.4], [0, 0]], atol=1e-5)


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
    with pytest.warns(OneShotWarning, match=r"left out dog, since.*about \d+ people"):
        file = oneshotfl.train((x, y), "site", task=task, epsilon=1)
    assert (file.classes, file.card["privacy"]["class_list"]) == (["Cat"], "protected")


def test_without_a_list_a_name_needs_about_ten_people():
    x, y = vectors(63)[0], ["cat"] * 30 + ["dog"] * 30 + ["Zebra"] * 3
    with pytest.warns(OneShotWarning, match=r"left out Zebra, .*about 1[01] people") as caught:
        file = oneshotfl.train((x, y), "site")
    assert "init --classes" in str(caught[-1].message)
    assert (file.classes, file.card["privacy"]["class_list"]) == (["cat", "dog"], "protected")
    assert 9 < file.card["privacy"]["class_threshold"] < 11
    assert b"zebra" not in file.path.read_bytes().lower()


@pytest.mark.parametrize("group", [None, [0, 1] * 200], ids=["four rows", "two people"])
def test_a_site_with_no_name_to_send_is_told_to_list_the_classes(group):
    data = vectors(400 if group else 4)
    assert "init --classes" in oneshotfl.check(data, group=group).problems[0]
    with pytest.raises(OneShotError, match=r"no class that can be named.*init --classes"):
        oneshotfl.train(data, "site", group=group)


@pytest.mark.parametrize(
    "options",
    [{}, {"method": "fedov", "epochs": 1}, {"method": "monoclass", "epochs": 1}],
    ids=["ridge", "fedov", "monoclass"],
)
@may_warn(ONE_CLASS_TEACHER)
def test_with_listed_classes_a_site_of_one_row_can_send(options):
    options = options | {"task": write_task(LISTED)}
    assert oneshotfl.check(vectors(1), **options).problems == []
    lone, large = (oneshotfl.train(vectors(rows), f"{rows}", **options) for rows in (1, 100))
    assert lone.card["privacy"]["epsilon"] == 8
    assert {"0", "1"} <= set(oneshotfl.combine([lone, large], "model").classes)


@may_warn(EXACT_SUMS, SMALL_CLASSES)
def test_small_classes_need_consent_only_where_there_is_no_noise():
    options = {"task": write_task(LISTED), "exact": True}
    with pytest.raises(OneShotError, match="--allow-small-classes"):
        oneshotfl.train(vectors(4), "site", **options)
    file = oneshotfl.train(vectors(4), "site", allow_small_classes=True, **options)
    assert file.rows == {"0": 2, "1": 2}


@pytest.mark.parametrize("options", [{}, {"epsilon": 1}, {"exact": True}], ids=str)
def test_a_class_that_the_list_lacks_is_refused_at_every_level(options):
    with pytest.raises(OneShotError, match="does not list: 5"):
        oneshotfl.train(vectors(60, 6), "site", task=write_task(LISTED), **options)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("v;n;label\nx;1.234;a\nx;0,5;a\n", "utf-8"),
        ('v\tn\tlabel\n"x"\t1\ta\n"big" one\t2\ta\n', "utf-8"),
        ("v,n,label\ncrème,1,a\n", "cp1252"),
    ],
    ids=["decimal mark", "quoting", "encoding"],
)
@may_warn("is not UTF-8")
def test_no_ordinary_file_is_refused_for_privacys_sake(text, encoding):
    task = write_task(
        'classes = ["a"]\n[table.columns]\nv = { type = "category", values = ["crème", "x"] }\n'
        'n = { type = "number", centre = 0, scale = 1 }'
    )
    for epsilon in (None, 1):
        file = oneshotfl.train(saved(text, encoding=encoding), "site", task=task, epsilon=epsilon)
        assert file.classes == ["a"]


@may_warn(EXACT_SUMS)
def test_noisy_sites_combine_into_a_good_model_that_states_the_weakest_terms(digits):
    task = write_task(f'{LISTED}encoder = "{CENTRED}"')
    files = [
        oneshotfl.train(digits.train(n), f"site{n}", task=task, epsilon=10 + n) for n in range(5)
    ]
    model = oneshotfl.combine(files, "model")
    assert (model.card["task"]["encoder"], model.card["privacy"]["epsilon"]) == (CENTRED, 14)
    assert oneshotfl.evaluate(model, digits.test(*range(5))).accuracy > 0.8
    usual = oneshotfl.train(digits.train(5), "usual", encoder=CENTRED)
    terms = oneshotfl.combine([*files, usual], "mixed").card["privacy"]
    assert (terms["mechanism"], terms["epsilon"]) == ("gaussian", 14)
    plain = oneshotfl.train(digits.train(5), "plain", encoder=CENTRED, exact=True)
    assert oneshotfl.combine([*files, plain], "mixed").card["privacy"] == {"mechanism": "none"}


@pytest.mark.parametrize(("epsilon", "rows"), [(0.01, 9000), (100, 6)])
def test_the_solve_holds_at_any_noise(epsilon, rows):
    """Each has about the fewest rows with which a class shows."""
    options = {"task": write_task(LISTED), "epsilon": epsilon, "group": "none"}
    files = [oneshotfl.train(vectors(rows, 3, seed), f"{seed}", **options) for seed in range(3)]
    answers = oneshotfl.predict(oneshotfl.combine(files, "model"), vectors()[0])
    assert np.isfinite(answers.familiarity).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "classes", "is_listed"),
    [("fedov", 2, True), ("fedov", 2, False), ("monoclass", 6, True)],
)
def test_networks_learn_within_their_budget(method, classes, is_listed, monkeypatch):
    steps, real = [], private.PrivateSteps.take
    monkeypatch.setattr(private.PrivateSteps, "take", lambda *given: steps.append(real(*given)))
    task = write_task(f"classes = {[*range(8)]}") if is_listed else None
    options = {"task": task, "method": method, "epochs": 3}
    file = oneshotfl.train(vectors(150 * classes, classes), "site", **options)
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
    terms = Sgd(noise_multiplier=noise_multiplier, sample_rate=rate, steps=1)
    steps = private.PrivateSteps(network, plain, private.PrivateSgd(terms, Secret(b"")), 10)
    steps.take(lambda drawn: 1e6 * network(torch.ones(len(drawn), 4))[:, 0], np.arange(rows), 0)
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
    ],
)
def test_a_recipe_that_cannot_be_private_is_refused(settings, cause):
    with pytest.raises(OneShotError, match=f"^task.toml: .*{cause}.*cannot be made private"):
        oneshotfl.train((noise(9), [0] * 9), "site", task=write_task(settings), epsilon=1)


@pytest.mark.parametrize(
    "options",
    [{"epsilon": 0}, {"epsilon": math.inf}, {"epsilon": 1, "delta": 0.5}, {"delta": 0}],
)
def test_terms_that_mean_nothing_are_refused(options):
    with pytest.raises(OneShotError, match=f"^--{[*options][-1]}: "):
        oneshotfl.train(vectors(), "site", **options)


def test_a_private_voter_sends_only_the_tables_of_its_vote_and_joins_plain_ones(federation, digits):
    file = oneshotfl.train(digits.train(5), "site", method="fedadav", epochs=1, epsilon=8)
    assert [name for name in safetensors.numpy.load_file(file.path) if "table" in name] == [
        "table.rotation",
        "table.weighted",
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


def test_check_foresees_that_no_class_will_show():
    options = {"task": write_task(LISTED), "epsilon": 1, "method": "fedov", "group": "none"}
    report = oneshotfl.check(vectors(10), **options)
    assert report.problems == []
    assert "the noise will drown these: 0 (5), 1 (5)" in " ".join(report.warnings)


@pytest.mark.slow
def test_a_private_site_measures_its_teachers_through_the_accountant():
    task = write_task('method = "monoclass"\nepochs = 1\nrecipe = { teachers = "best" }')
    file = oneshotfl.train(vectors(), "site", task=task)
    assert {"margins", "measured", "errors"} < file.card["privacy"]["noise"].keys()
    assert accounted(file.card["privacy"]) <= 8
    assert oneshotfl.combine(file, "model").classes == ["0", "1"]


def test_sums_too_faint_alone_are_sent_all_the_same_and_give_no_certainty():
    options = {"task": write_task(LISTED), "epsilon": 0.5, "group": "none"}
    report = oneshotfl.check(vectors(10), **options)
    assert report.problems == []
    assert "the noise will drown" in " ".join(report.warnings)
    file = oneshotfl.train(vectors(10), "site", **options)
    with pytest.warns(OneShotWarning, match="^Noise is large beside the sums of 0, 1"):
        model = oneshotfl.combine(file, "model")
    assert max(oneshotfl.predict(model, vectors(10)[0]).confidence) < 0.8


@pytest.mark.slow
def test_a_class_that_is_faint_at_every_site_shows_in_the_total_and_an_absent_one_does_not(
    true_keying,
):
    """At a site, class 1 lies one deviation above zero; in the total of 60 sites, eight."""
    task, files = write_task("classes = [0, 1, 2]\nepsilon = 1.0"), []
    for seed in range(60):
        x, y = vectors(200, seed=seed)
        kept = (y == 0) | (np.arange(200) < 24)
        files.append(oneshotfl.train((x[kept], y[kept]), f"site{seed}", task=task, site=f"{seed}"))
    faint = [f for f in files if f.rows["1"] < 3 * f.card["privacy"]["noise"]["counts"]]
    assert len(faint) > 50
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
        oneshotfl.train(vectors(), "site", method="msp", epochs=1)


@pytest.mark.parametrize("form", ["embeddings", "table", "text"])
@may_warn(NO_ROTATION)
def test_off_pictures_a_recipe_that_cannot_be_private_needs_exact(form):
    data = {"embeddings": vectors(60), "table": rings(60), "text": (["a b", "c"] * 30, [0, 1] * 30)}
    task = oneshotfl.init(rings(), "task.toml", method="msp") if form == "table" else None
    if task:
        task.write_text(task.read_text().replace('"msp"', '"regmixup"'))
    options = {"task": task, "method": "regmixup", "epochs": 1}
    with pytest.raises(OneShotError, match=r"cannot be made private.*--exact"):
        oneshotfl.train(data[form], "site", **options)
    file = oneshotfl.train(data[form], "site", exact=True, **options)
    assert file.card["privacy"] == {"mechanism": "none"}


@pytest.mark.parametrize("method", ["fedadav", "monoclass"])
def test_a_network_on_pictures_has_noisy_statistics_and_no_epsilon(federation, method):
    sites = federation(method)
    for file in map(oneshotfl.inspect, (sites.files[0], sites.model)):
        assert file.card["privacy"]["mechanism"] == "noisy-statistics"
        assert "epsilon" not in file.card["privacy"]
        assert "the weights have no guarantee" in " ".join(file.discloses)
    noised = oneshotfl.inspect(sites.files[0]).card["privacy"]["noise"].keys()
    assert noised > {"names", "counts"}


def test_with_exact_a_networks_statistics_are_exact(digits):
    x, y = digits.train(0, 1)
    file = oneshotfl.train((x, y), "site", method="fedov", epochs=1, exact=True)
    assert file.card["privacy"] == {"mechanism": "none"}
    assert list(file.rows.values()) == np.bincount(y).tolist()
