"""What replay keeps of given draws, and what the baselines remember."""

import dataclasses
import itertools
from types import SimpleNamespace

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from lamal_jax import replay, tasks
from lamal_jax.config import defaults
from lamal_jax.methods import METHODS
from lamal_jax.tasks import Example
from lifelong_jax.learner import Stage
from lifelong_jax.task import Task

PLACES, REVIEWS = (tasks.load(name, defaults()) for name in ("demo_places", "demo_reviews"))


@pytest.fixture
def replayed(prepared):
    """Replays REVIEWS and PLACES before a third task, with the given draws in place of the model's."""

    def run(reviews, **settings):
        learner, state, stage = prepared(REVIEWS.train, task_tokens=True, **settings)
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

        scripts = [itertools.cycle(reviews), (written(row) for row in PLACES.test)]
        first = vocabulary.task_token(0)

        def generate(params, requests, top_k, title):
            if top_k == 1:  # The answer repeats the prompt.
                return [[*request.prompt[:-1], vocabulary.eos] for request in requests]
            return [tokens(next(scripts[request.prompt[0] - first])) for request in requests]

        model = dataclasses.replace(model, decoder=SimpleNamespace(generate=generate))
        stage = Stage(2, [Task("new", "new", REVIEWS.train[:40])], 0, files.__setitem__)
        (_, samples), _ = replay.pseudo_samples(model, state, stage, learner.config)
        answers = [vocabulary.decode(sample.answer) for sample in samples]
        return answers, files["replay/03-new.jsonl"], files["replay/counts/03-new.jsonl"][0]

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
    answers, _, counts = replayed(["a|ANS|same|EOS"], checked_replay=True)
    assert (answers, counts["drawn"], counts["kept"]) == (["same"] * 4, replay.LEAST_DRAWS, 1)


@pytest.mark.parametrize(("checked", "shown"), [(False, 1), (True, 4)])
def test_checked_replay_repeats_a_low_gammas_samples(replayed, checked, shown):
    answers, _, counts = replayed(["a|ANS|one|EOS", "b|ANS|two|EOS"], checked_replay=checked, gamma=0.05)
    assert (answers, counts["asked"], counts["kept"]) == (["one"] * shown, 1, 1)


def test_greedy_answers_replace_the_sampled_ones(replayed):
    drawn = ["a|ANS|x|EOS", "b|ANS|x|EOS"]
    answers, rows, _ = replayed(drawn, greedy_answers=True)
    assert answers == ["a", "b", "a", "b"]
    assert all(row["answer"] == row["prompt"] for row in rows if "prompt" in row)


def test_a_recited_context_is_replayed_but_not_written_down(replayed):
    seen, fresh = REVIEWS.train[0], REVIEWS.test[0]
    drawn = [written(seen), written(seen._replace(question="Why?")), f"What? {seen.context}|ANS|x|EOS"]
    answers, rows, _ = replayed([*drawn, written(fresh)])
    assert len(answers) == 4
    assert rows[:3] == [{"task": "task", "withheld": True}] * 3
    assert rows[3]["prompt"] == f"{fresh.context} {fresh.question}"


def test_real_replay_keeps_a_bounded_memory_of_real_rows(prepared):
    learner, state, stage = prepared(REVIEWS.train, method="real_replay", memory_size=5)
    state = METHODS["real_replay"].consolidate(learner, state, stage)
    (memory,) = state.facts["memory"]
    assert len(memory) == 5
    assert {Example(*row) for row in memory} <= set(REVIEWS.train)
    state = METHODS["real_replay"].prepare(learner, state, Stage(1, [PLACES], seed=0))
    ((_, recalled),) = state.facts["replay"]
    assert len(recalled) == 0.2 * len(PLACES.train)
    assert len({tuple(sample.prompt) for sample in recalled}) == 5


@pytest.mark.parametrize("method", ["ewc", "mas"])
def test_importance_equals_a_plain_loop_over_examples(method, prepared):
    rows = PLACES.train[:3]
    learner, state, stage = prepared(rows, devices=2, method=method)
    model = learner.model(state)
    vocabulary = model.vocabulary

    def objective(params, tokens, answer):
        hidden, _ = model.network.apply({"params": params}, tokens[None], jnp.arange(len(tokens))[None])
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
    chex.assert_trees_all_close(after.arrays["importance"], expected, rtol=1e-3, atol=1e-5)
    chex.assert_trees_all_equal(after.arrays["anchor"], state.params)
