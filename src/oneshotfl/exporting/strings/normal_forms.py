"""Unicode's normal forms (UAX #15)."""

import unicodedata
from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from oneshotfl.exporting.strings.expressions import Array, loop, ops
from oneshotfl.exporting.strings.texts import Texts, alphabet, replacements_by, table_of
from oneshotfl.exporting.strings.vectors import Paged, Runs, nonzero, previous, put

_LOWEST_MARK, _HIGHEST_MARK = "\u0334", "\u0345"


class NormalForms:
    """As one library makes them, which may know fewer characters than Python does."""

    def __init__(self, normalizer: Callable[[str], Callable[[str], str]]) -> None:
        self.forms = {form: normalizer(form) for form in ("NFC", "NFD", "NFKD")}

    def normalized(self, form: str, texts: Texts) -> Texts:
        codes = texts.replaced(replacements_by(self.forms[form.replace("C", "D")])).codes
        classes = self._classes[codes]
        keys = Runs(classes.equals(0)).owners * 256 + classes
        codes = codes[ops("TopK", 2, keys, keys.size.reshape(1), largest=0)[1]]  # a stable sort
        return Texts(loop(self._composed_once, [codes])[0] if form.endswith("C") else codes)

    def _composed_once(self, _: Array, codes: Array) -> tuple[Array, Array]:
        """Joins the first pair that can be joined in each cluster."""
        firsts, seconds, composites = self._pairs
        classes, second = self._classes[codes], seconds[codes]
        is_start = Texts(codes).rows.is_start
        bases = Runs(classes.equals(0) | is_start)
        base = previous(bases.starts[bases.owners], 0)
        composite = composites[firsts[codes][base] + second]
        before = previous(classes, 0)
        can_join = (composite > 0) & (before.equals(0) | (before < classes)) & ~is_start
        clusters = Runs((classes + second).equals(0) | is_start)
        joins = can_join & clusters.so_far(can_join).equals(1)
        at = nonzero(joins)
        return at.size > 0, put(codes, base[at], composite[at]).only(~joins)

    @cached_property
    def _classes(self) -> Paged:
        """The combining class of each mark that the library puts in order."""
        marks = {
            one: f"{_HIGHEST_MARK}{one}{_LOWEST_MARK}"
            for one in filter(unicodedata.combining, alphabet())
        }
        known = (one for one, text in marks.items() if self.forms["NFD"](text)[0] != _HIGHEST_MARK)
        return table_of({one: unicodedata.combining(one) for one in known})

    @cached_property
    def _pairs(self) -> tuple[Paged, Paged, Paged]:
        """Two characters' entries in the first two tables add up to their composite's place."""
        pairs, compose = {}, self.forms["NFC"]
        for one, code in alphabet().items():
            if len(parts := unicodedata.normalize("NFD", one)) > 1 and compose(parts) == one:
                # Hangul's syllables are composed by a rule, and list no parts.
                listed = [chr(int(part, 16)) for part in unicodedata.decomposition(one).split()]
                first, second = listed or (compose(parts[:-1]), parts[-1])
                pairs[first, second] = code
        firsts, seconds = (
            {one: place for place, one in enumerate(sorted(set(side)), 1)}
            for side in zip(*pairs, strict=True)
        )
        composites = np.zeros((len(firsts) + 1, width := len(seconds) + 1), np.int32)
        for (first, second), code in pairs.items():
            composites[firsts[first], seconds[second]] = code
        starts = {one: place * width for one, place in firsts.items()}
        return table_of(starts), table_of(seconds), Paged(composites.ravel())


_PYTHON = NormalForms(lambda form: partial(unicodedata.normalize, form))  # type: ignore[arg-type]


def name_keys(texts: Texts) -> Texts:
    """As `name_key`."""
    folded = _PYTHON.normalized("NFKC", texts).replaced(replacements_by(str.casefold))
    return _PYTHON.normalized("NFKC", folded).stripped()
