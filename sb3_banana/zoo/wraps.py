"""Every place where Zoo's ``ExperimentManager`` is wrapped. Runs of other algorithms on other envs pass through."""

import functools
from collections import OrderedDict
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import gymnasium as gym
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_banana.ddqn import DoubleDQN
from sb3_banana.ddqn.env_record import env_attribute
from sb3_banana.ddqn.vec_env import LeanVecEnv
from sb3_banana.rainbow import Rainbow
from sb3_banana.zoo import config, runs

OUR_ALGOS: dict[str, type[BaseAlgorithm]] = {"ddqn": DoubleDQN, "rainbow": Rainbow}


def is_our_run(algo: str, env_id: str) -> bool:
    return algo in OUR_ALGOS or str(getattr(gym.registry.get(env_id), "entry_point", "")).startswith("sb3_banana.")


def wrap_manager(manager_class: type) -> None:
    for wrap in (read_hyperparameters, setup_experiment, learn):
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
    """Find our YAML and presets, read numbers as numbers, and give the YAML's ``env_kwargs`` to every env."""
    import rl_zoo3

    if config.is_yaml(manager.config):
        is_zoo_default = Path(manager.config).parent == Path(rl_zoo3.__file__).parent / "hyperparams"
        ours = config.PRESETS / f"{manager.algo}.yml"
        path = ours if is_zoo_default and ours.is_file() else config.find_yaml(manager.config)
        config.read_entry(path, manager.env_name.gym_id, manager._is_atari)
        manager.config = str(path)

    # Zoo would drop all of the YAML's env_kwargs as soon as the command line gives one.
    from_command_line, manager.env_kwargs = manager.env_kwargs, {}
    entry = {name: config.parse_numbers(value) for name, value in original(manager)[0].items()}
    config.check_entry(entry, rl_zoo3.ALGOS[manager.algo])
    from_yaml = entry.get("env_kwargs", {})
    manager.env_kwargs = {**from_yaml, **from_command_line}
    manager.eval_env_kwargs = {**from_yaml, **(manager._eval_env_kwargs_args or from_command_line)}
    if manager.env_kwargs:
        entry["env_kwargs"] = manager.env_kwargs
    return entry, OrderedDict(sorted(entry.items()))


def setup_experiment(original: Callable[..., Any], manager: Any) -> Any:
    """Record the back end, and put the effective ``env_kwargs`` into args.yml, the only place record_video reads."""
    if manager.algo in OUR_ALGOS and manager.vec_env_class is DummyVecEnv:
        manager.vec_env_class = LeanVecEnv
    experiment = original(manager)
    if experiment is None:  # a search, which saves no config
        return None
    model, entry = experiment
    manager.args.env_kwargs = manager.env_kwargs or None
    manager.args.backend = env_attribute(model.env, "backend")
    with redirect_stdout(None):  # Zoo has already printed the path
        manager._save_config(entry)
    if isinstance(model, DoubleDQN):
        model.env_wrapper = entry.get("env_wrapper")
        if manager.continue_training:
            for change in runs.changed_settings(manager.trained_agent, model, entry):
                print(change)
    elif manager.args.backend is not None:  # our own algorithms say this themselves
        print(f"Back end: {manager.args.backend}")
    return experiment


def learn(original: Callable[..., Any], manager: Any, model: BaseAlgorithm) -> None:
    """Continue counters under ``-i``, keep solved.zip, and save the model on SIGTERM or a failure."""
    options: dict[str, Any] = {}
    if isinstance(model, DoubleDQN):
        manager.callbacks.append(runs.SaveWhenSolved(Path(manager.save_path)))
        options["reset_num_timesteps"] = not manager.continue_training
    envs = [model.env, *(callback.eval_env for callback in manager.callbacks if isinstance(callback, EvalCallback))]

    def guarded_learn(*args: Any, **kwargs: Any) -> None:
        with runs.saving_on_failure(model, lambda: manager.save_trained_model(model)):
            model.learn(*args, **(kwargs | options))

    def close_envs() -> None:
        for env in envs:
            runs.close_without_hanging(env)

    # Zoo closes the envs before an error can reach us, so it is handed a stand-in for the model.
    original(manager, SimpleNamespace(learn=guarded_learn, env=SimpleNamespace(close=close_envs), policy=model.policy))
