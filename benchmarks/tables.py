"""A table split by class, one class a site, beside gradient boosting on the pooled rows."""

import argparse
import tempfile
import warnings
from pathlib import Path

import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import train_test_split

import oneshotfl
from oneshotfl.task import read_task

SAMPLE_ROWS = 500


def boosting(train: pd.DataFrame, test: pd.DataFrame, task: Path, label: str) -> float:
    """With its default settings, on the task's columns."""
    columns = read_task(task).table.columns
    both = pd.concat([train, test])[list(columns)]
    both = both.astype({name: "category" for name in columns if columns[name].type != "number"})
    model = HistGradientBoostingClassifier(random_state=0).fit(both[: len(train)], train[label])
    return model.score(both[len(train) :], test[label])


def federated(train: pd.DataFrame, test: pd.DataFrame, task: Path, label: str) -> float:
    files = [
        oneshotfl.train(rows, task.with_name(f"site{site}"), task=task, site=str(site))
        for site, (_, rows) in enumerate(train.groupby(label))
    ]
    return oneshotfl.evaluate(oneshotfl.combine(files, task.with_name("model")), test).accuracy


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", help="a CSV file")
    parser.add_argument("test", help="a CSV file, or 'validation' for a fifth of the training rows")
    parser.add_argument("methods", nargs="*", default=["boosting", "ridge"])
    parser.add_argument("--label", default="label")
    parser.add_argument("--encoder")
    parser.add_argument("--one-class-sample", action="store_true", help="as a real site has")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", oneshotfl.OneShotWarning)

    label, train = arguments.label, pd.read_csv(arguments.train)
    if arguments.test == "validation":
        train, test = train_test_split(train, test_size=0.2, stratify=train[label], random_state=1)
    else:
        test = pd.read_csv(arguments.test)
    seen = train[train[label] == train[label].mode()[0]] if arguments.one_class_sample else train
    sample = seen.sample(min(SAMPLE_ROWS, len(seen)), random_state=0)
    for method in arguments.methods:
        with tempfile.TemporaryDirectory() as scratch:
            is_ours = method != "boosting"
            options = {"method": method, "encoder": arguments.encoder} if is_ours else {}
            task = oneshotfl.init(sample, Path(scratch, "task.toml"), label=label, **options)
            accuracy = (federated if is_ours else boosting)(train, test, task, label)
        print(f"{Path(arguments.train).stem:20} {method:10} {accuracy:.2%}", flush=True)
