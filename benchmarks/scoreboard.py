"""The default model on real federations, beside a constant, each site alone and pooled training.

    python benchmarks/scoreboard.py data/ results/ --half tuning --no-exact
    python benchmarks/scoreboard.py data/ results/ --helper --epsilon 1 --only mnist cifar10

federations.py says what the data folder holds. Figures go to a JSON file for each federation as
they come, and the same command goes on from there, so give a new results folder after changing
the package. Baselines are kept in the data folder, and features in the package's cache.

With --helper, all sites also train again and trust a helper to add the noise once. A task for
pictures or text then holds a noisy mean of its sample, so that sample is kept from the sites: a
tenth of the training rows, and at most 2,000.
"""

import argparse
import hashlib
import json
import os
import shutil
import sys
import tempfile
import time
import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import torch
from baselines import baselines, figures, scale_features, table_columns
from federations import FEDERATIONS, HALVES, Federation, Rows, Split
from sklearn.exceptions import ConvergenceWarning

import oneshotfl
from oneshotfl.common.devices import OnDevice
from oneshotfl.encoders import ENCODERS
from oneshotfl.encoders.pretrained.row_cache import RowCache
from oneshotfl.formats.container import open_file, tensors_digest
from oneshotfl.formats.keys import PrivateKey
from oneshotfl.storage.output import write_private

SAMPLE_ROWS = 2000
LARGE_SITE = 100
LOG_LOSS_MARGIN = 0.01


def digest(features: object) -> str:
    """Names an encoder by what it computes, so that no cache outlives a change to it."""
    return hashlib.sha256(np.asarray(features).tobytes()).hexdigest()[:16]


def cached_picture_encoders() -> dict:
    """The built-in picture encoders, behind the row cache that pretrained ones have."""
    probe = torch.rand(1, 3, 32, 32, generator=torch.Generator().manual_seed(0))

    def load(plain: Callable, *arguments: object) -> OnDevice:
        encode = plain(*arguments)
        name = f"scoreboard-{digest(encode(probe.numpy()))}"
        return replace(encode, function=RowCache(encode.function, name))

    return {
        name: replace(encoder, load=partial(load, encoder.load))
        for name, encoder in ENCODERS.items()
        if encoder.form == "pictures"
    }


def as_data(rows: Rows, kind: str, scratch: Path, *, labelled: bool = True) -> object:
    """The rows as a user would give them: photographs in folders, and the rest in memory."""
    if kind != "photographs":
        x = rows.x.tolist() if kind == "text" else rows.x
        return (x, rows.y) if labelled else x
    folder = Path(tempfile.mkdtemp(dir=scratch))
    for number, (path, label) in enumerate(zip(*rows, strict=True)):
        place = folder / label if labelled else folder
        place.mkdir(exist_ok=True)
        shutil.copyfile(path, place / f"{number:05}{path.suffix}")
    return folder


def site_state(scratch: Path, draw: int, site: str):
    """A fresh state folder, whose secret makes this draw's noise repeatable."""
    folder = Path(tempfile.mkdtemp(dir=scratch))
    (folder / "noise.key").write_bytes(hashlib.sha256(f"{draw} {site}".encode()).digest())
    return mock.patch.dict(os.environ, ONESHOTFL_STATE=str(folder))


def key_of(party: str, draw: int, scratch: Path) -> tuple[Path, Path]:
    """As from keygen, but fixed by the draw, since a helper's noise follows from its key."""
    key = PrivateKey.from_bytes(hashlib.sha512(f"{draw} {party}".encode()).digest())
    private, public = scratch / f"{party}.key", scratch / f"{party}.pub"
    write_private(private, key.file_content())
    public.write_text(f'{party} = "{key.public}"', "utf-8")
    return private, public


def sample_of(split: Split, *, is_spent: bool) -> tuple[Rows, Split]:
    """The rows that `init` sees. If it spends their budget, the split goes on without them."""
    order = np.random.default_rng(0).permutation(len(split.train.y))
    if not is_spent:
        return split.train.take(order[:SAMPLE_ROWS]), split
    if split.spare is not None:
        return split.spare, split
    is_sample = np.argsort(order) < min(SAMPLE_ROWS, len(order) // 10)
    rest = {"train": split.train.take(~is_sample), "train_sites": split.train_sites[~is_sample]}
    return split.train.take(is_sample), replace(split, **rest)


def federate(
    federation: Federation,
    split: Split,
    draw: int,
    scratch: Path,
    model: str = "ours",
    epsilon: float | None = None,
) -> tuple[dict, Path]:
    """Runs the commands, for the `model` ours, helper or exact. Gives its figures, and a file."""
    given = partial(as_data, kind=federation.kind, scratch=scratch)
    scratch, exact, is_helped = (
        Path(tempfile.mkdtemp(dir=scratch)),
        model == "exact",
        model == "helper",
    )
    is_table = isinstance(split.train.x, pd.DataFrame)
    sample, split = sample_of(split, is_spent=is_helped and not is_table)
    level = {"exact": True} if exact else {"epsilon": epsilon}
    for_init = {"classes": split.classes, "encoder": federation.encoder} | level
    for_init["mirror"] = federation.mirror
    for_train = {"allow_small_classes": exact} | level
    for_combine = {"priors": "equal" if federation.equal_priors else None}
    if is_helped:
        helper_key, for_init["helper"] = key_of("helper", draw, scratch)
        for_combine["key"], for_init["receiver"] = key_of("receiver", draw, scratch)
        for_train["trust"] = for_init["helper"]
    files, refusals = [], {}
    with site_state(scratch, draw, "the receiver"):
        task = oneshotfl.init(given(sample), scratch / "task.toml", **for_init)
        for number, (site, rows) in enumerate(split.sites.items()):
            path = scratch / f"{number}.safetensors"
            try:
                with site_state(scratch, draw, site):
                    oneshotfl.train(given(rows), path, task=task, site=site, **for_train)
                files.append(path)
            except oneshotfl.OneShotError as error:
                refusals[site] = error.cause
        if not files:
            raise RuntimeError(f"Every site was refused: {refusals}")
        if exact:  # sites of one patient can have equal sums, which `combine` takes for one file
            files = list({tensors_digest(open_file(one).tensors()): one for one in files}.values())
        if is_helped:
            request = oneshotfl.request(files, scratch / "request.json")
            for_combine["release"] = oneshotfl.release(request, scratch / "release", key=helper_key)
        combined = oneshotfl.combine(files, scratch / "model.safetensors", **for_combine)
        found = oneshotfl.predict(combined, given(split.test, labelled=False))
    probabilities = pd.DataFrame(found.probabilities, columns=found.classes)
    probabilities = probabilities.reindex(columns=split.classes, fill_value=0).to_numpy()
    size = max(file.stat().st_size for file in files)
    more = {"unknown": found.unknown.mean(), "bytes": size, "refusals": refusals}
    return figures(probabilities, split) | more, files[0]


def kept_baselines(federation: Federation, split: Split, file: Path, kept: Path) -> dict:
    """On a table's columns, or on the features of the site file's encoder. Computed once."""

    def encode(rows: Rows) -> np.ndarray:
        data = as_data(rows, federation.kind, file.parent, labelled=False)
        return np.asarray(statistics.encode(data))

    if is_table := isinstance(split.train.x, pd.DataFrame):
        x, test = table_columns(split)
    else:
        statistics = oneshotfl.statistics(file)
        test = encode(split.test)
    path = kept.with_name(f"{kept.name}-{digest(test)}.json")
    if not path.exists():
        if not is_table:
            scale_features(x := encode(split.train), test)
        save(path, baselines(split, x, test, equal_priors=federation.equal_priors))
    return json.loads(path.read_text("utf-8"))


def save(path: Path, content: dict) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_suffix(f".{os.getpid()}.partial")
    unfinished.write_text(json.dumps(content, indent=1), "utf-8")
    unfinished.replace(path)


def run(name: str, arguments: argparse.Namespace) -> list[dict]:
    """A record for each draw. Of draws on one split, only the first has exact and baselines."""
    federation, epsilon = FEDERATIONS[name], arguments.epsilon
    path = arguments.results / (f"{name}-epsilon-{epsilon:g}.json" if epsilon else f"{name}.json")
    records = json.loads(path.read_text("utf-8")) if path.exists() else {}
    draws = range(arguments.draws or federation.draws)
    for draw in draws:
        record = records.setdefault(str(draw), {})
        is_new_split = federation.resplit or draw == 0
        wanted = {
            "ours": not arguments.no_default,
            "helper": arguments.helper,
            "exact": is_new_split and not arguments.no_exact,
        }
        if not (models := [one for one in wanted if wanted[one] and one not in record]):
            continue
        started, seed = time.perf_counter(), draw if federation.resplit else 0
        split = federation.split(arguments.data, seed)
        for model in models:
            with tempfile.TemporaryDirectory() as scratch:
                record[model], file = federate(
                    federation, split, draw, Path(scratch), model, epsilon
                )
                record |= sizes(split)
                if model == "ours" and is_new_split and not arguments.no_baselines:
                    kept = arguments.data / "baselines" / f"{name}-{seed}"
                    record |= kept_baselines(federation, split, file, kept)
            save(path, records)
        print(f"{name}, draw {draw}: {time.perf_counter() - started:.1f} s", file=sys.stderr)
    return [records[str(draw)] for draw in draws]


def sizes(split: Split) -> dict:
    """Only real sites count as large, by their training and test rows together."""
    rows = Counter([] if split.test_sites is None else [*split.train_sites, *split.test_sites])
    return {
        "rows": len(split.train.y),
        "sites": len(set(split.train_sites)),
        "large_sites": [site for site, count in rows.items() if count >= LARGE_SITE],
    }


def sites_beaten(records: list[dict], model: str) -> str:
    """How many large sites have less log-loss on their own test rows with it than alone."""
    if not (large := records[0]["large_sites"]) or any({model, "alone"} - set(r) for r in records):
        return ""
    theirs, own = (
        pd.DataFrame([one[name]["site_losses"] for one in records])[large].sum()
        for name in (model, "alone")
    )
    return f"{(theirs < own).sum()} of {len(large)}"


def table_rows(name: str, records: list[dict]) -> dict[str, dict[str, str]]:
    """The federation's row in each table. A cell is a mean over draws, unless it says worst."""
    federation, first = FEDERATIONS[name], records[0]

    def values(model: str, figure: str) -> list:
        return [one[model][figure] for one in records if model in one]

    def cell(model: str, figure: str, form: str, summary: Callable = np.mean) -> str:
        return format(summary(found), form) if (found := values(model, figure)) else ""

    def compared(figure: str, form: str, worst: Callable, target: float | None) -> dict[str, str]:
        others = ("helper", "exact", "constant", "alone", "pooled", "boosting")
        return {
            "Target": "" if target is None else format(target, form),
            "Ours": cell("ours", figure, form),
            "Worst draw": cell("ours", figure, form, worst),
        } | {model.capitalize(): cell(model, figure, form) for model in others}

    def refused(model: str) -> str:
        return cell(model, "refusals", "d", lambda draws: max(map(len, draws)))

    accuracy_target, loss_target = federation.target, None
    if federation.kind == "sites":
        pooled = values("pooled", "log_loss")
        near_pooled = np.mean(pooled) + LOG_LOSS_MARGIN if pooled else None
        accuracy_target, loss_target = None, federation.target or near_pooled
    score = "worse_recall" if federation.equal_priors else "accuracy"
    size = {"Sites": f"{first['sites']}", "Rows": f"{first['rows']:,}", "Draws": f"{len(records)}"}
    beaten = {
        f"Sites beaten, {model}": sites_beaten(records, model) for model in ("ours", "pooled")
    }
    return {
        "Accuracy, or the worse recall where a class is rare": size
        | compared(score, ".1%", min, accuracy_target),
        "Log-loss": compared("log_loss", ".3f", max, loss_target) | beaten,
        "Confidence, the flag and the files": {
            "Calibration error": cell("ours", "calibration_error", ".3f"),
            "Helper": cell("helper", "calibration_error", ".3f"),
            "Exact": cell("exact", "calibration_error", ".3f"),
            "Pooled": cell("pooled", "calibration_error", ".3f"),
            "Confidence − accuracy, worst": cell("ours", "overconfidence", "+.2f", max),
            "Flagged unknown, worst": cell("ours", "unknown", ".1%", max),
            "Largest file, bytes": cell("ours", "bytes", ",", max),
            "Sites refused": refused("ours"),
            "Refused, exact": refused("exact"),
        },
    }


def show(results: dict[str, list[dict]]) -> None:
    tables = {}
    for name in sorted(results, key=lambda name: HALVES.index(FEDERATIONS[name].half)):
        for title, row in table_rows(name, results[name]).items():
            first = {"Federation": name, "Half": FEDERATIONS[name].half}
            tables.setdefault(title, []).append(first | row)
    for title, rows in tables.items():
        columns = [column for column in rows[0] if any(row[column] for row in rows)]
        print(f"\n### {title}\n\n| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
        for row in rows:
            print(f"| {' | '.join(row[column] for column in columns)} |")


def main(words: list[str] | None = None) -> None:
    layout = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=layout)
    parser.add_argument("data", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--only", nargs="+", metavar="NAME", help="federations, or kinds of them")
    parser.add_argument("--half", choices=HALVES)
    parser.add_argument("--draws", type=int, help="in place of each federation's own number")
    parser.add_argument("--epsilon", type=float, help="in place of the default, 8")
    parser.add_argument("--helper", action="store_true", help="add a column for noise added once")
    for flag in ("--no-default", "--no-exact", "--no-baselines"):
        parser.add_argument(flag, action="store_true")
    arguments = parser.parse_args(words)
    kinds = {federation.kind for federation in FEDERATIONS.values()}
    only = set(arguments.only or kinds)
    if only - kinds - set(FEDERATIONS):
        parser.error(f"--only takes {', '.join([*sorted(kinds), *FEDERATIONS])}")
    names = [
        name
        for name, federation in FEDERATIONS.items()
        if name in only or (federation.kind in only and not federation.on_request)
        if arguments.half in (None, federation.half)
    ]
    with warnings.catch_warnings(), mock.patch.dict(ENCODERS, cached_picture_encoders()):
        warnings.simplefilter("ignore", oneshotfl.OneShotWarning)
        warnings.simplefilter("ignore", ConvergenceWarning)
        show({name: run(name, arguments) for name in names})


if __name__ == "__main__":
    main()
