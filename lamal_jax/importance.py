"""How much each of GPT-2's weights matters to a task's answers, for EWC and MAS."""

from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np

from lamal_jax import head
from lamal_jax.formats import Corpus
from lamal_jax.model import LanguageModel
from lamal_jax.packing import Packed
from lamal_jax.training import scored_hidden
from lifelong_jax.learner import Batch
from lifelong_jax.step import Tree

type Objective = Callable[[Tree, Packed], jax.Array]
_EXAMPLES_AT_ONCE = 8  # On each device.


def log_likelihood(model: LanguageModel) -> Objective:
    """Of one example's answer. EWC squares its gradient."""

    def objective(params: Tree, example: Packed) -> jax.Array:
        hidden_CSD = scored_hidden(model.network, params, example, None)
        outputs = model.vocabulary.outputs
        return -head.cross_entropy(
            hidden_CSD, params["tokens"], example.targets_CS, example.qa_weights_CS, outputs
        )[0]

    return objective


def output_norm(model: LanguageModel) -> Objective:
    """The mean squared logit where one example is answered. MAS takes the size of its gradient."""

    def objective(params: Tree, example: Packed) -> jax.Array:
        (hidden_SD,) = scored_hidden(model.network, params, example, None)
        logits_SV = head.logits(hidden_SD.astype(jnp.float32), params["tokens"], model.vocabulary.outputs)
        (weights_S,) = example.qa_weights_CS
        squares_S = jnp.mean(jnp.square(logits_SV[:, : model.vocabulary.outputs]), axis=1)
        return jnp.sum(weights_S * squares_S) / jnp.maximum(weights_S.sum(), 1)

    return objective


def one_by_one(corpus: Corpus, model: LanguageModel) -> Iterator[Batch]:
    """Each example in a row of its own, in the QA format. A gradient per example rules out packing."""
    devices, opening = model.budget.devices, [model.vocabulary.gen] * model.form.one_pass
    answers = 1 << int((corpus.lengths_N - corpus.prompts_N).max() - 1).bit_length()
    order_N, starts_N, size = (
        np.argsort(corpus.lengths_N, kind="stable"),
        corpus.starts_N,
        devices * _EXAMPLES_AT_ONCE,
    )
    shortest = max(64, int(np.quantile(corpus.lengths_N, 0.5)))
    for first in range(0, len(corpus), size):
        chosen = order_N[first : first + size]
        length = 1 << (max(int(corpus.lengths_N[chosen].max()), shortest) - 1).bit_length()
        tokens, positions = np.zeros((2, size, 1, length), np.int32)
        scored, targets = np.zeros((2, size, 1, answers), np.int32)
        weights = np.zeros((size, 1, answers), np.float32)
        for row, index in enumerate(chosen):
            whole = [*opening, *corpus.tokens[starts_N[index] :][: corpus.lengths_N[index]]]
            read, count = len(whole) - 1, corpus.lengths_N[index] - corpus.prompts_N[index]
            tokens[row, 0, :read], positions[row, 0, :read] = whole[:-1], range(read)
            scored[row, 0, :count], targets[row, 0, :count] = range(read - count, read), whole[-count:]
            weights[row, 0, :count] = 1
        arrays = Packed(tokens, positions, scored, targets, weights, None)
        yield Batch(
            jax.tree.map(lambda array: array.reshape(devices, -1, *array.shape[1:]), arrays), len(chosen)
        )
