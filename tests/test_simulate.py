import csv
import json
import shutil
import statistics
from pathlib import Path

import numpy as np
import pytest
from helpers import MODEL_LACKS, SMALL, may_warn

import oneshotfl
from oneshotfl import OneShotError, OneShotWarning
from oneshotfl.lab import jobs

QUICK = {"partition": "classes:1", "sites": 3, "baselines": False}


@pytest.fixture
def three(digits):
    return digits.train(0, 1, 2), digits.test(0, 1, 2)


@pytest.mark.slow
@may_warn(MODEL_LACKS)
def test_simulating_equals_doing_it_by_hand(three):
    options = {"method": "fedov", "epochs": 1, "exact": True}  # a site's noise is its own secret
    result = oneshotfl.simulate(*three, partition="classes:2", sites=3, seeds=[4], **options)
    sites = oneshotfl.split(three[0], "data", partition="classes:2", sites=3, seed=4)
    files = [oneshotfl.train(site, site.name, site=site.name, seed=4, **options) for site in sites]
    (run,) = result.runs
    assert run.combined.evaluation == oneshotfl.evaluate(oneshotfl.combine(files, "m"), three[1])
    # A simulated file's card has no origin, which is about 40 bytes.
    assert 0 < sum(file.bytes for file in files) - result.bytes_sent <= 3 * 48
    alone = oneshotfl.evaluate(oneshotfl.combine(files[1], "m"), three[1])
    assert (run.sites[1].rows, run.sites[1].accuracy_alone) == (sites[1].rows, alone.accuracy)


def test_the_command_gives_mean_spread_and_baselines_as_text_json_and_csv(cli, digits):
    for part, (x, y) in (("train", digits.train(0, 1, 2)), ("test", digits.test(0, 1, 2))):
        np.savez(part, x=x.reshape(-1, 64) / 255, y=y)
    line = "simulate --train train.npz --test test.npz --partition classes:1 --sites 3"
    arguments = [*line.split(), "--exact", "--seeds", "0,1", "-o", "out"]
    code, out, _ = cli(*arguments, "--json", "--csv", "rows.csv")
    result = json.loads(out)
    assert code == 0
    assert result == json.loads(Path("out/simulation.json").read_text())
    assert result["accuracy"] == result["pooled"]["mean"] > 0.9
    assert result["best_alone"]["mean"] < 0.35
    with Path("rows.csv").open() as stream:
        models = [row["model"] for row in csv.DictReader(stream)]
    assert models == ["combined", "pooled", "site-0", "site-1", "site-2"] * 2
    assert "Pooled training" in cli(*arguments)[1]


@pytest.mark.slow
def test_accuracy_is_the_mean_over_seeds(three):
    result = oneshotfl.simulate(*three, method="fedov", epochs=2, seeds=[0, 1, 2], **QUICK)
    each = [run.combined.evaluation.accuracy for run in result.runs]
    assert len(set(each)) > 1
    assert result.accuracy == pytest.approx(statistics.mean(each))
    assert result.accuracy_deviation == pytest.approx(statistics.stdev(each))


@pytest.mark.slow
@pytest.mark.parametrize("output", [None, "out"])
def test_an_interrupted_run_resumes_without_training_finished_sites(three, trainings, output):
    options = {"method": "fedov", "epochs": 1, "output": output, **QUICK}
    counting = jobs.carry_out

    def interrupted(plan, sender, *arguments, **given):
        if sender.name == "site-2":
            raise KeyboardInterrupt
        return counting(plan, sender, *arguments, **given)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jobs, "carry_out", interrupted)
        with pytest.raises(KeyboardInterrupt):
            oneshotfl.simulate(*three, **options)
    resumed = oneshotfl.simulate(*three, **options)
    assert trainings == ["site-0", "site-1", "site-2"]
    assert not list(Path("cache").glob("runs/*"))
    fresh = oneshotfl.simulate(*three, **options | {"output": "fresh"})
    assert resumed.runs[0].combined.evaluation == fresh.runs[0].combined.evaluation


@pytest.mark.slow
def test_kept_work_is_shared_but_never_stale(three, trainings):
    def trained(train=three[0], **changes):
        trainings.clear()
        options = {"method": "msp", "epochs": 1, "output": "out", **QUICK} | changes
        oneshotfl.simulate(train, three[1], **options)
        return len(trainings)

    assert trained() == 3
    assert trained() == trained(method="react") == trained(rule="sigma:1") == 0
    assert trained(epochs=2) == trained(method="logitnorm") == 3
    x = three[0][0].copy()
    x[0, 0, 0] += 1
    assert trained((x, three[0][1])) == 3
    shutil.rmtree("out/work/sites")
    assert trained(rule="sigma:2") == 3
    next(Path("out/work/sites").iterdir()).write_text("damaged")
    assert trained(rule="sigma:3") == 1


@pytest.mark.slow
def test_the_receivers_rows_go_to_no_site(three):
    result = oneshotfl.simulate(*three, encoder=SMALL, distill=0.25, output="out", **QUICK)
    (run,), rows = result.runs, len(three[0][1])
    (student,) = map(oneshotfl.inspect, Path("out/work/students").iterdir())
    at_sites = sum(sum(site.rows.values()) for site in run.sites)
    assert student.card["details"]["rows"] == rows - at_sites == round(rows / 4)
    assert min(result.student.mean, result.supervised.mean) > 0.8


def test_the_paper_preset_gets_the_whole_class_list(three):
    oneshotfl.simulate(*three, method="msp", preset="paper", epochs=1, output="out", **QUICK)
    site = oneshotfl.inspect(next(Path("out/work/sites").iterdir()))
    assert (len(site.classes), site.card["details"]["architecture"]["outputs"]) == (1, 3)


@pytest.mark.slow
def test_tiny_classes_are_simulated_with_one_warning(digits):
    options = {"encoder": SMALL, "partition": "iid", "sites": 2, "exact": True}
    with pytest.warns(OneShotWarning, match="--allow-small-classes") as caught:
        oneshotfl.simulate((digits.x[:20], digits.y[:20]), digits.test(), **options)
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("options", "subject"),
    [
        ({"rule": "tpr:2", "method": "msp"}, "--rule"),
        ({"score": "known", "method": "msp"}, "--score"),
        ({"normalise": True}, "--normalise"),
        ({"seeds": [0, -1]}, "--seeds"),
        ({"seeds": [1, 1]}, "--seeds"),
        ({"distill": 1.0}, "--distill"),
        ({"distill": np.nan}, "--distill"),
        ({"sites": 2}, "--partition"),
        ({"report": "."}, r"\."),
        ({"report": "same", "csv": "same"}, "same"),
    ],
)
def test_a_wrong_setting_is_refused_before_any_training(three, trainings, options, subject):
    with pytest.raises(OneShotError, match=f"^{subject}: "):
        oneshotfl.simulate(*three, output="out", **QUICK | options)
    assert not trainings
    assert not Path("out").exists()


def test_test_rows_that_were_trained_on_are_pointed_out(three):
    x, y = three[0]
    with pytest.warns(OneShotWarning, match="30 of its 30 rows are also in the training data"):
        oneshotfl.simulate((x, y), (x[:30], y[:30]), encoder=SMALL, **QUICK)
