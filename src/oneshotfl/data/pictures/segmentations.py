"""Segmentation masks that lie among the pictures. Both a file's name and its pixels must tell."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path

import numpy as np

from oneshotfl.common.errors import OneShotError, warn
from oneshotfl.common.wording import counted, listing
from oneshotfl.data.pictures.decoding import decode, stem_of
from oneshotfl.data.pictures.rasters import size_of
from oneshotfl.data.source import DataSource
from oneshotfl.formats.images import Images

_WORDS = "mask|seg|segmentation|label|labelmap|annotation|gt|ground[ _-]?truth|roi"
_NAMED = re.compile(rf"(?<![a-z])({_WORDS})(s|str|sts)?(?![a-z])", re.I)  # as in labelsTr
_PHOTOGRAPHS = (".jpg", ".jpeg", ".heic")
_PLAIN = Images(preparation="rgb-v2")
_FEW_VALUES, _FLAT_SHARE, _SAMPLE = 4, 0.9, 9
_KEEP = "if they are pictures, give --read masks=keep"


def without_masks(source: DataSource, folder: Path, ids: Sequence[str]) -> list[str]:
    if source.spelling.masks == "keep":
        return list(ids)
    is_flat = source.found.setdefault("is flat", cache(partial(_is_flat, folder)))
    named = [name for name in ids if _NAMED.search(stem_of(name))]
    others = sorted(set(ids) - set(named))
    masks = {*_among_named(named, others, is_flat), *_among_namesakes(folder, others, is_flat)}
    if masks:
        found = listing([name for name in ids if name in masks], 3)
        what = f"{counted(len(masks), 'file')} named and drawn like segmentation masks ({found})"
        kept = [name for name in named if name not in masks]
        warn(
            f"{folder}: left out {what}; {_KEEP}."
            + f" Kept, though named like masks: {listing(kept, 3)}." * bool(kept)
        )
    return [name for name in ids if name not in masks]


def _among_named(
    named: list[str], others: list[str], is_flat: Callable[[str], bool]
) -> Iterator[str]:
    """Such as a_mask.png and masks/a.png. Among drawings, flat areas tell nothing."""
    if named and 2 * sum(map(is_flat, _sample(others))) < len(_sample(others)):
        # A class of people in masks is spared a second decoding.
        for group in _grouped(named, lambda name: name.rpartition("/")[0]):
            if any(map(is_flat, _sample(group))):
                yield from filter(is_flat, group)


def _among_namesakes(
    folder: Path, names: list[str], is_flat: Callable[[str], bool]
) -> Iterator[str]:
    """Such as a.png, beside an a.jpg of the same size."""
    for namesakes in (group for group in _grouped(names, stem_of) if len(group) > 1):
        if flat := [n for n in namesakes if not n.lower().endswith(_PHOTOGRAPHS) and is_flat(n)]:
            sizes = {size_of(folder / name) for name in namesakes if not is_flat(name)}
            yield from (name for name in flat if {size_of(folder / name), None} & sizes)


def _grouped(names: list[str], key: Callable[[str], str]) -> list[list[str]]:
    groups = defaultdict(list)
    for name in names:
        groups[key(name)].append(name)
    return list(groups.values())


def _sample(names: list[str]) -> list[str]:
    """Evenly spread, in neighbouring pairs, since two kinds of file may alternate."""
    step = max(2, len(names) // _SAMPLE)
    return names[::step] + names[1::step]


def _is_flat(folder: Path, name: str) -> bool:
    """Made of areas of one value. What cannot be read is left for its reader to report."""
    try:
        pixels = decode(folder / name, _PLAIN)
    except OneShotError:
        return False
    if pixels.shape[1] > 1 and (pixels[:, 1:] == pixels[:, :-1]).all(2).mean() >= _FLAT_SHARE:
        return True
    return all(len(np.unique(part)) <= _FEW_VALUES for part in (pixels[::8, ::8], pixels))
