"""Several devices and hosts give what one does."""

import socket
import time

import chex
import numpy as np
import pytest

from lifelong_cli import api
from lifelong_jax.errors import UserError
from lifelong_jax.training.hosts import joined
from tests import streams


def assert_close_runs(folder, expected):
    np.testing.assert_allclose(streams.losses(folder), streams.losses(expected), rtol=1e-2, atol=1e-4)
    chex.assert_trees_all_close(streams.arrays(folder), streams.arrays(expected), atol=5e-3)
    assert api.load(folder).results["scores"] == api.load(expected).results["scores"]


@pytest.mark.parametrize(
    "settings", [{"devices": 2}, {"devices": 4}, {"devices": 4, "shard_weights": True}], ids=str
)
def test_the_device_count_changes_nothing(name, settings, finished):
    assert_close_runs(finished(name, 1, dropout=0, **settings), finished(name, 1, dropout=0))


# Few updates, since each waits for the network.
ON_HOSTS = {"dropout": 0, "batch_size": 24, "learning_rate": 0.01}


def start_hosts(flags):
    with socket.create_server(("127.0.0.1", 0)) as free:
        hosts = [f"--coordinator=127.0.0.1:{free.getsockname()[1]}", "--num_processes=2"]
    return [streams.start(*flags, *hosts, f"--process_id={index}", devices=1) for index in range(2)]


def test_two_hosts_match_one(name, setup, tasks, finished, tmp_path):
    hosts = start_hosts(setup.flags(tmp_path, tasks[:2], devices=0, **ON_HOSTS))
    first, second = map(streams.finish, hosts)
    assert first.startswith(setup.metric if name == "lamal" else "slot_f1")
    assert second == ""
    assert_close_runs(tmp_path, finished(name, 2, devices=2, **ON_HOSTS))


@pytest.mark.parametrize("name", ["cl_lstm"])
def test_a_dead_host_ends_the_other_and_a_restart_resumes(name, setup, tasks, finished, tmp_path):
    flags = setup.flags(tmp_path, tasks[:2], devices=0, **ON_HOSTS)
    first, second = start_hosts(flags)
    while not (tmp_path / "results.json").exists() and first.poll() is None:
        time.sleep(0.005)
    second.kill()
    second.communicate()
    errors = first.communicate(timeout=100)[1]
    assert first.returncode != 0
    assert "Another host stopped answering" in errors
    assert "Traceback" not in errors
    for host in start_hosts(flags):
        streams.finish(host)
    assert_close_runs(tmp_path, finished(name, 2, devices=2, **ON_HOSTS))


def test_the_first_host_listens_where_it_is_told_or_says_why_not(monkeypatch):
    asked = {}
    monkeypatch.setattr("jax.distributed.initialize", lambda *_, **options: asked.update(options) or 1 / 0)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        coordinator = f"127.0.0.1:{taken.getsockname()[1]}"
        with pytest.raises(UserError, match="JAX_COORDINATOR_BIND_ADDRESS"), joined(coordinator, 2, 0):
            pass
        monkeypatch.setenv("JAX_COORDINATOR_BIND_ADDRESS", "127.0.0.1:0")
        with pytest.raises(ZeroDivisionError), joined(coordinator, 2, 0):
            pass
    assert asked["coordinator_bind_address"] == "127.0.0.1:0"
