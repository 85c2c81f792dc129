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
from lifelong_jax.state import State, Tree
from lifelong_jax.step import Step
from lifelong_jax.task import Reading, Task

# (texts, words in each). Between them, they meet the programs that texts of up to about 100 words need.
USUAL_BATCHES = ((1, 4), (1, 20), (1, 50), (1, 100), (7, 100), (8, 100), (7, 50), (100, 10))


@dataclass(frozen=True)
class Stage:
    """One turn of the loop. It holds one task, or all of them under a joint method."""

    index: int  # How many stages came before it.
    tasks: Sequence[Task[Any]]
    seed: int  # The run's.
    # Writes readable rows to a JSONL file, named relative to the run folder.
    publish: Callable[[str, Iterable[Mapping[str, Any]]], None] = lambda name, rows: None
    public: bool = False  # Whether every task up to here is a built-in one, so that no text is a user's.

    @property
    def name(self) -> str:
        return "+".join(task.name for task in self.tasks)

    @property
    def file_name(self) -> str:
        """The name of the files that the stage publishes, as "02-sst.jsonl"."""
        return f"{self.index + 1:02d}-{re.sub(r'[^-.0-9A-Za-z_]+', '_', self.name)[:60]}.jsonl"

    def rng(self, purpose: str, *numbers: int) -> np.random.Generator:
        """Random numbers that depend only on the seed, the stage and the arguments."""
        return np.random.default_rng([self.seed, self.index, *numbers, *purpose.encode()])

    def key(self, purpose: str) -> jax.Array:
        """A JAX key that depends only on the seed, the stage and the purpose."""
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
    init_optimizer: Callable[[Tree], Tree]  # From the weights to the optimiser's first state.
    batches: Callable[[int], Sequence[Batch]]  # From an epoch's number to its batches.
    constants: Tree = field(default_factory=dict)  # Arrays that the step reads and leaves alone.
    # Scores parameters, higher being better. If given, the best epoch's parameters are kept, and
    # training stops after `patience` epochs without a better one.
    validate: Callable[[Tree], float] | None = None
    patience: int = 0
    batches_per_dispatch: int = 1  # More save the host's time, and change no result.


class Contradiction(NamedTuple):
    task: str  # The earlier one.
    how: str  # Completes "The new task contradicts the earlier one: ".
    certain: bool


def _unchanged(learner: Any, state: State, stage: Stage) -> State:
    return state


def _added_arrays(state: State) -> Tree:
    return {name: tree for name, tree in state.arrays.items() if name != "params"}


@dataclass(frozen=True)
class Method:
    """A way to keep earlier tasks. Every field is optional, and with none the method is fine-tuning.

    Attributes:
        prepare: `(learner, state, stage) -> state`, before the stage is trained.
        penalty: `(params, constants, config) -> scalar`, a term that is added to the loss.
        consolidate: `(learner, state, stage) -> state`, after the stage is trained.
        joint: Whether it trains on all tasks at once, in a single stage.
        constants: `state -> tree`, what `penalty` reads. By default, all that `with_arrays` has added.
        learner: A class to use in place of the system's learner, usually a subclass of it, for a method
            that changes the batches, the step or how the model predicts.
        memory: The types of record that only this `learner` keeps. A model that has one of them opens
            with it, even without the file that defined the model's method.
        baseline: Whether it is a paper's baseline, which `learn` always lets forget.
        forget: `(state, task id, task name) -> state`, which has nothing left of that task.
        contradictions: `(earlier state, prepared state) -> contradictions` of earlier tasks by the new one.
        transfers: Whether a task can help a later one. If not, tasks are scored only once they are learned.
        agreement: `(learner, earlier state, new state, stage, metric by task name) -> evaluations`: for
            tasks whose rows are gone, how far the new model agrees with the earlier one.
    """

    prepare: Callable[[Any, State, Stage], State] = _unchanged
    penalty: Callable[[Tree, Tree, ConfigDict], jax.Array] | None = None
    consolidate: Callable[[Any, State, Stage], State] = _unchanged
    joint: bool = False
    constants: Callable[[State], Tree] = _added_arrays
    learner: Callable[[ConfigDict, Devices, Method], Learner] | None = None
    memory: tuple[type, ...] = ()
    baseline: bool = False
    agreement: Callable[[Any, State, State, Stage, Mapping[str, str]], dict[str, Evaluation]] | None = None
    transfers: bool = True
    forget: Callable[[State, int, str], State] | None = None
    contradictions: Callable[[State, State], Iterable[Contradiction]] | None = None


class Learner(Protocol):
    """One system's model under one method. It calls the method's functions, and never looks at its name."""

    config: ConfigDict
    devices: Devices

    @property
    def precision(self) -> str:
        """The dtype that the step computes in: "float32" or "bfloat16"."""

    @property
    def memory_advice(self) -> str:
        """What a user can do when training runs out of memory."""

    def initial(self) -> State:
        """The model before its first task."""

    def prepare(self, state: State, stage: Stage) -> State:
        """Makes room for the stage's tasks, such as their words, labels or tokens."""

    def lesson(self, state: State, stage: Stage) -> Lesson | None:
        """The step and batches that teach the stage to the prepared `state`, if it needs any."""

    def consolidate(self, state: State, stage: Stage) -> State:
        """Keeps what later stages need, and drops what only this one did."""

    def evaluate(self, state: State, task: Task[Any], split: str) -> Evaluation:
        """The model's scores on one split of the task."""

    def predict(self, state: State, inputs: Sequence[Any]) -> list[dict[str, Any]]:
        """One JSON object for each input, in order."""

    def labels(self, state: State) -> dict[str, Mapping[str, int | None]]:
        """For "intents", "slots" or "labels", each that the model has learned, with its rows if it knows."""

    def warm_up(self, state: State) -> None:
        """Compiles what `predict` needs for inputs of a usual length, alone or in a batch."""

    def export(self, state: State, folder: Path) -> None:
        """Fills an empty folder with a model that needs nothing else."""


class TaskLoader(Protocol):
    def __call__(
        self, source: str, config: ConfigDict, splits: Collection[str], reading: Reading = ...
    ) -> Task[Any]:
        """Reads these `splits` of the task that `source`, a name or a path with options, stands for."""


@dataclass(frozen=True)
class System:
    """Everything that the commands need to know about LAMAL or CL-LSTM.

    Attributes:
        defaults: Makes a config with every field at its default.
        check: Raises UserError for a value out of range.
        methods: By the name that `config.method` has.
        load_task: Reads a task.
        read_inputs: Streams `predict`'s inputs from a file, or from standard input for None. It calls its
            second argument before it waits for more.
        as_input: Makes such an input from one string or mapping.
        default_learner: The learner of every method that brings none of its own.
        from_version_1: Turns the arrays, facts and settings of format version 1 into a state and settings.
        earlier_settings: For a stored run that lacks one of these fields, the value under which it behaves as
            it did when it was made.
    """

    defaults: Callable[[], ConfigDict]
    check: Callable[[ConfigDict], None]
    methods: Mapping[str, Method]
    load_task: TaskLoader
    read_inputs: Callable[[Path | None, Callable[[], None]], Iterator[Any]]
    as_input: Callable[[Any], Any]
    default_learner: Callable[[ConfigDict, Devices, Method], Learner]
    from_version_1: Callable[[Tree, dict[str, Any], dict[str, Any]], tuple[State, dict[str, Any]]]
    earlier_settings: Mapping[str, Any] = field(default_factory=dict)

    def method(self, config: ConfigDict, state: State | None = None) -> Method:
        """`config.method`. If no method has that name, `state` tells what it was like."""
        kept = state.records if state else {}
        alike = (one for one in self.methods.values() if any(kind in kept for kind in one.memory))
        return self.methods.get(config.method) or next(alike, Method())

    def learner(self, config: ConfigDict, devices: Devices, state: State | None = None) -> Learner:
        method = self.method(config, state)
        return (method.learner or self.default_learner)(config, devices, method)
