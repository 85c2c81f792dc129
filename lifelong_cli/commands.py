"""What each command does. Results go to standard output; progress and logs to standard error."""

import json
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lifelong_jax.errors import UserError

if TYPE_CHECKING:
    from lifelong_cli.api import Model


def train(arguments: Namespace) -> None:
    from lifelong_cli import api

    with _hosts(arguments):
        _print_scores(api.train(arguments.config, arguments.workdir, **arguments.overrides))


def learn(arguments: Namespace) -> None:
    from lifelong_cli import api

    with _hosts(arguments):
        _print_scores(api.learn(arguments.workdir, arguments.task, **arguments.overrides))


def evaluate(arguments: Namespace) -> None:
    print(json.dumps(_load(arguments).evaluate(arguments.task), indent=1, ensure_ascii=False))


def predict(arguments: Namespace) -> None:
    file = None if arguments.input == "-" else Path(arguments.input)
    if file and not Path(arguments.input.partition("?")[0]).exists() and not file.exists():
        raise UserError(f"There is no input file {file}.")
    model = _load(arguments)
    typed = file is None and sys.stdin.isatty()
    size = arguments.batch_size or (1 if typed else 4096)
    for batch in model.predict_batches(model.system.read_inputs(file), size):
        _print_rows(batch)


def sample(arguments: Namespace) -> None:
    _print_rows(_load(arguments).sample(arguments.task, arguments.count, arguments.seed))


def sweep(arguments: Namespace) -> None:
    from lifelong_cli import sweep

    print(sweep.run(arguments.config, arguments.workdir, arguments.overrides, arguments.grid))


def report(arguments: Namespace) -> None:
    from lifelong_jax import report

    print(report.write(arguments.folders, arguments.output or arguments.folders[0]))


def export(arguments: Namespace) -> None:
    _load(arguments).export(arguments.output)
    print(arguments.output)


def data(arguments: Namespace) -> None:
    from lifelong_cli import data

    if arguments.action == "list":
        data.list_tasks()
    elif not arguments.task:
        raise UserError(f"data {arguments.action} needs a TASK; `data list` names the built-in ones.")
    else:
        (data.prepare if arguments.action == "prepare" else data.show)(arguments.task, arguments.data_dir)


def _load(arguments: Namespace) -> Model:
    from lifelong_cli import api

    return api.load(arguments.workdir, **arguments.overrides)


def _hosts(arguments: Namespace) -> AbstractContextManager[None]:
    from lifelong_jax import hosts

    if arguments.distributed or arguments.coordinator:
        return hosts.joined(arguments.coordinator, arguments.num_processes, arguments.process_id)
    return nullcontext()


def _print_scores(model: Model) -> None:
    from lifelong_jax import devices, scores

    if devices.is_primary():
        print(scores.table(model.results))


# JSON leaves these raw, and some readers end a line at them.
_LINE_BREAKS = ("\x85", "\u2028", "\u2029")


def _print_rows(rows: Iterable[Mapping[str, Any]]) -> None:
    encode = json.JSONEncoder(ensure_ascii=False).encode
    text = "".join(f"{encode(row)}\n" for row in rows)
    for character in _LINE_BREAKS:
        text = text.replace(character, f"\\u{ord(character):04x}")
    print(text, end="", flush=True)


COMMANDS: dict[str, Callable[[Namespace], None]] = {
    command.__name__: command
    for command in (train, learn, evaluate, predict, sample, sweep, report, export, data)
}
