"""The examples that every side gets, real or made up."""

import json
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer, models, pre_tokenizers

from lamal_jax import config, tasks

SAMPLE_TOKENS = 127  # The most that a pseudo sample may take.


# Mean and deviation of the context's length, and the means of the question's and the answer's, in tokens.
_LENGTHS = {"sst": (23, 11, 7, 1), "woz": (11, 6, 7, 5), "squad": (162, 65, 12, 4)}
_VOCABULARY = 50257


def examples(task: str, split: str, made_up: bool) -> list[tasks.Example]:
    """In a fixed random order. Real rows come from LIFELONG_DATA_DIR, or are downloaded."""
    rng = np.random.default_rng(0)
    if not made_up:
        rows = tasks.load(task, config.defaults(), (split,)).rows(split)
        return [rows[index] for index in rng.permutation(len(rows))]
    mean, deviation, question, answer = _LENGTHS[task]

    def words(count: float) -> str:
        return " ".join(map(str, rng.integers(_VOCABULARY - 1, size=max(round(count), 1))))

    lengths = rng.gamma((mean / deviation) ** 2, deviation**2 / mean, 4096)
    return [tasks.Example(words(length), words(question), (words(answer),)) for length in lengths]


def write_random_gpt2(folder: Path) -> None:
    """Random weights of GPT-2 small's shape, and a tokenizer for `examples(made_up=True)`."""
    from transformers import GPT2Config, GPT2LMHeadModel

    GPT2LMHeadModel(GPT2Config()).save_pretrained(folder)
    tokenizer = Tokenizer(models.WordLevel({str(word): word for word in range(_VOCABULARY)}, "0"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "PreTrainedTokenizerFast"}))
