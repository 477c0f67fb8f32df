"""The graph gives the very tokens that the library `tokenizers` gives."""

from functools import partial

import numpy as np
import pytest
from test_export_strings import AWKWARD, jumbles, running
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as splitters

from oneshotfl.data.tables.ngrams import as_letters, from_letters
from oneshotfl.data.tables.values import read_words
from oneshotfl.encoders.model_files import SentenceSettings
from oneshotfl.encoders.pretrained.sentences import Windows
from oneshotfl.exporting.strings.tables import table_reader
from oneshotfl.exporting.strings.tokenizing import token_matrices
from oneshotfl.formats.columns import Table, Text

SPECIAL = [
    "<unk>",
    "<s>",
    "</s>",
    AddedToken("<mask>", lstrip=True),
    AddedToken("<q>", rstrip=True),
]
PIECES = [
    "<s>",
    " <mask> ",
    " <q> ",
    "<Tidy>",
    "<tidy>",
    "'s",
    "'ll",
    "ª",
    "™",
    "\u200d",
    "e\u0301",
]
GRAPHEMES = [
    "ª\u0301",
    "ª\u0301\u0301",
    "\u0600ª\u0301",
    "™\u200d™\u0301",
    "\u200b\u0301",
    "e\u0301\u0323",
]
LONG = ["word " * 2000, "x" + "é" * 3000, "a" + "\x01" * 4090 + " one two", "é " * 16_001]


def charsmap(changes):
    """SentencePiece's double-array trie, with a block of 256 units for each node."""
    units, nodes, new = np.zeros(2**15, np.uint32), {b"": 256}, b""
    units[0] = 256 << 10
    for old, text in changes.items():
        key = old.encode()
        for end in range(1, len(key) + 1):
            place = nodes[key[: end - 1]] ^ key[end - 1]
            block = nodes.setdefault(key[:end], 256 * (len(nodes) + 1))
            units[place] |= (place ^ block) << 10 | 256 * (end == len(key)) | key[end - 1]
        units[block], new = 2**31 | len(new), new + text.encode() + b"\0"
    return units.nbytes.to_bytes(4, "little") + units.astype("<u4").tobytes() + new


def word_piece():
    model = models.WordPiece(unk_token="<unk>", max_input_chars_per_word=30)
    steps = normalizers.BertNormalizer(), splitters.BertPreTokenizer()
    return model, *steps, partial(trainers.WordPieceTrainer, vocab_size=1200)


def unigram():
    changes = {"ª": "a", "™": "TM", "e\u0301": "é", "\u200b": " ", "\u200d": " ", "\x01": ""}
    steps = [normalizers.Precompiled(charsmap(changes)), normalizers.Strip(left=False)]
    steps.append(normalizers.Replace(Regex(" {2,}"), "▁"))
    trainer = partial(trainers.UnigramTrainer, vocab_size=1200, unk_token="<unk>")
    return models.Unigram(), normalizers.Sequence(steps), splitters.Metaspace(), trainer


def byte_pairs():
    steps = normalizers.Sequence([normalizers.NFC(), normalizers.Replace("_", "  ")])
    return models.BPE(), steps, splitters.ByteLevel(), partial(trainers.BpeTrainer, vocab_size=1200)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "prompt", "lower_case", "is_whole"),
    [
        (word_piece, "", False, False),
        (unigram, "Query: ", True, True),
        (byte_pairs, "", False, True),
    ],
)
def test_each_kind_of_tokenizer(kind, prompt, lower_case, is_whole):
    texts = [*AWKWARD, *GRAPHEMES, *jumbles(600, PIECES), *LONG]
    model, normalizer, splitter, trainer = kind()
    tokenizer = Tokenizer(model)
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, splitter
    tokenizer.train_from_iterator(texts[:300], trainer(special_tokens=SPECIAL, show_progress=False))
    tokenizer.add_tokens(["<Tidy>"])
    tokenizer.post_processor = processors.BertProcessing(("</s>", 2), ("<s>", 1))
    own = SentenceSettings(prompt=prompt, lower_case=lower_case)
    windows = Windows(tokenizer, own, 50, is_whole)
    run = running(
        table_reader(Table(columns={"text": Text()}), partial(token_matrices, windows=windows))
    )
    for batch in (texts, [""], ["\x01"]):
        _, ids, mask, members = run(text=batch)
        given = from_letters(as_letters(read_words(batch, Text())))
        for text, places in zip(given, members > 0, strict=True):
            found = [ids[place][mask[place] > 0].tolist() for place in np.flatnonzero(places)]
            assert found == (windows(text) if text else [[]]), ascii(text)
    short = "Some words, " * 2
    assert windows(short) == [
        tokenizer.encode((prompt + short).lower() if lower_case else prompt + short).ids
    ]
    if not is_whole:
        found = windows(LONG[0])
        tokenizer.enable_truncation(50)
        assert found == [tokenizer.encode(LONG[0]).ids]
