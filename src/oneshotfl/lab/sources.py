"""The data given to a simulation: one data set, or a folder or file for each site."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from oneshotfl.common.errors import OneShotError, as_path, name_of
from oneshotfl.common.names import absent, check_site_name, join_names, overlap
from oneshotfl.data import Data, existing
from oneshotfl.data.folders import entries
from oneshotfl.data.pictures.decoding import is_picture_file
from oneshotfl.data.tables.files import is_table
from oneshotfl.data.text_files import is_text
from oneshotfl.lab.partitions import site_names

SiteSources = Data | Sequence[Data] | Mapping[str, Data]
"""One data set; or one for each site, as a list of paths or of (x, y), or by the site's name."""

_GIVE_SITES = "Give --partition, or one folder or file for each site"


@dataclass(frozen=True)
class Sources:
    parts: list[Data]
    names: list[str] | None = None
    """Of the sites, where each part is one."""
    is_ordered: bool = False
    """Whether they came as a list, so that their names are only guesses."""

    @classmethod
    def of(cls, given: SiteSources, option: str, fetch: Callable[[Any], Data]) -> "Sources":
        if isinstance(given, Mapping):
            found = cls(list(map(fetch, given.values())), list(map(str, given)))
        elif isinstance(given, list) and all(_is_whole_data(part) for part in given):
            names = _names_of(given) if len(given) > 1 else None
            found = cls(list(map(fetch, given)), names, is_ordered=True)
        else:
            found = cls([fetch(given)])
        if not found.parts:
            raise OneShotError(option, "is given no data", "Give at least one folder or file")
        for name in found.names or ():
            check_site_name(name)
        if found.names and len(join_names(found.names)) < len(found.names):
            raise OneShotError(option, "is given one site twice", "Give each site once")
        return found

    def by_site(self) -> "Sources":
        """With no partition, a single folder must hold a folder or file for each site."""
        if self.names is not None:
            return self
        inside = self._inside()
        if inside is None or len(inside.parts) < 2:
            raise OneShotError("--train", "is one data set, and nothing divides it", _GIVE_SITES)
        return inside

    def matched_to(self, sites: "Sources") -> "Sources":
        """Test data by site: in the sites' order, or in a folder under their names."""
        names = sites.names or []
        if self.names is None:
            inside = self._inside()
            return inside if inside and overlap(inside.names or (), names) else self
        if not self.is_ordered or not absent(names, self.names):
            return self
        if len(self.names) != len(names):
            raise OneShotError(
                "--test",
                f"is given {len(self.names)} times, for {len(names)} sites",
                "Give it once, or once for each site in the same order",
            )
        return replace(self, names=names)

    def _inside(self) -> "Sources | None":
        (data,) = self.parts
        if not isinstance(data, str | os.PathLike) or not existing(as_path(data)).is_dir():
            return None
        paths = [as_path(data) / name for name, _ in entries(as_path(data))]
        if not (paths := [path for path in paths if _is_a_site(path)]):
            return None
        return Sources.of({_stem(path): path for path in paths}, name_of(data), lambda path: path)


def _is_whole_data(part: object) -> bool:
    """Rather than one row of a list of rows."""
    return isinstance(part, str | os.PathLike | tuple) or hasattr(part, "columns")


def _is_a_site(path: Path) -> bool:
    """A folder of pictures or texts alone is a class, not a site."""
    if not path.is_dir():
        return path.suffix.lower() == ".npz" or (is_table(path.name) and not is_text(path.name))
    inside = entries(path)
    has_pictures = any(is_picture_file(path / name) for name, _ in inside)
    return any(
        is_folder or (has_pictures and is_table(name) and not is_text(name))
        for name, is_folder in inside
    )


def _stem(path: Path) -> str:
    return path.name if path.is_dir() else path.stem


def _names_of(parts: Sequence[Any]) -> list[str]:
    """The last part of the paths that tells them apart, as in north/train and south/train."""
    if not all(isinstance(part, str | os.PathLike) for part in parts):
        return site_names(len(parts))
    paths = [Path(os.path.abspath(part)) for part in parts]  # noqa: PTH100 - links keep their names
    steps = [[_stem(path), *reversed(path.parent.parts)] for path in paths]
    telling = (names for names in zip(*steps, strict=False) if len(join_names(names)) == len(paths))
    return list(next(telling, map(name_of, paths)))
