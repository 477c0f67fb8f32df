"""`simulate` with several methods."""

from pathlib import Path

import numpy as np
import pytest
from helpers import write_task

import oneshotfl
from oneshotfl import OneShotError


@pytest.fixture
def simulate(digits):
    def run(method, task="", **options):
        data = [
            (x.reshape(len(x), -1) / 255, y) for x, y in (digits.train(0, 1), digits.test(0, 1))
        ]
        task = write_task(f"embeddings = 64\n{task}")
        options = {"partition": "classes:1", "sites": 2, "baselines": False, **options}
        return oneshotfl.simulate(*data, method=method, task=task, **options)

    return run


def test_each_method_gets_the_figures_that_it_gets_alone(simulate):
    task = 'method = "ridge"\nencoder = "unit-v1"'
    result = simulate(
        "ridge, fedncm,ensemble", task, epsilon=4, epochs=1, priors="equal", csv="r.csv"
    )
    alone = [
        simulate("ridge", epsilon=4, priors="equal"),
        simulate("fedncm", exact=True),
        simulate("ensemble", exact=True, epochs=1),
    ]
    figures = [
        [(one.method, one.accuracy, one.bytes_sent) for one in each]
        for each in (result.simulations, alone)
    ]
    assert figures[0] == figures[1]
    assert [row[4] for row in result.table().rows] == ["4", "none", "none"]
    assert Path("r.csv").read_text().count(",combined,") == 3


@pytest.mark.parametrize(
    ("method", "options", "cause"),
    [
        ("ridge,ridge", {}, "each method once"),
        ("ridge,", {}, "each method once"),
        ("ridge,fedncn", {}, "Did you mean fedncm"),
        ("ridge,fedncm", {"epochs": 2}, "'epochs' does not apply"),
        ("ridge,fedncm", {"rule": "confidence"}, "applies to voting methods"),
        ("fedncm,fedavg", {"epsilon": 2}, "no privacy guarantee"),
        ("ridge,rotpred", {}, "turns or changes pictures"),
    ],
)
def test_a_wrong_setting_is_refused_before_any_training(
    simulate, trainings, method, options, cause
):
    with pytest.raises(OneShotError, match=cause):
        simulate(method, **options)
    assert not trainings


def test_the_command_prints_one_table(cli, digits):
    for name, (x, y) in (("train", digits.train(0, 1)), ("test", digits.test(0, 1))):
        np.savez(name, x=x.reshape(len(x), -1) / 255, y=y)
    line = "simulate --train train.npz --test test.npz --partition iid --sites 2 --report r.html"
    code, out, _ = cli(
        *line.split(), "--task", write_task("embeddings = 64"), "--method", "fedncm,ridge"
    )
    header, *rows = (line.split() for line in out.splitlines()[:3])
    assert (code, header[:5]) == (0, ["Method", "Accuracy", "Sent", "Time", "ε"])
    assert [(row[0], row[6]) for row in rows] == [("fedncm", "none"), ("ridge", "8")]
    assert "The most accurate method here is" in Path("r.html").read_text("utf-8")
