"""What replay keeps of given draws, and what the baselines remember."""

import dataclasses
import itertools
from dataclasses import replace
from types import SimpleNamespace

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from lamal_jax import tasks
from lamal_jax.config import defaults
from lamal_jax.learner import Replay
from lamal_jax.methods import METHODS
from lamal_jax.model import LearnedTask
from lamal_jax.replay import generator
from lamal_jax.replay import samples as replay
from lamal_jax.replay.memory import StoredRows
from lifelong_jax.consolidation import Anchor
from lifelong_jax.errors import UserError
from lifelong_jax.learner import Stage
from lifelong_jax.task import Task

PLACES, REVIEWS = (tasks.load(name, defaults()) for name in ("demo_places", "demo_reviews"))


@pytest.fixture
def replayed(prepared):
    """Replays REVIEWS and PLACES before a third task, with the given draws in place of the model's."""

    def run(reviews, greedy=None, public=True, **settings):
        learner, state, stage = prepared(REVIEWS.train, task_tokens=True, **{"keep_samples": True} | settings)
        state = METHODS["lamal"].consolidate(learner, state, stage)
        stage = Stage(1, [PLACES], seed=0)
        state = METHODS["lamal"].consolidate(learner, learner.prepare(state, stage), stage)
        model, files = learner.model(state), {}
        vocabulary = model.vocabulary

        def tokens(text):
            special = {"ANS": [vocabulary.ans], "EOS": [vocabulary.eos]}
            return [
                token
                for part in text.split("|")
                for token in special.get(part) or vocabulary.encode([part])[0]
            ]

        scripts = [itertools.cycle(reviews), itertools.cycle(map(written, PLACES.test))]
        first = vocabulary.task_token(0)

        def generate(params, requests, top_k, title):
            if top_k == 1:
                return [tokens(greedy(vocabulary.decode(request.prompt))) for request in requests]
            return [tokens(next(scripts[request.prompt[0] - first])) for request in requests]

        model = dataclasses.replace(model, decoder=SimpleNamespace(generate=generate))
        stage = Stage(2, [Task("new", "new", REVIEWS.train[:40])], 0, files.__setitem__, public)
        (_, samples), *_ = replay.pseudo_samples(model, state, stage, learner.config)
        answers = [vocabulary.decode(sample.answer) for sample in samples]
        return answers, files.get("replay/03-new.jsonl"), files["replay/counts/03-new.jsonl"][0]

    return run


def written(row):
    return f"{row.context} {row.question}|ANS|{row.answers[0]}|EOS"


def test_the_paper_draws_once_and_keeps_samples_with_one_ans(replayed):
    answers, _, counts = replayed(["a|ANS|one|EOS", "b|EOS", "c|ANS|d|ANS|EOS", "e|ANS|cut"])
    assert answers == ["one", "cut"]
    assert counts == {"task": "task", "asked": 4, "drawn": 4, "kept": 2, "rejected": {"not one ANS": 2}}


def test_checked_replay_draws_until_the_share_is_full(replayed):
    good = [written(row) for row in REVIEWS.test[:30]]
    faulty = ["a|ANS|cut", "a|ANS|EOS", good[0], written(PLACES.valid[0])]
    answers, _, counts = replayed([good[0], *faulty, *good[1:]], checked_replay=True, reject_chaos=True)
    assert answers == [row.answers[0] for row in REVIEWS.test[:4]]
    faults = {"unfinished": 1, "empty": 1, "duplicate": 1, "another task's": 1}
    assert counts["rejected"] == faults | {"surplus": counts["drawn"] - 8}


def test_the_budget_is_bounded_and_few_samples_are_repeated(replayed):
    answers, _, counts = replayed(["the|ANS|positive|EOS"], checked_replay=True)
    assert (answers, counts["drawn"], counts["kept"]) == (["positive"] * 4, generator.LEAST_DRAWS, 1)


@pytest.mark.parametrize(("checked", "shown"), [(False, 1), (True, 4)])
def test_checked_replay_repeats_a_low_gammas_samples(replayed, checked, shown):
    answers, _, counts = replayed(
        ["the|ANS|positive|EOS", "is|ANS|negative|EOS"], checked_replay=checked, gamma=0.05
    )
    assert (answers, counts["asked"], counts["kept"]) == (["positive"] * shown, 1, 1)


def test_greedy_answers_replace_the_sampled_ones(replayed):
    answers, rows, _ = replayed(["a|ANS|x|EOS", "b|ANS|x|EOS"], "{}|EOS".format, greedy_answers=True)
    assert answers == ["a", "b", "a", "b"]
    assert all(row["answer"] == row["prompt"] for row in rows)


@pytest.mark.parametrize(
    ("answer", "fault"),
    [
        ("positive", "unfinished"),
        ("EOS", "empty"),
        ("positive|ANS|positive|EOS", "not one ANS"),
        (f"{PLACES.train[0].context} {PLACES.train[0].question}|EOS", "another task's"),
    ],
)
def test_a_greedy_answer_is_screened_as_the_sample_was(replayed, answer, fault):
    bad = REVIEWS.test[1].context
    answers, rows, counts = replayed(
        [written(row) for row in REVIEWS.test],
        lambda prompt: answer if prompt.startswith(bad) else "negative|EOS",
        checked_replay=True,
        reject_chaos=True,
        greedy_answers=True,
        gamma=1.0,
    )
    assert (answers, counts["rejected"][fault]) == (["negative"] * 20, 1)
    assert not any(row["prompt"].startswith(bad) for row in rows)


GARBAGE = "§§ ¿¿ ÿÿ ¶¶ ±± ¾¾|ANS|µµ|EOS"


def test_garbage_is_no_replay_and_the_advice_can_be_followed(replayed, caplog):
    with pytest.raises(UserError, match=r"'garbled': 64.*--config.allow_forgetting"):
        replayed([GARBAGE], checked_replay=True, allow_forgetting=False)
    answers, _, counts = replayed([GARBAGE], checked_replay=True, allow_forgetting=True)
    assert counts["kept"] == 0 and "would be forgotten" in caplog.text
    assert answers == [row.answers[0] for row in PLACES.test[:4]]  # The other task keeps its replay.


def test_a_task_that_resembles_another_is_still_replayed(replayed, monkeypatch):
    monkeypatch.setattr(generator, "foreignness", lambda tokens, *profiles: 100.0 + len(tokens))
    drawn = [GARBAGE, *(written(row) for row in REVIEWS.test)]
    answers, rows, counts = replayed(drawn, checked_replay=True, reject_chaos=True, allow_forgetting=False)
    assert len(answers) == 4 and set(answers) <= {row.answers[0] for row in REVIEWS.test}
    assert counts["kept"] + sum(counts["rejected"].values()) == counts["drawn"]
    assert {row["prompt"] for row in rows[:4]} <= {f"{row.context} {row.question}" for row in REVIEWS.test}


@pytest.mark.parametrize(("keep", "public"), [(False, True), (True, False)])
def test_text_is_written_only_if_it_is_asked_for_and_public(replayed, keep, public):
    _, rows, counts = replayed(["a|ANS|one|EOS"], public=public, keep_samples=keep)
    assert (rows, counts["kept"]) == (None, 4)


def test_a_small_task_is_repeated_and_gets_replay_to_match(prepared):
    learner, state, stage = prepared(REVIEWS.train[:8], min_updates=48, batch_size=8, epochs=3)
    assert len(learner.lesson(state, stage).batches(0)) == 16
    assert replay.share_sizes(
        learner.config, 1.0, replace(stage, index=2), [LearnedTask("", 9, 2, 500)] * 2
    ) == [64, 64]
    learner, state, stage = prepared(REVIEWS.train, min_updates=48, batch_size=8, epochs=3)
    assert len(learner.lesson(state, stage).batches(0)) == 20


def test_real_replay_keeps_a_bounded_memory_of_real_rows(prepared):
    learner, state, stage = prepared(REVIEWS.train, method="real_replay", memory_size=5)
    state = METHODS["real_replay"].consolidate(learner, state, stage)
    (memory,) = state[StoredRows].by_task()
    assert len(memory) == 5
    assert set(memory) <= set(REVIEWS.train)
    state = METHODS["real_replay"].prepare(learner, state, Stage(1, [PLACES], seed=0))
    ((_, recalled),) = state[Replay].groups
    assert len(recalled) == 0.2 * len(PLACES.train)
    assert len({tuple(sample.prompt) for sample in recalled}) == 5


@pytest.mark.parametrize("method", ["ewc", "mas"])
def test_importance_equals_a_plain_loop_over_examples(method, prepared):
    rows = PLACES.train[:3]
    learner, state, stage = prepared(rows, devices=2, method=method)
    model = learner.model(state)
    vocabulary = model.vocabulary

    def objective(params, tokens, answer):
        hidden, _ = model.backbone.apply({"params": params}, tokens[None], jnp.arange(len(tokens))[None])
        logits = hidden[0, -len(answer) :] @ params["tokens"][: vocabulary.outputs].T
        if method == "mas":
            return jnp.mean(logits**2)
        return jax.nn.log_softmax(logits)[jnp.arange(len(answer)), answer].sum()

    grads = [
        jax.jit(jax.grad(objective))(
            state.params, np.array([*prompt, vocabulary.ans, *answer]), np.array([*answer, vocabulary.eos])
        )
        for prompt, answer in model.form.encode(rows)[0]
    ]
    measure = np.square if method == "ewc" else np.abs
    expected = jax.tree.map(lambda *each: measure(each).mean(axis=0), *grads)
    after = METHODS[method].consolidate(learner, state, stage)
    chex.assert_trees_all_close(after[Anchor].importance, expected, rtol=1e-3, atol=1e-5)
    chex.assert_trees_all_equal(after[Anchor].weights, state.params)
