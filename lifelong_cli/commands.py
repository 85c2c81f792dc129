"""What each command does. Results go to standard output; progress and logs to standard error."""

import json
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from lifelong_jax.errors import UserError
from lifelong_jax.paths import local

if TYPE_CHECKING:
    from lifelong_cli.model import Model


def train(arguments: Namespace) -> None:
    api = _api()
    with _hosts(arguments), api.saving_on_signals():
        _print_scores(api.train(arguments.config, arguments.workdir, **arguments.overrides))


def learn(arguments: Namespace) -> None:
    from lifelong_cli import views
    from lifelong_jax.report import run_tables
    from lifelong_jax.stream import forgetting

    api = _api()
    with _hosts(arguments), api.saving_on_signals():
        try:
            model = api.learn(arguments.workdir, arguments.task, arguments.replace, **arguments.overrides)
        except forgetting.TaskLost as lost:
            _print_once(lost.table)
            raise
        _print_scores(model)
        if model.saved and (changes := forgetting.table(model.saved)):
            _print_once(f"\n{changes}")
        if worse := views.titled(run_tables.made_worse(model.results), most=10):
            _print_once(f"\n{worse}")


def forget(arguments: Namespace) -> None:
    _print_scores(_api().forget(arguments.workdir, arguments.task, **arguments.overrides))


def undo(arguments: Namespace) -> None:
    _print_scores(_api().undo(arguments.workdir, **arguments.overrides))


def intents(arguments: Namespace) -> None:
    from lifelong_cli import views

    if arguments.rename or arguments.drop:
        model = _api().intents(arguments.workdir, arguments.rename, arguments.drop, **arguments.overrides)
    else:
        model = _load(arguments)
    print(views.intents(model.info()) or "This model has no intents.")


def info(arguments: Namespace) -> None:
    from lifelong_cli import views

    found = _load(arguments).info()
    print(json.dumps(found, indent=1, ensure_ascii=False) if arguments.json else views.info(found))


def serve(arguments: Namespace) -> None:
    _api().serve(arguments.workdir, arguments.host, arguments.port, **arguments.overrides)


def evaluate(arguments: Namespace) -> None:
    model = _load(arguments)
    if arguments.json or (arguments.json is None and not sys.stdout.isatty()):
        print(json.dumps(model.evaluate(arguments.task, arguments.errors), indent=1, ensure_ascii=False))
    else:
        from lifelong_cli import views

        print(views.evaluation(*model.judge(arguments.task, arguments.errors)))


def predict(arguments: Namespace) -> None:
    file = None if arguments.input == "-" else Path(arguments.input)
    if file and not Path(arguments.input.partition("?")[0]).exists() and not file.exists():
        raise UserError(f"There is no input file {file}.")
    model = _load(arguments)
    waiting: list[Any] = []

    def answer() -> None:
        batch, waiting[:] = waiting[:], []
        if batch:
            _print_rows(model.predict_read(batch))

    try:
        for given in model.system.read_inputs(file, answer):
            waiting.append(given)
            if len(waiting) == arguments.batch_size:
                answer()
    except UserError:
        answer()  # The inputs before the broken one.
        raise
    answer()


def sample(arguments: Namespace) -> None:
    _print_rows(_load(arguments).sample(arguments.task, arguments.count, arguments.seed))


def sweep(arguments: Namespace) -> None:
    from lifelong_cli import sweep

    with _api().saving_on_signals():
        print(sweep.run(arguments.config, local(arguments.workdir), arguments.overrides, arguments.grid))


def report(arguments: Namespace) -> None:
    from lifelong_jax import report

    folders = list(map(local, arguments.folders))
    print(report.write(folders, local(arguments.output or folders[0])))


def export(arguments: Namespace) -> None:
    model = _load(arguments)
    with _api().saving_on_signals():  # So that SIGTERM lets it clean up.
        model.export(arguments.output)
    print(arguments.output)


def data(arguments: Namespace) -> None:
    from lifelong_cli import data

    if arguments.action == "list":
        data.list_tasks()
    elif not arguments.task:
        raise UserError(f"data {arguments.action} needs a TASK; `data list` names the built-in ones.")
    else:
        actions = {"prepare": data.prepare, "show": data.show, "convert": data.convert}
        actions[arguments.action](arguments.task, arguments.data_dir, arguments.system)


def _load(arguments: Namespace) -> Model:
    return _api().load(arguments.workdir, **arguments.overrides)


def _api() -> ModuleType:
    """The Python API, which is slow to import, in a process that is set up for it."""
    from lifelong_cli import api

    api.speed_up_process()
    return api


def _hosts(arguments: Namespace) -> AbstractContextManager[None]:
    from lifelong_jax.training import hosts

    if arguments.distributed or arguments.coordinator:
        return hosts.joined(arguments.coordinator, arguments.num_processes, arguments.process_id)
    return nullcontext()


def _print_scores(model: Model) -> None:
    from lifelong_jax import scores

    _print_once(scores.table(model.results))


def _print_once(text: str) -> None:
    """From the first host alone."""
    from lifelong_jax import devices

    if devices.is_primary():
        print(text, flush=True)


def _print_rows(rows: Iterable[Mapping[str, Any]]) -> None:
    from lifelong_jax.files.text import json_lines

    print(json_lines(rows), end="", flush=True)


COMMANDS: dict[str, Callable[[Namespace], None]] = {
    command.__name__: command
    for command in (
        *(train, learn, forget, undo, intents, info, evaluate, predict, serve),
        *(sample, sweep, report, export, data),
    )
}
