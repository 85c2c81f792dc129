"""The command line's arguments and exits. It imports nothing heavy until a command runs."""

import argparse
import io
import logging
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from lifelong_jax.errors import FREE_MEMORY, UserError, is_disk_full, memory_explained

_OVERRIDES = "Any config field can be set as --config.FIELD=VALUE."
_ANY_MODEL = "a run folder or an export"


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="lifelong", description="Teach one model task after task, without keeping the old data."
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, workdir: str | None = "the run folder") -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if workdir:
            added.add_argument("--workdir", type=Path, required=True, help=workdir)
        return added

    train = command("train", "Train a stream of tasks. Run again, it resumes.")
    learn = command("learn", "Add one task to a trained run.")
    learn.add_argument("--task", required=True, help="a built-in name, a tfds: name or a folder")
    learn.add_argument("--replace", metavar="NAME", help="a learned task, which is removed in the same step")
    forget = command("forget", "Remove a task, and all that came from its rows. It cannot be undone.")
    forget.add_argument("--task", required=True, metavar="NAME")
    command("undo", "Go back to the model before the last learn, replacement or change of intents.")
    intents = command("intents", "List a tagger's intents, or rename, merge or drop some.")
    intents.add_argument(
        "--rename",
        nargs=2,
        action="append",
        default=[],
        metavar=("OLD", "NEW"),
        help="merges them if NEW exists",
    )
    intents.add_argument("--drop", action="append", default=[], metavar="NAME", help="stops predicting it")
    info = command("info", "Show a model's tasks, labels, history, sizes and stored text.", _ANY_MODEL)
    info.add_argument("--json", action="store_true")
    serve = command("serve", "Answer predictions over HTTP.", _ANY_MODEL)
    serve.add_argument("--host", default="127.0.0.1", help="any but the loopback needs LIFELONG_TOKEN")
    serve.add_argument("--port", type=_port, default=8000, help="8000; 0 takes any free one")
    evaluate = command("evaluate", "Score a model, and show its mistakes.", _ANY_MODEL)
    evaluate.add_argument("--errors", type=Path, metavar="FILE", help="writes the wrong rows as JSONL")
    evaluate.add_argument(
        "--json",
        action=argparse.BooleanOptionalAction,
        help="default: tables on a terminal, and otherwise JSON",
    )
    evaluate.add_argument(
        "--task", help="a task, or a file whose every row is scored; default: each task of the run"
    )
    predict = command("predict", "Write one JSON line for each input.", _ANY_MODEL)
    predict.add_argument("--input", default="-", help="default: standard input")
    predict.add_argument(
        "--batch_size", type=_positive, default=4096, help="the most inputs answered together (4096)"
    )
    sample = command("sample", "Show a LAMAL model's pseudo samples.")
    sample.add_argument("--task", help="default: each task learned")
    sample.add_argument("--count", type=_positive, default=10)
    sample.add_argument("--seed", type=int, default=0)
    sweep = command(
        "sweep", "Run a grid of settings, skipping finished cells.", "holds a run folder per cell"
    )
    sweep.add_argument(
        "--grid",
        action="append",
        default=[],
        metavar="FIELD=A,B",
        help="replaces the preset's grid; repeat it for more fields, and for each order of tasks",
    )
    report = command("report", "Write tables and plots for runs or sweeps.", None)
    report.add_argument("folders", nargs="+", type=Path, metavar="DIR")
    report.add_argument("--output", type=Path, help="default: the first DIR")
    export = command("export", "Write a model that other tools load.")
    export.add_argument("--output", type=Path, required=True, help="a new or empty folder")
    data = command("data", "List, prepare or show tasks, or print a task's rows as they are read.", None)
    data.add_argument("action", choices=("list", "prepare", "show", "convert"))
    data.add_argument("--system", choices=("lamal", "cl_lstm"), help="default: whichever its fields suit")
    data.add_argument("task", nargs="?", metavar="TASK")
    data.add_argument("--data_dir", "--config.data_dir", default="", help="raw files, in a folder per task")

    for configured in (train, sweep):
        configured.add_argument("--config", required=True, help="a preset or a .py file, optionally :VARIANT")
        configured.epilog = _OVERRIDES
    for distributed in (train, learn):
        hosts = distributed.add_argument_group("several hosts")
        hosts.add_argument(
            "--distributed", action="store_true", help="find the others through Slurm or the TPU pod"
        )
        hosts.add_argument(
            "--coordinator", metavar="HOST:PORT", help="or name the first host, with the next two"
        )
        hosts.add_argument("--num_processes", type=_positive)
        hosts.add_argument("--process_id", type=int)
    return parser


def _positive(text: str) -> int:
    if not text.isdigit() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number above 0, not {text!r}")
    return int(text)


def _port(text: str) -> int:
    if not text.isdigit() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"must be from 0 to 65535, not {text!r}")
    return int(text)


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = build_parser()
    arguments, rest = parser.parse_known_args(argv)
    arguments.overrides = {}
    while rest:
        flag, equals, value = rest.pop(0).partition("=")
        if not flag.startswith("--config.") or arguments.command in ("report", "data"):
            parser.error(f"unrecognized argument: {flag}")
        if not equals:
            value = rest.pop(0) if rest and not rest[0].startswith("--") else "true"
        arguments.overrides[flag.removeprefix("--config.")] = value
    return arguments


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parse(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    logging.basicConfig(format="%(message)s")
    for package in ("lifelong_jax", "lamal_jax", "cl_lstm_jax", "lifelong_cli"):
        logging.getLogger(package).setLevel(logging.INFO)
    try:
        from lifelong_cli.commands import COMMANDS
        from lifelong_jax.runtime import keep_freed_memory

        keep_freed_memory()
        with memory_explained(FREE_MEMORY):
            COMMANDS[arguments.command](arguments)
    except KeyboardInterrupt as interrupt:
        print(interrupt, file=sys.stderr)
        return 128 + getattr(interrupt, "signal_number", signal.SIGINT)
    except BrokenPipeError:  # As in `predict | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (UserError, OSError) as error:
        full = is_disk_full(error)
        print(
            "error:",
            "The disk is full. Free some space and run this again." if full else error,
            file=sys.stderr,
        )
        return 1
    return 0
