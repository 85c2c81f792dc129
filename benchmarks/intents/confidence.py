"""Calibration and out-of-scope scores of a run on CLINC150: python -m benchmarks.intents.confidence RUN."""

import argparse

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.intents import streams
from lifelong_cli import api

BINS = 15


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.intents.confidence", description=__doc__)
    parser.add_argument("run")
    parser.add_argument("--split", choices=("valid", "test"), default="test")
    options = parser.parse_args()
    api.speed_up_process()
    inside, outside = (streams.read(name, options.split).scored for name in ("clinc150", "clinc150_oos"))
    found = api.load(options.run).predict([" ".join(row.tokens) for row in (*inside, *outside)])
    is_inside = np.arange(len(found)) < len(inside)
    flagged = np.array([one.get("out_of_scope", False) for one in found])
    confidence = np.array([one["confidence"] * (one["intent"] != "oos") for one in found])
    right = np.array([one["intent"] == row.intent for one, row in zip(found, inside, strict=False)])
    gaps = np.bincount(
        np.minimum(confidence[is_inside] * BINS, BINS - 1).astype(int), confidence[is_inside] - right
    )
    print(f"accuracy {100 * right.mean():.2f}, calibration error {abs(gaps).sum() / len(right):.3f}")
    print(f"AUROC of confidence {100 * roc_auc_score(is_inside, confidence):.2f}")
    if "scope" in found[0]:
        print(f"AUROC of scope {100 * roc_auc_score(is_inside, [one['scope'] for one in found]):.2f}")
    print(
        f"flagged {flagged[~is_inside].mean():.1%} of those outside, {flagged[is_inside].mean():.1%} inside"
    )


if __name__ == "__main__":
    main()
