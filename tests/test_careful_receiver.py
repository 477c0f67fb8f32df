"""Sites with impossible sums, too much weight or wrong labels; and a site's audit of its file."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    EXACT_SUMS,
    FAINT_CLASSES,
    SMALL,
    may_warn,
    noise,
    rewrite_sums,
)
from hypothesis import given
from hypothesis import strategies as st
from test_privacy import vectors

import oneshotfl
from oneshotfl import OneShotError, OneShotWarning
from oneshotfl.auditing.membership import rates
from oneshotfl.formats.container import open_file
from oneshotfl.methods.ridge.discriminant import discriminant
from oneshotfl.methods.ridge.plausibility import impossibility
from oneshotfl.methods.ridge.pooling import Pool, Sites
from oneshotfl.methods.ridge.sums import Totals


def scaled(gram=1, class_sums=1, rows=1):
    def change(card, tensors):
        tensors["gram"] *= gram
        tensors["class_sums"] *= class_sums
        card["site"]["rows"] = [count * rows for count in card["site"]["rows"]]
        card["details"]["counts"] = [count * rows for count in card["details"]["counts"]]

    return change


def cross_term(_, tensors):
    tensors["gram"][7] += 400


@may_warn(EXACT_SUMS, FAINT_CLASSES)
@pytest.mark.parametrize("options", [{"exact": True}, {}, {"epsilon": 4}], ids=str)
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (scaled(3, 3), "longer than its number of rows"),
        (scaled(gram=2), "add up to more"),
        (scaled(gram=0.3), "negative variance"),
        (cross_term, "negative variance"),
    ],
)
def test_sums_that_no_rows_could_give_are_refused_by_name(change, cause, options):
    honest = oneshotfl.train(vectors(800), "honest", **options)
    assert oneshotfl.combine(honest, "model").classes == ["0", "1"]
    rewrite_sums(honest.path, "forged", change)
    with pytest.raises(OneShotError, match=f"^forged: .*real rows: .*{cause}"):
        oneshotfl.combine("forged", "model")


def test_eigenvalues_under_the_noise_are_solved_however_its_edge_rounds():
    """A power and a product can differ in their last bit."""
    edges = np.random.default_rng(0).uniform(1, 2, 20_000).tolist()
    means, rows = 0.9 * np.eye(2, 8), np.full(2, 100.0)
    triangle = (100 * means.T @ means)[np.triu_indices(8)]
    for edge in sorted(edges, key=lambda edge: edge * edge - edge**2)[:3]:
        total = Totals(triangle, 100 * means, rows, {"gram": edge / 4})
        none = np.zeros(2)
        weights = discriminant(Pool(total, rows, means, none, (), None, none, none)).weights
        assert (means @ weights).argmax(1).tolist() == [0, 1]


@given(
    st.integers(1, 60), st.integers(2, 40), st.sampled_from([0, 0.01, 30]), st.sampled_from([0, 1])
)
def test_honest_sums_always_pass(rows, features, deviation, spread):
    rng = np.random.default_rng(rows)
    x = 1 + spread * rng.normal(size=(rows, features))
    x /= np.linalg.norm(x, axis=1, keepdims=True)
    extra = rng.normal(0, deviation, (features, features))
    gram = (x.T @ x + (extra + extra.T) / 2)[np.triu_indices(features)].astype(np.float32)
    sums = (x.sum(0) + rng.normal(0, deviation, features))[None].astype(np.float32)
    counts = np.array([max(1, round(rows + rng.normal(0, deviation)))], float)
    declared = dict.fromkeys(("gram", "class_sums", "counts"), deviation)
    assert impossibility(Totals(gram, sums, counts, declared)) is None


def federation_with_a_swap(**options):
    files = [
        oneshotfl.train(vectors(90, 3, seed), f"s{seed}", site=f"s{seed}", **options)
        for seed in range(3)
    ]
    x, y = vectors(90, 3, seed=7)
    return [
        *files,
        oneshotfl.train((x, np.array([1, 0, 2])[y]), "swapped", site="swapped", **options),
    ]


@may_warn(EXACT_SUMS)
@pytest.mark.parametrize("exact", [False, True])
def test_a_cap_tames_a_site_that_inflates_its_counts_too(exact):
    """The forger starts from exact sums, since inflated noise would often give it away."""
    honest = federation_with_a_swap(exact=exact)[:-1]
    x, y = vectors(90, 3, seed=7)
    swapped = oneshotfl.train((x, np.array([1, 0, 2])[y]), "swapped", site="swapped", exact=True)
    files = [*honest, rewrite_sums(swapped.path, "inflated", scaled(100, 100, 100))]
    test = vectors(150, 3, seed=8)
    assert oneshotfl.evaluate(oneshotfl.combine(files, "model"), test).accuracy < 0.4
    capped = oneshotfl.predict(oneshotfl.combine(files, "capped", cap=90), test[0])
    usual = oneshotfl.predict(oneshotfl.combine([*honest, swapped], "usual", cap=90), test[0])
    np.testing.assert_allclose(capped.probabilities, usual.probabilities, atol=1e-3)
    pool = Sites([open_file(file) for file in files], "012").pooled(40, 90)
    assert pool.total.counts == pytest.approx([4 * 30] * 3, abs=1e-6 if exact else 12)
    assert oneshotfl.evaluate("capped", test).accuracy > 0.9
    with pytest.warns(
        OneShotWarning, match='^inflated: the model is better without it.*--without "swapped"'
    ):
        oneshotfl.combine(files, "model", validate=test)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"method": "fedov", "epochs": 8}])
def test_swapped_labels_are_flagged_even_where_they_are_outvoted(options):
    sites = oneshotfl.contributions(federation_with_a_swap(**options), vectors(150, 3, seed=8))
    assert [site.site for site in sites if site.harm] == ["swapped"]


def test_swapped_labels_are_flagged_where_no_other_site_has_the_classes():
    x, y = vectors(240, 4)
    files = [
        oneshotfl.train((x[y < 2], y[y < 2]), "a"),
        oneshotfl.train((x[y > 1], 5 - y[y > 1]), "b"),
    ]
    sound, swapped = oneshotfl.contributions(files, vectors(200, 4, seed=1))
    assert (sound.harm, swapped.gain) == (None, pytest.approx(0, abs=0.02))
    assert "worse than guessing on its classes 2, 3" in swapped.harm


def test_auc_and_true_positives_by_hand():
    scores = np.r_[[200, 98.5, 97.5, -1], np.arange(100)]
    assert rates(np.arange(104) < 4, scores) == (pytest.approx((100 + 99 + 98) / 400), 0.5)


USED, UNUSED = ((noise(300, seed=seed), np.arange(300) % 2) for seed in (0, 1))


@pytest.mark.slow
@may_warn(EXACT_SUMS, FAINT_CLASSES)
def test_an_audit_exposes_exact_sums_and_not_noisy_ones(cli):
    for name, (x, y) in {"used": USED, "unused": UNUSED}.items():
        np.savez(name, x=x, y=y)
    oneshotfl.train(USED, "exact", site="<b>north", encoder=SMALL, exact=True)
    code, out, _ = cli(
        "audit",
        "exact",
        "used.npz",
        "unused.npz",
        "--json",
        "--report",
        "audit.html",
        "--effort",
        0,
    )
    figures, page = json.loads(out), Path("audit.html").read_text(encoding="utf-8")
    assert (code, figures["auc"], figures["true_positive_rate"], figures["rows"]) == (0, 1, 1, 300)
    assert ["no formal guarantee" in page, "&lt;b&gt;north" in page] == [True, True]
    file = oneshotfl.train(USED, "noisy", encoder=SMALL, epsilon=1)
    noisy = oneshotfl.audit(file, USED, UNUSED, effort=0)
    assert noisy.auc < 0.65
    assert noisy.most_true_positive_rate == pytest.approx(0.0272, abs=1e-4)
    assert "ε and δ" in cli("audit", "noisy", "used.npz", "unused.npz", "--effort", 0)[1]


@pytest.mark.slow
@pytest.mark.parametrize("method", ["msp", "monoclass"])
def test_an_audit_finds_a_network_that_learned_its_rows_by_heart(method):
    used, unused = (
        (np.random.default_rng(seed).normal(size=(200, 64)), np.arange(200) % 2) for seed in (0, 1)
    )
    file = oneshotfl.train(used, "site", method=method, epochs=15, exact=True)
    assert oneshotfl.audit(file, used, unused).auc > 0.7


@may_warn("that training also had")
def test_an_audit_of_the_wrong_rows_is_refused():
    file = oneshotfl.train(USED, "site", encoder=SMALL)
    with pytest.raises(OneShotError, match="training data first"):
        oneshotfl.audit(file, (UNUSED[0][:50], UNUSED[1][:50]), USED)
    with pytest.raises(OneShotError, match="has 0 new rows"):
        oneshotfl.audit(file, USED, USED)
