"""Writing the commented task file that sites share."""

import textwrap
from pathlib import Path

from oneshotfl.data import Data, open_data
from oneshotfl.encoders import ENCODERS
from oneshotfl.errors import OneShotError
from oneshotfl.files.output import PathLike, check_text_output, write_text
from oneshotfl.methods import families_by_method, settle_task
from oneshotfl.networks import BODIES
from oneshotfl.task import Images, Task

_TEMPLATE = """\
# A oneshotfl task. Send the same copy to every site, which then runs:
#   oneshotfl train DATA --task task.toml --site NAME -o NAME.safetensors
# It holds nothing from the data that it was made with.

{choices}
# Optional. With a list, a site's class that is not on it is refused, which catches misspellings.
# Without one, no site needs to know the others' classes.
# classes = ["cat", "dog"]

[images]
# Every picture becomes 32 x 32 RGB, or 224 x 224 for a pretrained encoder.
# Set to true if a mirrored picture keeps its class: animals do; digits and text do not.
mirror = {mirror}
# The values of black and white, for every picture at every site. Without it, they follow the
# pixel type: 0 to 255 for 8 bits, 0 to 65535 for 16 bits, 0 to 1 for floats.
{pixel_range}

[aliases]
# Other names for a class. Letter case and outer spaces never matter.
# "kitten" = "cat"
"""
_PRESETS = "default is short; paper is the published protocol; monoclass also has remedied."
_RECIPE = """
[recipe]
# Changes to the method's recipe, for every site.
# learning_rate = 0.001
"""


def init(
    data: Data,
    output: PathLike,
    *,
    method: str | None = None,
    encoder: str | None = None,
    network: str | None = None,
    preset: str | None = None,
    epochs: int | None = None,
    pixel_range: tuple[float, float] | None = None,
    mirror: bool = False,
    force: bool = False,
) -> Path:
    """Check that a sample of data can be read, and write a task file for it.

    An existing file is replaced only with `force`, since it may hold edits.
    """
    task, _ = settle_task(
        None, method=method, encoder=encoder, network=network, preset=preset, epochs=epochs
    )
    images = Images.checked(
        task.images.plain() | {"pixel_range": pixel_range, "mirror": bool(mirror)},
        "--pixel-range",
        "Give BLACK WHITE",
    )
    task = task.model_copy(update={"images": images})
    path = check_text_output(output, data)
    if path.exists() and not force:
        raise OneShotError(path, "already exists", "Give another path, or replace it with --force")
    for _batch in open_data(data, task, labelled=False).batches("Reading pictures"):
        pass
    write_text(path, _text(task))
    return path


def _text(task: Task) -> str:
    choices = [_setting("method", task.method, f"One of: {', '.join(families_by_method())}.")]
    if task.fingerprint:
        where = "A site that has it in a folder first runs: oneshotfl encoder FOLDER"
        choices += [
            _setting("encoder", task.encoder, f"A pretrained encoder. {where}"),
            _setting("fingerprint", task.fingerprint, "Only these very weights are accepted."),
        ]
    elif task.encoder:
        known = f"One of: {', '.join(ENCODERS)}. For a pretrained one, run init with --encoder."
        choices.append(_setting("encoder", task.encoder, known))
    if task.network and not task.encoder:
        known = f"One of: {', '.join(BODIES)}. Sites may differ."
        choices.append(_setting("network", task.network, known))
    if task.network:
        choices += [
            _setting("preset", task.preset, _PRESETS),
            "# Without this, the preset decides. Sites may differ.\n"
            + (f"epochs = {task.epochs}\n" if task.epochs else "# epochs = 12\n"),
        ]
    bounds = task.images.pixel_range
    text = _TEMPLATE.format(
        choices="\n".join(choices),
        mirror=str(task.images.mirror).lower(),
        pixel_range=f"pixel_range = {list(bounds)}" if bounds else "# pixel_range = [0, 4095]",
    )
    return text + (_RECIPE if task.network else "")


def _setting(name: str, value: str | None, comment: str) -> str:
    wrapped = textwrap.fill(comment, 100, initial_indent="# ", subsequent_indent="# ")
    return f'{wrapped}\n{name} = "{value}"\n'
