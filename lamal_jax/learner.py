"""LAMAL's side of the stream loop: one language model that answers every task's questions."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from lamal_jax import answering, export
from lamal_jax.config import repeats
from lamal_jax.model import Description, LanguageModel, LearnedTask, initial_state
from lamal_jax.tasks import Example, mistakes
from lamal_jax.text import questions
from lamal_jax.text.formats import Corpus, Encoded
from lamal_jax.training.packing import Packer
from lamal_jax.training.step import Constants, Training, Update, learning_rate
from lifelong_jax.backbones.layers import compute_dtype
from lifelong_jax.devices import Devices
from lifelong_jax.errors import UserError
from lifelong_jax.estimates import Evaluation
from lifelong_jax.learner import Batch, LazyBatches, Lesson, Method, Stage
from lifelong_jax.state import State
from lifelong_jax.task import Task


@dataclass(frozen=True)
class LamalMethod(Method):
    """A `Method`, which with `lm_loss` also trains the model to write whole examples."""

    lm_loss: bool = False


@dataclass(frozen=True)
class Replay:
    """Examples that are mixed into one stage. It is not a `record`, so no checkpoint can hold it."""

    groups: Sequence[tuple[int, Sequence[Encoded]]]


def with_replay(state: State, groups: Iterable[tuple[int, Sequence[Encoded]]]) -> State:
    """Mixes examples into the coming stage. They are dropped when it ends.

    Args:
        state: What a method's `prepare` was given.
        groups: Pairs of an opening token, from `LamalLearner.opening`, and examples as (prompt, answer)
            tokens, such as `learner.model(state).form.encode(rows)[0]` gives.
    """
    return state.with_records(Replay(list(groups)))


class LamalLearner:
    """Implements `lifelong_jax.learner.Learner`."""

    training: type[Training] = Training  # A subclass may bring another step.
    prompt_form = "tokens"  # What `auto` stands for.

    def __init__(self, config: ConfigDict, devices: Devices, method: Method) -> None:
        self.config, self.devices, self.method = config, devices, method
        self._has_lm_loss = isinstance(method, LamalMethod) and method.lm_loss
        self.precision = compute_dtype(config.precision, devices.platform).name
        self.memory_advice = (
            "Free some, or run the same command with a lower --config.activation_gb, such as "
            f"{(config.activation_gb or 1) / 4:g}."
        )
        self._model: LanguageModel | None = None
        self._training: Training | None = None
        self._corpus: tuple[Stage, list[Corpus]] | None = None

    def model(self, state: State) -> LanguageModel:
        """The same object for every state of a run."""
        self._model = self._model or LanguageModel.build(state, self.config, self.devices)
        return self._model

    def opening(self, state: State, task: int) -> int:
        """The token that opens an example, in the LM format, of the task at this place in the stream."""
        vocabulary = self.model(state).vocabulary
        return vocabulary.task_token(task) if self.config.task_tokens else vocabulary.gen

    def corpus(self, state: State, stage: Stage) -> Corpus:
        """The stage's own training rows, as tokens."""
        return Corpus.join(self._corpora(state, stage))

    def _corpora(self, state: State, stage: Stage) -> list[Corpus]:
        if self._corpus is None or self._corpus[0] is not stage:
            encode, numbered = self.model(state).form.training_corpus, enumerate(stage.tasks, stage.index)
            self._corpus = (
                stage,
                [encode(task.name, task.train, self.opening(state, n)) for n, task in numbered],
            )
        return self._corpus[1]

    def initial(self) -> State:
        config = self.config
        form = self.prompt_form if config.prompt_form == "auto" else config.prompt_form
        if self._has_lm_loss and form != "tokens":
            raise UserError(f"{config.method} writes whole examples, for which it needs prompt_form=tokens.")
        return initial_state(config.model, config.lora_rank, form, config.seed)

    def prepare(self, state: State, stage: Stage) -> State:
        added, asked = [], state[Description].questions
        for task, corpus in zip(stage.tasks, self._corpora(state, stage), strict=True):
            own = questions.of_task(task, asked) if self.config.closed_labels else ()
            longest = int(corpus.lengths_N.max()), int((corpus.lengths_N - corpus.prompts_N).max())
            ours, theirs = ({label for one in each for label in one.labels} for each in (own, asked))
            added.append(LearnedTask(task.name, *longest, len(corpus), own, len(ours - theirs)))
            asked += own
        return self.model(state).with_tasks(state, added)

    def packer(
        self, state: State, corpus: Corpus, rng: Callable[[int], np.random.Generator], **budget: Any
    ) -> Packer:
        """Makes this run's batches of `corpus`. `rng` takes an epoch, and `budget` changes the `Budget`."""
        config, model = self.config, self.model(state)
        batch_size = config.batch_size or max(4, len(corpus) // 1500)
        lm = self._has_lm_loss and config.lm_weight > 0
        return Packer(
            corpus,
            model.form,
            lm,
            batch_size,
            config.epochs,
            dataclasses.replace(model.budget, **budget),
            rng,
        )

    def lesson(self, state: State, stage: Stage) -> Lesson:
        config, model, replay = self.config, self.model(state), state.get(Replay) or Replay(())
        parts = zip(self._corpora(state, stage), state[Description].tasks[-len(stage.tasks) :], strict=True)
        own = [part for part, task in parts for _ in range(repeats(config, len(part), task.new_labels))]
        replayed = [model.form.corpus(samples, opening) for opening, samples in replay.groups]
        packer = self.packer(state, Corpus.join([*own, *replayed]), functools.partial(stage.rng, "batches"))

        def batches(epoch: int) -> Sequence[Batch]:
            packed = packer.epoch(epoch)
            seeds = stage.rng("dropout", epoch).integers(2**32, size=len(packed), dtype=np.uint32)

            def batch(index: int) -> Batch:
                rate = np.float32(learning_rate(config, epoch * len(packed) + index, len(packed)))
                scalars = (np.full(self.devices.count, value) for value in (rate, seeds[index]))
                pieces, examples = packed[index]
                return Batch(Update(pieces, *scalars), examples)

            return LazyBatches(len(packed), batch)

        self._training = self._training or self.training(
            model.backbone, model.vocabulary, config, model.budget.remat, self.method.penalty
        )
        return Lesson(
            self._training.step,
            self._training.optimizer.init,
            batches,
            Constants(model.base, self.method.constants(state) if self.method.penalty else {}),
            batches_per_dispatch=model.budget.batches_per_dispatch(packer.shapes[0]),
        )

    def consolidate(self, state: State, stage: Stage) -> State:
        return state.without(Replay)

    def evaluate(self, state: State, task: Task[Example], split: str) -> Evaluation:
        rows = task.rows(split)
        answers = self.answers(state, rows, task.name)
        return mistakes.judged(
            task.metric, rows, answers, self.labels(state)["labels"], self.details(state, task, answers)
        )

    def details(self, state: State, task: Task[Example], answers: Sequence[Mapping[str, Any]]) -> Evaluation:
        """Further scores, named `metric/detail`, of a task whose rows got these `answers`."""
        return {}

    def predict(self, state: State, inputs: Sequence[Example]) -> list[dict[str, Any]]:
        return self.answers(state, inputs, None)

    def answers(self, state: State, examples: Sequence[Example], task: str | None) -> list[dict[str, Any]]:
        """What `predict` gives. `task` names the one that is being scored, for messages alone."""
        found = answering.answers(self.model(state), state, examples, state[Description].questions, task)
        if not self.config.closed_labels:
            return [{"answer": one.text} for one in found]
        return [
            {"answer": one.text, "confidence": one.confidence and round(one.confidence, 4)} for one in found
        ]

    def labels(self, state: State) -> dict[str, Mapping[str, int | None]]:
        return {"labels": {label: None for one in state[Description].questions for label in one.labels}}

    def warm_up(self, state: State) -> None:
        model, longest = self.model(state), max(task.longest for task in state[Description].tasks)
        model.decoder.warm_up(model.weights(state), min(longest, model.form.max_length))

    def export(self, state: State, folder: Path) -> None:
        export.write(self.model(state), state, self.config, folder)
