"""Brings what an older release has saved up to date, so that its models go on as they were."""

from typing import Any

Settings = dict[str, Any]

# A setting that is newer than a zip gets its default, or the value here where the default would change the model.
_AS_BEFORE = {"predict_with": "online", "mask_source": None, "cut_returns": False}


def upgrades_for(settings: Settings) -> Settings:
    """Attributes that older releases and stock ``DQN`` do not save, and that follow from those that they do."""
    upgrades: Settings = {name: value for name, value in _AS_BEFORE.items() if name not in settings}
    if settings.get("format_version", 1) < 3:  # these have always gone on with the random numbers of their first run
        upgrades["_seed_offset"] = 0
    if settings.get("weight_decay") == "adaptive":  # a rule that is gone had chosen this rate, or was about to begin
        upgrades["weight_decay"] = settings.get("_decay_rate") or 0.01
    if settings.get("format_version", 1) > 1:
        return upgrades
    sigma = {"noisy_sigma": settings["noisy_sigma"]} if settings.get("noisy") else {}
    upgrades["_network_settings"] = settings.get("_network_settings", {}) | {"scaling": False} | sigma
    if settings.get("algorithm") == "Rainbow":
        upgrades["_beta_start"] = [settings["priority_beta"], 0]
    if "_first_epsilon" in settings:  # the second release
        return upgrades
    has_learned = bool(settings.get("num_timesteps"))
    upgrades["_first_epsilon"] = settings.get("exploration_initial_eps") if has_learned else None
    if "algorithm" not in settings:
        upgrades["_linear_horizon"] = settings.get("_total_timesteps", 0)
    # Only `import` made a model that names an environment, but has never been given one.
    if settings.get("env_id") and settings.get("wrapper_names") is None and not has_learned:
        upgrades |= {"imported": True, "predict_with": "target"}  # its two networks are still the same
    return upgrades
