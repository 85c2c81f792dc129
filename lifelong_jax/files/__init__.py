"""From files to the rows of a task: what is the same for both systems. Nothing here imports JAX."""
