"""`audit` for each family, with and without noise, and the accuracy that the noise costs."""

import argparse
import os
import tempfile
import warnings
from pathlib import Path
from unittest import mock

from rows import load, of_each_class

import oneshotfl

CLASSES, ROWS = range(2), 1000
METHODS = {
    "ridge": {},
    "ridge, exact": {"exact": True},
    "fedadav": {"method": "fedadav"},
    "monoclass": {"method": "monoclass", "network": "lenet"},
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("methods", nargs="*", default=list(METHODS))
    given = parser.parse_args()
    name = given.data
    warnings.simplefilter("ignore", oneshotfl.OneShotWarning)

    rows, test = load(name, "train"), of_each_class(load(name, "test"), slice(None), CLASSES)
    used, unused = (of_each_class(rows, slice(n, n + ROWS), CLASSES) for n in (0, ROWS))
    for title in given.methods:
        options = METHODS[title]
        # Without an ε, a network's weights have no guarantee, and `ridge` takes 8.
        for epsilon in {"ridge": (8.0, 1.0), "ridge, exact": (None,)}.get(title, (None, 8.0, 1.0)):
            with (
                tempfile.TemporaryDirectory() as scratch,
                mock.patch.dict(os.environ, ONESHOTFL_STATE=scratch),
            ):
                task, site, model = (Path(scratch, file) for file in ("task.toml", "site", "model"))
                oneshotfl.init(used[0][:1], task, classes=range(10), epsilon=epsilon, **options)
                found = oneshotfl.audit(
                    oneshotfl.train(used, site, task=task, exact="exact" in options),
                    used,
                    unused,
                    effort=0,
                )
                accuracy = oneshotfl.evaluate(oneshotfl.combine(site, model), test).accuracy
            print(
                f"{title:13} ε = {epsilon!s:5} AUC {found.auc:.3f}, "
                f"{found.true_positive_rate:.1%} found at 1%, accuracy {accuracy:.1%}",
                flush=True,
            )
