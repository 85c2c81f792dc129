"""Whether Banking77's months give the intents of one file of all its rows.

python -m benchmarks.intents.one_file RUN, where RUN has learned `cl_lstm_intents:banking77`.
"""

import argparse
import statistics
import tempfile

from benchmarks.intents import streams
from lifelong_cli import api


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.intents.one_file", description=__doc__)
    parser.add_argument("run")
    run = parser.parse_args().run
    api.speed_up_process()
    texts = [" ".join(row.tokens) for row in streams.read("banking77", "test").scored]
    with tempfile.TemporaryDirectory() as scratch:
        models = api.load(run), api.train("cl_lstm", scratch, tasks=["banking77"], max_test_examples=1)
        pairs = zip(*(model.predict(texts) for model in models), strict=True)
        print(
            f"{statistics.fmean(a['intent'] == b['intent'] for a, b in pairs):.2%} of {len(texts)} are equal"
        )


if __name__ == "__main__":
    main()
