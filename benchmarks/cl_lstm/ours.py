"""Our side: whole epochs of the learner's own lesson, batching included, and `Model.predict`."""

from argparse import Namespace
from pathlib import Path

from benchmarks.cl_lstm.inputs import SETTINGS, texts, utterances
from benchmarks.training import stepper
from benchmarks.works import Work, warmed
from cl_lstm_jax.network import model
from cl_lstm_jax.system import SYSTEM
from lifelong_cli import api
from lifelong_jax.config import override
from lifelong_jax.devices import Devices
from lifelong_jax.learner import Stage
from lifelong_jax.task import Task


def train(work: Work, options: Namespace) -> dict[str, float]:
    config = override(SETTINGS, {"batch_size": work.batch, "min_epoch_examples": 0, "epochs": 9})
    learner, rows = SYSTEM.learner(config, Devices.first(1)), utterances(work.task)
    stage = Stage(work.modules - 1, [Task(work.task, work.task, rows)], seed=0)
    state = SYSTEM.methods["cl_lstm"].prepare(learner, learner.prepare(learner.initial(), stage), stage)
    lesson, tagger = learner.lesson(state, stage), model.tagger_of(state)
    run = stepper(lesson, state.params, learner.devices)
    # Multiplications for a token: the forward pass, the states' gradients, and the trained blocks'.
    gates, width, hidden = 2 * 4 * tagger.hidden, config.embedding_size, tagger.hidden
    every = gates * work.modules * (width + work.modules * hidden)
    trained = gates * (width + hidden * min(3, 2 * work.modules - 1))
    length = sum(len(row.tokens) for row in rows) / len(rows)
    flops = 2 * (2 * every + trained + 3 * 2 * hidden * tagger.tags) * length
    measured = warmed(lambda: run(lesson.batches(0)), options.rounds)
    return measured | {"tokens": measured["rate"] * length, "flops": flops}


def predict(work: Work, options: Namespace) -> dict[str, float]:
    trained = api.train(SETTINGS, Path(options.scratch) / "tagger", tasks=work.task, epochs=1, devices=1)
    inputs = texts(work.task)
    return warmed(lambda: len(trained.predict(inputs)), options.rounds)
