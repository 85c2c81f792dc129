"""Multitask training: the QA loss on all tasks at once, which bounds what a lifelong method can reach."""

from lamal_jax.learner import LamalMethod

METHOD = LamalMethod(joint=True, baseline=True)
