"""The PyTorch side: `GPT2LMHeadModel` with SDPA and fused AdamW, in bfloat16 autocast on a GPU.

The plain peer follows the paper: two padded passes over random batches, and `generate` with its cache.
The tuned one sorts batches by length, takes logits only where they are scored, makes one pass where
we do, gets our allocator settings, and on a CPU multiplies through oneDNN.
"""

import functools
import json
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoTokenizer, GPT2LMHeadModel

from benchmarks.lamal import onednn
from benchmarks.lamal.inputs import SAMPLE_TOKENS, examples
from benchmarks.works import Work, median_rate

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
EOS, ANS, GEN = 50256, 50257, 50258


def _encoder(folder: str) -> functools.partial[list[int]]:
    tokenizer = AutoTokenizer.from_pretrained(folder)
    return functools.partial(lambda text: tokenizer(" " + text, add_special_tokens=False).input_ids)


def _padded(rows: Sequence[Sequence[int]], value: int, side: str = "right") -> torch.Tensor:
    return pad_sequence([torch.tensor(row) for row in rows], True, value, side).to(DEVICE, non_blocking=True)


def train(work: Work, options: Namespace, tuned: bool) -> dict[str, float]:
    model = GPT2LMHeadModel.from_pretrained(options.model, attn_implementation="sdpa", dtype=torch.float32)
    model.resize_token_embeddings(GEN + 1, pad_to_multiple_of=64, mean_resizing=False)
    model.to(DEVICE).train()
    if tuned and DEVICE == "cpu":
        onednn.reroute(model)
    optimizer = torch.optim.AdamW(model.parameters(), lr=6.25e-5, eps=1e-4, fused=True)
    token_weights = torch.ones(model.config.vocab_size, device=DEVICE)
    token_weights[ANS] = 5
    encode = _encoder(options.model)
    rows = [
        ([*encode(row.context), *encode(row.question), ANS], [*encode(row.answers[0]), EOS])
        for row in examples(work.task, "train", options.made_up)
    ]
    if tuned:
        rows.sort(key=lambda row: len(row[0]) + len(row[1]))
    batches = [rows[start : start + work.batch] for start in range(0, len(rows) - work.batch + 1, work.batch)]
    # Evenly spaced, so that each round of sorted batches has the task's mix of lengths.
    count = options.rounds * options.steps
    chosen = ((np.arange(count) + 0.5) * len(batches) / count).astype(int).reshape(-1, options.rounds).T

    def logits_and_labels(
        inputs: list[list[int]], labels: list[list[int]]
    ) -> tuple[torch.Tensor, torch.Tensor]:
        # Padding is on the right of a causal model, so it needs no attention mask.
        hidden = model.transformer(_padded(inputs, EOS), use_cache=False).last_hidden_state.flatten(0, 1)
        flat = _padded(labels, -100).flatten()
        if tuned:
            scored = (flat != -100).nonzero()[:, 0]
            hidden, flat = hidden[scored], flat[scored]
        return model.lm_head(hidden), flat

    def loss(batch: list[tuple[list[int], list[int]]]) -> torch.Tensor:
        wholes = [prompt + answer for prompt, answer in batch]
        logits, labels = logits_and_labels([[GEN, *whole[:-1]] for whole in wholes], wholes)
        if tuned and work.one_pass:
            losses = cross_entropy(logits, labels, reduction="none")
            answered = torch.tensor(
                [x for p, a in batch for x in [0.0] * len(p) + [1.0] * len(a)], device=DEVICE
            )
            weights = token_weights[labels]
            return (losses * (answered / answered.sum() + 0.25 * weights / weights.sum())).sum()
        answers = [[-100] * (len(prompt) - 1) + answer for prompt, answer in batch]
        qa = cross_entropy(*logits_and_labels([whole[:-1] for whole in wholes], answers))
        return qa + 0.25 * cross_entropy(logits, labels, token_weights)

    def run(indices: Sequence[int]) -> int:
        for index in indices:
            with torch.autocast(DEVICE, torch.bfloat16, enabled=DEVICE == "cuda"):
                value = loss(batches[index])
            value.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
        value.item()
        return len(indices) * work.batch

    run(chosen.ravel() if DEVICE == "cuda" else chosen[0][:1])
    return {"rate": median_rate(functools.partial(run, part) for part in chosen)}


def predict(work: Work, options: Namespace, tuned: bool) -> dict[str, float]:
    dtype = torch.bfloat16 if DEVICE == "cuda" else torch.float32
    model = GPT2LMHeadModel.from_pretrained(options.exported, attn_implementation="sdpa", dtype=dtype).to(
        DEVICE
    )
    if tuned and DEVICE == "cpu":
        onednn.reroute(model)
    config = json.loads((Path(options.trained) / "config.json").read_bytes())["config"]
    encode, batch = _encoder(options.exported), 256 if DEVICE == "cuda" else 64
    rows = examples(work.task, "test", made_up=False)[: options.rows] if work.task else []

    def sample(count: int) -> int:
        finished = 0
        for start in range(0, count, batch):
            prompts = torch.full((min(batch, count - start), 1), GEN, device=DEVICE)
            outputs = model.generate(prompts, do_sample=True, top_k=20, max_new_tokens=SAMPLE_TOKENS)
            finished += int((outputs == EOS).any(dim=1).sum())
        return finished

    def answer(count: int) -> int:
        texts = [
            (row.question, row.context)[:: 1 if config["question_first"] else -1] for row in rows[:count]
        ]
        prompts = [
            [*[GEN] * config["one_pass"], *encode(first), *encode(second), ANS] for first, second in texts
        ]
        if tuned:
            prompts.sort(key=len)
        for start in range(0, len(prompts), batch):
            ids = _padded(prompts[start : start + batch], EOS, "left")
            model.generate(ids, attention_mask=ids != EOS).tolist()
        return len(prompts)

    run = sample if work.kind == "sample" else answer
    torch.manual_seed(0)
    run(batch if DEVICE == "cuda" else 2)
    return {"rate": median_rate([functools.partial(run, options.rows)] * options.decode_rounds)}
