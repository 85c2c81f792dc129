"""MbPA++ (d'Autume et al. 2019): an encoder with an episodic memory, sparse replay and local adaptation.

It is a classifier: it reads the context alone, and its classes are the answers that it has seen.

Axes: R rows, L positions, C classes, M stored examples, D width.
"""

import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from ml_collections import ConfigDict

from lamal_jax.tasks import Example, mistakes
from lamal_jax.tasks.metrics import estimate
from lamal_jax.text.vocabulary import open_tokenizer
from lifelong_jax.backbones import families, huggingface, lora
from lifelong_jax.backbones.huggingface import Base
from lifelong_jax.backbones.interface import Encoder
from lifelong_jax.backbones.layers import compute_dtype
from lifelong_jax.backbones.matmul import contract
from lifelong_jax.devices import REPLICATED, SHARDED, Devices, fetch
from lifelong_jax.errors import LOWER_BATCH_SIZE, UserError
from lifelong_jax.estimates import Evaluation
from lifelong_jax.learner import Batch, LazyBatches, Lesson, Method, Stage
from lifelong_jax.state import Part, State, Tree, record
from lifelong_jax.step import AXIS, Metrics, TrainState, apply_gradients
from lifelong_jax.task import Task
from lifelong_jax.training.packing import per_device
from lifelong_jax.training.progress import progress_bar

logger = logging.getLogger(__name__)

MOST_CLASSES = 1000
REPLAYED = 100  # Stored examples in each update of sparse replay.
PROXIMITY = 0.001  # Weight of the squared distance from the trained weights, while adapting.
MOMENTUM = 0.9
OPTIMIZER = optax.chain(optax.clip_by_global_norm(1.0), optax.adam(1.0))


@record("mbpa.episodes")
class Episodes(NamedTuple):
    """Stored examples."""

    keys: Any  # [M, D], from the frozen pretrained encoder.
    tokens: Any  # [M, L]
    labels: Any  # [M], places in `Memory.classes`.


@record("mbpa.memory")
@dataclass(frozen=True)
class Memory:
    """All that an MbPA++ model is besides its trained weights."""

    stored_text: ClassVar[str] = "Every training row, as token ids."

    config: dict[str, Any]  # Hugging Face's, of the encoder.
    tokenizer: Part[str]
    classes: tuple[str, ...] = ()
    episodes: tuple[Part[Episodes], ...] = ()  # One for each task.
    # The frozen encoder is read from the state's `Base`. Only a run of format version 1 has a copy instead.
    key_network: Part[Tree] | None = None

    @functools.cached_property
    def joined(self) -> Episodes:
        return Episodes(*map(np.concatenate, zip(*(part.value for part in self.episodes), strict=True)))


class Rows(NamedTuple):
    tokens_RL: Any
    labels_R: Any
    weights_R: Any  # They add up to 1 over all devices, and are 0 on padding.


@dataclass(frozen=True)
class Classifier:
    """The pure functions: the training step, and prediction after local adaptation.

    Under LoRA, `base` is the frozen encoder.
    """

    encoder: Encoder
    dropout: float
    neighbours: int
    adaptation_steps: int
    adaptation_rate: float

    def encode(self, encoder_params: Tree, tokens_RL: jax.Array, key: jax.Array | None = None) -> jax.Array:
        """The hidden state at each row's first token, CLS. With a `key`, dropout is on."""
        encoder = self.encoder if key is None else self.encoder.clone(dropout=self.dropout)
        return encoder.hidden_states(lora.whole(encoder_params), tokens_RL, key)[:, 0].astype(jnp.float32)

    def logits(
        self, params: Tree, base: Tree, tokens_RL: jax.Array, key: jax.Array | None = None
    ) -> jax.Array:
        encoded_RD = self.encode(lora.Adapted(base, params["encoder"]), tokens_RL, key)
        return contract("rd,dc->rc", encoded_RD, params["head"]["kernel"]) + params["head"]["bias"]

    def loss(self, params: Tree, base: Tree, rows: Rows, key: jax.Array | None = None) -> jax.Array:
        logits_RC = self.logits(params, base, rows.tokens_RL, key)
        losses_R = optax.softmax_cross_entropy_with_integer_labels(logits_RC, rows.labels_R)
        return jnp.sum(rows.weights_R * losses_R)

    def step(self, state: TrainState, rows: Rows, constants: Tree) -> tuple[TrainState, Metrics]:
        key = jax.random.fold_in(jax.random.key(constants["seed"]), state.step)
        key = jax.random.fold_in(key, jax.lax.axis_index(AXIS))
        loss, grads = jax.value_and_grad(self.loss)(state.params, constants["base"], rows, key)
        return apply_gradients(state, grads, OPTIMIZER, constants["rate"]), {"loss": jax.lax.psum(loss, AXIS)}

    def adapted_logits(
        self, params: Tree, base: Tree, memory: Episodes, tokens_L: jax.Array, key_D: jax.Array
    ) -> jax.Array:
        """Fits a copy of the weights to the input's nearest stored examples, predicts, and discards it."""
        count = min(self.neighbours, len(memory.keys))
        _, nearest = jax.lax.top_k(-jnp.sum(jnp.square(memory.keys - key_D), axis=1), count)
        rows = Rows(memory.tokens[nearest], memory.labels[nearest], jnp.full(count, 1 / count))
        sgd = optax.sgd(self.adaptation_rate, MOMENTUM)

        def objective(adapted: Tree) -> jax.Array:
            distance = optax.tree.norm(optax.tree.sub(adapted, params), squared=True)
            return self.loss(adapted, base, rows) + PROXIMITY * distance

        def adapt(_: Any, carry: Tree) -> Tree:
            adapted, momentum = carry
            updates, momentum = sgd.update(jax.grad(objective)(adapted), momentum)
            return optax.apply_updates(adapted, updates), momentum

        adapted, _ = jax.lax.fori_loop(0, self.adaptation_steps, adapt, (params, sgd.init(params)))
        return self.logits(adapted, base, tokens_L[None])[0]


class MbpaLearner:
    """Implements `lifelong_jax.learner.Learner`."""

    memory = Memory
    memory_advice = LOWER_BATCH_SIZE

    def __init__(self, config: ConfigDict, devices: Devices, method: Method) -> None:
        self.config, self.devices = config, devices
        self.precision = compute_dtype(config.precision, devices.platform).name
        self._built: Classifier | None = None
        self._key_network: Tree = None

    def _classifier(self, state: State) -> Classifier:
        """The same object for every state of a run, so that its programs compile once."""
        config, encoder = self.config, families.build(state[Memory].config, Encoder, np.dtype(self.precision))
        adaptation = (config.neighbours, config.adaptation_steps, config.adaptation_rate)
        self._built = self._built or Classifier(encoder, config.dropout, *adaptation)
        return self._built

    def initial(self) -> State:
        base, config, tokenizer, encoder, self._key_network = huggingface.read(self.config.model, Encoder)
        head = {
            "kernel": np.zeros((encoder.architecture.width, 0), np.float32),
            "bias": np.zeros(0, np.float32),
        }
        rank = self.config.lora_rank
        trained = lora.initial(self._key_network, rank, self.config.seed) if rank else self._key_network
        state = State({"params": {"encoder": trained, "head": head}})
        return state.with_records(base, Memory(config, Part("tokenizer", tokenizer)))

    def prepare(self, state: State, stage: Stage) -> State:
        """Stores every example, in the order in which the first epoch will meet them."""
        (task,), memory = stage.tasks, state[Memory]
        rows = [task.train[index] for index in stage.rng("order").permutation(len(task.train)).tolist()]
        classes = tuple(dict.fromkeys([*memory.classes, *sorted(row.answers[0] for row in rows)]))
        if len(classes) > MOST_CLASSES:
            raise UserError(
                f"mbpa is a classifier, and with {task.name} there are over {MOST_CLASSES} answers."
            )
        added, head = len(classes) - len(memory.classes), fetch(state.params["head"])
        head = {
            "kernel": np.pad(head["kernel"], [(0, 0), (0, added)]),
            "bias": np.pad(head["bias"], (0, added)),
        }
        tokens_RL = self._tokens(state, rows)
        labels_R = np.array([classes.index(row.answers[0]) for row in rows], np.int32)
        new = Part(f"task-{task.id}-episodes", Episodes(self._keys(state, tokens_RL), tokens_RL, labels_R))
        memory = replace(memory, classes=classes, episodes=(*memory.episodes, new))
        return state.with_arrays(params=state.params | {"head": head}).with_records(memory)

    def lesson(self, state: State, stage: Stage) -> Lesson:
        memory, size = state[Memory].joined, self.config.batch_size or 32
        stored, interval = len(memory.labels), self.config.replay_interval
        first = stored - len(stage.tasks[0].train)

        def batch(chosen: np.ndarray, size: int) -> Batch:
            weights_R = np.full(len(chosen), 1 / len(chosen), np.float32)
            arrays = (memory.tokens[chosen], memory.labels[chosen], weights_R)
            return Batch(
                Rows(*(per_device(array, self.devices.count, size) for array in arrays)), len(chosen)
            )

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
        constants = {"seed": seed, "rate": np.float32(self.config.learning_rate), "base": self._base(state)}
        return Lesson(self._classifier(state).step, OPTIMIZER.init, batches, constants)

    def consolidate(self, state: State, stage: Stage) -> State:
        return state

    def evaluate(self, state: State, task: Task[Example], split: str) -> Evaluation:
        rows = task.rows(split)
        plain = {
            "score/without_adaptation": estimate(task.metric, self._answers(state, rows, adapt=False), rows)
        }
        return mistakes.judged(task.metric, rows, self.predict(state, rows), state[Memory].classes, plain)

    def predict(self, state: State, inputs: Sequence[Example]) -> list[dict[str, Any]]:
        return [{"answer": answer} for answer in self._answers(state, inputs, adapt=True)]

    def labels(self, state: State) -> dict[str, Mapping[str, int | None]]:
        return {"labels": dict.fromkeys(state[Memory].classes)}

    def warm_up(self, state: State) -> None:
        self.predict(state, [Example("a", "", ())])

    def export(self, state: State, folder: Path) -> None:
        raise UserError("An mbpa model needs its memory to predict, so it cannot leave its run folder.")

    def _answers(self, state: State, examples: Sequence[Example], adapt: bool) -> list[str]:
        classifier, tokens_RL = self._classifier(state), self._tokens(state, examples)
        if adapt and classifier.adaptation_steps:
            shared, keys_RD = (
                (state.params, self._base(state), state[Memory].joined),
                self._keys(state, tokens_RL),
            )
            logits_RC = self._over_rows(
                classifier.adapted_logits, shared, (tokens_RL, keys_RD), None, "adapting"
            )
        else:
            logits_RC = self._over_rows(
                classifier.logits, (state.params, self._base(state)), (tokens_RL,), 32, None
            )
        return [state[Memory].classes[best] for best in logits_RC.argmax(axis=1)]

    def _tokens(self, state: State, examples: Sequence[Example]) -> np.ndarray:
        tokenizer = open_tokenizer(state[Memory].tokenizer.value)
        length = min(self.config.max_length, self._classifier(state).encoder.architecture.positions)
        tokens_RL = np.full((len(examples), length), Encoder.padding, np.int32)
        tokenizer.enable_truncation(tokens_RL.shape[1])
        encodings = tokenizer.encode_batch_fast([example.context for example in examples])
        for tokens_L, encoding in zip(tokens_RL, encodings, strict=True):
            tokens_L[: len(encoding)] = encoding.ids
        if cut := sum(bool(encoding.overflowing) for encoding in encodings):
            logger.warning("Cut %d of %d contexts to %d tokens.", cut, *tokens_RL.shape)
        return tokens_RL

    def _pretrained(self, state: State) -> Tree:
        if self._key_network is None:
            copy = state[Memory].key_network
            self._key_network = copy.value if copy else state[Base].params(self._classifier(state).encoder)
        return self._key_network

    def _base(self, state: State) -> Tree:
        return self._pretrained(state) if self.config.lora_rank else {}

    def _keys(self, state: State, tokens_RL: np.ndarray) -> np.ndarray:
        return self._over_rows(
            self._classifier(state).encode, (self._pretrained(state),), (tokens_RL,), 32, "keys"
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
                part = [per_device(array[start : start + size], self.devices.count, size) for array in rows]
                result = fetch(
                    program(*shared, *self.devices.put(part if each else [p[:, 0] for p in part], SHARDED))
                )
                results.append(result.reshape(size, -1)[: len(rows[0]) - start])
                bar.update(len(results[-1]))
        return np.concatenate(results)


@functools.lru_cache(maxsize=4)
def _program(function: Callable[..., Any], devices: Devices, shared: int, rows: int) -> Any:
    return devices.map(function, [REPLICATED] * shared + [SHARDED] * rows, SHARDED)


METHOD = Method(learner=MbpaLearner, baseline=True)
