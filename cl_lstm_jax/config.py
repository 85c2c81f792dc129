"""CL-LSTM's settings. docs/configuration.md describes each."""

from ml_collections import ConfigDict

from lifelong_jax.config import check_choice, check_range, shared_defaults

# What a run that was stored without these fields has.
EARLIER_SETTINGS = {"learn_held_out": False, "router": "bigrams", "split_words": False, "hash_words": False}


def defaults() -> ConfigDict:
    config = shared_defaults("cl_lstm")
    config.method = "cl_lstm"
    config.exemplars = 50  # Rows kept of each earlier task.
    config.replay_share = 0.3  # Exemplars are repeated until they are this share of an epoch.

    config.learn_held_out = False
    config.router = "sums"
    config.encoder = "sentence-transformers/all-MiniLM-L6-v2"
    config.encoder_prefix = ""

    config.split_words = True
    config.hash_words = True
    config.embedding_size = 128
    config.hidden_size = 64
    config.subwords = False
    config.constrained = False

    config.epochs = 2
    config.patience = 2
    config.min_epoch_examples = 30_000  # A smaller task is repeated within each epoch.
    config.batch_size = 64
    config.learning_rate = 0.015  # Falls linearly to zero over a task's epochs.
    config.dropout = 0.4
    config.word_dropout = 0.05
    config.rare_word_dropout = 0.5  # A word seen n times is also dropped with probability this / (this + n).
    config.intent_weight = 0.2  # At 0, intents are neither learned nor scored.

    config.distillation_weight = 1.0
    config.penalty_strength = 10.0
    config.importance_examples = 512
    config.module_scores = False
    return config


def check(config: ConfigDict) -> None:
    check_range(config, 1, "embedding_size", "hidden_size", "batch_size", "importance_examples")
    check_range(config, 0, "exemplars", "patience", "min_epoch_examples", "rare_word_dropout")
    check_range(config, 0, "intent_weight", "distillation_weight", "penalty_strength")
    check_range(config, 0, "replay_share", "dropout", "word_dropout", below=1)
    check_choice(config, "router", ("sums", "bigrams"))
