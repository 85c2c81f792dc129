"""What the stream loop asks of a system and of a method.

For each stage it calls, in this order: `Learner.prepare`, `Method.prepare`, `Learner.lesson` (which it
trains), `Method.consolidate`, `Learner.consolidate`, and `Learner.evaluate` on every task. Whatever they
remember is in the `State` that they return. A stage that resumes prepares again, so `prepare` must depend
on its arguments alone, and what it adds for the stage is written nowhere.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
from ml_collections import ConfigDict

from lifelong_jax.devices import Devices
from lifelong_jax.estimates import Evaluation
from lifelong_jax.step import Step, Tree
from lifelong_jax.task import Reading, Task


@dataclass(frozen=True)
class State:
    """A model between updates."""

    arrays: dict[str, Tree]  # Nested dicts of arrays: "params", and what the method adds.
    facts: dict[str, Any]  # JSON values: vocabulary, labels, stored rows.

    @property
    def params(self) -> Tree:
        return self.arrays["params"]

    def with_arrays(self, **arrays: Tree) -> State:
        return State(self.arrays | arrays, self.facts)

    def with_facts(self, **facts: Any) -> State:
        return State(self.arrays, self.facts | facts)


@dataclass(frozen=True)
class Stage:
    """One turn of the loop. It holds one task, or all of them under a joint method."""

    index: int
    tasks: Sequence[Task[Any]]
    seed: int
    # Writes readable rows to a JSONL file, named relative to the run folder.
    publish: Callable[[str, Iterable[Mapping[str, Any]]], None] = lambda name, rows: None
    public: bool = False  # Whether every task up to here is a built-in one, so that no text is a user's.

    @property
    def name(self) -> str:
        return "+".join(task.name for task in self.tasks)

    @property
    def file_name(self) -> str:
        """Of what the stage publishes."""
        return f"{self.index + 1:02d}-{re.sub(r'[^-.0-9A-Za-z_]+', '_', self.name)[:60]}.jsonl"

    def rng(self, purpose: str, *numbers: int) -> np.random.Generator:
        """Random numbers that depend only on the seed, the stage and the arguments."""
        return np.random.default_rng([self.seed, self.index, *numbers, *purpose.encode()])

    def key(self, purpose: str) -> jax.Array:
        return jax.random.key(self.rng(purpose).integers(2**31))


class Batch(NamedTuple):
    """The input of one step. Every array has a leading axis with one entry per device."""

    arrays: Tree
    examples: int


@dataclass(frozen=True)
class LazyBatches(Sequence[Batch]):
    """Makes each batch when it is asked for."""

    length: int
    make: Callable[[int], Batch]

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: Any) -> Any:
        return self.make(range(self.length)[index])


@dataclass(frozen=True)
class Lesson:
    """How to train one stage. Building it again from the same state gives the same lesson."""

    step: Step  # Stages that pass the same function share its compiled programs.
    init_optimizer: Callable[[Tree], Tree]
    batches: Callable[[int], Sequence[Batch]]  # Of the given epoch.
    constants: Tree = field(default_factory=dict)  # Arrays that the step reads and leaves alone.
    # Scores parameters, higher being better. If given, the best epoch's parameters are kept, and
    # training stops after `patience` epochs without a better one.
    validate: Callable[[Tree], float] | None = None
    patience: int = 0
    batches_per_dispatch: int = 1  # More save the host's time, and change no result.


def _unchanged(learner: Any, state: State, stage: Stage) -> State:
    return state


@dataclass(frozen=True)
class Method:
    """A way to keep earlier tasks. Each system adds its own switches."""

    prepare: Callable[[Any, State, Stage], State] = _unchanged  # (learner, state, stage)
    # (params, the state's other arrays, config) -> a term added to the loss.
    penalty: Callable[[Tree, Tree, ConfigDict], jax.Array] | None = None
    consolidate: Callable[[Any, State, Stage], State] = _unchanged
    joint: bool = False  # Trains on all tasks at once, in a single stage.
    baseline: bool = False  # A paper's baseline, which `learn` always lets forget.
    # (learner, earlier state, new state, stage, metric by task name) -> for each of those tasks, whose
    # rows are gone, how far the new model agrees with the earlier one.
    agreement: Callable[[Any, State, State, Stage, Mapping[str, str]], dict[str, Evaluation]] | None = None


class Learner(Protocol):
    """One system's model. `evaluate`, `predict` and `export` work without `config.method` being known."""

    config: ConfigDict
    devices: Devices
    precision: str  # Of the arithmetic, as told to the user.

    def initial(self) -> State:
        """The model before its first task."""

    def prepare(self, state: State, stage: Stage) -> State:
        """Makes room for the stage's tasks."""

    def lesson(self, state: State, stage: Stage) -> Lesson: ...

    def consolidate(self, state: State, stage: Stage) -> State:
        """Keeps what later stages need, and drops what only this one did."""

    def evaluate(self, state: State, task: Task[Any], split: str) -> Evaluation: ...

    def predict(self, state: State, inputs: Sequence[Any]) -> list[dict[str, Any]]:
        """One JSON object for each input, in order."""

    def export(self, state: State, folder: Path) -> None:
        """Fills an empty folder."""


class TaskLoader(Protocol):
    def __call__(
        self, source: str, config: ConfigDict, splits: Collection[str], reading: Reading = ...
    ) -> Task[Any]: ...


@dataclass(frozen=True)
class System:
    """Everything that the commands need to know about LAMAL or CL-LSTM."""

    defaults: Callable[[], ConfigDict]
    check: Callable[[ConfigDict], None]  # Raises UserError for a value out of range.
    methods: Mapping[str, Method]
    load_task: TaskLoader
    # For `predict`: (a file or None for standard input, what to call before waiting for more of it).
    read_inputs: Callable[[Path | None, Callable[[], None]], Iterator[Any]]
    as_input: Callable[[Any], Any]  # The same for one string or mapping.
    learner: Callable[[ConfigDict, Devices], Learner]
    # From a stored run's settings, values for the fields that came after it, where the default is wrong.
    later_fields: Callable[[Mapping[str, Any]], dict[str, Any]]
    memory_advice: Callable[[ConfigDict], str]  # What to do when training runs out of memory.
