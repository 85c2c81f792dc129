"""LAMAL: a language model that answers questions and generates its own replay (Sun et al. 2019)."""
