import json
from pathlib import Path

import numpy as np
import pytest
from helpers import write_task

import oneshotfl
from oneshotfl import OneShotError
from oneshotfl.lab.studies.protocol import built_in_studies, read_protocol

HEAD = 'title = "Mine"\ndata = ["digits"]\nepochs = 2\ntrain_rows = 200\ntest_rows = 100\n'


@pytest.fixture(autouse=True)
def _digits_by_name(digits):
    Path("data").mkdir()
    for part, (x, y) in (("train", digits.train()), ("test", digits.test())):
        np.savez(f"data/digits-{part}.npz", x=x, y=y)


def run(text, **options):
    return oneshotfl.study(write_task(HEAD + text, "study.toml"), data_dir="data", **options)


@pytest.mark.parametrize("name", built_in_studies())
def test_every_built_in_study_has_a_paper_protocol_and_a_reduced_one(name):
    full, reduced = (read_protocol(built_in_studies()[name], size) for size in ("full", "reduced"))
    assert (full.train_rows, full.test_rows) == (None, None)
    assert full.preset == "paper" or full.kind == "remedies"  # which the paper never ran
    assert reduced.epochs <= 10
    for protocol in (full, reduced):
        assert all(
            protocol.task(m, data).network for m in protocol.methods for data in protocol.data
        )
    columns = {"teacher", "aggregate", "student", "supervised", "1", *full.partitions}
    rows = {*full.methods, *full.partitions}
    rows |= {f"{method}, {rule}" for method in full.methods for rule in full.rules}
    for data, table in full.published.items():
        assert data in full.data
        assert set(table) <= rows
        assert all(set(cells) <= columns for cells in table.values())


def test_a_sweep_trains_each_site_once_and_shows_published_figures(cli, trainings):
    config = write_task(
        HEAD + 'kind = "accuracy"\nmethods = ["msp", "mls"]\npartitions = ["setup:B"]\n'
        'rules = ["tpr:0.5", "tpr:0.8", "tpr:0.95"]\n[full]\nseeds = [0, 1]\n'
        '[published.digits]\n"mls, tpr:0.8" = { "setup:B" = 12.3 }'
    )
    code, out, _ = cli(
        "study", config, "--size", "full", "--data-dir", "data", "-o", "out", "--report", "r.html"
    )
    assert code == 0
    assert len(trainings) == 4
    records = json.loads(Path("out/task.json").read_text())["records"]
    assert len(records) == len(Path("out/task.csv").read_text().splitlines()) - 1 == 12
    mean = np.mean([row["accuracy"] for row in records if row["variant"] == "mls, tpr:0.8"])
    (line,) = [line for line in out.splitlines() if line.startswith("mls, tpr:0.8")]
    assert f"{100 * mean:.1f} ±" in line
    assert line.endswith("(12.3)")
    assert "Threshold curve, setup:B" in Path("r.html").read_text()


@pytest.mark.slow
def test_an_ablation_shares_sites_between_variants_that_differ_at_the_receiver(trainings):
    result = run(
        'kind = "remedies"\nmethods = ["monoclass"]\npartitions = ["groups"]\nstudent_epochs = 1\n'
        'outside = { digits = "digits" }\n'
        'groups = { low = ["0", "1", "2", "3", "4"], high = ["5", "6", "7", "8", "9"] }\n'
        '[variants]\nplain = {}\nbalanced = { student = { balance = "weights" } }\n'
        'hierarchy = { recipe = { score = "hierarchy" }, student = false }\n'
        "outside = { recipe = { outside_weight = 1 }, student = false }"
    )
    assert len(trainings) == 4
    assert [(row["variant"], row["model"]) for row in result.records][2:] == [
        ("balanced", "aggregate"),
        ("balanced", "student"),
        ("hierarchy", "aggregate"),
        ("outside", "aggregate"),
    ]


@pytest.mark.slow
def test_the_monoclass_study_gives_all_four_figures(trainings):
    result = run(
        'kind = "monoclass"\nmethods = ["monoclass"]\npartitions = ["setup:B", "setup:E"]\n'
        "student_epochs = 2",
        output="out",
        report="r.html",
    )
    figures = {row["model"]: row["accuracy"] for row in result.records[:4]}
    assert list(figures) == ["teacher", "aggregate", "student", "supervised"]
    assert 0.5 <= figures["teacher"] <= 1
    assert trainings.count("receiver") == 1  # the reference does not depend on the setup
    assert Path("r.html").read_text().count("s confusion") == 2


@pytest.mark.slow
def test_the_known_classes_study_gives_auroc_and_an_embedding():
    result = run('kind = "known-classes"\nmethods = ["fedov"]\nknown = [1, 4]', report="r.html")
    assert [row["known"] for row in result.records] == [1, 4]
    assert all(0 < row["auroc"] < 1 for row in result.records)
    page = Path("r.html").read_text()
    assert (page.count("<svg"), page.count("<circle")) == (2, 200)


def test_the_timing_study_measures_afresh(trainings):
    for _ in range(2):
        result = run('kind = "epoch-time"\nmethods = ["msp", "fedov"]', output="out")
    assert len(trainings) == 4
    assert all(row["seconds_per_epoch"] > 0 for row in result.records)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('kind = "accuracy"\nmethods = ["msp", "fedv"]', "Did you mean fedov"),
        ('kind = "accuracy"\nmethods = ["msp", "msp"]', "twice"),
        ('kind = "accuracy"\nmethods = ["msp"]\npartitions = ["iid", "classes:11"]', "11 of 10"),
        ('kind = "accuracy"\nmethods = ["msp"]\nrules = ["confidence", "tpr"]', "no rule"),
        ('kind = "accuracy"\nmethods = ["msp"]\n[full]\nepoch = 3', "no setting 'epoch'"),
        ('kind = "epoch-time"\nmethods = ["msp"]\nknown = [11]', "fewer than 11"),
        ('kind = "epoch-time"\nmethods = ["msp", "ridge"]', "ridge has no epochs"),
        ('kind = "known-classes"\nmethods = ["msp"]\nknown = [10]', "none to be unknown"),
        ('kind = "known-classes"\nmethods = ["msp"]\nrules = ["confidence"]', "does not apply"),
        ('kind = "accuracy"\nmethods = ["msp"]\nnetwork = { digts = "small" }', "none for digits"),
        ('kind = "accuracy"\nmethods = ["msp"]\n[full]\nmethods = ["mps"]', "no method 'mps'"),
        ('kind = "table"\nmethods = ["msp"]', "'kind' cannot be"),
    ],
)
def test_a_wrong_study_is_refused_by_name_before_any_training(trainings, text, cause):
    with pytest.raises(OneShotError, match=rf"^study\.toml: .*{cause}"):
        run(text)
    assert not trainings


@pytest.mark.slow
def test_only_the_repeated_methods_run_with_every_seed():
    result = run(
        'kind = "accuracy"\nmethods = ["ridge", "msp"]\npartitions = ["setup:B"]\n'
        'encoder = "patches-small-v1"\n[medium]\nseeds = [4, 5]\nrepeated = ["ridge"]',
        size="medium",
    )
    runs = [(record["method"], record["seed"]) for record in result.records]
    assert runs == [("ridge", 4), ("ridge", 5), ("msp", 4)]
    assert result.facts["Seeds"] == "4, 5 for ridge; 4 for the others"
    with pytest.raises(OneShotError, match=r"has no \[medium\] size"):
        oneshotfl.study("epoch-time", size="medium")


@pytest.mark.parametrize(
    ("setting", "variants"),
    [("", ["ridge (ε = 8)", "fedncm"]), ("exact = true", ["ridge", "fedncm"])],
)
def test_noisy_ridge_is_marked_beside_exact_rivals(setting, variants):
    text = (
        'title = "Mine"\ndata = ["digits"]\ntrain_rows = 200\ntest_rows = 20\nkind = "accuracy"\n'
    )
    text += 'methods = ["ridge", "fedncm"]\npartitions = ["iid"]\nsites = 1\n'
    study = write_task(f'{text}encoder = "patches-small-v1"\n{setting}', "study.toml")
    records = oneshotfl.study(study, data_dir="data").records
    assert [record["variant"] for record in records] == variants
    assert [record["epsilon"] for record in records] == [None if setting else 8, None]


def test_studies_are_listed_and_can_be_copied(cli):
    assert all(name in cli("study")[1] for name in built_in_studies())
    assert cli("study", "monoclass", "--show")[1] == built_in_studies()["monoclass"].read_text()
    assert "Did you mean tpr-sweep" in cli("study", "tpr-swep")[2]


@pytest.mark.slow
def test_a_study_can_mix_families_and_states_each_ones_settings():
    result = run(
        'kind = "accuracy"\nmethods = ["ridge", "msp", "monoclass"]\npartitions = ["setup:B"]\n'
        'encoder = "patches-small-v1"\n[recipe]\ndecay = "none"\n[reduced.recipe]\nbatch_size = 50'
    )
    assert (
        result.facts["digits, ridge"]
        == "encoder: patches-small-v1; noise: ε = 8, δ = 1e-05; groups: none"
    )
    assert result.facts["digits, msp"].startswith("network: lenet")
    assert "network: head" in result.facts["digits, monoclass"]
    assert result.facts["digits, msp"].endswith(
        "decay = none, batch_size = 50; noise: none (exact); groups: none"
    )
