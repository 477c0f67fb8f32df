"""A tokenizer's normalizers. What each does to a character is asked of the library itself."""

from collections.abc import Callable
from functools import cache

from tokenizers import normalizers

from oneshotfl.exporting.strings.normal_forms import NormalForms
from oneshotfl.exporting.strings.texts import Replacements, Texts, replacements_by
from oneshotfl.exporting.strings.tokenizing.matching import Settings
from oneshotfl.exporting.strings.tokenizing.precompiled import precompiled
from oneshotfl.exporting.strings.vectors import following, previous


@cache
def _own(kind: str, **options: bool) -> Callable[[str], str]:
    normalize: Callable[[str], str] = getattr(normalizers, kind)(**options).normalize_str
    return normalize


_FORMS = NormalForms(_own)


def normalized(texts: Texts, settings: Settings | None) -> Texts:
    match settings:
        case None:
            return texts
        case {"type": "Sequence", "normalizers": steps}:
            for step in steps:
                texts = normalized(texts, step)
            return texts
        case {"type": "NFC" | "NFD" | "NFKC" | "NFKD" as form}:
            return _FORMS.normalized(form, texts)
        case {"type": "Lowercase" | "StripAccents" | "Nmt" as kind}:
            return texts.replaced(replacements_by(_own(kind)))
        case {"type": "BertNormalizer"}:
            return _as_bert(texts, settings)
        case {"type": "Precompiled", "precompiled_charsmap": table}:
            return precompiled(texts, table)
        case {"type": "Strip", "strip_left": left, "strip_right": right}:
            return texts.stripped(_is_space, left, right)
        case {"type": "Replace", "pattern": {"String": old}, "content": new} if len(old) == 1:
            return texts.replaced(Replacements({old: new}))
        case {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": new} if len(new) == 1:
            is_space = texts.is_in(" ")
            texts = texts.overwritten(is_space & following(is_space, False), new)
            return texts.only(~(is_space & previous(is_space, False)))
    raise NotImplementedError(f"the normalizer {settings['type']}")


def _is_space(character: str) -> bool:
    return not _own("Strip")(character)


def _as_bert(texts: Texts, settings: Settings) -> Texts:
    """Marks are put in order between its steps, which otherwise take a character at a time."""
    cleaning = {name: settings[name] for name in ("clean_text", "handle_chinese_chars")}
    lowers, strips = settings["lowercase"], settings["strip_accents"]
    folding = {"lowercase": lowers, "strip_accents": lowers if strips is None else strips}

    def only(steps: dict[str, bool]) -> Replacements:
        options = dict.fromkeys(cleaning | folding, False) | steps
        return replacements_by(_own("BertNormalizer", **options))

    texts = texts.replaced(only(cleaning))
    if folding["strip_accents"]:
        texts = _FORMS.normalized("NFD", texts)
    return texts.replaced(only(folding))
