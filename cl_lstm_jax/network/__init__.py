"""The CL-LSTM tagger: its cell, how it grows, its training step, and tagging with it."""
