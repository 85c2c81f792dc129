"""Runs that earlier releases stored. Each was trained on the first task of `tests/streams.py`."""

import tarfile
from pathlib import Path

import pytest

from lifelong_cli import api
from tests import streams


@pytest.mark.parametrize("name", ["lamal", "cl_lstm", "routed"])
def test_a_stored_run_opens_predicts_and_learns(name, setup, tasks, tmp_path):
    with tarfile.open(Path(__file__).with_name("stored") / f"{name}-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")

    def accuracy(model, topic):
        rows = streams.rows(topic, "test")
        pairs = zip(model.predict(rows), rows, strict=True)
        return sum(found[setup.field] == row[setup.field] for found, row in pairs) / len(rows)

    stored = api.load(tmp_path, devices=1)
    assert stored.results["scores"][setup.metric] == [[100]]
    assert accuracy(stored, "rooms") == 1
    grown = api.learn(tmp_path, tasks[1], devices=1)
    assert min(accuracy(grown, "rooms"), accuracy(grown, "cities")) > 0.9
