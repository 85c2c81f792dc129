"""What both systems share: the stream loop, the run folder, devices, readers and reports."""
