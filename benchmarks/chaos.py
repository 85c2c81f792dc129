"""The share of a LAMAL run's kept samples whose content belongs to another task than their token.

    python -m benchmarks.chaos RUN [FIELD=VALUE ...]

The judge shares nothing with the filter in `lamal_jax/replay/profiles.py`. It is a linear classifier over
character n-grams, fitted on validation rows and checked on test rows.
"""

import argparse
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.stats import binomtest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from tabulate import tabulate

from lamal_jax.tasks import Example
from lifelong_cli import api
from lifelong_jax.config import override


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chaos", description=__doc__)
    parser.add_argument("run")
    parser.add_argument("settings", nargs="*", help="for sampling, such as reject_chaos=false")
    parser.add_argument("--count", type=int, default=300, help="samples of each task")
    options = parser.parse_args()
    api.speed_up_process()
    model = api.load(options.run)
    settings = dict(setting.split("=") for setting in options.settings)
    config = override(model.learner.config, settings | {"max_test_examples": 0})
    model = replace(model, learner=model.system.learner(config, model.learner.devices))
    tasks = {
        name: model.system.load_task(source, config, ("valid", "test"))
        for name, source in zip(model.results["tasks"], config.tasks, strict=True)
    }

    def texts(rows: Sequence[Example]) -> list[str]:
        order = 1 if config.question_first else -1
        return [" ".join([*(row.question, row.context)[::order], row.answers[0]]) for row in rows]

    judge = make_pipeline(
        TfidfVectorizer(analyzer="char", ngram_range=(2, 5), sublinear_tf=True),
        LinearSVC(class_weight="balanced", random_state=0),
    )
    labelled = [(text, name) for name, task in tasks.items() for text in texts(task.valid)]
    judge.fit(*zip(*labelled, strict=True))

    samples, table = model.sample(count=options.count), []
    for name, task in tasks.items():
        kept = [f"{row['prompt']} {row['answer']}" for row in samples if row["task"] == name]
        foreign = binomtest(int(np.sum(judge.predict(kept) != name)), len(kept))
        percent = 100 * np.array([foreign.statistic, *foreign.proportion_ci()])
        table.append([name, len(kept), *percent, 100 * np.mean(judge.predict(texts(task.test)) != name)])
    headers = ["task", "kept", "chaos %", "95% from", "to", "judge's error on real rows %"]
    print(tabulate(table, headers, tablefmt="github", floatfmt=".1f"))


if __name__ == "__main__":
    main()
