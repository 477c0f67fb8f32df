"""A file of evaluation counts is a private release, and the sites' files still add up."""

import hashlib
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from dp_accounting.pld.privacy_loss_distribution import from_gaussian_mechanism
from helpers import MODEL_LACKS, may_warn, told
from scipy.special import softmax
from sklearn.metrics import average_precision_score, roc_auc_score
from tables import clinic, clinic_model

import oneshotfl
from oneshotfl import OneShotError, OneShotWarning
from oneshotfl.data.dataset import Labels
from oneshotfl.evaluation import merging
from oneshotfl.evaluation.counts import OTHERS, NoisyCounts, noisy_fields, true_classes
from oneshotfl.evaluation.scored_rows import ScoredRows
from oneshotfl.formats.task import DEFAULT_LEVEL
from oneshotfl.privacy.accountant import Accountant
from oneshotfl.privacy.randomness import Secret

ROWS = clinic(600, seed=5)
RELEASES = ("rows", "confusion", "unknown", "losses", "expected", "bands")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return clinic_model(tmp_path_factory.mktemp("clinic"))


def sent(model, rows, name="north", **options):
    oneshotfl.evaluate(model, rows, counts=name, site=name, **options)
    return json.loads(Path(name).read_text())


def resealed(fields, name):
    """With the digest that its writer would have given it."""
    fields = {key: value for key, value in fields.items() if key != "digest"}
    digest = hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()
    Path(name).write_text(json.dumps(fields | {"digest": digest}))
    return name


@pytest.mark.parametrize("options", [{}, {"labels_only": True}, {"epsilon": 1.0, "delta": 1e-7}])
def test_the_stated_epsilon_is_that_of_dp_accounting(model, options):
    fields = sent(model, ROWS, **options)
    terms = fields["privacy"]
    assert terms["noise"].keys() == {name for name in RELEASES if fields[name] is not None}
    assert (terms["epsilon"], terms["unit"]) == (
        options.get("epsilon", 8),
        "one person, added or removed",
    )
    whole, *others = (
        from_gaussian_mechanism(own, value_discretization_interval=2e-3)
        for own in terms["noise"].values()
    )
    for other in others:
        whole = whole.compose(other)
    assert whole.get_epsilon_for_delta(terms["delta"]) == pytest.approx(terms["epsilon"], 2e-3)


@may_warn(MODEL_LACKS)
@pytest.mark.parametrize("labels", [["healthy"], ["healthy"] * 12, ["kuru", "sick", "HEALTHY"] * 4])
def test_one_more_person_moves_only_noised_values_and_within_their_bounds(
    model, monkeypatch, labels
):
    seen, with_noise = [], Secret.with_noise

    def watched(secret, name, values, deviation):
        seen.append((name, values, deviation))
        return with_noise(secret, name, values, deviation)

    monkeypatch.setattr(Secret, "with_noise", watched)
    others = ROWS.assign(patient_id=[f"P{row}" for row in range(len(ROWS))])
    person = clinic(len(labels)).assign(marker=200.0, label=labels, patient_id="P9999")
    without, within = (sent(model, rows) for rows in (others, pd.concat([others, person])))
    assert {key for key in within if within[key] != without[key]} == {*RELEASES, "digest"}
    assert "kuru" not in Path("north").read_text()
    assert tuple(name for name, *_ in seen) == 2 * RELEASES
    for (name, before, deviation), (_, after, _) in zip(seen[:6], seen[6:], strict=True):
        assert np.shape(within[name]) == np.shape(without[name])
        bound = deviation / within["privacy"]["noise"][name]
        assert np.linalg.norm(after - before) <= bound + 1e-5, name
        assert np.any(after - before) or name == "unknown"


def test_equal_rows_give_equal_bytes_and_other_rows_other_noise(model, true_keying):
    first = sent(model, ROWS), Path("north").read_bytes()
    assert told(sent, model, ROWS.copy()) == []
    assert Path("north").read_bytes() == first[1]
    assert np.mean(np.equal(first[0]["bands"], sent(model, ROWS[1:])["bands"])) < 0.05


def test_a_second_file_from_the_same_people_is_told_the_total(model):
    assert told(sent, model, ROWS) == []
    (warning,) = told(sent, model, ROWS[10:], epsilon=2.0)
    assert "total of ε = 10 " in warning


def test_rows_that_were_trained_on_are_told_the_total(model):
    oneshotfl.train(ROWS, "site", task=model.with_name("task.toml"))
    (warning,) = told(sent, model, ROWS)
    assert "total of ε = 16 " in warning


def simulated(truth, probabilities, sites, seed):
    """The merged figures of these rows, divided among sites."""
    classes = tuple(map(str, range(probabilities.shape[1])))
    names, files = true_classes(classes, ()), []
    for site, rows in enumerate(np.array_split(np.arange(len(truth)), sites)):
        accountant = Accountant(DEFAULT_LEVEL, Secret(f"{seed} {site}".encode()), listed=names)
        labels, own = Labels(classes, truth[rows], ()), probabilities[rows]
        scored = ScoredRows(classes, labels, own.argmax(1), rows % 50 == 0, own)
        fields = noisy_fields(scored, accountant, names) | {"privacy": accountant.terms("person")}
        files.append(NoisyCounts(model="0" * 64, site=None, classes=classes, **fields))
    return merging._pooled(files, "1" if len(classes) == 2 else None)[0]


def scored_rows(shares, rows, gap):
    rng = np.random.default_rng(0)
    truth = rng.choice(len(shares), rows, p=shares)
    scores = gap * (rng.normal(size=(rows, len(shares))) + gap * np.eye(len(shares))[truth])
    return truth, softmax(scores + np.log(shares), 1)


def exact_figures(truth, probabilities):
    guess, is_own = probabilities.argmax(1), np.eye(probabilities.shape[1])[truth]
    figures = {
        "accuracy": np.mean(guess == truth),
        "log_loss": -np.log((probabilities * is_own).sum(1)).mean(),
    }
    if probabilities.shape[1] == 2:
        is_own, probabilities = is_own[:, 1], probabilities[:, 1]
        figures |= {
            "sensitivity": np.mean(guess[truth == 1] == 1),
            "specificity": np.mean(guess[truth == 0] == 0),
            "ppv": np.mean(truth[guess == 1] == 1),
            "npv": np.mean(truth[guess == 0] == 0),
            "brier": np.mean((is_own - probabilities) ** 2),
        }
    return figures | {
        "roc_auc": roc_auc_score(is_own, probabilities),
        "pr_auc": average_precision_score(is_own, probabilities),
    }


@pytest.mark.parametrize(
    ("shares", "rows", "gap", "sites"),
    [([0.7, 0.3], 800, 1, 4), ([0.9, 0.1], 6000, 2, 20), ([0.2] * 5, 2000, 2, 4)],
)
def test_merged_figures_have_little_bias_and_cover_the_exact_ones(shares, rows, gap, sites):
    data = scored_rows(shares, rows, gap)
    draws = [simulated(*data, sites, seed) for seed in range(40)]
    for name, exact in exact_figures(*data).items():
        values = np.array([getattr(one, name) for one in draws])
        low, high = np.transpose([getattr(one, f"{name}_interval") for one in draws])
        assert np.mean((low <= exact) & (exact <= high)) >= 0.9, name
        assert np.all((low <= values) & (values <= high)), name
        if name != "pr_auc":  # a ratio of small counts at the top, which noise lowers
            assert abs(values.mean() - exact) < 0.005 + 3 * values.std() / len(draws) ** 0.5, name


@pytest.mark.parametrize("rows", [1000, 4000])
def test_a_hundred_classes_keep_their_accuracy_and_give_no_drowned_areas(rows):
    truth, probabilities = scored_rows([0.01] * 100, rows, 4)
    exact = np.mean(probabilities.argmax(1) == truth)
    draws = [simulated(truth, probabilities, 4, seed) for seed in range(4)]
    for one in draws:
        assert one.accuracy_interval[0] <= exact <= one.accuracy_interval[1]
        assert one.rows == pytest.approx(rows, abs=120)
        assert (one.roc_auc, one.pr_auc) == (None, None)
    assert np.mean([one.accuracy for one in draws]) == pytest.approx(exact, abs=80 / rows)
    assert np.mean([one.unknown_rate for one in draws]) == pytest.approx(0.02, abs=60 / rows)


@pytest.mark.parametrize("shares", [[1.0], [0.5, 0.5], [0.2] * 5])
def test_the_noise_of_one_row_never_breaks_the_figures(shares):
    for seed in range(40):
        figures = simulated(*scored_rows(shares, 1, 1), 1, seed)
        assert figures.accuracy_interval[1] - figures.accuracy_interval[0] > 0.4
        json.dumps(figures.to_dict(), allow_nan=False)


@may_warn(MODEL_LACKS)
def test_sites_of_one_row_and_of_classes_that_the_model_lacks(model):
    sent(model, ROWS[:1], "one")
    sent(model, ROWS[1:101].assign(label="kuru"), "strange")
    sent(model, ROWS[101:], "many")
    merged = oneshotfl.merge(["one", "strange", "many"], report="r.html", csv="r.csv")
    assert merged.per_class.keys() == {"healthy", "sick", OTHERS}
    assert merged.per_class[OTHERS].rows == pytest.approx(100, abs=8)
    assert merged.sites["strange"].accuracy == 0
    for name in ("one", "strange"):
        oneshotfl.merge([name], report="r.html", csv="r.csv")


@pytest.mark.parametrize("name", [OTHERS, OTHERS.upper()])
def test_a_class_may_have_the_name_that_stands_for_the_others(name):
    assert true_classes([name, "a"], ["b"]) == ("a", "b", OTHERS)


def test_noisy_exact_and_first_format_files_merge(model):
    sent(model, ROWS[:300], "noisy")
    sent(model, ROWS[300:500], "exact", exact=True)
    old = sent(model, ROWS[500:], "old", exact=True, labels_only=True)
    resealed(old | {"format": 1}, "old")
    mixed, whole = oneshotfl.merge(["exact", "noisy"]), oneshotfl.evaluate(model, ROWS[:500])
    for name in ("accuracy", "sensitivity", "roc_auc", "pr_auc", "log_loss"):
        low, high = getattr(mixed, f"{name}_interval")
        assert low < getattr(whole, name) < high
        assert high - low > np.ptp(getattr(whole, f"{name}_interval"))
    with pytest.warns(OneShotWarning, match="^old: counts only labels"):
        merged = oneshotfl.merge(["old", "noisy", "exact"], report="r.html")
    assert (merged.rows, merged.roc_auc) == (pytest.approx(600, abs=5), None)
    assert [own.has_noise for own in (merged, *merged.sites.values())] == [True, False, True, False]


def test_merge_says_that_counts_have_noise_and_count_people(model, cli):
    ROWS.to_csv("rows.csv", index=False)
    for options, said in (((), "have privacy noise"), (("--exact",), "are exact")):
        written = cli("evaluate", model, "rows.csv", "--counts", "north", *options)[1]
        assert said in " ".join(written.split())
        printed = cli("merge", "north", "--report", "r.html")[1]
        for text in (printed, Path("r.html").read_text("utf-8")):
            for words in ("privacy noise", "They count people", "People"):
                assert (words in " ".join(text.split())) == (not options)


DAMAGE = {
    "do not fit": [
        {"confusion": [[1.0, 2.0], [3.0], [4.0, 5.0]]},
        {"rows": []},
        {"losses": None},
        {"bands": []},
        {"true_classes": ["sick", "SICK", OTHERS]},
    ],
    "cannot be": [{"rows": [value, 1.0, 1.0]} for value in (1e15, float("nan"), "1", True)],
    "does not state the noise": [dict.fromkeys(RELEASES[3:])],
    "positive class": [{"positive": "ill"}],
    "'format' cannot be": [{"format": 4}],
    "another model": [{"true_classes": ["healthy", "sick", "x"]}],
}


def test_a_damaged_file_is_refused_by_its_name(model):
    fields = sent(model, ROWS) | {"site": "south"}
    for cause, changes in DAMAGE.items():
        for change in changes:
            with pytest.raises(OneShotError, match=f"^south: .*{cause}"):
                oneshotfl.merge(["north", resealed(fields | change, "south")])
    Path("south").write_text(json.dumps(fields))
    with pytest.raises(OneShotError, match=r"^south: was altered"):
        oneshotfl.merge(["south"])


@pytest.mark.parametrize("deviation", [1e-6, 1e6])
@pytest.mark.parametrize("value", [-1e9, 0.0, 1e9])
def test_the_most_extreme_valid_file_still_gives_figures(model, value, deviation):
    fields = sent(model, ROWS[:20])
    fields |= {name: np.full(np.shape(fields[name]), value).tolist() for name in RELEASES}
    fields["privacy"]["noise"] = dict.fromkeys(RELEASES, deviation)
    merged = oneshotfl.merge([resealed(fields, "north")], report="r.html")
    json.dumps(merged.to_dict(), allow_nan=False)


@pytest.mark.parametrize(("agreed", "expected"), [(2, 2), (20, 8)])
def test_counts_keep_a_tasks_smaller_epsilon_and_never_its_larger(agreed, expected):
    task = oneshotfl.init(rows := clinic(2000), "task.toml", epsilon=agreed)
    model = oneshotfl.combine(oneshotfl.train(rows, "site", task=task, epsilon=agreed), "model")
    assert sent(model, clinic(300, seed=5))["privacy"]["epsilon"] == expected
