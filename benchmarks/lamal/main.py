"""Times LAMAL and two PyTorch peers in turn, each in a process of its own, and prints a table."""

import argparse
import dataclasses
import json
import math
import os
import resource
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tabulate import tabulate

from benchmarks.lamal.works import WORKS, Work, write_random_gpt2
from lifelong_jax.runtime import keep_freed_memory

SIDES = ("ours", "peer", "tuned")
ON_GPU = shutil.which("nvidia-smi") is not None and os.environ.get("JAX_PLATFORMS") != "cpu"


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "works", nargs="*", help=f"default: all that suit the device. From: {', '.join(WORKS)}"
    )
    parser.add_argument("--model", default="openai-community/gpt2")
    parser.add_argument(
        "--made_up", action="store_true", help="random weights, and made-up tokens of real lengths"
    )
    parser.add_argument("--trained", help="a run of lamal_small, which sampling and answering need")
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=SIDES)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    options = parser.parse_args(argv)
    if options.worker:
        print(json.dumps(_measure(argparse.Namespace(**json.loads(options.worker)))))
        return
    suited = [
        w for w in WORKS.values() if (ON_GPU or w.batch <= 32) and (w.kind == "train" or options.trained)
    ]
    with tempfile.TemporaryDirectory() as scratch:
        options.exported = str(Path(scratch) / "exported")
        if options.made_up:
            options.model = str(Path(scratch) / "random")
            write_random_gpt2(Path(options.model))
        if options.trained:
            export = ["export", f"--workdir={options.trained}", f"--output={options.exported}"]
            subprocess.run([sys.executable, "run.py", *export], check=True, stdout=subprocess.DEVNULL)
        measured: dict[tuple[Work, str], dict[str, float]] = {}
        rows = [_row(work, options, measured) for work in [WORKS[name] for name in options.works] or suited]
    print(tabulate(rows, "keys", tablefmt="github", floatfmt=".2f", missingval=""))


def _row(work: Work, options: argparse.Namespace, measured: dict[tuple[Work, str], dict[str, float]]) -> dict:
    found: dict[str, dict[str, float]] = {side: {} for side in SIDES}
    for side in options.sides:
        # The plain peer always makes two passes, and sampling has no batches to sort.
        same = (dataclasses.replace(work, one_pass=False) if side == "peer" else work, side)
        if side == "tuned" and work.kind == "sample":
            continue
        if same not in measured:
            job = json.dumps(vars(options) | {"work": work.name, "side": side})
            command = [sys.executable, "-m", "benchmarks", "lamal", "--worker", job]
            output = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
            measured[same] = json.loads(output.splitlines()[-1])
            print(work.name, side, measured[same], file=sys.stderr, flush=True)
        found[side] = measured[same]
    ours, peer, tuned = (found[side].get("rate") for side in SIDES)
    return {
        "work": work.name,
        "ours /s": ours,
        "peer /s": peer,
        "ratio": ours and peer and ours / peer,
        "tuned /s": tuned,
        "ratio to tuned": ours and tuned and ours / tuned,
        "ours GB": found["ours"].get("memory"),
        "peer GB": found["peer"].get("memory"),
        "compile s": found["ours"].get("compile"),
        "share of product rate": found["ours"].get("share"),
    }


def _measure(options: argparse.Namespace) -> dict[str, float]:
    work = WORKS[options.work]
    options.steps = 20 if ON_GPU else math.ceil(12 / max(work.batch, 1))
    options.rows, options.decode_rounds = (1024, options.rounds) if ON_GPU else (256, 1)
    if options.side != "peer":
        keep_freed_memory()
    if options.side == "ours":
        import jax

        from benchmarks.lamal import ours

        jax.config.update("jax_enable_compilation_cache", False)
        result = (ours.train if work.kind == "train" else ours.decode)(work, options)
        on_device = ON_GPU and jax.devices()[0].memory_stats()["peak_bytes_in_use"]
    else:
        import torch

        from benchmarks.lamal import peer

        result = (peer.train if work.kind == "train" else peer.decode)(work, options, options.side == "tuned")
        on_device = ON_GPU and torch.cuda.max_memory_allocated()
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return result | {"memory": (on_device or resident) / 1e9}
