"""A causal language model with its vocabulary, format and decoder, and what a state records of it."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from lamal_jax.decoding.decoder import Decoder, Request
from lamal_jax.decoding.labels import LabelTree
from lamal_jax.text.formats import Encoded, Format, Frame
from lamal_jax.text.questions import Question
from lamal_jax.text.vocabulary import Vocabulary
from lamal_jax.training.shapes import Budget
from lifelong_jax.backbones import families, huggingface, lora
from lifelong_jax.backbones.huggingface import Base
from lifelong_jax.backbones.interface import CausalLM
from lifelong_jax.backbones.layers import compute_dtype
from lifelong_jax.devices import Devices, fetch
from lifelong_jax.errors import UserError
from lifelong_jax.state import Part, State, Tree, record

TEXT_CUE = "\nAnswer:"


@record("lamal.task")
@dataclass(frozen=True)
class LearnedTask:
    name: str
    longest: int  # The tokens in its longest training example.
    longest_answer: int  # The tokens in its longest training answer, EOS included.
    rows: int = 0
    questions: tuple[Question, ...] = ()
    new_labels: int = 0  # How many of its labels no earlier task had.

    @property
    def labels(self) -> Sequence[str]:
        """Its labels, if all of its rows have the same ones to choose from."""
        return self.questions[0].labels if len(self.questions) == 1 else ()


@record("lamal.description")
@dataclass(frozen=True)
class Description:
    """What a LAMAL model is, besides its weights."""

    config: dict[str, Any]  # Hugging Face's, of the pretrained model.
    tokenizer: Part[str]  # As JSON.
    tasks: tuple[LearnedTask, ...] = ()  # A task's place here is also that of its token.
    frame: Frame | None = None  # If it is not the paper's, which is ANS alone.

    @property
    def longest_answer(self) -> int:
        """The most tokens that an answer may take: as many as any training answer so far."""
        return max(task.longest_answer for task in self.tasks)

    @property
    def stored_text(self) -> str:
        kept = " Standing questions and closed sets of labels are kept as text." if self.questions else ""
        return f"A language model's trained weights can recite some of its rows.{kept}"

    @property
    def questions(self) -> tuple[Question, ...]:
        return tuple(question for task in self.tasks for question in task.questions)


@dataclass(frozen=True)
class LanguageModel:
    """All that does not change while a run learns, so that its programs compile once."""

    backbone: CausalLM
    vocabulary: Vocabulary
    form: Format
    decoder: Decoder
    budget: Budget
    base: Tree  # Under LoRA, the frozen weights, on the devices. Otherwise empty.

    @classmethod
    def build(cls, state: State, config: ConfigDict, devices: Devices) -> LanguageModel:
        described, dtype = state[Description], compute_dtype(config.precision, devices.platform)
        backbone, frame = families.build(described.config, CausalLM, dtype), described.frame
        vocabulary = Vocabulary(described.tokenizer.value, described.config["eos_token_id"], not frame)
        length, one_pass = (
            min(config.max_length, backbone.architecture.positions),
            config.one_pass and not frame,
        )
        base = pretrained(state, backbone, vocabulary) if config.lora_rank else {}
        base = jax.tree.map_with_path(
            lambda path, leaf: devices.put(
                leaf.astype(dtype, copy=False) if path[-1].key == "kernel" else leaf
            ),
            base,
        )
        return cls(
            backbone,
            vocabulary,
            Format(
                vocabulary, length, config.question_first, one_pass, frame or Frame((), (vocabulary.ans,))
            ),
            Decoder(
                backbone, vocabulary.outputs, vocabulary.eos, devices, 1e9 * config.activation_gb or math.inf
            ),
            Budget.of(devices, backbone.architecture, config.activation_gb, bool(base)),
            base,
        )

    def weights(self, state: State) -> lora.Adapted:
        return lora.Adapted(self.base, state.params)

    def answer(self, state: State, encoded: Sequence[Encoded], title: str | None = None) -> list[list[int]]:
        """Greedy answers, each ending with EOS unless it ran out of room. `title` names a progress bar."""
        prompts = [self.form.asking(prompt) for prompt, _ in encoded]
        most = state[Description].longest_answer
        requests = [Request(prompt, min(most, self.form.max_length - len(prompt))) for prompt in prompts]
        return self.decoder.generate(self.weights(state), requests, top_k=1, title=title)

    def choose(
        self,
        state: State,
        encoded: Sequence[Encoded],
        labels: Sequence[str],
        leanings_BC: np.ndarray | None = None,
        title: str | None = None,
    ) -> list[tuple[str, float]]:
        """For each example, one of the `labels` and its probability. `leanings_BC` add to their logits."""
        tree = _tree(self.vocabulary, tuple(labels), self.form.frame.space)
        kept = self.form.text_length - tree.depth
        requests = [
            Request(
                self.form.asking(prompt[:kept]),
                tree.depth,
                0,
                None if leanings_BC is None else leanings_BC[n],
            )
            for n, (prompt, _) in enumerate(encoded)
        ]
        chosen = self.decoder.choose(self.weights(state), requests, tree, title)
        return [(labels[one.label], one.probability) for one in chosen]

    def with_tasks(self, state: State, added: Sequence[LearnedTask]) -> State:
        """Records these tasks, and grows the token tables to hold a token for each."""
        described, params = (
            replace(state[Description], tasks=(*state[Description].tasks, *added)),
            dict(state.params),
        )
        for name in self.backbone.token_tables:
            own, frozen = params.get(name, ()), self.base.get(name, ())
            if (missing := self.vocabulary.table_rows(len(described.tasks)) - len(own) - len(frozen)) > 0:
                # Random rows would take over generation; the mean of the old ones is as likely as any.
                mean_D = fetch(frozen if self.base else own)[: self.vocabulary.ans].mean(axis=0)
                params[name] = np.vstack([*([fetch(own)] if len(own) else []), np.tile(mean_D, (missing, 1))])
        return state.with_arrays(params=params).with_records(described)


@functools.lru_cache(maxsize=64)
def _tree(vocabulary: Vocabulary, labels: tuple[str, ...], space: str) -> LabelTree:
    return LabelTree.of([[*tokens, vocabulary.eos] for tokens in vocabulary.encode(labels, space)])


def pretrained(state: State, backbone: CausalLM, vocabulary: Vocabulary) -> Tree:
    """Reads the weights that the run began from, without any rows that no token has."""
    return backbone.map_token_tables(
        lambda table_VD: table_VD[: vocabulary.ans], state[Base].params(backbone)
    )


def initial_state(model: str, lora_rank: int = 0, prompt_form: str = "tokens", seed: int = 0) -> State:
    """A pretrained model before its first task. The arguments are the config fields of those names."""
    base, config, tokenizer, backbone, params = huggingface.read(model, CausalLM)
    eos: Any = config.get("eos_token_id")
    eos = config["eos_token_id"] = eos[0] if isinstance(eos, list) and eos else eos
    vocabulary = Vocabulary(tokenizer, eos)
    if not isinstance(eos, int) or not 0 <= eos < vocabulary.ans:
        raise UserError(
            f"The model {model} has {eos} as its end token, and its tokenizer has {vocabulary.ans:,} tokens. "
            "Set eos_token_id in its config.json to the id of the token that ends a text."
        )
    frame = None
    if prompt_form == "chat":
        frame = Frame(*huggingface.chat_frame(base), "")
    elif prompt_form == "text":
        own = vocabulary.tokenizer.encode("").ids  # Llama 3 begins every text with a token.
        frame = Frame(
            tuple(one for one in own if one == config.get("bos_token_id"))[:1],
            tuple(vocabulary.encode([TEXT_CUE], "")[0]),
        )
    params = backbone.map_token_tables(lambda table_VD: table_VD[: vocabulary.ans], params)
    params = lora.initial(params, lora_rank, seed) if lora_rank else params
    return State({"params": params}).with_records(
        base, Description(config, Part("tokenizer", tokenizer), (), frame)
    )
