"""LAMAL's loss and step, and the packed batches that they read."""
