"""`python -m benchmarks` times both systems beside PyTorch; `lamal ...` or `cl_lstm ...` times one."""

import sys


def main(arguments: list[str]) -> None:
    if arguments[:1] != ["cl_lstm"]:
        from benchmarks.lamal import main as lamal

        lamal.main(arguments[1:] if arguments[:1] == ["lamal"] else arguments)
    if arguments[:1] != ["lamal"]:
        from benchmarks import cl_lstm

        cl_lstm.main(arguments[1:] if arguments[:1] == ["cl_lstm"] else [])


main(sys.argv[1:])
