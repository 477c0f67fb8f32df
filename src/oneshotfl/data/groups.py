"""Groups: rows that come from one patient, part or session, and so are not independent."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike, NDArray

from oneshotfl.common.errors import OneShotError
from oneshotfl.formats.columns import category_key

Grouping = str | bool | ArrayLike
"""A column, an array in an .npz or a pattern for file names; or a name for each row in memory.

"none" or False switches all grouping off.
"""

UNGROUPED = "none"
GIVEN = "given_groups"
"""What a file, or a copy of the data, calls groups that were given as values."""
_NO_ONE = re.compile(
    r"anon(ym\w*)?|unk(nown)?|none|missing|not (known|available|recorded)|no ?id|redacted|removed|"
    r"de-?identified|tbd|[#<]?n[/.]?a[>.]?|nan|null|\\n|x{3,}|-1|-9+|\W*"
)
_USUAL_PATTERNS = (r"/([^/]+)/", r"^([^_]+)_", r"^([^_]+_[^_]+)_", r"^(.+)[-_ ]")


@dataclass(frozen=True, eq=False)
class Groups:
    setting: str
    """The column, array or pattern that gave them."""
    names: NDArray[Any]
    indices: NDArray[np.int64]
    """Each row's place in `names`. Every name has a row."""
    is_inferred: bool = False
    """Whether likeness gave them. Their `names` then mean nothing."""

    @classmethod
    def of(cls, setting: str, names: Iterable[str]) -> Self:
        """Spellings are joined as a category's are: one person must not count as two."""
        places: dict[str, int] = {}
        indices = [places.setdefault(category_key(name), len(places)) for name in names]
        return cls(setting, np.array(list(places), object), np.array(indices, np.int64))

    @classmethod
    def of_identifiers(cls, setting: str, cells: Sequence[str]) -> Self:
        """A blank or a placeholder makes its row a person of its own, whose name is blank."""
        keys = {cell: category_key(cell) for cell in set(cells)}
        keys = {c: key for c, key in keys.items() if not _NO_ONE.fullmatch(key)}
        places: dict[str | int, int] = {}
        indices = [places.setdefault(keys.get(c, row), len(places)) for row, c in enumerate(cells)]
        names = [key if isinstance(key, str) else "" for key in places]
        return cls(setting, np.array(names, object), np.array(indices, np.int64))

    def __len__(self) -> int:
        return len(self.names)

    def at(self, rows: NDArray[np.int64]) -> Self:
        used, indices = np.unique(self.indices[rows], return_inverse=True)
        return replace(self, names=self.names[used], indices=indices)

    def by_row(self) -> list[str]:
        names: list[str] = self.names[self.indices].tolist()
        return names

    def sizes(self) -> NDArray[np.int64]:
        return np.bincount(self.indices)

    def weights(self) -> NDArray[np.float64]:
        """For each row. A group's add up to one, whatever the other groups hold."""
        return 1 / self.sizes()[self.indices]

    def one_of_each(self, rng: Generator) -> NDArray[np.int64]:
        """A row drawn from every group, in the data's order. Such rows are independent."""
        order = rng.permutation(len(self.indices))
        return np.sort(order[np.unique(self.indices[order], return_index=True)[1]])

    def among(self, others: "Groups") -> NDArray[np.bool_]:
        """For each row, whether `others` have its group too."""
        theirs = set(others.names.tolist()) - {""}
        return np.array([name in theirs for name in self.names], bool)[self.indices]


def likely_patterns(paths: Sequence[str], classes: int) -> list[Groups]:
    """The first usual pattern that divides the files into many small groups, if one does."""
    for pattern in _USUAL_PATTERNS:
        if all(names := names_by_pattern(pattern, paths, "")):
            groups = Groups.of(pattern, names)
            # Files are often numbered anew in each class, which is no group.
            homes = set(zip(names, (path.partition("/")[0] for path in paths), strict=True))
            is_many = max(10, 3 * classes) <= len(groups) <= len(paths) / 2
            if is_many and len(homes) < 1.5 * len(groups):
                return [groups]
    return []


def is_pattern(setting: str) -> bool:
    return bool(re.search(r"[(\[\\^$*+]", setting))


def names_by_pattern(pattern: str, paths: Sequence[str], subject: str) -> list[str]:
    """Each file's group, or a blank. With a slash, the pattern sees the folders too."""
    if not is_pattern(pattern):
        raise OneShotError(
            subject,
            f"has no list with a column '{pattern}' to give the groups",
            "Add one, or give --group a pattern for the file names, such as '^([^_]+)_'",
        )
    try:
        search = re.compile(pattern).search
    except (re.error, OverflowError, RecursionError) as error:
        raise OneShotError(
            "--group", f"'{pattern}' is not a regular expression ({error})", "Mend it"
        ) from None
    found = (search(path if "/" in pattern else path.rpartition("/")[2]) for path in paths)
    return ["/".join(filter(None, one.groups() or [one[0]])) if one else "" for one in found]
