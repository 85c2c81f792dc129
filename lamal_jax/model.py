"""GPT-2 with its vocabulary, format and decoder, as a state's facts describe them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from lamal_jax import pretrained
from lamal_jax.decoding import Decoder, Request
from lamal_jax.formats import Encoded, Format
from lamal_jax.gpt2 import GPT2
from lamal_jax.layers import compute_dtype
from lamal_jax.shapes import Budget
from lamal_jax.vocabulary import Vocabulary
from lifelong_jax.devices import Devices, fetch
from lifelong_jax.errors import UserError
from lifelong_jax.learner import Stage, State


@dataclass(frozen=True)
class LanguageModel:
    network: GPT2
    vocabulary: Vocabulary
    form: Format
    decoder: Decoder
    budget: Budget

    @classmethod
    def build(cls, facts: dict[str, Any], config: ConfigDict, devices: Devices) -> LanguageModel:
        architecture = pretrained.gpt2_architecture(facts["model_config"])
        network = GPT2(architecture, compute_dtype(config.precision, devices.platform))
        vocabulary = Vocabulary(facts["tokenizer"], facts["model_config"]["eos_token_id"])
        length = min(config.max_length, architecture.positions)
        return cls(
            network,
            vocabulary,
            Format(vocabulary, length, config.question_first, config.one_pass),
            Decoder(
                network, vocabulary.outputs, vocabulary.eos, devices, 1e9 * config.activation_gb or math.inf
            ),
            Budget.of(devices, architecture, config.activation_gb),
        )

    def answer(self, state: State, encoded: Sequence[Encoded], title: str | None = None) -> list[list[int]]:
        """Greedy answers. Each ends with EOS unless it ran out of room."""
        prompts = [self.form.asking(prompt) for prompt, _ in encoded]
        most = longest_answer(state)
        requests = [Request(prompt, min(most, self.form.max_length - len(prompt))) for prompt in prompts]
        return self.decoder.generate(state.params, requests, top_k=1, title=title)

    def with_room_for(self, state: State, stage: Stage) -> State:
        """Grows the token table to hold a token for every task up to the stage's."""
        vocabulary = self.vocabulary
        rows = vocabulary.table_rows(len(state.facts["tasks"]) + len(stage.tasks))
        params = dict(state.params)
        if len(params["tokens"]) < rows:
            table_VD = fetch(params["tokens"])
            # Random rows would take over generation; the mean of the old ones is as likely as any.
            mean_D = table_VD[: vocabulary.ans].mean(axis=0)
            params["tokens"] = np.vstack([table_VD, np.tile(mean_D, (rows - len(table_VD), 1))])
        return state.with_arrays(params=params)


def longest_answer(state: State) -> int:
    """In the training rows of any task so far, EOS included: the most that an answer may take."""
    return max(task["longest_answer"] for task in state.facts["tasks"])


def initial_state(model: str) -> State:
    config, tokenizer, weights = pretrained.read(model, "gpt2", prefix="transformer.")
    params = pretrained.gpt2_params(weights, pretrained.gpt2_architecture(config).layers)
    eos: Any = config.get("eos_token_id")
    eos = config["eos_token_id"] = eos[0] if isinstance(eos, list) and eos else eos
    size = Vocabulary(tokenizer, eos).ans
    if not isinstance(eos, int) or not 0 <= eos < size:
        raise UserError(
            f"The model {model} has {eos} as its end token, and its tokenizer has {size:,} tokens. Set "
            "eos_token_id in its config.json to the id of the token that ends a text."
        )
    params["tokens"] = params["tokens"][:size]
    config.pop("_name_or_path", None)
    return State({"params": params}, {"model_config": config, "tokenizer": tokenizer, "tasks": []})
