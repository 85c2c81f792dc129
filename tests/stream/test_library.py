"""As a library, the project leaves the process as it found it."""

import subprocess
import sys

from tests import streams

PROGRAM = """
import csv, ctypes, gc, logging, os, signal, sys
import jax, orbax.checkpoint

def settings():
    root, absl = logging.getLogger(), logging.getLogger("absl")
    return (
        jax.config.jax_compilation_cache_dir, jax.config.jax_default_matmul_precision, csv.field_size_limit(),
        gc.isenabled(), root.level, root.handlers[:], absl.filters[:],
        os.getenv("TRANSFORMERS_NO_ADVISORY_WARNINGS"),
    )

before, calls, install = settings(), [], signal.signal
signal.signal = lambda number, handler: calls.append(number) or install(number, handler)
sys.addaudithook(lambda event, given: event == "ctypes.dlsym" and "mallopt" in given and calls.append(event))

from lifelong_cli import api
import lifelong_jax.files.builders

run, table, model = sys.argv[1:]
api.train("lamal", run, tasks=[table], model=model, method="finetune", epochs=1, min_updates=0, devices=1)
api.load(run, devices=1).predict(["a"])
assert (settings(), calls) == (before, []), (settings(), before, calls)
api.speed_up_process()
with api.saving_on_signals():
    assert settings() != before and signal.SIGTERM in calls
assert jax.config.jax_compilation_cache_max_size == 10**9
"""


def test_only_what_is_asked_for_changes(tiny_gpt2, tmp_path):
    table = tmp_path / "rows.csv"
    table.write_text(
        "text,label\n"
        + "".join(f"{row['context']},{row['answer']}\n" for row in streams.rows("rooms", "test"))
    )
    command = [sys.executable, "-c", PROGRAM, tmp_path / "run", table, tiny_gpt2]
    done = subprocess.run(command, capture_output=True, text=True, cwd=streams.ROOT)
    assert done.returncode == 0, done.stderr
