"""From utterances to arrays: the lexicon, packed lanes, training batches and exemplars."""
