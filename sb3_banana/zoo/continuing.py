"""Continuing a run with ``-i``: the zip's settings and environment options win over our default YAML."""

from pathlib import Path
from typing import Any

import gymnasium as gym
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.type_aliases import TrainFreq

from sb3_banana.agents.run_folder import RunFolder
from sb3_banana.entries.builder import scale_rewards_with_own_gamma
from sb3_banana.entries.config import ZOO_KEYS, merge, setting_names
from sb3_banana.entries.parsing import Entry, with_objects
from sb3_banana.storage.env_record import NORMALIZER, RECORDED_ATTRIBUTES, STACK, EnvRecord
from sb3_banana.storage.layers import READABLE
from sb3_banana.storage.plain_data import Missing, is_same_as_json, usable
from sb3_banana.storage.saving import is_pickled, read_settings, unpickle
from sb3_banana.storage.secrets import is_masked, masked

NETWORK_KEYS = ("policy", "policy_kwargs")  # Zoo never passes these to `load`


class SavedRun:
    """The zip that ``-i`` names, and the files that Zoo wrote beside it if it is still in its run folder."""

    def __init__(self, path: str, env_id: str) -> None:
        self.settings, self.env_id = read_settings(path), env_id
        self.folder = RunFolder(Path(path).parent, is_trusted=True)  # as far as the zip, which holds pickles
        is_same_env = RunFolder(self.folder.path).args.get("env") == env_id
        self.args, self.config = (self.folder.args, self.folder.config) if is_same_env else ({}, {})
        self.changes: Entry = {}
        self.record = EnvRecord()
        self.record.restore(self.settings | {name: unpickle(self.settings, name) for name in RECORDED_ATTRIBUTES})
        self.normalizer = next((layer for layer in self.record.layers if layer.short_name == "VecNormalize"), None)

    def check_network(self, typed: Entry) -> None:
        """Refuse flags that ask for another network. A named file may describe one, for runs that start afresh."""
        saved = unpickle(self.settings, "policy_kwargs") or {}
        wanted = with_objects(typed).get("policy_kwargs") or {}
        policies = (self.config.get("policy"), unpickle(self.settings, "policy_class").__name__, "auto")
        if saved | wanted != saved or typed.get("policy", "auto") not in policies:
            raise ValueError("policy and policy_kwargs cannot change under -i, since the network is already trained.")

    def entry_with(self, changes: Entry, default: Entry, algorithm: type) -> Entry:
        """The run's entry with the user's ``changes``. Those to the environment are named here, the others later."""
        entry, self.changes = self._entry(default, algorithm), changes
        normalize = entry.get("normalize")
        # A lone zip has the options spelled out, where a named file may only say True.
        if normalize and (new := changes.get("normalize", normalize)) != normalize and (self.config or not new):
            raise ValueError("normalize cannot change under -i, since the network has learned with these statistics.")
        changed = merge(entry, {name: value for name, value in changes.items() if name not in NETWORK_KEYS})
        _check_given(changed.get("env_kwargs", {}), "--env-kwargs")
        _check_given(changed, "-params")
        self._check_wrappers(changed)
        for name in NETWORK_KEYS:
            if name in changes and changes[name] != entry.get(name):
                print(f"Continuing with the saved {name}, not {changes[name]!r}: a trained network cannot change.")
        for name in (*ZOO_KEYS, "algorithm_class"):
            if name != "n_timesteps":
                _print_change(name, entry.get(name), changed.get(name))
        return changed

    def eval_env_kwargs_with(self, changes: Entry) -> Entry:
        options = (self.args.get("eval_env_kwargs") or {}) | changes
        _check_given(options, "--eval-env-kwargs")
        return options

    def _entry(self, default: Entry, algorithm: type) -> Entry:
        """The settings with which the run was made, as a YAML entry. ``default`` fills in what nothing records."""
        records_env = "env_id" in self.settings  # the zips of stock algorithms do not
        entry = dict(self.config)
        if not entry:
            entry = {name: default[name] for name in (("n_timesteps",) if records_env else ZOO_KEYS) if name in default}
            entry["policy"] = unpickle(self.settings, "policy_class").__name__
        for name in {*(self.config or setting_names(algorithm)), "n_envs", "algorithm_class"}:
            value = self.settings.get(name)
            if value is not None and not is_pickled(value) and entry.get(name) != "auto":
                entry[name] = value
        return entry | self._env_options(default) if records_env else entry

    def _env_options(self, default: Entry) -> Entry:
        # Another environment may not know the saved options.
        is_same_env = self.settings["env_id"] == self.env_id
        options = {
            "env_kwargs": self._env_kwargs() if is_same_env else default.get("env_kwargs"),
            "env_wrapper": self.config.get("env_wrapper") or _unpickled(self.record.env_wrapper),
        }
        if not self.config.get("vec_env_wrapper"):  # which may be what stacked or normalized the observations
            options["frame_stack"] = self.record.frame_stack
            options["normalize"] = self.config.get("normalize") or self._normalize_options()
        return {name: value for name, value in options.items() if value}

    def _normalize_options(self) -> Entry | None:
        arguments = self.normalizer.arguments if self.normalizer else None
        if arguments and "norm_reward" not in arguments:
            print(
                "The zip does not say whether rewards were normalized too. They will be, unless you pass "
                '-params normalize:"dict(norm_reward=False)".'
            )
        return arguments and {name: value for name, value in arguments.items() if name not in ("training", "gamma")}

    def _env_kwargs(self) -> Entry:
        saved, registered = self.record.env_kwargs or {}, gym.spec(self.env_id).kwargs
        # An old zip has lists in place of tuples. The registration and the run folder are exact.
        chosen = {name: _unpickled(x) for name, x in saved.items() if not is_same_as_json(x, registered.get(name, ...))}
        return chosen | self.config.get("env_kwargs", {}) | (self.args.get("env_kwargs") or {})

    def _check_wrappers(self, entry: Entry) -> None:
        """A script's wrappers are in the zip, but Zoo builds only those that the entry names."""
        own = [layer for layer in self.record.layers if layer.name not in (NORMALIZER, STACK, READABLE)]
        for key, kinds in (("env_wrapper", ("reward", "other")), ("vec_env_wrapper", ("vector",))):
            if (names := [x.name for x in own if x.kind in kinds]) and not (self.config or key in entry):
                raise ValueError(
                    f"The model was trained behind {', '.join(names)}. Name that with -params {key}:..., or continue "
                    f"in Python. To go on without it, add -params {key}:None."
                )

    def restore_normalization(self, model: BaseAlgorithm) -> None:
        """Use the zip's statistics. Those beside it may be missing, or of another moment."""
        if "gamma" in self.changes or not self.folder.statistics.is_file():
            scale_rewards_with_own_gamma(model)
        if self.normalizer and (env := model.get_vec_normalize_env()):
            self.normalizer.restore(env, only_statistics=True)

    def print_changed_settings(self, model: BaseAlgorithm) -> None:
        """Name each setting of the algorithm in which the loaded ``model`` differs from the zip."""
        for name in sorted(setting_names(type(model)) & vars(model).keys() - {*NETWORK_KEYS}):
            if name in self.settings and (name in self.changes or not is_pickled(self.settings[name])):
                _print_change(name, unpickle(self.settings, name), getattr(model, name))  # copies of objects may differ
            elif name in self.changes:
                print(f"Continuing with a setting that the zip does not hold: {name} is {getattr(model, name)!r}")


def _check_given(values: Entry, flag: str) -> None:
    if missing := [name for name, value in values.items() if is_masked(value) or isinstance(value, Missing)]:
        raise ValueError(
            f"The run needs {', '.join(missing)} again, since secrets and large values are never saved. "
            f"Add {flag} {missing[0]}:VALUE."
        )


def _print_change(name: str, before: Any, now: Any) -> None:
    before, now = _format_setting(name, before), _format_setting(name, now)
    if before != now:
        print(f"Continuing with a changed setting: {name} was {before}, and is now {now}")


def _unpickled(value: Any) -> Any:
    return value if isinstance(value, Missing) else usable(value, "An option of the environment", "", trust=True)


def _format_setting(name: str, value: Any) -> str:
    if isinstance(value, TrainFreq):
        return f"every {value.frequency} {value.unit.value}s"
    if name.startswith(("learning_rate", "clip_range")) and callable(value):
        return repr(value(1.0)) if value(1.0) == value(0.0) else f"{value(1.0)} falling to {value(0.0)}"
    return repr(masked(value))
