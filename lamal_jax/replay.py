"""Pseudo samples: before a new task, the model writes examples of the earlier ones (section 3.2)."""

import itertools
import logging
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from lamal_jax.decoding import Request
from lamal_jax.formats import Encoded
from lamal_jax.model import LanguageModel
from lamal_jax.profiles import Profile, foreignness, may_recite
from lifelong_jax.errors import UserError
from lifelong_jax.learner import Stage, State

DRAWS_PER_SAMPLE = 4  # The budget of checked replay,
LEAST_DRAWS = 64  # and the least that any task gets before its replay counts as failed.
LEAST_RATIO = 0.2  # Checked replay repeats a lower γ's samples until they weigh as much as the paper's.
CHAOS_NATS = 30.0  # About 1% of real validation rows look this foreign to their own task.

logger = logging.getLogger(__name__)


@dataclass
class Share:
    """The samples asked of one earlier task, or of all of them under the shared GEN token."""

    task: int | None
    asked: int
    drawn: int = 0
    kept: list[Encoded] = field(default_factory=list)
    rejected: Counter[str] = field(default_factory=Counter)
    prompts: set[tuple[int, ...]] = field(default_factory=set)


def split_evenly(total: float, parts: int) -> int:
    """γ|T| / (i - 1), rounded up so that no task goes without."""
    return math.ceil(round(total / parts, 6))


class Generator:
    def __init__(
        self, model: LanguageModel, state: State, config: ConfigDict, rng: np.random.Generator
    ) -> None:
        self._model, self._state, self._config, self._rng = model, state, config, rng
        profiles = state.arrays["profiles"]
        self._profiles = [Profile.read(profiles[str(task)]) for task in range(len(profiles))]

    def fill(self, shares: Sequence[Share], checked: bool) -> None:
        """The paper draws once and keeps what is valid. Checked replay draws until each share is full."""
        while wanted := [share for share in shares for _ in range(self._next_draws(share, checked))]:
            for share, tokens in zip(wanted, self._draw(wanted), strict=True):
                sample = self._screen(share, tokens, checked)
                if sample and len(share.kept) == share.asked:
                    share.rejected["surplus"] += 1
                elif sample:
                    share.kept.append(sample)
        if self._config.greedy_answers:
            answers = iter(self._model.answer(self._state, [one for share in shares for one in share.kept]))
            for share in shares:
                share.kept = [sample._replace(answer=next(answers)) for sample in share.kept]

    def _next_draws(self, share: Share, checked: bool) -> int:
        if not share.drawn:
            return share.asked
        missing = share.asked - len(share.kept)
        if not checked:
            return 0 if share.kept else max(LEAST_DRAWS - share.drawn, 0)
        # Two deviations to spare, since another round costs more than a few draws.
        expected = math.ceil((missing + 2 * math.sqrt(missing)) * share.drawn / max(len(share.kept), 1))
        return min(expected, max(DRAWS_PER_SAMPLE * share.asked, LEAST_DRAWS) - share.drawn)

    def _draw(self, shares: Sequence[Share]) -> list[list[int]]:
        tasks, requests = self._state.facts["tasks"], []
        for share, seed in zip(shares, self._rng.integers(2**31, size=len(shares)), strict=True):
            # No sample may be longer than the task's longest training row.
            longest = max(task["longest"] for task in (tasks if share.task is None else [tasks[share.task]]))
            most = min(longest, self._model.form.max_length - 1)
            requests.append(Request([self.opening(share)], most, int(seed)))
            share.drawn += 1
        return self._model.decoder.generate(self._state.params, requests, self._config.top_k, "sampling")

    def opening(self, share: Share) -> int:
        vocabulary = self._model.vocabulary
        return vocabulary.gen if share.task is None else vocabulary.task_token(share.task)

    def _screen(self, share: Share, tokens: list[int], checked: bool) -> Encoded | None:
        ans, eos = self._model.vocabulary.ans, self._model.vocabulary.eos
        if tokens.count(ans) != 1:
            share.rejected["not one ANS"] += 1
            return None
        split, finished = tokens.index(ans), tokens[-1] == eos
        sample = Encoded(tokens[:split], tokens[split + 1 : len(tokens) - finished])
        if not checked:
            return sample
        if not finished:
            fault = "unfinished"
        elif not (sample.prompt and sample.answer):
            fault = "empty"
        elif tuple(sample.prompt) in share.prompts:
            fault = "duplicate"
        elif self._config.reject_chaos and self._is_chaos(share, tokens):
            fault = "another task's"
        else:
            share.prompts.add(tuple(sample.prompt))
            return sample
        share.rejected[fault] += 1
        return None

    def _is_chaos(self, share: Share, tokens: list[int]) -> bool:
        if share.task is None:
            return False
        return foreignness(tokens, self._profiles[share.task], self._profiles) > CHAOS_NATS

    def name(self, share: Share) -> str | None:
        return None if share.task is None else self._state.facts["tasks"][share.task]["name"]

    def readable(self, share: Share, sample: Encoded) -> dict[str, Any]:
        decode = self._model.vocabulary.decode
        return {"task": self.name(share), "prompt": decode(sample.prompt), "answer": decode(sample.answer)}

    def publish(self, shares: Sequence[Share], stage: Stage) -> None:
        """A model can recite a training row. Such a sample is replayed, but its text is not written down."""
        rows, counts = [], []
        for share in shares:
            for sample in share.kept:
                row = self.readable(share, sample)
                recited = may_recite(row["prompt"], self._profiles)
                rows.append({"task": row["task"], "withheld": True} if recited else row)
            numbers = {"asked": share.asked, "drawn": share.drawn, "kept": len(share.kept)}
            counts.append({"task": self.name(share), **numbers, "rejected": dict(+share.rejected)})
            summary = ", ".join(f"{number} {name}" for name, number in numbers.items())
            logger.info("Pseudo samples of %s: %s.", self.name(share) or "earlier tasks", summary)
        stage.publish(f"replay/{stage.file_name}", rows)
        stage.publish(f"replay/counts/{stage.file_name}", counts)


def pseudo_samples(
    model: LanguageModel, state: State, stage: Stage, config: ConfigDict
) -> list[tuple[int, list[Encoded]]]:
    """γ samples for each of the new task's rows, as (opening token, samples) for each earlier task."""
    tasks = list(range(stage.index)) if config.task_tokens else [None]
    asked = split_evenly(config.gamma * len(stage.tasks[0].train), len(tasks))
    shown = split_evenly(max(config.gamma, LEAST_RATIO) * len(stage.tasks[0].train), len(tasks))
    shares = [Share(task, asked) for task in tasks]
    earlier = state.with_facts(tasks=state.facts["tasks"][: stage.index])
    generator = Generator(model, earlier, config, stage.rng("replay"))
    generator.fill(shares, config.checked_replay)
    generator.publish(shares, stage)
    for share in shares:
        if not share.kept:
            raise UserError(
                f"None of {share.drawn} pseudo samples of {generator.name(share) or 'the earlier tasks'} was "
                f"valid ({dict(+share.rejected)}), so it would be forgotten. "
                "Train with more epochs or a higher lm_weight."
            )
        if config.checked_replay:  # A task with too few distinct samples still gets its weight.
            share.kept = list(itertools.islice(itertools.cycle(share.kept), shown))
    return [(generator.opening(share), share.kept) for share in shares]
