"""Our side: the learner's own lesson and decoder, as `train` and `predict` run them."""

import functools
import time
from argparse import Namespace
from typing import Any

import numpy as np

from benchmarks.lamal.inputs import SAMPLE_TOKENS, examples
from benchmarks.training import stepper
from benchmarks.works import ON_GPU, Work, median_rate, warmed
from lamal_jax.config import defaults
from lamal_jax.decoding.decoder import Request
from lamal_jax.system import SYSTEM
from lifelong_cli import api
from lifelong_jax.config import override
from lifelong_jax.devices import Devices
from lifelong_jax.learner import Batch, Stage
from lifelong_jax.task import Task


def train(work: Work, options: Namespace) -> dict[str, float]:
    config = override(
        defaults(), {"model": options.model, "batch_size": work.batch, "one_pass": work.one_pass}
    )
    devices = Devices.first(1)
    learner = SYSTEM.learner(config, devices)
    stage = Stage(0, [Task(work.task, work.task, examples(work.task, "train", options.made_up))], seed=0)
    state = learner.prepare(learner.initial(), stage)
    lesson, model = learner.lesson(state, stage), learner.model(state)
    run, epoch = stepper(lesson, state.params, devices), lesson.batches(0)
    whole = len(epoch) - 1  # The last batch may be a short one.
    indices = np.arange(options.rounds * options.steps).reshape(options.rounds, -1) % whole

    timed = [epoch[index] for index in indices.ravel()]
    shapes = {batch.arrays.pieces.tokens_RL.shape: batch for batch in timed}
    start = time.perf_counter()
    # A GPU also compiles programs that take several batches, and repeating its rounds costs little.
    warm = sum(run(map(epoch.__getitem__, part)) for part in indices) if ON_GPU else run(shapes.values())
    first = time.perf_counter() - start
    rate = median_rate(functools.partial(run, map(epoch.__getitem__, part)) for part in indices)
    flops = sum(_flops(batch, model.backbone.architecture, model.vocabulary.outputs) for batch in timed)
    return {
        "rate": rate,
        "compile": max(first - warm / rate, 0),
        "tokens": rate * sum(map(_tokens, timed)) / (len(timed) * work.batch),
        "flops": flops / (len(timed) * work.batch),
    }


def _tokens(batch: Batch) -> int:
    """Real ones, in every format that is trained."""
    return int(np.count_nonzero(batch.arrays.pieces.tokens_RL | batch.arrays.pieces.positions_RL))


def _flops(batch: Batch, size: Any, vocabulary: int) -> float:
    """In the dense layers and the head, forward and backward, on real tokens only."""
    pieces, tokens = batch.arrays.pieces, _tokens(batch)
    scored = np.count_nonzero(pieces.qa_weights_CS + pieces.lm_weights_CS)
    return (
        6.0 * size.width * (tokens * size.layers * (4 * size.width + 2 * size.hidden) + scored * vocabulary)
    )


def predict(work: Work, options: Namespace) -> dict[str, float]:
    model = api.load(options.trained, devices=1)
    rows = examples(work.task, "test", made_up=False)[: options.rows] if work.task else []

    def sample() -> int:
        language = model.learner.model(model.state)
        requests = [Request([language.vocabulary.gen], SAMPLE_TOKENS, seed) for seed in range(options.rows)]
        outputs = language.decoder.generate(model.state.params, requests, top_k=20)
        return sum(tokens[-1] == language.vocabulary.eos for tokens in outputs)

    run = sample if work.kind == "sample" else lambda: len(model.learner.predict(model.state, rows))
    return warmed(run, options.decode_rounds)
