"""A causal language model with its vocabulary, format and decoder, and what a state records of it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from lamal_jax.decoding.decoder import Decoder, Request
from lamal_jax.text.formats import Encoded, Format
from lamal_jax.text.vocabulary import Vocabulary
from lamal_jax.training.shapes import Budget
from lifelong_jax.backbones import families, huggingface
from lifelong_jax.backbones.interface import CausalLM
from lifelong_jax.backbones.layers import compute_dtype
from lifelong_jax.devices import Devices, fetch
from lifelong_jax.errors import UserError
from lifelong_jax.state import Part, State, record


@record("lamal.task")
@dataclass(frozen=True)
class LearnedTask:
    name: str
    longest: int  # The tokens in its longest training example.
    longest_answer: int  # The tokens in its longest training answer, EOS included.


@record("lamal.description")
@dataclass(frozen=True)
class Description:
    """What a LAMAL model is, besides its weights."""

    config: dict[str, Any]  # Hugging Face's, of the pretrained model.
    tokenizer: Part[str]  # As JSON.
    tasks: tuple[LearnedTask, ...] = ()  # A task's place here is also that of its token.

    @property
    def longest_answer(self) -> int:
        """The most tokens that an answer may take: as many as any training answer so far."""
        return max(task.longest_answer for task in self.tasks)


@dataclass(frozen=True)
class LanguageModel:
    """All that does not change while a run learns, so that its programs compile once."""

    backbone: CausalLM
    vocabulary: Vocabulary
    form: Format
    decoder: Decoder
    budget: Budget

    @classmethod
    def build(cls, described: Description, config: ConfigDict, devices: Devices) -> LanguageModel:
        backbone = families.build(
            described.config, CausalLM, compute_dtype(config.precision, devices.platform)
        )
        vocabulary = Vocabulary(described.tokenizer.value, described.config["eos_token_id"])
        length = min(config.max_length, backbone.architecture.positions)
        return cls(
            backbone,
            vocabulary,
            Format(vocabulary, length, config.question_first, config.one_pass),
            Decoder(
                backbone, vocabulary.outputs, vocabulary.eos, devices, 1e9 * config.activation_gb or math.inf
            ),
            Budget.of(devices, backbone.architecture, config.activation_gb),
        )

    def answer(self, state: State, encoded: Sequence[Encoded], title: str | None = None) -> list[list[int]]:
        """Greedy answers, each ending with EOS unless it ran out of room. `title` names a progress bar."""
        prompts = [self.form.asking(prompt) for prompt, _ in encoded]
        most = state[Description].longest_answer
        requests = [Request(prompt, min(most, self.form.max_length - len(prompt))) for prompt in prompts]
        return self.decoder.generate(state.params, requests, top_k=1, title=title)

    def with_tasks(self, state: State, added: Sequence[LearnedTask]) -> State:
        """Records these tasks, and grows the token tables to hold a token for each."""
        described = replace(state[Description], tasks=(*state[Description].tasks, *added))
        rows = self.vocabulary.table_rows(len(described.tasks))

        def grown(table_VD: Any) -> Any:
            if len(table_VD) >= rows:
                return table_VD
            # Random rows would take over generation; the mean of the old ones is as likely as any.
            table_VD = fetch(table_VD)
            mean_D = table_VD[: self.vocabulary.ans].mean(axis=0)
            return np.vstack([table_VD, np.tile(mean_D, (rows - len(table_VD), 1))])

        return state.with_arrays(params=self.backbone.map_token_tables(grown, state.params)).with_records(
            described
        )


def initial_state(model: str) -> State:
    """The pretrained `model`, a hub name or a folder, before its first task."""
    base, config, tokenizer, backbone, params = huggingface.read(model, CausalLM)
    eos: Any = config.get("eos_token_id")
    eos = config["eos_token_id"] = eos[0] if isinstance(eos, list) and eos else eos
    size = Vocabulary(tokenizer, eos).ans
    if not isinstance(eos, int) or not 0 <= eos < size:
        raise UserError(
            f"The model {model} has {eos} as its end token, and its tokenizer has {size:,} tokens. Set "
            "eos_token_id in its config.json to the id of the token that ends a text."
        )
    params = backbone.map_token_tables(lambda table_VD: table_VD[:size], params)
    return State({"params": params}).with_records(base, Description(config, Part("tokenizer", tokenizer)))
