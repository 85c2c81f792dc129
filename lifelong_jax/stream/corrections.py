"""Changing a model without training it: `forget`, `undo`, and renaming or dropping intents.

Each writes one new checkpoint, which is the moment at which it happens. If the process dies after that, the
same command finishes the tidying up.
"""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lifelong_jax import judgement
from lifelong_jax.devices import Devices
from lifelong_jax.errors import UserError, unknown
from lifelong_jax.estimates import AGREEMENT, to_record
from lifelong_jax.learner import Learner, Method, System
from lifelong_jax.names import Names
from lifelong_jax.storage import checkpoints
from lifelong_jax.storage.run_folder import RunFolder
from lifelong_jax.storage.saved import FindSystem, Saved, earlier_tasks, reopen_config
from lifelong_jax.stream import history

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Run:
    folder: RunFolder
    saved: Saved
    system: System
    learner: Learner

    def save(self, changed: Saved, *events: dict[str, Any]) -> Saved:
        changed = replace(changed, history=[*changed.history, *events])
        changed.save(self.folder)
        self.folder.discard_unfinished()
        return changed

    def rescored(self, changed: Saved) -> Saved:
        """With the last stage's scores taken again, of the tasks whose rows are there."""
        config, stage = self.learner.config, changed.stages[-1]
        try:
            found = {
                task.name: self.learner.evaluate(changed.state, task, config.score_split)
                for task in earlier_tasks(self.system, config, changed.data)
            }
        except UserError as error:  # A missing pretrained model must not stand in the way of a deletion.
            logger.warning("The scores are not taken again: %s", error)
            found = {}
        kept = {k: v for k, v in stage.items() if k not in ("before", AGREEMENT, "tallies_before")}
        scores = {kind: stage[kind] | new for kind, new in to_record(found).items() if kind in stage}
        return replace(
            changed, stages=[*changed.stages[:-1], kept | scores | {"tallies": judgement.tallies(found)}]
        )


@contextmanager
def _opened(find_system: FindSystem, workdir: Path, overrides: Mapping[str, Any]) -> Iterator[_Run]:
    folder = RunFolder(workdir)
    folder.check_is_run()
    with folder.locked():
        saved = Saved.read(folder, find_system).with_bases_at(overrides)
        saved.settle(folder)
        system = find_system(saved.config["system"])
        config = reopen_config(system, saved.config, overrides)
        yield _Run(folder, saved, system, system.learner(config, Devices.first(config.devices), saved.state))


def finished(saved: Saved) -> Saved:
    if len(saved.data) > len(saved.learned):
        raise UserError("This run is not finished. Run its train command again first.")
    return saved


def without(saved: Saved, name: str, learner: Learner, method: Method) -> Saved:
    """The run as if it had never learned that task."""
    if name not in saved.learned:
        raise unknown("task", name, saved.learned)
    if method.forget is None:
        raise UserError(
            f"{learner.config.method} has every task in the same weights, so it cannot remove one. `undo` "
            "goes back to the model before the last `learn`. The presets cl_lstm and adapters can remove "
            "any task."
        )
    state = method.forget(saved.state, saved.data[saved.learned.index(name)]["id"], name)
    if names := state.get(Names):
        state = state.with_records(names.limited_to(learner.labels(state)["intents"]))
    return replace(saved.without_tasks([name]), state=state)


def forget(find_system: FindSystem, workdir: Path, name: str, overrides: Mapping[str, Any]) -> Saved:
    """Removes a task from the model, and whatever came from its rows from the folder."""
    with _opened(find_system, workdir, overrides) as run:
        saved, learner = finished(run.saved), run.learner
        removed = [one for one in saved.history if one["event"] == "replaced" and one["old"] == name]
        if name in saved.learned or not (removed or any(one.get("task") == name for one in saved.history)):
            changed = without(saved, name, learner, run.system.method(learner.config, saved.state))
            if not changed.stages:
                raise UserError(f"{name} is this run's only task. Delete {workdir}, or use learn --replace.")
            changed, task_id = run.rescored(changed), saved.data[saved.learned.index(name)]["id"]
        elif removed and not saved.is_final:  # Its copy for `undo` and its lines of the log are left.
            changed, task_id = saved, removed[-1]["old_id"]
        else:
            logger.info("%s is already gone from this run.", name)
            return saved
        own = learner.labels(changed.state).get("intents", {})
        live = {*own, *Names.of(changed.state).present, *Names.of(changed.state).present.values()}
        changed = replace(changed, history=[_limited(one, live) for one in changed.history])
        return run.save(changed, history.event("forgotten", task_id=task_id, task=name))


def _limited(entry: dict[str, Any], intents: set[str]) -> dict[str, Any]:
    """A history's entry, without its names unless they are of these intents."""
    if "step" in entry:
        return entry | {"step": _limited(entry["step"], intents)}
    if "intent" in entry and entry["intent"] not in intents:
        return {"event": entry["event"], "time": entry["time"]}
    return entry


def undoable(saved: Saved, folder: RunFolder) -> int | None:
    """The number of the checkpoint that `undo` would go back to."""
    numbers = checkpoints.numbers(folder.finished)
    return None if saved.is_final or len(numbers) < 2 else numbers[1]


def undo(find_system: FindSystem, workdir: Path, overrides: Mapping[str, Any]) -> Saved:
    """Goes back to the model before the last step, and removes the one after it."""
    with _opened(find_system, workdir, overrides) as run:
        saved, number = run.saved, undoable(run.saved, run.folder)
        if number is None:
            raise UserError(
                f"There is nothing to undo: the last step {history.described(saved.history[-1])}, and no "
                "model from before it is kept."
            )
        try:
            earlier = Saved.of(run.folder, find_system, checkpoints.read(run.folder.finished / str(number)))
        except checkpoints.Unreadable as error:
            raise UserError(f"The model before the last step is damaged ({error}).") from None
        earlier = earlier.without_tasks([task["name"] for task in earlier.data[len(earlier.learned) :]])
        steps = saved.history[len(earlier.history) :] or saved.history[-1:]
        earlier = replace(earlier.with_bases_at(saved.config), history=saved.history, next_id=saved.next_id)
        return run.save(earlier, *(history.event("undone", step=step) for step in steps))


def edit_intents(
    find_system: FindSystem,
    workdir: Path,
    renamed: Sequence[tuple[str, str]],
    dropped: Sequence[str],
    overrides: Mapping[str, Any],
) -> Saved:
    """Renames intents in order and then drops some, as one step."""
    with _opened(find_system, workdir, overrides) as run:
        saved = finished(run.saved)
        names, own, events = Names.of(saved.state), run.learner.labels(saved.state).get("intents", {}), []
        for old, new in renamed:
            if names.present.get(old) != new:
                names = names.renamed(old, new, own)
                events.append(history.event("renamed", old=old, intent=new))
        for name in dropped:
            if name not in names.dropped:
                names = names.without(name, own)
                events.append(history.event("dropped", intent=name))
        if not events:
            return saved
        return run.save(run.rescored(replace(saved, state=saved.state.with_records(names))), *events)
