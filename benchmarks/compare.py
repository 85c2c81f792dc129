"""Times lifelong-jax and two PyTorch peers in turn, each in a process of its own, and prints a table."""

import argparse
import dataclasses
import json
import math
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from tabulate import tabulate

from benchmarks.lamal.inputs import write_random_gpt2
from benchmarks.works import ON_GPU, WORKS, Work
from lifelong_jax.runtime import keep_freed_memory

SIDES = ("ours", "peer", "tuned")

type Measured = dict[str, float]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("works", nargs="*", help=f"default: all that suit the device, of {', '.join(WORKS)}")
    parser.add_argument("--model", default="openai-community/gpt2")
    parser.add_argument("--made_up", action="store_true", help="random GPT-2 weights, and made-up tokens")
    parser.add_argument("--trained", help="a LAMAL run on SST, QA-SRL and WOZ, for sampling and answering")
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=SIDES)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        print(json.dumps(_measure(argparse.Namespace(**json.loads(options.worker)))))
        return
    if strange := set(options.works) - set(WORKS):
        parser.error(f"unknown works: {', '.join(sorted(strange))}")
    works = [WORKS[name] for name in options.works] or [
        work
        for work in WORKS.values()
        if (ON_GPU or work.batch <= 32) and (options.trained or work.kind not in ("sample", "answer"))
    ]
    with tempfile.TemporaryDirectory() as scratch:
        options.scratch, options.exported = scratch, str(Path(scratch) / "exported")
        if options.made_up:
            options.model = str(Path(scratch) / "random")
            write_random_gpt2(Path(options.model))
        if options.trained:
            export = ["export", f"--workdir={options.trained}", f"--output={options.exported}"]
            subprocess.run([sys.executable, "run.py", *export], check=True, stdout=subprocess.DEVNULL)
        measured: dict[tuple[Work, str], Measured] = {}
        rows = [_row(work, options, measured) for work in works]
    print(tabulate(rows, "keys", tablefmt="github", floatfmt=".2f", missingval=""))


def _row(work: Work, options: argparse.Namespace, measured: dict[tuple[Work, str], Measured]) -> dict:
    found: dict[str, Measured] = {side: {} for side in SIDES}
    for side in options.sides:
        # The plain peer always makes two passes.
        same = (dataclasses.replace(work, one_pass=False) if side == "peer" else work, side)
        if same not in measured:
            job = json.dumps(vars(options) | {"work": work.name, "side": side})
            command = [sys.executable, "-m", "benchmarks", "--worker", job]
            output = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
            measured[same] = json.loads(output.splitlines()[-1])
            print(work.name, side, measured[same], file=sys.stderr, flush=True)
        found[side] = measured[same]
    ours, peer, tuned = (found[side].get("rate") for side in SIDES)
    return {
        "work": work.name,
        "ours /s": ours,
        "tokens /s": found["ours"].get("tokens"),
        "peer /s": peer,
        "ratio": ours and peer and ours / peer,
        "tuned /s": tuned,
        "ratio to tuned": ours and tuned and ours / tuned,
        "ours GB": found["ours"].get("memory"),
        "peer GB": found["peer"].get("memory"),
        "compile s": found["ours"].get("compile"),
        "share of product rate": found["ours"].get("share"),
    }


def _measure(options: argparse.Namespace) -> Measured:
    work = WORKS[options.work]
    options.steps = 20 if ON_GPU else math.ceil(8 / max(work.batch, 1))
    options.rows, options.decode_rounds = (1024, options.rounds) if ON_GPU else (256, 1)
    if options.side != "peer":
        keep_freed_memory()
    result, on_device = (_ours if options.side == "ours" else _peer)(work, options)
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return result | {"memory": (on_device or resident) / 1e9}


def _ours(work: Work, options: argparse.Namespace) -> tuple[Measured, int]:
    import jax

    from benchmarks.cl_lstm import ours as cl_lstm
    from benchmarks.lamal import ours as lamal
    from benchmarks.training import product_rate

    jax.config.update("jax_enable_compilation_cache", False)
    system = cl_lstm if work.modules else lamal
    result = (system.train if work.kind == "train" else system.predict)(work, options)
    on_device = ON_GPU and jax.devices()[0].memory_stats()["peak_bytes_in_use"]
    if "flops" in result:
        result["share"] = result["flops"] * result["rate"] / product_rate()
    return result, on_device


def _peer(work: Work, options: argparse.Namespace) -> tuple[Measured, int]:
    import torch

    if work.modules:
        from benchmarks.cl_lstm import peer
    else:
        from benchmarks.lamal import peer

    result = (peer.train if work.kind == "train" else peer.predict)(work, options, options.side == "tuned")
    return result, ON_GPU and torch.cuda.max_memory_allocated()
