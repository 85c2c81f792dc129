"""The pretrained model's tokenizer, and the ids that LAMAL adds after it: ANS, GEN and one for each task."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from tokenizers import Tokenizer

BLOCK = 64  # The token table grows by this many rows, so most new tasks change no array's shape.


@dataclass(frozen=True)
class Vocabulary:
    """Turns text into tokens and back. The added ids have no spelling, so no text can produce them."""

    serialised: str  # The tokenizer's JSON.
    eos: int
    adds_tokens: bool = True  # False where prompts are plain text, and the model writes no samples.

    @functools.cached_property
    def tokenizer(self) -> Tokenizer:
        return open_tokenizer(self.serialised)

    @functools.cached_property
    def ans(self) -> int:
        return self.tokenizer.get_vocab_size()

    @property
    def gen(self) -> int:
        return self.ans + 1

    @property
    def outputs(self) -> int:
        """How many tokens can be predicted: text, EOS and ANS."""
        return self.gen if self.adds_tokens else self.ans

    def task_token(self, task: int) -> int:
        return self.gen + 1 + task

    def table_rows(self, tasks: int) -> int:
        return -(-self.task_token(tasks) // BLOCK) * BLOCK if self.adds_tokens else self.ans

    def encode(self, texts: Sequence[str], before: str = " ") -> list[list[int]]:
        """Each text on its own, after a space. Questions and labels repeat, and are encoded once."""
        distinct = list(dict.fromkeys(texts))
        spaced = [before + text if text else "" for text in distinct]
        encoded = self.tokenizer.encode_batch_fast(spaced, add_special_tokens=False)
        ids = {text: encoding.ids for text, encoding in zip(distinct, encoded, strict=True)}
        return [ids[text] for text in texts]

    def decode(self, tokens: Sequence[int] | np.ndarray) -> str:
        """The text of these tokens, without EOS and the added ids."""
        return self.tokenizer.decode(
            [int(one) for one in tokens if one < self.ans and one != self.eos]
        ).strip()


def open_tokenizer(serialised: str) -> Tokenizer:
    """A tokenizer that reads the spelling of a special token, such as "<|endoftext|>", as plain text."""
    tokenizer = Tokenizer.from_str(serialised)
    tokenizer.encode_special_tokens = True
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer
