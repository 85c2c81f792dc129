"""LAMAL beside PyTorch."""
