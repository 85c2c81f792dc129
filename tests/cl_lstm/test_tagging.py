import itertools
import os

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from seqeval.metrics import f1_score

from cl_lstm_jax import tasks
from cl_lstm_jax.network import tagging
from cl_lstm_jax.text.lexicon import NO_LABEL
from lifelong_cli import api
from lifelong_jax.routing import bigrams


@pytest.fixture(scope="module")
def tagger(tmp_path_factory):
    """Trained too briefly to be right everywhere. On ATIS, if the real data is at hand."""
    task = "atis" if os.environ.get("LIFELONG_DATA_DIR") else "demo_trains"
    settings = {"tasks": task, "epochs": 1, "min_epoch_examples": 1600, "constrained": False, "devices": 1}
    folder = tmp_path_factory.mktemp("run")
    model = api.train("cl_lstm_demo", folder, **settings)
    return model, api.load(folder), tasks.load(task, model.learner.config).test


def test_slot_f1_of_real_predictions_agrees_with_seqeval(tagger):
    model, _, rows = tagger
    found = model.predict([{"tokens": row.tokens} for row in rows])
    expected = 100 * f1_score([list(row.tags) for row in rows], [one["tags"] for one in found])
    assert 10 < expected < 100
    assert model.results["scores"]["slot_f1"][0][0] == pytest.approx(expected)


def test_neither_padding_nor_neighbours_nor_devices_change_a_prediction(tagger):
    model, on_four_devices, rows = tagger
    texts = [" ".join(row.tokens) for row in rows[:30]]
    texts.insert(7, " ".join(texts))  # One long row.
    alone = [model.predict([text])[0] for text in texts]
    assert model.predict(texts) == alone
    assert on_four_devices.predict(texts[::-1] * 20) == alone[::-1] * 20


@given(st.integers(0, 2**31))
def test_constrained_decoding_equals_trying_every_path(seed):
    beginning_L = np.int32([NO_LABEL, NO_LABEL, 1, NO_LABEL, 3])  # O, B-a, I-a, B-b, I-b
    logits_TL = np.random.default_rng(seed).normal(size=(6, 5)).astype(np.float32)

    def best(logits_TL):
        allowed = (
            path
            for path in itertools.product(range(5), repeat=len(logits_TL))
            if all(
                beginning_L[tag] == NO_LABEL or before in (tag, beginning_L[tag])
                for before, tag in itertools.pairwise((0, *path))
            )
        )
        return max(allowed, key=lambda path: logits_TL[range(len(path)), path].sum())

    carry_TR = np.float32([0, 1, 1, 1, 0, 1])[:, None]
    found = jax.jit(tagging.best_path)(logits_TL[:, None], carry_TR, beginning_L)
    assert found[:, 0].tolist() == [*best(logits_TL[:4]), *best(logits_TL[4:])]


def test_the_router_equals_witten_bell_worked_by_hand():
    def rows(*texts):
        return [text.split() for text in texts]

    counts = [bigrams.Bigrams.of(rows("a b", "a")), bigrams.Bigrams.of(rows("b a"))]
    # "a" between two boundaries. Both tasks know three words, the boundary among them.
    spare = 3 / bigrams.UNSEEN_WORDS
    first = (2 + 1 * (2 + spare) / 8) / (2 + 1) * (1 + 2 * (2 + spare) / 8) / (2 + 2)
    second = (0 + 1 * (1 + spare) / 6) / (1 + 1) * (1 + 1 * (1 + spare) / 6) / (1 + 1)
    expected = np.array([[first, second]]) / (first + second)
    np.testing.assert_allclose(bigrams.probabilities(counts, rows("a")), expected)
