"""From an entry of settings, as in ``hyperparams/``, to a model."""
