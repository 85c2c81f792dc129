"""LAMAL: GPT-2 that answers questions and generates its own replay (Sun et al. 2019)."""
