"""Generating tokens with a KV cache, greedily or by sampling."""
