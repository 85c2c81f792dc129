"""The utterances and the model's sizes, the same for every side."""

import itertools

import numpy as np

from cl_lstm_jax import config, tasks

TAGGED = 100_000
SETTINGS = config.defaults()


def utterances(task: str) -> list[tasks.Utterance]:
    """The training split in a fixed random order, from LIFELONG_DATA_DIR or a download."""
    rows = tasks.load(task, SETTINGS, ("train",)).train
    return [rows[index] for index in np.random.default_rng(0).permutation(len(rows))]


def texts(task: str) -> list[str]:
    return [" ".join(row.tokens) for row in itertools.islice(itertools.cycle(utterances(task)), TAGGED)]
