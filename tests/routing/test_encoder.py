"""Sentence encoders against sentence-transformers' recorded embeddings.

`python -m tests.routing.test_encoder` records them again, and needs that library.
"""

import json
import os
import tempfile
from pathlib import Path

import numpy as np
import pytest

from lifelong_jax.backbones import sentence_model
from lifelong_jax.backbones.sentences import SentenceEncoder
from lifelong_jax.devices import Devices
from lifelong_jax.errors import UserError
from lifelong_jax.text.words import split
from tests import tiny

RECORDED = Path(__file__).with_name("sentence_transformers.json")
TEXTS = [
    "Is Graz's ferry on time, please?",
    "the",
    "请问北京的天气怎么样",
    "Turn the lamp in the kitchen off. " * 40,
]
# Each tiny model's family, the settings of its pooling, and its prompts.
TINY = {
    "mean": ("bert", {"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": False}, {}),
    "cls": (
        "bert",
        {"pooling_mode": "cls"},
        {"prompts": {"query": "in the "}, "default_prompt_name": "query"},
    ),
    "max": ("bert", {"pooling_mode_max_tokens": True, "pooling_mode_mean_tokens": False}, {}),
    "mpnet": ("mpnet", {"pooling_mode": "mean"}, {}),
}
REAL = {
    "sentence-transformers/all-MiniLM-L6-v2": None,
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": None,
    "sentence-transformers/all-mpnet-base-v2": None,
    "intfloat/e5-small-v2": "query: ",  # As its model card asks.
}
downloads = pytest.mark.skipif(not os.environ.get("LIFELONG_TEST_PRETRAINED"), reason="downloads a model")


def write(folder, family, pooling, prompts, modules=("Transformer", "Pooling")):
    tiny.write_bert(folder, layers=3, family=family)
    (folder / "Pooling").mkdir()
    listed = [
        {"idx": n, "name": str(n), "path": kind if n else "", "type": f"sentence_transformers.models.{kind}"}
        for n, kind in enumerate(modules)
    ]
    files = {
        "modules.json": listed,
        "Pooling/config.json": pooling | {"word_embedding_dimension": tiny.WIDTH},
        "sentence_bert_config.json": {"max_seq_length": 30 if family == "bert" else 200},
        "config_sentence_transformers.json": prompts,
        "tokenizer_config.json": {"tokenizer_class": "PreTrainedTokenizerFast", "pad_token": "[UNK]"},
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    return str(folder)


def encoder(name, devices=1):
    model, _, params = sentence_model.read(name)
    return SentenceEncoder(model, params, Devices.first(devices))


def condensed(embeddings):
    return (embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True))[:, :12]


@pytest.mark.parametrize("name", [*TINY, *(pytest.param(name, marks=downloads) for name in REAL)])
def test_embeddings_are_those_of_sentence_transformers(name, tmp_path):
    found = encoder(write(tmp_path, *TINY[name]) if name in TINY else name).encode([*map(split, TEXTS)])
    ours = condensed(np.stack([one.pooled_KD[-1] for one in found]))
    np.testing.assert_allclose(ours, json.loads(RECORDED.read_text())[name], atol=1e-5)


def test_a_texts_vectors_depend_on_neither_its_neighbours_nor_the_devices(tmp_path):
    name, rng = write(tmp_path, *TINY["mean"]), np.random.default_rng(0)
    words = split(TEXTS[3])
    texts = [words[start : start + count] for start, count in rng.integers(0, 20, (150, 2))]
    together, alone = encoder(name, devices=4).encode(texts, with_words=True), encoder(name)
    for text, packed in list(zip(texts, together, strict=True))[::10]:
        (single,) = alone.encode([text], with_words=True)
        np.testing.assert_allclose(packed.pooled_KD, single.pooled_KD, atol=1e-5)
        np.testing.assert_allclose(packed.words_NW, single.words_NW, atol=4e-3)


def test_each_word_of_a_long_text_gets_its_own_first_tokens_vector(tmp_path):
    model = encoder(write(tmp_path, *TINY["mean"]))
    words = [*split(TEXTS[3])[:28], "the", "lamp-post", "\u200b", "off"]  # A window holds 28 of them.
    whole, last, spelt = model.encode(
        [words, words[28:], ["the", "lamp", "-", "post", "\u200b", "off"]], True
    )
    assert len(whole.words_NW) == 32
    np.testing.assert_allclose(whole.words_NW[28:], last.words_NW, atol=4e-3)
    np.testing.assert_allclose(last.words_NW, spelt.words_NW[[0, 1, 4, 5]], atol=4e-3)


@pytest.mark.parametrize(
    ("pooling", "modules", "cause"),
    [
        ({"pooling_mode": "lasttoken"}, (), "pools by lasttoken"),
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": True}, (), "pools by cls.mean"),
        ({"pooling_mode": "mean"}, ("Dense",), "a Dense module"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(pooling, modules, cause, tmp_path):
    with pytest.raises(UserError, match=cause):
        sentence_model.read(write(tmp_path, "bert", pooling, {}, ("Transformer", "Pooling", *modules)))


if __name__ == "__main__":
    from sentence_transformers import SentenceTransformer

    with tempfile.TemporaryDirectory() as scratch:
        places = {name: write(Path(scratch, name), *own) for name, own in TINY.items()} | {n: n for n in REAL}
        recorded = {
            name: condensed(SentenceTransformer(place).encode(TEXTS, prompt=REAL.get(name)))
            .astype(float)
            .round(6)
            .tolist()
            for name, place in places.items()
        }
    RECORDED.write_text(json.dumps(recorded) + "\n")
