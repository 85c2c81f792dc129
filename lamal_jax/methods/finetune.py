"""Fine-tuning: the QA loss on one task after another, with nothing to keep the earlier ones."""

from lamal_jax.learner import LamalMethod

METHOD = LamalMethod(baseline=True)
