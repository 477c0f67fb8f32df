"""Pretrained sentence encoders."""

import hashlib
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import sentence_transformers
import tokenizers
import torch
import transformers
from helpers import EXACT_SUMS, may_warn, told, write_task
from test_pretrained import first_fingerprint, save_model
from test_table_flow import TOPICS, texts

import oneshotfl
from oneshotfl import OneShotError
from oneshotfl.common.extras import silenced
from oneshotfl.data import open_data, sourced
from oneshotfl.encoders import Running, load_encoder, weights
from oneshotfl.methods import settle_task


@pytest.fixture
def bert():
    """A tiny model of random weights, with one token for each word of the topics."""
    words = ["[PAD]", "[UNK]", *" ".join(TOPICS.values()).split()]
    vocabulary = {word: index for index, word in enumerate(words)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "[UNK]"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    torch.manual_seed(0)
    sizes = {"hidden_size": 48, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = transformers.BertModel(
        transformers.BertConfig(vocab_size=len(words), intermediate_size=8, **sizes)
    )
    model.eval().save_pretrained("bert")
    tokenizer.save("bert/tokenizer.json")
    return model, tokenizer


LINES = ["soup bread cheese oven", "loan", "wet " * 290]
LONG = "wet " * 400 + "soup loan " * 100


def features_of(encoder, running=None, lines=LINES, **pin):
    task, _ = settle_task(None, sourced(lines), encoder=encoder, **pin)
    [(_, rows)] = open_data(lines, task, labelled=False).batches("Reading")
    return torch.from_numpy(load_encoder(task, running=running or Running()).encode(rows))


def mean_of_windows(model, *windows):
    means = [model(torch.tensor([ids])).last_hidden_state[0].mean(0).detach() for ids in windows]
    total = sum(mean / mean.norm() for mean in means)
    return total / total.norm()


def test_a_long_text_is_read_whole_in_equal_windows(bert):
    model, tokenizer = bert
    short, ids = tokenizer.encode(LINES[0]).ids, tokenizer.encode(LONG).ids
    expected = [
        mean_of_windows(model, short),
        torch.zeros(48),
        mean_of_windows(model, ids[:200], ids[200:400], ids[400:]),
    ]
    found = features_of("bert", lines=[LINES[0], "", LONG])
    torch.testing.assert_close(found, torch.stack(expected))


def test_a_stored_fingerprint_goes_on_reading_only_the_start(bert):
    model, tokenizer = bert
    pin = {"fingerprint": first_fingerprint("bert", "tokenizer.json")}
    found = features_of("bert", lines=[LONG, "x" * 4090 + " loan soup"], **pin)
    starts = tokenizer.encode(LONG).ids[:256], tokenizer.encode("x loan").ids
    torch.testing.assert_close(found, torch.stack([mean_of_windows(model, ids) for ids in starts]))


@pytest.mark.parametrize(
    ("kind", "rows", "limit"),
    [("stored", 3, "256 tokens"), ("new", 2, "48,000 bytes"), ("hashed", 1, "100,000 characters")],
)
def test_the_rows_that_a_limit_cuts_are_counted_once(bert, kind, rows, limit):
    lines, labels = texts(30)
    lines[:4] = ["x" * 100_001, "é" * 24_001, LONG, "wet " * 256]
    stored = f'encoder = "local"\nfingerprint = "{first_fingerprint("bert", "tokenizer.json")}"'
    options = {
        "stored": {"encoder": "bert", "task": write_task(stored)},
        "new": {"encoder": "bert"},
        "hashed": {"encoder": "table-small-v1"},
    }[kind]
    said = told(oneshotfl.train, (lines, labels), "site", exact=True, **options)
    told(oneshotfl.combine, "site", "model")
    said += told(oneshotfl.predict, "model", lines)
    expected = f"read in {rows} row{'s' * (rows > 1)} of 30, since the limit is {limit}"
    assert [expected in one for one in said if "only the start" in one] == [True, True]


@pytest.mark.parametrize("kind", ["Roberta", "MPNet"])
def test_a_model_that_skips_two_positions_takes_long_texts(bert, kind):
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    model_class = getattr(transformers, f"{kind}Model")
    config = model_class.config_class(vocab_size=99, max_position_embeddings=34, **sizes)
    (model := model_class(config).eval()).save_pretrained("bert")
    ids = bert[1].encode(text := "wet " * 34).ids
    torch.testing.assert_close(
        features_of("bert", lines=[text])[0], mean_of_windows(model, ids[:17], ids[17:])
    )
    pin = {"fingerprint": first_fingerprint("bert", "tokenizer.json")}
    torch.testing.assert_close(
        features_of("bert", lines=[text], **pin)[0], mean_of_windows(model, ids[:32])
    )


def save_sentence_model(tokenizer, kind="Bert", pooling=None, dense=False, lines=LINES):
    """As sentence-transformers has long saved them. Returns what it makes of `lines`."""
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    sizes |= {"vocab_size": tokenizer.get_vocab_size(), "intermediate_size": 8, "pad_token_id": 0}
    model_class = getattr(transformers, f"{kind}Model")
    extra = {"num_key_value_heads": 2} if kind == "Qwen3" else {}
    model_class(model_class.config_class(**sizes, **extra)).save_pretrained("own")
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        "[UNK] $A [UNK]", special_tokens=[("[UNK]", 1)]
    )
    fast = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, pad_token="[PAD]", unk_token="[UNK]"
    )
    fast.save_pretrained("own")
    parts = [("", "Transformer"), ("1_Pooling", "Pooling"), *[("2_Dense", "Dense")] * dense]
    files = {
        "modules.json": [
            {"idx": n, "name": str(n), "path": path, "type": f"sentence_transformers.models.{name}"}
            for n, (path, name) in enumerate(parts)
        ],
        "1_Pooling/config.json": {"word_embedding_dimension": 16, "pooling_mode_mean_tokens": False}
        | (pooling or {"pooling_mode_cls_token": True}),
        "2_Dense/config.json": {"in_features": 32, "out_features": 8, "bias": True}
        | {"activation_function": "torch.nn.modules.activation.Tanh"},
        "sentence_bert_config.json": {"max_seq_length": 300},
        "config_sentence_transformers.json": {
            "prompts": {"topic": "soup loan "},
            "default_prompt_name": "topic",
        },
    }
    for folder in ("1_Pooling", "2_Dense"):
        Path("own", folder).mkdir()
    for name, content in files.items():
        Path("own", name).write_text(json.dumps(content))
    layer = {"linear.weight": torch.randn(8, 32) / 8, "linear.bias": torch.randn(8)}
    safetensors.torch.save_file(layer, "own/2_Dense/model.safetensors")
    with silenced():
        reference = sentence_transformers.SentenceTransformer("own", device="cpu")
        return reference.encode(lines, convert_to_tensor=True, normalize_embeddings=True)


@pytest.mark.parametrize(
    ("kind", "pooling", "dense"),
    [
        ("Bert", {"pooling_mode_cls_token": True}, False),
        ("MPNet", {"pooling_mode_mean_tokens": True, "include_prompt": False}, False),
        ("Roberta", {"pooling_mode_max_tokens": True, "pooling_mode_mean_tokens": True}, True),
        ("Qwen3", {"pooling_mode_lasttoken": True}, False),
        ("Bert", {"pooling_mode_weightedmean_tokens": True}, False),
    ],
)
def test_pooling_prompt_and_length_are_the_models_own(bert, kind, pooling, dense):
    expected = save_sentence_model(bert[1], kind, pooling, dense)
    torch.testing.assert_close(features_of("own"), expected)


def test_each_window_has_the_prompt_and_a_stored_fingerprint_has_one_window(bert):
    halves = ["wet " * 200, "soup " * 200]
    whole = "".join(halves)
    *parts, start = save_sentence_model(bert[1], lines=[*halves, whole])
    torch.testing.assert_close(features_of("own", lines=[whole])[0], sum(parts) / sum(parts).norm())
    settings = '[["cls"], "soup loan ", true, 300, false, []]'
    stored = hashlib.sha256((first_fingerprint("own", "tokenizer.json") + settings).encode())
    found = features_of("own", lines=[whole], fingerprint=stored.hexdigest())
    torch.testing.assert_close(found[0], start)


def test_a_first_fingerprint_goes_on_taking_the_mean(bert):
    save_sentence_model(bert[1])
    first = first_fingerprint("own", "tokenizer.json")
    assert oneshotfl.encoder("own").fingerprint != first
    found = features_of("own", lines=LINES[:2], fingerprint=first)
    Path("own/modules.json").unlink()
    torch.testing.assert_close(found, features_of("own", lines=LINES[:2]))


@pytest.mark.slow
def test_an_onnx_file_and_an_int8_copy_give_the_models_features(bert):
    plain, fast = (features_of("bert", Running(fast=on)) for on in (False, True))
    assert 0 < (fast - plain).norm() < 0.1
    given = {name: torch.ones(2, 3, dtype=torch.int64) for name in ("input_ids", "attention_mask")}
    free = {name: {0: "rows", 1: "tokens"} for name in given}
    Path("bert/onnx").mkdir()
    with silenced():
        torch.onnx.export(bert[0], (), "bert/onnx/model.onnx", kwargs=given, dynamic_shapes=free)
    torch.testing.assert_close(features_of("bert/onnx/model.onnx"), plain)


@pytest.mark.slow
@may_warn(EXACT_SUMS)
def test_a_table_with_text_uses_it_and_its_student_does_without(bert):
    lines, labels = texts(180)
    frame = pd.DataFrame({"words": lines, "size": np.arange(180) % 7, "label": labels})
    task = oneshotfl.init(frame, "task.toml", encoder="bert", exact=True)
    model = oneshotfl.combine(oneshotfl.train(frame[:150], "site", task=task, exact=True), "model")
    assert model.card["details"]["features"] == 2048 + 48
    student = oneshotfl.distill(model, frame[:150], "student", epochs=10, test=frame[150:])
    assert [one.accuracy > 0.8 for one in student.comparison] == [True, True]
    assert student.card["task"]["fingerprint"] is None


def test_an_encoder_for_the_other_form_is_refused(bert, digits):
    save_model("vision")
    with pytest.raises(OneShotError, match="takes text, not pictures"):
        oneshotfl.train(digits.train(0), "site", encoder="bert")
    with pytest.raises(OneShotError, match="takes pictures, not a table with text"):
        oneshotfl.train(texts(), "site", encoder="vision")


@may_warn(EXACT_SUMS)
def test_minilm_knows_words_that_no_site_used():
    name = "sentence-transformers/all-MiniLM-L6-v2"
    try:
        weights.from_hub(name)
    except OneShotError as error:
        pytest.skip(f"Hugging Face cannot be reached: {error.cause}")
    model = oneshotfl.combine(oneshotfl.train(texts(), "site", encoder=name, exact=True), "model")
    new = ["my mortgage interest", "spaghetti for dinner", "drizzle and lightning"]
    assert oneshotfl.predict(model, new).labels == ["bank", "food", "rain"]
