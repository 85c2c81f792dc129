"""From text to tokens: the vocabulary, and the paper's QA and LM formats."""
