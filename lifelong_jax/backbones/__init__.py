"""Pretrained transformers, one file a family. `interface.py` says what one offers."""
