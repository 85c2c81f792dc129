"""Joint training: one BiLSTM on all tasks at once, which bounds what a lifelong method can reach."""

from lifelong_jax.learner import Method

METHOD = Method(joint=True, baseline=True)
