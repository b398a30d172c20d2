"""Search spaces and storage for Zoo's ``-optimize``.

A sampler asks Optuna for a trial's parameters. ``convert`` turns them into the model's arguments, and is also what
Zoo's ``--trial-id`` calls. Whatever is not sampled keeps its value from the YAML.
"""

from pathlib import Path
from typing import Any

from optuna import Trial
from optuna.storages import JournalStorage, RDBStorage, get_storage
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock

from sb3_banana.storage.secrets import MASK, masked

Settings = dict[str, Any]


def _suggest_shared(trial: Trial) -> None:
    trial.suggest_float("learning_rate", 1e-4, 3e-3, log=True)
    trial.suggest_float("one_minus_gamma", 0.005, 0.1, log=True)
    trial.suggest_float("tau", 5e-4, 5e-2, log=True)
    trial.suggest_categorical("batch_size", [32, 64, 128])
    trial.suggest_categorical("train_freq", [2, 4, 8])
    trial.suggest_categorical("n_steps", [1, 3, 5])
    trial.suggest_categorical("layer_width", [64, 100, 128, 256])


def _suggest_epsilon(trial: Trial) -> None:
    trial.suggest_float("one_minus_exploration_decay", 0.003, 0.1, log=True)
    trial.suggest_float("exploration_final_eps", 0.002, 0.1, log=True)


def convert(sampled_params: Settings) -> Settings:
    """Turn a trial's parameters into arguments of ``DoubleDQN`` or ``Rainbow``."""
    settings = dict(sampled_params)
    # Values near 1 are sampled by their distance from it, on a log scale.
    for name in ("gamma", "exploration_decay"):
        if f"one_minus_{name}" in settings:
            settings[name] = 1 - settings.pop(f"one_minus_{name}")
    # The sampled values assume one gradient step at a time, soft target updates and an epsilon that falls per episode.
    settings |= {"gradient_steps": 1, "target_update_interval": None, "replay_ratio": None}
    settings["learning_rate_halved_at"] = None
    if "exploration_decay" in settings:
        settings["exploration_fraction"] = settings["exploration_steps"] = None
    settings["policy_kwargs"] = {"net_arch": [settings.pop("layer_width")] * 2}
    return settings


def _for_trial(trial: Trial) -> Settings:
    """A trial is scored by its last evaluation, so one that stopped when solved would lose by solving early."""
    return convert(trial.params) | {"stop_when_solved": False}


def sample_ddqn(trial: Trial, n_actions: int, n_envs: int, additional_args: Settings) -> Settings:
    _suggest_shared(trial)
    _suggest_epsilon(trial)
    trial.suggest_categorical("target_rule", ["randomized", "double", "vanilla"])
    return _for_trial(trial)


def sample_rainbow(trial: Trial, n_actions: int, n_envs: int, additional_args: Settings) -> Settings:
    _suggest_shared(trial)
    trial.suggest_categorical("dueling", [True, False])
    trial.suggest_categorical("n_atoms", [1, 21, 51])
    if trial.suggest_categorical("prioritized", [True, False]):
        trial.suggest_float("priority_alpha", 0.2, 0.7)
    if trial.suggest_categorical("noisy", [True, False]):
        trial.suggest_float("noisy_sigma", 0.1, 0.7)
    else:
        _suggest_epsilon(trial)
    return _for_trial(trial)


SAMPLERS = {"ddqn": sample_ddqn, "rainbow": sample_rainbow}


class StudyStorage:
    """Optuna's storage at ``address``, which Zoo's search gets in place of that text.

    Zoo would print a database's password and pickle it into the report, and would lock a journal file with a symbolic
    link, which Windows forbids.
    """

    def __init__(self, address: str) -> None:
        self._address, self._is_journal = address, address.endswith(".log")
        if self._is_journal:
            Path(address).parent.mkdir(parents=True, exist_ok=True)
        journal = self._is_journal and JournalStorage(JournalFileBackend(address, JournalFileOpenLock(address)))
        self._storage = get_storage(journal or RDBStorage(address))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._storage, name)

    def endswith(self, suffix: str) -> bool:
        """Zoo's test for a journal that it has yet to open."""
        return False

    def __str__(self) -> str:
        return masked(self._address)

    def __reduce__(self) -> tuple[Any, ...]:
        return get_storage, (self._storage if self._is_journal else str(self).replace(f":{MASK}@", "@"),)
