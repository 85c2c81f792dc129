"""MbPA++'s side of the stream loop. It reads the context alone, and its classes are the answers seen."""

import functools
import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from lamal_jax import pretrained
from lamal_jax.evaluation import estimate
from lamal_jax.layers import compute_dtype
from lamal_jax.mbpa import bert
from lamal_jax.mbpa.classifier import OPTIMIZER, Classifier, Rows
from lamal_jax.tasks import Example
from lamal_jax.vocabulary import open_tokenizer
from lifelong_jax.devices import SPLIT, WHOLE, Devices, fetch
from lifelong_jax.errors import UserError
from lifelong_jax.estimates import Evaluation
from lifelong_jax.learner import Batch, LazyBatches, Lesson, Stage, State
from lifelong_jax.progress import progress_bar
from lifelong_jax.task import Task

MOST_CLASSES = 1000
REPLAYED = 100  # Stored examples in each update of sparse replay.

logger = logging.getLogger(__name__)


class MbpaLearner:
    def __init__(self, config: ConfigDict, devices: Devices) -> None:
        self.config, self.devices = config, devices
        self.precision = compute_dtype(config.precision, devices.platform).name
        self._built: Classifier | None = None

    def _classifier(self, state: State) -> Classifier:
        """The same object for every state of a run, so that its programs compile once."""
        config = self.config
        network = bert.BERT(bert.architecture(state.facts["model_config"]), np.dtype(self.precision))
        adaptation = (config.neighbours, config.adaptation_steps, config.adaptation_rate)
        self._built = self._built or Classifier(network, config.dropout, *adaptation)
        return self._built

    def initial(self) -> State:
        config, tokenizer, weights = pretrained.read(self.config.model, "bert", prefix="bert.")
        size = bert.architecture(config)
        encoder, length = bert.params(weights, size.layers), min(self.config.max_length, size.positions)
        head = {"kernel": np.zeros((size.width, 0), np.float32), "bias": np.zeros(0, np.float32)}
        memory = {
            "keys": np.zeros((0, size.width), np.float32),
            "tokens": np.zeros((0, length), np.int32),
            "labels": np.zeros(0, np.int32),
        }
        arrays = {"params": {"bert": encoder, "head": head}, "key_network": encoder, "memory": memory}
        return State(arrays, {"model_config": config, "tokenizer": tokenizer, "classes": []})

    def prepare(self, state: State, stage: Stage) -> State:
        """Stores every example, in the order in which the first epoch will meet them."""
        (task,) = stage.tasks
        rows = [task.train[index] for index in stage.rng("order").permutation(len(task.train)).tolist()]
        classes = list(dict.fromkeys([*state.facts["classes"], *sorted(row.answers[0] for row in rows)]))
        if len(classes) > MOST_CLASSES:
            raise UserError(
                f"mbpa is a classifier, and with {task.name} there are over {MOST_CLASSES} answers."
            )
        added, head = len(classes) - len(state.facts["classes"]), fetch(state.params["head"])
        head = {
            "kernel": np.pad(head["kernel"], [(0, 0), (0, added)]),
            "bias": np.pad(head["bias"], (0, added)),
        }
        tokens_RL = self._tokens(state, rows)
        new = {
            "keys": self._keys(state, tokens_RL),
            "tokens": tokens_RL,
            "labels": np.array([classes.index(row.answers[0]) for row in rows], np.int32),
        }
        memory = {name: np.concatenate([state.arrays["memory"][name], new[name]]) for name in new}
        return state.with_arrays(params=state.params | {"head": head}, memory=memory).with_facts(
            classes=classes
        )

    def lesson(self, state: State, stage: Stage) -> Lesson:
        memory, size = state.arrays["memory"], self.config.batch_size or 32
        stored, interval = len(memory["labels"]), self.config.replay_interval
        first = stored - len(stage.tasks[0].train)

        def batch(chosen: np.ndarray, size: int) -> Batch:
            weights_R = np.full(len(chosen), 1 / len(chosen), np.float32)
            arrays = (memory["tokens"][chosen], memory["labels"][chosen], weights_R)
            return Batch(Rows(*(self._spread(array, size) for array in arrays)), len(chosen))

        def batches(epoch: int) -> Sequence[Batch]:
            rng = stage.rng("batches", epoch)
            order = rng.permutation(np.arange(first, stored)) if epoch else np.arange(first, stored)
            plan = []
            for start in range(0, len(order), size):
                plan.append((order[start : start + size], size))
                seen = first + start + len(plan[-1][0])
                if seen // interval > (first + start) // interval:
                    plan.append((rng.choice(seen, min(REPLAYED, seen), replace=False), REPLAYED))
            return LazyBatches(len(plan), lambda index: batch(*plan[index]))

        seed = stage.rng("dropout").integers(2**32, dtype=np.uint32)
        constants = {"seed": seed, "rate": np.float32(self.config.learning_rate)}
        return Lesson(self._classifier(state).step, OPTIMIZER.init, batches, constants)

    def consolidate(self, state: State, stage: Stage) -> State:
        return state

    def evaluate(self, state: State, task: Task[Example], split: str) -> Evaluation:
        rows = task.rows(split)
        return {
            name: estimate(task.metric, self._answers(state, rows, adapt), rows)
            for name, adapt in (("score", True), ("score/without_adaptation", False))
        }

    def predict(self, state: State, inputs: Sequence[Example]) -> list[dict[str, Any]]:
        return [{"answer": answer} for answer in self._answers(state, inputs, adapt=True)]

    def export(self, state: State, folder: Path) -> None:
        raise UserError("An mbpa model needs its memory to predict, so it cannot leave its run folder.")

    def _answers(self, state: State, examples: Sequence[Example], adapt: bool) -> list[str]:
        classifier, tokens_RL = self._classifier(state), self._tokens(state, examples)
        if adapt and classifier.adaptation_steps:
            shared, keys_RD = (state.params, state.arrays["memory"]), self._keys(state, tokens_RL)
            logits_RC = self._over_rows(
                classifier.adapted_logits, shared, (tokens_RL, keys_RD), None, "adapting"
            )
        else:
            logits_RC = self._over_rows(classifier.logits, (state.params,), (tokens_RL,), 32, None)
        return [state.facts["classes"][best] for best in logits_RC.argmax(axis=1)]

    def _tokens(self, state: State, examples: Sequence[Example]) -> np.ndarray:
        tokenizer = open_tokenizer(state.facts["tokenizer"])
        tokens_RL = np.full(
            (len(examples), state.arrays["memory"]["tokens"].shape[1]), bert.PADDING, np.int32
        )
        tokenizer.enable_truncation(tokens_RL.shape[1])
        encodings = tokenizer.encode_batch_fast([example.context for example in examples])
        for tokens_L, encoding in zip(tokens_RL, encodings, strict=True):
            tokens_L[: len(encoding)] = encoding.ids
        if cut := sum(bool(encoding.overflowing) for encoding in encodings):
            logger.warning("Cut %d of %d contexts to %d tokens.", cut, *tokens_RL.shape)
        return tokens_RL

    def _keys(self, state: State, tokens_RL: np.ndarray) -> np.ndarray:
        return self._over_rows(
            self._classifier(state).encode, (state.arrays["key_network"],), (tokens_RL,), 32, "keys"
        )

    def _over_rows(
        self,
        function: Callable[..., Any],
        shared: tuple[Any, ...],
        rows: tuple[np.ndarray, ...],
        each: int | None,
        title: str | None,
    ) -> np.ndarray:
        """`function(*shared, *rows)` on all devices, `each` rows at a time or one with no row axis."""
        program, shared = _program(function, self.devices, len(shared), len(rows)), self.devices.put(shared)
        size, results = (each or 1) * self.devices.count, []
        with progress_bar(title, len(rows[0]), "row") as bar:
            for start in range(0, len(rows[0]), size):
                part = [self._spread(array[start : start + size], size) for array in rows]
                result = fetch(
                    program(*shared, *self.devices.put(part if each else [p[:, 0] for p in part], SPLIT))
                )
                results.append(result.reshape(size, -1)[: len(rows[0]) - start])
                bar.update(len(results[-1]))
        return np.concatenate(results)

    def _spread(self, array: np.ndarray, size: int) -> np.ndarray:
        """As [device, row, ...], with zeros to make at least `size` rows."""
        missing = size + -size % self.devices.count - len(array)
        padded = np.pad(array, [(0, missing), *[(0, 0)] * (array.ndim - 1)])
        return padded.reshape(self.devices.count, -1, *array.shape[1:])


@functools.lru_cache(maxsize=4)
def _program(function: Callable[..., Any], devices: Devices, shared: int, rows: int) -> Any:
    return devices.map(function, [WHOLE] * shared + [SPLIT] * rows, SPLIT)
