"""Methods that are added as two functions, and the baselines that are added that way."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import may_warn, noise, python, rewrite, write_task

import oneshotfl
from oneshotfl import OneShotError
from oneshotfl.formats.container import open_file
from oneshotfl.methods.plugins import register_method

pytestmark = may_warn("are read as embeddings")
POINTS = {"a": (1, 0, 0), "b": (0, 1, 0), "c": (0, 0, 1)}


def rows_of(classes):
    """Embeddings near each class's point."""
    x = np.array([POINTS[name] for name in classes], np.float32)
    return x + np.random.default_rng(len(classes)).normal(0, 0.01, x.shape), list(classes)


def sums(site):
    totals = np.eye(len(site.classes))[site.y].T @ site.x
    return {"sums": totals, "rows": len(site.x)}


def by_sums(uploads, classes):
    total = np.zeros((classes, 3))
    for site in uploads:
        assert (site.arrays["rows"].shape, site.arrays["rows"]) == ((), site.counts.sum())
        total[site.columns] += site.arrays["sums"]
    return lambda x: (x @ total.T).clip(min=0)


def sites(method, *held, **options):
    task = write_task("embeddings = 3")
    return [
        oneshotfl.train(
            rows_of(own), own, site=own, task=task, method=method, exact=True, **options
        )
        for own in held
    ]


def test_a_registered_method_joins_classes_by_name_through_files():
    register_method("mine", sums, by_sums)
    files = sites("mine", "ccb", "ab")
    assert files[0].card["privacy"] == {"mechanism": "none"}
    assert "no privacy guarantee" in " ".join(files[0].discloses)
    x = np.ones((1, 3), np.float32)
    whole = oneshotfl.predict(oneshotfl.combine(files, "model"), x)
    assert whole.probabilities[0] == pytest.approx([0.2, 0.4, 0.4], abs=0.01)
    some = oneshotfl.predict(oneshotfl.combine(files, "model", classes=["c", "a"]), x)
    assert some.probabilities[0] == pytest.approx([1 / 3, 2 / 3], abs=0.01)
    moved = oneshotfl.predict(oneshotfl.combine(files, "model", mapping={"a": "z"}), x)
    assert moved.probabilities[0] == pytest.approx([0.4, 0.4, 0.2], abs=0.01)
    with pytest.raises(OneShotError, match="--map would join"):
        oneshotfl.combine(files, "model", mapping={"a": "b"})


def test_a_registered_method_teaches_a_student_that_needs_no_plugin():
    register_method("mine", sums, by_sums)
    model = oneshotfl.combine(sites("mine", "ccb", "ab"), "model")
    student = oneshotfl.distill(model, rows_of("abc" * 30)[0], "student")
    del oneshotfl.methods.plugins.REGISTERED["mine"]
    x, y = rows_of("cab")
    assert oneshotfl.predict(student, x).labels == y


@pytest.mark.parametrize("method", ["fedncm", "fedavg"])
@pytest.mark.parametrize("options", [{}, {"epsilon": 8}])
def test_such_a_method_sends_nothing_without_exact(method, options):
    with pytest.raises(OneShotError, match=f"{method} has no privacy guarantee.*--exact"):
        oneshotfl.train((noise(4), [0] * 4), "site", method=method, **options)
    assert not Path("site").exists()


@may_warn("asks for exact")
def test_a_task_cannot_agree_to_exact_for_the_site():
    task = write_task('method = "fedncm"\nexact = true\nembeddings = 3')
    with pytest.raises(OneShotError, match="no privacy guarantee"):
        oneshotfl.train(rows_of("ab"), "site", task=task)


def test_without_the_code_a_file_can_be_inspected_but_not_combined():
    register_method("mine", sums, by_sums)
    (site,) = sites("mine", "ab")
    del oneshotfl.methods.plugins.REGISTERED["mine"]
    assert oneshotfl.inspect(site).holds[0].startswith("7 numbers that the method mine made")
    with pytest.raises(OneShotError, match=r"^ab: needs the method mine.*--plugin"):
        oneshotfl.combine(site, "model")


@pytest.mark.parametrize(
    ("fit", "combine", "cause"),
    [
        (lambda site: site.x, by_sums, "fit failed .*not a dict"),
        (lambda site: {"f": print}, by_sums, "fit failed .*Cannot cast"),
        (lambda site: {"x": site.z}, by_sums, r"fit failed at line \d+ of test_methods.py"),
        (lambda site: {"x": np.nan}, by_sums, "NaN or infinity"),
        (sums, lambda *_: None, "combine failed .*not a function"),
        (sums, lambda *_: lambda x: x, r"scorer failed .*shape \(2, 3\), not \(2, 2\)"),
        (sums, lambda *_: lambda x: -x[:, :2], "scorer failed .*negative"),
        (sums, lambda *_: lambda x: (x[:, :2] ** 2, 1), "scorer failed .*familiarity"),
    ],
)
def test_a_mistake_in_either_function_gets_one_message(fit, combine, cause):
    register_method("mine", fit, combine)
    with pytest.raises(OneShotError, match=cause):
        oneshotfl.predict(oneshotfl.combine(sites("mine", "ab"), "model"), rows_of("ab")[0])


@pytest.mark.parametrize("name", ["ridge", "fedavg"])
def test_a_built_in_method_cannot_be_replaced(name):
    with pytest.raises(OneShotError, match="is built in"):
        register_method(name, sums, by_sums)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda card, _: card["details"].update(classes=["a", "x"]), "do not match its classes"),
        (lambda card, _: card["details"]["shapes"].update(means=[3, 2]), "not what its card"),
        (
            lambda card, _: card.update(
                privacy={"mechanism": "gaussian", "epsilon": 1, "delta": 1e-5}
            ),
            "claims a protection",
        ),
    ],
)
def test_a_card_that_does_not_fit_is_refused(change, cause):
    with pytest.raises(OneShotError, match=cause):
        oneshotfl.inspect(rewrite(sites("fedncm", "ab")[0].path, "x", change, fresh_digest=True))


def test_fedncm_does_not_depend_on_who_held_which_row():
    x, y = rows_of("aaabbcccc")
    task, answers = write_task('method = "fedncm"\nembeddings = 3'), []
    for parts in ([slice(9)], [slice(2), slice(2, 6), slice(6, 9)]):
        files = [
            oneshotfl.train((x[own], y[own]), f"s{n}", site=f"s{n}", task=task, exact=True)
            for n, own in enumerate(parts)
        ]
        answers.append(oneshotfl.predict(oneshotfl.combine(files, "model"), x + 0.3))
    np.testing.assert_allclose(answers[0].familiarity, answers[1].familiarity, atol=1e-6)
    assert list(answers[1].labels) == y


def networks(method, digits, *held):
    task = write_task(f'method = "{method}"\nepochs = 2\nclasses = [0, 1, 2]')
    return [
        oneshotfl.train(digits.train(*own), f"s{n}", site=f"s{n}", task=task, exact=True)
        for n, own in enumerate(held)
    ]


def test_ensemble_is_the_mean_of_its_sites_answers(digits):
    files, x = networks("ensemble", digits, (0, 1, 2), (2, 1, 0)), digits.test(0, 1, 2)[0]
    *alone, joined = (
        oneshotfl.predict(oneshotfl.combine(own, "model"), x).probabilities
        for own in (*files, files)
    )
    assert np.abs(alone[0] - alone[1]).max() > 0.01
    np.testing.assert_allclose(joined, np.mean(alone, 0), atol=1e-6)


def test_fedavg_is_one_network_with_the_sites_weights_averaged_by_rows(digits):
    files = networks("fedavg", digits, (0, 1, 2), (0,))
    first, second = (open_file(file).tensors() for file in files)
    start = (own["array.body.7.weight"].ravel() for own in (first, second))
    assert np.corrcoef(*start)[0, 1] > 0.3  # which independent starts would not have
    rows = [sum(file.rows.values()) for file in files]

    def average(_, tensors):
        for name in tensors:
            tensors[name][...] = np.average([first[name], second[name]], 0, rows)

    by_hand = rewrite(files[0].path, "by-hand", average, fresh_digest=True)
    ours, expected = (
        oneshotfl.predict(oneshotfl.combine(own, "model"), digits.x[:20]).probabilities
        for own in (files, by_hand)
    )
    np.testing.assert_allclose(ours, expected, atol=1e-5)


def test_fedncm_runs_without_pytorch():
    script = (
        "import sys, numpy, oneshotfl; sys.modules['torch'] = None\n"
        f"x, y = numpy.array({json.dumps(rows_of('ab')[0].tolist())}), ['a', 'b']\n"
        "site = oneshotfl.train((x, y), 's', method='fedncm', exact=True)\n"
        "print(*oneshotfl.predict(oneshotfl.combine(site, 'm'), x).labels)"
    )
    ended = python("-c", script)
    assert ended.stdout == "a b\n", ended.stderr
