import functools
import shutil

import pytest

from lifelong_cli.main import main
from tests import streams


@pytest.fixture(scope="session")
def tasks(tmp_path_factory):
    return streams.write_tasks(tmp_path_factory.mktemp("tasks"))


@pytest.fixture(params=["lamal", "cl_lstm"])
def name(request):
    return request.param


@pytest.fixture
def setup(name, tiny_gpt2):
    return streams.Setup.of(name, tiny_gpt2)


@pytest.fixture(scope="session")
def finished(tasks, tiny_gpt2, tmp_path_factory):
    """Gives the folder of an uninterrupted run on the first tasks. Tests must not change it."""

    @functools.cache
    def train(name, count, **overrides):
        workdir = tmp_path_factory.mktemp(name)
        streams.Setup.of(name, tiny_gpt2).train(workdir, tasks[:count], **overrides)
        return workdir

    return train


@pytest.fixture
def run(name, finished, tmp_path):
    """A copy of a finished run on two tasks."""
    return shutil.copytree(finished(name, 2), tmp_path / "run")


@pytest.fixture
def refusal(capsys):
    def refused(arguments):
        capsys.readouterr()
        assert main(arguments) == 1
        last = capsys.readouterr().err.splitlines()[-1]
        assert last.startswith("error: ")
        return last

    return refused
