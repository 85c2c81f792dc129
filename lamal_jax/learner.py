"""LAMAL's side of the stream loop."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from lamal_jax import training
from lamal_jax.config import repeats
from lamal_jax.evaluation import estimate
from lamal_jax.formats import Corpus, Encoded
from lamal_jax.generator import Generator, Share
from lamal_jax.layers import compute_dtype
from lamal_jax.methods import METHODS
from lamal_jax.model import LanguageModel, initial_state, longest_answer
from lamal_jax.packing import Packer
from lamal_jax.tasks import Example
from lifelong_jax.devices import Devices
from lifelong_jax.errors import UserError, unknown
from lifelong_jax.estimates import Evaluation
from lifelong_jax.learner import Batch, LazyBatches, Lesson, Stage, State
from lifelong_jax.step import Step
from lifelong_jax.task import Task


class LamalLearner:
    def __init__(self, config: ConfigDict, devices: Devices) -> None:
        self.config, self.devices = config, devices
        self.precision = compute_dtype(config.precision, devices.platform).name
        self._model: LanguageModel | None = None
        self._step: Step | None = None
        self._corpus: tuple[Stage, list[Corpus]] | None = None

    def model(self, state: State) -> LanguageModel:
        """The same for every state of a run, so that its programs compile once."""
        self._model = self._model or LanguageModel.build(state.facts, self.config, self.devices)
        return self._model

    def opening(self, state: State, task: int) -> int:
        vocabulary = self.model(state).vocabulary
        return vocabulary.task_token(task) if self.config.task_tokens else vocabulary.gen

    def corpus(self, state: State, stage: Stage) -> Corpus:
        """The stage's own training rows."""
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
        return initial_state(self.config.model)

    def prepare(self, state: State, stage: Stage) -> State:
        added = [
            {
                "name": task.name,
                "longest": int(corpus.lengths_N.max()),
                "longest_answer": int((corpus.lengths_N - corpus.prompts_N).max()),
            }
            for task, corpus in zip(stage.tasks, self._corpora(state, stage), strict=True)
        ]
        state = self.model(state).with_room_for(state, stage)
        return state.with_facts(tasks=[*state.facts["tasks"], *added])

    def lesson(self, state: State, stage: Stage) -> Lesson:
        config, model, method = self.config, self.model(state), METHODS[self.config.method]
        replayed = [
            model.form.corpus([Encoded(*sample) for sample in samples], opening)
            for opening, samples in state.facts.get("replay", [])
        ]
        own = [part for part in self._corpora(state, stage) for _ in range(repeats(config, len(part)))]
        corpus = Corpus.join([*own, *replayed])
        batch_size = config.batch_size or max(4, len(corpus) // 1500)
        lm = getattr(method, "lm_loss", False) and config.lm_weight > 0
        shuffle = functools.partial(stage.rng, "batches")
        packer = Packer(corpus, model.form, lm, batch_size, config.epochs, model.budget, shuffle)

        def batches(epoch: int) -> Sequence[Batch]:
            dealt = packer.epoch(epoch)
            seeds = stage.rng("dropout", epoch).integers(2**32, size=len(dealt), dtype=np.uint32)

            def batch(index: int) -> Batch:
                rate = np.float32(training.learning_rate(config, epoch * len(dealt) + index, len(dealt)))
                scalars = (np.full(self.devices.count, value) for value in (rate, seeds[index]))
                examples = min(batch_size, len(corpus) - index * batch_size)
                return Batch(training.Update(packer.pack(dealt[index]), *scalars), examples)

            return LazyBatches(len(dealt), batch)

        self._step = self._step or training.make_step(
            model.network, model.vocabulary, config, model.budget.remat, method.penalty
        )
        constants = {name: tree for name, tree in state.arrays.items() if method.penalty and name != "params"}
        init_optimizer = training.optimizer(config, model.vocabulary).init
        at_once = model.budget.batches_per_dispatch(packer.shapes[0])
        return Lesson(self._step, init_optimizer, batches, constants, batches_per_dispatch=at_once)

    def consolidate(self, state: State, stage: Stage) -> State:
        return State(state.arrays, {name: fact for name, fact in state.facts.items() if name != "replay"})

    def evaluate(self, state: State, task: Task[Example], split: str) -> Evaluation:
        rows = task.rows(split)
        return {"score": estimate(task.metric, self._answers(state, rows, task.name), rows)}

    def predict(self, state: State, inputs: Sequence[Example]) -> list[dict[str, Any]]:
        return [{"answer": answer} for answer in self._answers(state, inputs, None)]

    def _answers(self, state: State, examples: Sequence[Example], task: str | None) -> list[str]:
        model = self.model(state)
        encoded, cut = model.form.encode(examples, min(longest_answer(state), model.form.max_length // 2))
        model.form.report_cuts(cut, f"{len(examples)} " + (f"scored rows of {task}" if task else "inputs"))
        return [
            model.vocabulary.decode(tokens)
            for tokens in model.answer(state, encoded, task and f"scoring {task}")
        ]

    def sample(self, state: State, task: str | None, count: int, seed: int) -> list[dict[str, Any]]:
        """Up to `count` pseudo samples of each task, made as replay makes them."""
        if "profiles" not in state.arrays:
            raise UserError(f"This run's method is {self.config.method}; only lamal generates samples.")
        names = [learned["name"] for learned in state.facts["tasks"]]
        if task is not None and task not in names:
            raise unknown("task", task, names)
        if task is not None and not self.config.task_tokens:
            raise UserError("This run has no task tokens, so its samples cannot be asked for by task.")
        tasks = (
            [n for n, name in enumerate(names) if task in (None, name)] if self.config.task_tokens else [None]
        )
        shares = [Share(number, count) for number in tasks]
        generator = Generator(self.model(state), state, self.config, np.random.default_rng(abs(seed)))
        generator.fill(shares, self.config.checked_replay)
        return [generator.readable(share, sample) for share in shares for sample in share.kept]

    def export(self, state: State, folder: Path) -> None:
        from lamal_jax import export

        export.write(self.model(state), state, folder)
