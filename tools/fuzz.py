"""Coverage-guided fuzzing of the card, task and table parsers. Needs `pip install atheris`.

    python tools/fuzz.py card -max_total_time=120     # or task, or table

Any exception but `OneShotError` is a fault. Cards get a right digest after they are changed, so
that the checks behind it are reached.
"""

import json
import sys
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path

import atheris
import numpy as np
import pandas as pd
import safetensors.numpy
import tomli_w
import torch  # noqa: F401 - imported first, so that it is not instrumented

with atheris.instrument_imports(include=["oneshotfl"]):
    import oneshotfl
    from oneshotfl.formats import container
    from oneshotfl.methods import settle_task
    from oneshotfl.receiver import combining, prediction
    from oneshotfl.site.plan import Options, Plan

FIXTURES = Path(__file__).parents[1] / "tests" / "fixtures"
SCRATCH = tempfile.TemporaryDirectory()
FILE = Path(SCRATCH.name, "input.csv")
ODD = [
    None,
    True,
    0,
    -1,
    1,
    2,
    3,
    2**31,
    10**30,
    0.5,
    1e308,
    -1e308,
    1e-320,
    "",
    " ",
    "\0",
    "a/b",
    [],
    {},
]
TABLE = 'size,kind,seen,note,label\n1.5,a,03/14/2020,one two,x\n"2,000.5",b,2021-01-02,,y\n'


def places(node, found):
    for key in node if isinstance(node, dict) else range(min(3, len(node))):
        found.append((node, key))
        if isinstance(node[key], dict | list):
            places(node[key], found)
    return found


def changed(document, source):
    """One to three values replaced, removed or copied from elsewhere in the document."""
    document = json.loads(json.dumps(document))
    for _ in range(source.ConsumeIntInRange(1, 3)):
        if every := places(document, []):
            (node, key), (other, other_key) = (source.PickValueInList(every) for _ in range(2))
            text = source.ConsumeUnicode(source.ConsumeIntInRange(0, 8))
            values = [*ODD, text, json.loads(json.dumps(other[other_key]))]
            if source.ConsumeIntInRange(0, 9):
                node[key] = json.loads(json.dumps(source.PickValueInList(values)))
            else:
                del node[key]
    return document


def stored(path):
    return json.loads(container.open_file(path).digested_card), safetensors.numpy.load_file(path)


FILES = [stored(path) for path in sorted(FIXTURES.glob("*/*/*.safetensors"))]


def fuzz_card(source):
    original, tensors = source.PickValueInList(FILES)
    card = changed(original, source)
    card |= {"digest": container._digest(container._canonical(card), tensors), "signature": None}
    safetensors.numpy.save_file(tensors, FILE, {"card": container._canonical(card)})
    model, info = FILE, oneshotfl.inspect(FILE)
    if info.kind == "site":
        model = combining.combine(FILE, FILE.with_name("model"))
    if info.card["task"]["fingerprint"] is None:
        rows = (
            pd.read_csv(FIXTURES / "table.csv")[:2]
            if original["task"].get("table")
            else np.zeros((1, 8, 8))
        )
        width = original["task"].get("embeddings")
        prediction.predict(model, np.ones((1, width)) if width else rows)


def fuzz_task(source):
    task = changed(source.PickValueInList(FILES)[0]["task"], source)
    with suppress(TypeError):  # TOML has no null
        settings = json.loads(
            json.dumps(task), object_hook=lambda d: {k: v for k, v in d.items() if v is not None}
        )
        FILE.write_bytes(spliced(tomli_w.dumps(settings), source))
    if FILE.exists() and b"/" not in FILE.read_bytes():  # a hub's name would be looked up
        settle_task(FILE)


def fuzz_table(source):
    FILE.write_bytes(spliced(TABLE, source))
    for _, rows in Plan.of(FILE, Options(), "check").data.batches("Reading"):
        assert rows.isfinite().all()


def spliced(text, source):
    content = text.encode(errors="surrogatepass")
    for _ in range(source.ConsumeIntInRange(0, 3)):
        start, lost, gained = (source.ConsumeIntInRange(0, most) for most in (len(content), 9, 9))
        content = content[:start] + source.ConsumeBytes(gained) + content[start + lost :]
    return content


def run(content):
    with suppress(oneshotfl.OneShotError):
        TARGET(atheris.FuzzedDataProvider(content))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    TARGET = {"card": fuzz_card, "task": fuzz_task, "table": fuzz_table}[sys.argv.pop(1)]
    atheris.Setup([*sys.argv, "-len_control=0", "-max_len=64", "-rss_limit_mb=4096"], run)
    atheris.Fuzz()
