"""Tests run on four simulated CPU devices, offline, and with seeded property-based cases."""

import gc
import os
from pathlib import Path

os.environ.setdefault("JAX_PLATFORMS", "cpu")
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "4")
# The models are tiny, so compiling is most of the time.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Its idle threads spin, and slow the other worker.
os.environ.setdefault("TPU_SKIP_MDS_QUERY", "1")
os.environ.setdefault("JAX_DEFAULT_MATMUL_PRECISION", "highest")  # For references, on an accelerator.
os.environ.setdefault("LIFELONG_CACHE_DIR", str(Path(__file__).parents[1] / ".test_cache"))

import jax
import pytest
from hypothesis import settings
from safetensors.numpy import load_file, save_file

from lifelong_jax.runtime import cache_compilations

cache_compilations()
jax.config.update("jax_compilation_cache_max_size", -1)  # A bound makes each write list the cache.
gc.set_threshold(100_000)  # Tracing makes many objects, and each collection visits all that JAX has cached.
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    slow = Path(__file__).with_name("slow.txt").read_text().splitlines()
    for item in items:
        if item.nodeid in slow:
            item.add_marker("slow")


@pytest.fixture(scope="session")
def tiny_gpt2(tmp_path_factory):
    from tests import tiny

    return str(tiny.write_gpt2(tmp_path_factory.mktemp("gpt2")))


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory):
    from tests import tiny

    return str(tiny.write_bert(tmp_path_factory.mktemp("bert")))


@pytest.fixture(scope="session")
def tiny_llama(tmp_path_factory):
    from tests import tiny

    folder = tiny.write_llama(tmp_path_factory.mktemp("llama"), tie_word_embeddings=False)
    weights = load_file(folder / "model.safetensors")
    weights["lm_head.weight"] *= 6  # LoRA leaves it frozen, so it must be able to favour one token already.
    save_file(weights, folder / "model.safetensors", metadata={"format": "pt"})
    return str(folder)


@pytest.fixture
def no_reports(monkeypatch):
    """For tests that take many steps and read no report, whose figures are half of a tiny step's time."""
    monkeypatch.setattr("lifelong_jax.report.write", lambda *arguments: None)
