"""The text of the commented task file."""

import textwrap
from collections.abc import Mapping

from oneshotfl.data.modalities import modality_of
from oneshotfl.encoders.registry import ids_for
from oneshotfl.formats.task import DEFAULT_LEVEL, Task, toml_value
from oneshotfl.methods import METHODS, family_of
from oneshotfl.methods.ridge.sums import layout_of

_TEMPLATE = """\
# A oneshotfl task. Send the same copy to every site, which then runs:
#   oneshotfl train DATA --task task.toml --site NAME -o NAME.safetensors
{reveals}

{choices}
# All the classes. With this list no site is too small to send, and a misspelt class is refused.
# Without it, a site sends only the classes that about ten of its people have.
{classes}

# Optional. The column that names each row's patient, part or session; for files, it may be a
# pattern in their names. Without it, each site finds its people from identifiers and likeness.
{group}

# Differential privacy for each person. A site may choose its own level with --epsilon.
{privacy}

{form}
[aliases]
# Other names for a class. Letter case counts only where `classes` lists two spellings.
# "kitten" = "cat"
"""
_SECURE = """
[secure]
# Each site masks its sums, and the receiver learns only the total. Train with --site and --key.
# Every site below must send a file. To train again on other data, all need a new run.
run = {run}
# The sites share the noise. It holds while at most this many of them collude with the receiver.
colluding = {colluding}

[secure.sites]
# Check each key with its site, by another channel than the one that brought this file.
{keys}
"""
_HELPERS = """
[helpers]
# Each site masks its sums, and a helper adds the noise once, to their total. A site leaves out its
# own noise only if it passes --trust with a .pub file that it got from the helper itself.
receiver = {receiver}
{centre}
[helpers.keys]
{keys}
"""
_CENTRE = """\
# The sample's mean features, with noise at this task's epsilon for each person. Sites' sums
# need less noise about it. If the sample's people are also at a site, this adds to their epsilon.
centre = {}
"""
_PRESETS = "default is the best that we know; paper is as published. Voting also has authors."
_RECIPE = """
[recipe]
# Changes to the method's recipe, for every site.
# learning_rate = 0.001
"""


def task_text(task: Task, left_out: Mapping[str, str]) -> str:
    modality = modality_of(task)
    choices = [_setting("method", task.method, f"One of: {', '.join(METHODS)}.")]
    if task.fingerprint:
        where = "A site that has it in a folder first runs: oneshotfl encoder FOLDER"
        choices += [
            _setting("encoder", task.encoder, f"A pretrained encoder. {where}"),
            _setting("fingerprint", task.fingerprint, "Only these very weights are accepted."),
        ]
    elif task.encoder:
        ids = ", ".join(ids_for(task.form))
        known = f"One of: {ids}. For a pretrained one, use init --encoder."
        choices.append(_setting("encoder", task.encoder, known))
    if layout_of(task) and "classifier" not in family_of(task.method).ignored_settings:
        known = "linear, or quadratic for a narrow table of measurements with many classes."
        choices.append(_setting("classifier", task.classifier or "linear", known))
    if modality.networks_see_pictures:
        from oneshotfl.networks import BODIES

        known = f"One of: {', '.join(BODIES)}. Sites may differ."
        choices.append(_setting("network", task.network, known))
    if task.preset:
        choices.append(_setting("preset", task.preset, _PRESETS))
    if task.network:
        epochs = f"epochs = {task.epochs}" if task.epochs else "# epochs = 12"
        choices.append(f"# Without this, the method decides. Sites may differ.\n{epochs}\n")
    text = _TEMPLATE.format(
        reveals=_comment(modality.revealed()),
        choices="\n".join(choices),
        form=modality.task_section(left_out),
        classes=f"classes = {toml_value(task.classes)}"
        if task.classes
        else '# classes = ["cat", "dog"]',
        group=f"group = {toml_value(task.group)}" if task.group else '# group = "patient"',
        privacy=_privacy(task),
    )
    return text + (_RECIPE if task.preset else "") + _secure(task) + _helpers(task)


def _privacy(task: Task) -> str:
    if task.exact:
        return (
            "# Instead, this task asks for no noise at all, so rows can be rebuilt from a file.\n"
            "# That holds only at a site that also passes --exact.\n"
            "exact = true"
        )
    # The default is left unset, since a stated one would stop a site from choosing --exact.
    asks_for_sgd = task.epsilon and task.network and modality_of(task).is_spatial
    is_set = asks_for_sgd or task.level.epsilon != DEFAULT_LEVEL.epsilon, task.delta
    lines = (f"{name} = {value}" for name, value in task.level._asdict().items())
    return "\n".join("# " * (not own) + line for own, line in zip(is_set, lines, strict=True))


def _secure(task: Task) -> str:
    if task.secure is None:
        return ""
    keys = (f"{toml_value(name)} = {toml_value(key)}" for name, key in task.secure.sites.items())
    return _SECURE.format(
        run=toml_value(task.secure.run), keys="\n".join(keys), colluding=task.secure.colluding
    )


def _helpers(task: Task) -> str:
    if task.helpers is None:
        return ""
    keys = (f"{toml_value(name)} = {toml_value(key)}" for name, key in task.helpers.keys.items())
    return _HELPERS.format(
        receiver=toml_value(task.helpers.receiver),
        centre=_CENTRE.format(toml_value(task.helpers.centre)) if task.helpers.centre else "",
        keys="\n".join(keys),
    )


def _comment(text: str) -> str:
    return textwrap.fill(text, 100, initial_indent="# ", subsequent_indent="# ")


def _setting(name: str, value: str | None, comment: str) -> str:
    return f"{_comment(comment)}\n{name} = {toml_value(value)}\n"
