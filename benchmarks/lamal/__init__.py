"""LAMAL beside PyTorch: `python -m benchmarks lamal --help`."""
