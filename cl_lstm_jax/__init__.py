"""CL-LSTM: a slot and intent tagger that grows a module per task (Guo et al. 2020)."""
