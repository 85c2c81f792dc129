"""Fine-tuning: one BiLSTM that goes on training, with only its exemplars to keep the earlier tasks."""

from lifelong_jax.learner import Method

METHOD = Method(baseline=True)
