"""Simulated helpers. Anyone can compute their keys, so they protect nothing and keep no record."""

import hashlib
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from oneshotfl.common.arrays import generator
from oneshotfl.data import open_data
from oneshotfl.exchange.helper import opened_request
from oneshotfl.exchange.inspection import FileInfo
from oneshotfl.formats.container import open_file
from oneshotfl.formats.helper import write_release
from oneshotfl.formats.keys import PrivateKey
from oneshotfl.formats.task import Task
from oneshotfl.lab.jobs import Share
from oneshotfl.methods import complete_task
from oneshotfl.methods.ridge.release import has_centre, with_centre
from oneshotfl.privacy.accountant import Accountant
from oneshotfl.privacy.helper import noisy_masks
from oneshotfl.privacy.randomness import Secret
from oneshotfl.receiver import combining
from oneshotfl.receiver.batches import request_for
from oneshotfl.storage.output import write_private, write_text

_SAMPLE_ROWS = 2000


def with_simulated_helpers(task: Task, train: Share) -> Task:
    """The task's helpers get simulated keys. Without any, it gets one, as from `init --helper`."""
    names = task.helpers.keys if task.helpers else ["helper"]
    helpers = (task.helpers.plain() if task.helpers else {}) | {
        "keys": {name: str(_key(name).public) for name in names},
        "receiver": str(_key("").public),
    }
    classes = task.classes or train.pool.dataset.labels.classes
    settings = task.plain() | {"helpers": helpers, "classes": classes}
    helped = complete_task(Task.checked(settings, "--helper", "Leave it out"))[0]
    if task.helpers or not has_centre(helped):
        return helped
    accountant = Accountant(helped.level, Secret(b"simulated"), listed=helped.listed)
    with train.sample(min(_SAMPLE_ROWS, len(train.rows)), generator(0)).on_its_own() as sample:
        return with_centre(helped, open_data(sample, helped, labelled=True), accountant)


def combine(files: Sequence[Path], output: Path, **options: Any) -> FileInfo:
    """The receiver's `combine`, after a request and its releases where the files need them."""
    if (helpers := open_file(files[0]).card.task.helpers) is None:
        return combining.combine(files, output, **options)
    with tempfile.TemporaryDirectory(prefix="oneshotfl-") as folder:
        request, receiver = Path(folder, "request.json"), Path(folder, "receiver.key")
        write_text(request, request_for(list(map(open_file, files))).model_dump_json())
        write_private(receiver, _key("").file_content())
        releases = {Path(folder, str(n)): _key(name) for n, name in enumerate(helpers.keys)}
        for path, key in releases.items():
            write_release(path, *noisy_masks(*opened_request(request, key), key), key)
        return combining.combine(files, output, release=releases, key=receiver, **options)


def _key(name: str) -> PrivateKey:
    return PrivateKey.from_bytes(hashlib.sha512(f"simulated {name}".encode()).digest())
