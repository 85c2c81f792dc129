"""The run folder: checkpoints, write-once parts, logs, and migrations from earlier formats."""
