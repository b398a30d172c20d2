"""Putting a run's settings together from the YAML, the zip that it continues, an Optuna trial and the flags."""

from copy import deepcopy
from pathlib import Path
from pprint import pprint
from typing import Any

from sb3_banana.ddqn import DoubleDQN
from sb3_banana.zoo import config
from sb3_banana.zoo.builder import resolve_class
from sb3_banana.zoo.config import Entry
from sb3_banana.zoo.continuing import SavedRun
from sb3_banana.zoo.policy_kwargs import parse_policy_kwargs


def gather_settings(manager: Any, base: type) -> tuple[Entry, Entry]:
    """The settings that Zoo is to apply, and the whole entry, for the run's config.yml.

    Under ``-i``, this leaves a ``SavedRun`` in ``manager.saved_run``.

    :param base: The class that ``--algo`` stands for.
    """
    from rl_zoo3 import exp_manager

    manager.config, is_named = _choose_file(manager, Path(exp_manager.__file__).parent / "hyperparams")
    name, entry = config.read_entry(manager.config, manager.env_name.gym_id, manager._is_atari)
    entry, changes = _with_numbers(entry), _from_flags(manager)

    saved = None
    if manager.continue_training:
        print(f"Loading hyperparameters from: {manager.trained_agent}")
        saved = manager.saved_run = SavedRun(manager.trained_agent, manager.env_name.gym_id, manager.env_name)
    if saved is None or is_named:
        print(f"Loading hyperparameters from: {manager.config}")
        if name == "default" and not manager.optimize_hyperparameters:
            print(
                f"That file has no entry for {manager.env_name.gym_id}, so this run falls back to its `default` entry, "
                "which is not tuned for the task.\nTo tune it, change settings with -params, write an entry in a file "
                "of your own and name that with -conf, or search with -optimize."
            )
        changes = config.merge(entry, changes)
    entry = changes if saved is None else saved.apply(changes, saved.entry(entry, base))
    algorithm = resolve_class(entry.get("algorithm_class"), base) if issubclass(base, DoubleDQN) else base
    # A run that is continued with another class leaves the settings of its earlier class behind.
    entry = {name: entry[name] for name in entry if name in changes or name in config.allowed_keys(algorithm)}
    config.check_entry(entry, algorithm)
    pprint(entry)

    applied = entry
    if saved is not None:  # `load` takes the other settings from the zip, where they are exact
        needed = {*changes, *config.ZOO_KEYS, "gamma"}  # Zoo normalizes rewards with gamma
        applied = {name: value for name, value in entry.items() if name in needed} | {"policy": ""}
        applied.pop("policy_kwargs", None)
    elif entry.get("policy_kwargs") is not None:
        applied = entry | {"policy_kwargs": parse_policy_kwargs(entry["policy_kwargs"], vars(exp_manager))}
    # Zoo adds gamma to the dictionary under normalize, which must not show in config.yml.
    return applied | ({"normalize": deepcopy(entry["normalize"])} if "normalize" in entry else {}), entry


def _choose_file(manager: Any, zoo_presets: Path) -> tuple[str, bool]:
    """The file or module of settings, and whether the user named it."""
    name = f"{manager.algo}.yml"
    if getattr(manager.args, "conf_file", None) or Path(manager.config) != zoo_presets / name:
        return str(config.find_yaml(manager.config) if config.is_yaml(manager.config) else manager.config), True
    return str(config.PRESETS / name if (config.PRESETS / name).is_file() else manager.config), False


def _from_flags(manager: Any) -> Entry:
    changes = {}
    if manager.storage and manager.study_name and manager.trial_id is not None:
        print(f"Loading trial {manager.trial_id} of the study {manager.study_name}")
        changes = manager.load_trial(manager.storage, manager.study_name, manager.trial_id)
    changes = _with_numbers(changes | (manager.custom_hyperparams or {}))
    return config.merge(changes, {"env_kwargs": manager.env_kwargs} if manager.env_kwargs else {})


def _with_numbers(entry: Entry) -> Entry:
    return {name: config.parse_numbers(value) for name, value in entry.items()}
