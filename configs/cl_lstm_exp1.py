from ml_collections import ConfigDict

from cl_lstm_jax.config import defaults


def get_config() -> ConfigDict:
    config = defaults()
    config.tasks = ("atis", "snips", "weather_reminder")
    return config
