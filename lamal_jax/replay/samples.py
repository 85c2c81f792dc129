"""Pseudo samples: before a new task, the model writes examples of the earlier ones (section 3.2)."""

import itertools
import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ml_collections import ConfigDict

from lamal_jax.answering import among
from lamal_jax.config import repeats
from lamal_jax.model import Description, LanguageModel, LearnedTask
from lamal_jax.replay.generator import Generator, Share
from lamal_jax.tasks import Example
from lamal_jax.tasks.metrics import estimate
from lamal_jax.text.formats import Encoded
from lifelong_jax.errors import UserError
from lifelong_jax.estimates import AGREEMENT, Evaluation
from lifelong_jax.learner import Stage
from lifelong_jax.state import State

LEAST_RATIO = 0.2  # Checked replay repeats a lower γ's samples until they weigh as much as the paper's.
_FREE_TEXT, _LEAST_LABELS = 10, 4  # `least_replay` counts a task without labels, or with few, as so many.
PROBES = 64  # Samples of a task on which two models are compared,
LEAST_SOUND_PROBES = 8  # and the fewest sound draws that show that the model can write the task at all.

logger = logging.getLogger(__name__)


def share_sizes(config: ConfigDict, ratio: float, stage: Stage, tasks: Sequence[LearnedTask]) -> list[int]:
    """How many rows each task before the stage gets replayed. The last of `tasks` is the stage's own.

    The paper's γ|T| / (i - 1) is rounded up so that no task goes without, and |T| counts a repeated row each
    time. `least_replay` raises it to what the earlier task needs, however small the new one is.
    """
    rows = len(stage.tasks[0].train)
    share = math.ceil(round(ratio * rows * repeats(config, rows, tasks[-1].new_labels) / stage.index, 6))
    return [
        max(share, min(task.rows, config.least_replay * max(len(task.labels) or _FREE_TEXT, _LEAST_LABELS)))
        for task in tasks[: stage.index]
    ]


def _asked(
    config: ConfigDict, ratio: float, stage: Stage, tasks: Sequence[LearnedTask]
) -> dict[int | None, int]:
    """For each earlier task's token, or for the shared one."""
    if config.task_tokens:
        return dict(enumerate(share_sizes(config, ratio, stage, tasks)))
    (whole,) = share_sizes(config, ratio, replace(stage, index=1), tasks)
    return {None: max(whole, sum(share_sizes(config, 0, stage, tasks)))}


def pseudo_samples(
    model: LanguageModel, state: State, stage: Stage, config: ConfigDict
) -> list[tuple[int, list[Encoded]]]:
    """The stage's replay, as (opening token, samples) for each earlier task."""
    tasks = state[Description].tasks
    shares = [Share(*one) for one in _asked(config, config.gamma, stage, tasks).items()]
    earlier = state.with_records(replace(state[Description], tasks=tasks[: stage.index]))
    generator = Generator(model, earlier, config, stage.rng("replay"))
    generator.fill(shares, config.checked_replay)
    _publish(generator, shares, stage, config.keep_samples and stage.public)
    for share in shares:
        if not share.kept:
            problem = (
                f"None of {share.drawn} pseudo samples of {generator.name(share) or 'the earlier tasks'} was "
                f"valid ({dict(+share.rejected)}), so it would be forgotten."
            )
            if not config.allow_forgetting:
                raise UserError(
                    f"{problem} The model never learned to write that task: train it in a new --workdir, "
                    "with more epochs. To go on without it, add --config.allow_forgetting."
                )
            logger.warning(problem)
        elif config.checked_replay:  # A task with too few distinct samples still gets its weight.
            shown = _asked(config, max(config.gamma, LEAST_RATIO), stage, tasks)[share.task]
            share.kept = list(itertools.islice(itertools.cycle(share.kept), shown))
    return [(generator.opening(share), share.kept) for share in shares if share.kept]


def _publish(generator: Generator, shares: Sequence[Share], stage: Stage, with_text: bool) -> None:
    """A model recites names and whole rows, so by default only the counts are written."""
    counts = []
    for share in shares:
        numbers = {"asked": share.asked, "drawn": share.drawn, "kept": len(share.kept)}
        counts.append({"task": generator.name(share), **numbers, "rejected": dict(+share.rejected)})
        summary = ", ".join(f"{number} {name}" for name, number in numbers.items())
        logger.info("Pseudo samples of %s: %s.", generator.name(share) or "earlier tasks", summary)
    stage.publish(f"replay/counts/{stage.file_name}", counts)
    if with_text:
        rows = [generator.readable(share, sample) for share in shares for sample in share.kept]
        stage.publish(f"replay/{stage.file_name}", rows)


def agreement(
    model: LanguageModel,
    before: State,
    after: State,
    stage: Stage,
    config: ConfigDict,
    metrics: Mapping[str, str],
) -> dict[str, Evaluation]:
    """The new model's score on each task in `metrics`, if the earlier model's samples and answers were true.

    The samples are drawn afresh: on those that it was trained on, the new model would agree whatever it lost.
    """
    names = [task.name for task in before[Description].tasks]
    generator = Generator(model, before, config, stage.rng("agreement"))
    if config.task_tokens:
        shares = [Share(names.index(name), PROBES) for name in metrics]
    else:
        shares = [Share(None, PROBES * len(names))]
    generator.fill(shares, checked=True)
    probes: dict[str, list[Encoded]] = {name: [] for name in names}
    for share in shares:
        for sample in share.kept if share.sound >= LEAST_SOUND_PROBES else ():
            probes[names[generator.likeliest_task(sample) if share.task is None else share.task]].append(
                sample
            )

    found: dict[str, Evaluation] = {name: {} for name in metrics}
    for name in filter(probes.get, metrics):
        labels = before[Description].tasks[names.index(name)].labels
        old, new = (
            [answer.text for answer in among(model, one, probes[name], labels, None)]
            for one in (before, after)
        )
        # A sample has no dialogue and no table, so dsem and lfem become exact matches.
        metric = "nf1" if metrics[name] == "nf1" else "em"
        found[name][AGREEMENT] = estimate(metric, new, [Example("", "", (answer,)) for answer in old])
    return found
