"""Whether the intervals of `explain MODEL` cover true odds ratios, and agree with statsmodels.

    python benchmarks/intervals.py coverage --draws 100
    python benchmarks/intervals.py coverage --draws 10 --commands
    python benchmarks/intervals.py statsmodels data/

`coverage` makes up people whose outcome follows a known logistic regression. It adds the sites'
noise to their total, with the deviations that a real site's file states. With --commands, every
site runs `train` instead. `statsmodels` needs that package, and the folder of federations.py.
"""

import argparse
import math
import os
import tempfile
import warnings
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from federations import FEDERATIONS
from scipy.special import expit

import oneshotfl
from oneshotfl.data import open_data
from oneshotfl.encoders.columns import ColumnEncoder, Layout
from oneshotfl.explaining.coefficients import coefficients_of
from oneshotfl.explaining.population import Population
from oneshotfl.formats.container import open_file
from oneshotfl.methods.ridge.moments import Moments
from oneshotfl.methods.ridge.pooling import Pool
from oneshotfl.methods.ridge.sums import Totals, noise_of, pack

KINDS = ("symmetric", "skewed", "rare outcome", "collinear")
TASK_ROWS, TASKS = 200, 10


def people(kind: str, rows: int, rng: np.random.Generator) -> tuple[pd.DataFrame, dict]:
    """A table, and each term's true log odds ratio. All its columns are correlated."""
    u = 0.6 * rng.normal(size=(rows, 1)) + 0.8 * rng.normal(size=(rows, 8))
    if kind == "collinear":
        u[:, 7] = 0.7 * u[:, 1] + 0.3 * u[:, 0] + 0.2 * u[:, 7]
    columns = {
        "age": (60 + 10 * u[:, 0], 0.05),
        "pressure": (130 + 15 * u[:, 1], 0),
        "smokes": (1 * (u[:, 2] > 0.5), 0.7),
        "drug": (1 * (u[:, 3] > 1.65), -0.8),
    }
    if kind != "symmetric":
        columns |= {
            "marker": (5 * np.exp(u[:, 4]), 0.06),
            "stay": (rng.poisson(3 * np.exp(0.5 * u[:, 5])), -0.1),
            "oxygen": (100 - 4 * np.exp(0.7 * u[:, 7]), -0.08),
        }
    table = pd.DataFrame({name: values for name, (values, _) in columns.items()}).round(2)
    table["stage"] = np.array(list("abc"))[np.digitize(u[:, 6], [-0.8, 0.6])]
    truth = {(name, None): effect for name, (_, effect) in columns.items()}
    truth |= {("stage", "b"): 0.3, ("stage", "c"): 1.0}
    log_odds = sum(
        effect * (table[name] if value is None else table[name] == value)
        for (name, value), effect in truth.items()
    )
    log_odds += (-3 if kind == "rare outcome" else -0.7) - log_odds.mean()
    return table.assign(label=1 * (rng.random(rows) < expit(log_odds))), truth


def trained(rows: pd.DataFrame, task: Path, site: str, **options: bool) -> Path:
    """Each run is a study of its own, so each has a fresh state folder."""
    os.environ["ONESHOTFL_STATE"] = folder = tempfile.mkdtemp(dir=task.parent)
    return oneshotfl.train(rows, Path(folder, "site"), task=task, site=site, **options).path


def through_commands(task: Path, rows: pd.DataFrame, sites: int) -> list:
    files = [trained(rows[site::sites], task, str(site)) for site in range(sites)]
    return oneshotfl.explain(oneshotfl.combine(files, task.with_name("model"))).coefficients


def through_sums(file: Path, rng: np.random.Generator, rows: pd.DataFrame, sites: int) -> list:
    site = open_file(file)
    task, noise = site.card.task, {k: math.sqrt(sites) * v for k, v in noise_of(site).items()}
    data = open_data(rows, task, labelled=False)
    x = np.concatenate([batch for _, batch in data.batches("Reading rows", len(rows))])
    x, y = ColumnEncoder(task.table)(x).astype(float), np.eye(2)[rows.label]
    errors = rng.normal(size=(x.shape[1],) * 2)
    gram = x.T @ x + noise["gram"] * (errors + errors.T) / 2
    sums = y.T @ x + noise["class_sums"] * rng.normal(size=(2, x.shape[1]))
    counts = (y.sum(0) + noise["counts"] * rng.normal(size=2)).clip(min=1)
    total, mean_noise = Totals(pack(gram), sums, counts, noise), (noise["class_sums"] / counts) ** 2
    pool = Pool(total, counts, sums / counts[:, None], mean_noise, [], None, 0 * counts, 0 * counts)
    moments = Moments.of(pool, Layout.of(task.table), [], ["0", "1"], [0, 1])
    return coefficients_of(Population(task.table, moments), ["0", "1"])


def coverage(arguments: argparse.Namespace, folder: Path) -> pd.DataFrame:
    records, rng = [], np.random.default_rng(arguments.seed)
    for kind, number in product(arguments.kinds, range(min(TASKS, arguments.draws))):
        sample = people(kind, TASK_ROWS, rng)[0]
        task = oneshotfl.init(sample, folder / "task.toml", classes=[0, 1], force=True)
        fit = partial(through_sums, trained(sample, Path(task), "any"), rng)
        fit = partial(through_commands, Path(task)) if arguments.commands else fit
        draws = range(number, arguments.draws, TASKS)
        for rows, sites, _ in product(arguments.rows, arguments.sites, draws):
            table, truth = people(kind, rows, rng)
            for one in fit(table, sites):
                true = truth.get((one.column, one.value), 0)
                true -= truth.get((one.column, one.reference), 0) if one.value else 0
                records.append(
                    {"kind": kind, "rows": rows, "sites": sites}
                    | {"term": f"{one.column} {one.value or ''}"}
                    | {"covered": one.interval[0] <= true <= one.interval[1]}
                    | {"width": np.ptp(one.interval) * one.scale}
                    | {"error": (one.estimate - true) * one.scale}
                )
    found = pd.DataFrame(records)
    cells = ["kind", "rows", "sites"]
    by_term = found.pivot_table("covered", cells, "term")
    print(by_term.assign(all=found.groupby(cells).covered.mean()).round(2).to_string())
    print("\nThe median width, for a typical difference in a column:")
    print(found.pivot_table("width", ["kind", "rows"], "sites", "median").round(2).to_string())
    return found


def against_statsmodels(arguments: argparse.Namespace, folder: Path) -> pd.DataFrame:
    """Exact sums of each table's training rows. Both regressions get a term for blanks."""
    import statsmodels.api as sm

    records, cohort = [], []
    for name in (name for name, one in FEDERATIONS.items() if one.kind == "sites"):
        x, y = FEDERATIONS[name].split(arguments.data, 0).train
        rows = x.assign(label=y)
        task = oneshotfl.init(
            rows, folder / "task.toml", exact=True, encoder="table-v3", force=True
        )
        model = oneshotfl.combine(trained(rows, Path(task), name, exact=True), folder / "model")
        ours = (equation := oneshotfl.explain(model)).coefficients
        for one in equation.cohort:
            if one.site is None and one.column and one.estimate is not None:
                cells = x[one.column][y == one.class_name]
                if one.statistic == "share":
                    cells = cells.dropna().map(
                        lambda c: c.lower() if isinstance(c, str) else f"{c:g}"
                    )
                    cells = cells == one.value.lower()
                true = (cells.isna() if one.statistic == "missing" else cells).mean()
                unit = cells.std() if one.statistic == "mean" else 1
                cohort.append((one.statistic, abs(one.estimate - true) / unit))
        terms = [
            x[one.column] if one.value is None else x[one.column].str.lower() == one.value.lower()
            for one in ours
        ]
        blanks = x.loc[:, x.isna().any()].isna().T.drop_duplicates().T
        design = sm.add_constant(np.nan_to_num(pd.concat([*terms, blanks], axis=1).to_numpy(float)))
        theirs = sm.GLM(y == "yes", design, sm.families.Binomial()).fit()
        for one, estimate, error in zip(ours, theirs.params[1:], theirs.bse[1:], strict=False):
            if error * one.scale < 2:  # beyond that, the rows have next to no such value
                records.append(
                    {"table": name, "term": f"{one.column} {one.value or ''}"}
                    | {"ours": one.estimate, "theirs": estimate}
                    | {"errors apart": abs(one.estimate - estimate) / error}
                    | {"width ratio": np.ptp(one.interval) / (2 * 1.96 * error)}
                    | {"inside": one.interval[0] <= estimate <= one.interval[1]}
                )
    found = pd.DataFrame(records)
    print(found.round(3).to_string())
    print(found.iloc[:, 4:].astype(float).describe(percentiles=[0.5, 0.9]).round(2).to_string())
    print("\nThe cohort table's errors, as shares or in standard deviations of the column:")
    errors = pd.DataFrame(cohort, columns=["statistic", "error"]).groupby("statistic").error
    print(errors.agg(["count", "median", "max"]).round(3).to_string())
    return found


def main(words: list[str] | None = None) -> pd.DataFrame:
    layout = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=layout)
    parser.add_argument("what", choices=["coverage", "statsmodels"])
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--rows", type=int, nargs="+", default=[200, 2000, 20_000])
    parser.add_argument("--sites", type=int, nargs="+", default=[2, 50])
    parser.add_argument("--draws", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--commands", action="store_true")
    arguments = parser.parse_args(words)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        run = coverage if arguments.what == "coverage" else against_statsmodels
        return run(arguments, Path(folder))


if __name__ == "__main__":
    main()
