"""Every place where Zoo's ``ExperimentManager`` is wrapped. Runs of other algorithms on other envs pass through."""

import functools
import shutil
from collections import OrderedDict
from collections.abc import Callable
from contextlib import AbstractContextManager, redirect_stdout
from typing import Any
from unittest.mock import patch

import gymnasium as gym
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_banana.ddqn import DoubleDQN, exploration
from sb3_banana.ddqn.env_record import env_attribute
from sb3_banana.ddqn.vec_env import LeanVecEnv
from sb3_banana.rainbow import Rainbow
from sb3_banana.zoo.builder import ModelBuilder
from sb3_banana.zoo.extras import check_installed
from sb3_banana.zoo.runs import claim_run_folder
from sb3_banana.zoo.settings import gather_settings
from sb3_banana.zoo.signals import StopSignals
from sb3_banana.zoo.training import train_and_save

OUR_ALGOS: dict[str, type[BaseAlgorithm]] = {"ddqn": DoubleDQN, "rainbow": Rainbow}


def is_our_run(algo: str, env_id: str) -> bool:
    return algo in OUR_ALGOS or str(getattr(gym.registry.get(env_id), "entry_point", "")).startswith("sb3_banana.")


def wrap_manager(manager_class: type) -> None:
    for wrap in WRAPS:
        original = getattr(manager_class, wrap.__name__)
        if not hasattr(original, "wrapped_by_sb3_banana"):
            setattr(manager_class, wrap.__name__, _for_our_runs(wrap, original))


def _for_our_runs(wrap: Callable[..., Any], original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def method(manager: Any, *args: Any, **kwargs: Any) -> Any:
        if is_our_run(manager.algo, manager.env_name.gym_id):
            return wrap(original, manager, *args, **kwargs)
        return original(manager, *args, **kwargs)

    method.wrapped_by_sb3_banana = True  # type: ignore[attr-defined]
    return method


def read_hyperparameters(original: Callable[..., Any], manager: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Read and check the settings in Zoo's place, and give their ``env_kwargs`` to every environment."""
    from rl_zoo3 import ALGOS

    base = getattr(ALGOS[manager.algo], "base", ALGOS[manager.algo])  # a ModelBuilder may stand in for the class
    applied, entry = gather_settings(manager, base)
    manager.env_kwargs = entry.get("env_kwargs", {})
    earlier = manager.saved_run.eval_env_kwargs if manager.continue_training else {}
    manager.args.eval_env_kwargs = earlier | (manager._eval_env_kwargs_args or {}) or None
    manager.eval_env_kwargs = manager.env_kwargs | (manager.args.eval_env_kwargs or {})
    return applied, OrderedDict(sorted(entry.items()))


def create_log_folder(original: Callable[..., Any], manager: Any) -> None:
    """Give runs that start at the same moment a folder each."""
    manager.save_path = claim_run_folder(manager.save_path)
    manager.params_path = f"{manager.save_path}/{manager.env_name}"
    manager.has_own_folder = True
    original(manager)


def setup_experiment(original: Callable[..., Any], manager: Any) -> Any:
    """Make the model with a ``ModelBuilder``, record what it runs on, and name what ``-i`` has changed."""
    check_installed(manager.env_name.gym_id)
    if manager.algo in OUR_ALGOS and manager.vec_env_class is DummyVecEnv:
        manager.vec_env_class = LeanVecEnv
    try:
        with StopSignals() as signals, signals.interruptible(), _using_builder(manager.algo):
            experiment = original(manager)
    except Exception:
        if getattr(manager, "has_own_folder", False):  # or a refused run would use up its number
            shutil.rmtree(manager.save_path, ignore_errors=True)
        raise
    if experiment is None:  # a search, which saves no config
        return None
    model, entry = experiment
    manager.args.env_kwargs = manager.env_kwargs or None  # args.yml is the only place where record_video looks
    manager.args.backend = env_attribute(model.env, "backend")
    manager.args.is_banana = env_attribute(model.env, "is_banana")
    with redirect_stdout(None):  # Zoo has already printed the path
        manager._save_config(entry)
    if isinstance(model, DoubleDQN):
        model.env_wrapper = entry.get("env_wrapper")
    elif manager.args.backend is not None:  # our own algorithms say this themselves
        print(f"Back end: {manager.args.backend}")
    if manager.continue_training:
        manager.saved_run.restore_statistics(model.get_vec_normalize_env())
        manager.saved_run.print_changed_settings(model)
        # A named file may hold the saved value by habit, but whoever types it wants epsilon to start there again.
        if isinstance(model, DoubleDQN) and "exploration_initial_eps" in (manager.custom_hyperparams or ()):
            exploration.restart(model, model.num_timesteps)
            print(f"Continuing with epsilon set to {model.exploration_rate:g}")
        if not isinstance(model, DoubleDQN):
            print(f"As in Zoo, {type(model).__name__} keeps its weights, but its step count and schedules restart.")
    return experiment


def learn(original: Callable[..., Any], manager: Any, model: BaseAlgorithm) -> None:
    """Show progress, save the model however the run ends, and print a summary."""
    train_and_save(original, manager, model)


def save_trained_model(original: Callable[..., Any], manager: Any, model: BaseAlgorithm) -> None:
    """Skip the save with which Zoo follows ``learn``, since that has saved already."""
    if not vars(manager).pop("is_saved", False):
        original(manager, model)


def hyperparameters_optimization(original: Callable[..., Any], manager: Any) -> None:
    """Make trials with a ``ModelBuilder``, and lock a journal without the symbolic link that Windows forbids."""
    from optuna.storages import journal

    backend = journal.JournalFileBackend
    with (
        _using_builder(manager.algo),
        patch.object(journal, "JournalFileBackend", lambda path: backend(path, journal.JournalFileOpenLock(path))),
    ):
        original(manager)


WRAPS = (
    read_hyperparameters,
    create_log_folder,
    setup_experiment,
    learn,
    save_trained_model,
    hyperparameters_optimization,
)


def _using_builder(algo: str) -> AbstractContextManager[Any]:
    from rl_zoo3 import ALGOS

    base = ALGOS[algo]
    return patch.dict(ALGOS, {algo: ModelBuilder(base)} if issubclass(base, DoubleDQN) else {})
