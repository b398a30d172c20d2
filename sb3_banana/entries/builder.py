"""From an entry of settings to a model: the steps that Zoo's runs share with ``make_model``, and that function."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import gymnasium as gym
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.utils import LinearSchedule, get_device
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack, VecNormalize

from sb3_banana.checks import ALGORITHMS, algorithms, choice, class_by_name, refuse
from sb3_banana.ddqn import DoubleDQN
from sb3_banana.entries import config
from sb3_banana.entries.parsing import Entry, parse_values, with_objects
from sb3_banana.entries.progress import bar_for_long_call
from sb3_banana.spaces.env_checks import usable_env
from sb3_banana.spaces.observations import readable
from sb3_banana.spaces.vec_env import LeanVecEnv
from sb3_banana.storage.layers import describe, describe_vector, wrap_as_declared
from sb3_banana.suites import find_spec

Model = TypeVar("Model", bound=BaseAlgorithm)


def algorithm_of(entry: Entry, base: type[Model]) -> type[Model]:
    """The class that the entry's ``algorithm_class`` names, or else ``base``."""
    name = entry.get("algorithm_class")
    return class_by_name("algorithm_class", name, base) if name is not None and issubclass(base, DoubleDQN) else base


def wrap_single_env(env: gym.Env, entry: Entry) -> gym.Env:
    """Put the entry's wrappers around one environment and its ``Monitor``, for training and evaluation alike."""
    arguments = entry.get("mask_source", "observation"), entry.get("memory", False), bool(entry.get("frame_stack"))
    return readable(wrap_as_declared(env, entry.get("env_wrapper")), *arguments)


def on_best_device(make: Callable[..., Model], device: th.device | str = "auto") -> Model:
    """Call ``make(device=...)``. Under ``"auto"``, a model that is faster on the CPU than on a GPU stays there."""
    gpu = get_device(device) if device == "auto" and get_device(device).type != "cpu" else None
    model = make(device="cpu" if gpu else device)
    if gpu and not (isinstance(model, DoubleDQN) and model.prefers_cpu()):
        del model  # so that two replay buffers never exist at once
        model = make(device=gpu)
    elif gpu and model.verbose > 0:
        print(f"Staying on the CPU, where this network has the fused update path. For the GPU, set device {gpu}.")
    return model


def scale_rewards_with_own_gamma(model: BaseAlgorithm) -> None:
    """``VecNormalize`` divides rewards by the spread of their discounted sum, with a ``gamma`` that it keeps itself."""
    if (normalizer := model.get_vec_normalize_env()) is not None:
        normalizer.gamma = getattr(model, "gamma", normalizer.gamma)


def make_model(
    env: str | gym.Env | VecEnv, algo: str = "ddqn", conf: str | Path | None = None, **settings: Any
) -> DoubleDQN:
    """Build a model with the settings that Zoo would train it with: the task's own entry, or else ``default``.

    :param env: An id, a Gymnasium environment or an SB3 ``VecEnv``. One that you have wrapped is another task than
        its id says, and gets our ``default`` entry. An environment is never copied: where the entry was written for
        more or fewer of them, ``train_freq`` is scaled to give as many gradient steps for each environment step.
    :param algo: ``"ddqn"`` or ``"rainbow"``.
    :param conf: Your own YAML file, or the name of a preset such as ``"ddqn-fast.yml"``.
    :param settings: Changes to the entry, such as ``gamma=0.9``, and ``seed``, ``verbose``, ``device`` or
        ``tensorboard_log``. For a subclass of yours, give it as ``algorithm_class``. The number of steps and
        any callbacks go to ``learn``.
    """
    base = algorithms()[choice("algo", algo, ALGORITHMS)]
    flags = {name: settings.pop(name) for name in config.ZOO_FLAGS.keys() & settings.keys()}
    env_id, options = _task_of(env, counts_wrappers=conf is None)
    name, entry = config.read_entry(str(conf or config.PRESETS / f"{algo}.yml"), env_id)
    planned_envs, exact = entry.get("n_envs") or 1, {"env_kwargs": settings.pop("env_kwargs", None) or {}}
    entry = config.merge(entry, parse_values(settings) | exact)
    algorithm: type[DoubleDQN] = algorithm_of(entry, base)
    config.check_entry(entry, algorithm, required=["policy"])
    if "n_timesteps" in settings or entry.get("callback"):
        raise ValueError("n_timesteps and callback are not settings of a model. Give them to its learn().")
    if flags.get("verbose"):
        print(f"Using the entry `{name}` of {conf or f'{algo}.yml'}")

    entry = with_objects(entry)
    if not isinstance(env, str):
        _check_given_env(env, options, entry, f"The entry `{name}`, with your settings,")
    envs = _wrap_vec_env(env if isinstance(env, VecEnv) else _make_vec_env(env, entry, flags.get("seed")), entry)
    if settings.get("n_envs", envs.num_envs) != envs.num_envs:
        refuse("n_envs", settings["n_envs"], f"{envs.num_envs} for the environment that you gave (or give its id)")
    arguments = _arguments_for_model(entry)
    if not settings.keys() & {"train_freq", "gradient_steps"}:
        arguments |= _same_pace(entry, planned_envs, envs.num_envs)
    device = flags.pop("device", "auto")
    model = on_best_device(partial(algorithm, env=envs, **arguments, **flags), device)
    if "verbose" not in flags:  # 0 asks for silence, and 1 for SB3's tables
        model.progress = bar_for_long_call
    return model


def _task_of(env: str | gym.Env | VecEnv, counts_wrappers: bool) -> tuple[str | None, Entry]:
    """The id by which an entry is chosen, and the options with which the environment was made."""
    if isinstance(env, str):
        return find_spec(env).id, {}
    found = describe_vector(env) if isinstance(env, VecEnv) else describe(usable_env(env, 0))  # type: ignore[arg-type]
    is_altered = counts_wrappers and any(layer.kind in ("reward", "other") for layer in found.layers)
    return None if is_altered else found.env_id, found.options


def _check_given_env(env: object, options: Entry, entry: Entry, subject: str) -> None:
    """Refuse those settings that could only be obeyed in making the environment."""
    if unmet := {name: value for name, value in entry.get("env_kwargs", {}).items() if options.get(name, ...) != value}:
        raise ValueError(f"{subject} needs an environment made with {unmet}. Make it so, or give its id instead.")
    for name in ("env_wrapper", "monitor_kwargs"):
        if entry.get(name) and isinstance(env, VecEnv):
            raise ValueError(f"{subject} sets {name}, which a VecEnv cannot take. Give the id, or pass {name}=None.")


def _make_vec_env(env: str | gym.Env, entry: Entry, seed: int | None) -> VecEnv:
    return make_vec_env(
        partial(find_spec(env).make, **entry.get("env_kwargs", {})) if isinstance(env, str) else lambda: env,
        n_envs=(entry.get("n_envs") or 1) if isinstance(env, str) else 1,
        seed=seed,
        wrapper_class=partial(wrap_single_env, entry=entry),
        vec_env_cls=LeanVecEnv,
        monitor_kwargs=entry.get("monitor_kwargs"),
    )


def _wrap_vec_env(envs: VecEnv, entry: Entry) -> VecEnv:
    """In the order of Zoo's ``create_envs``."""
    envs = wrap_as_declared(envs, entry.get("vec_env_wrapper"))
    if (normalize := entry.get("normalize")) not in (None, False):
        discount = {"gamma": entry["gamma"]} if isinstance(entry.get("gamma"), int | float) else {}
        envs = VecNormalize(envs, **({} if normalize is True else normalize) | discount)
    return VecFrameStack(envs, entry["frame_stack"]) if entry.get("frame_stack") else envs


def _arguments_for_model(entry: Entry) -> Entry:
    arguments = {name: value for name, value in entry.items() if name not in (*config.ZOO_KEYS, "algorithm_class")}
    if isinstance(rate := entry.get("learning_rate"), str):
        arguments["learning_rate"] = LinearSchedule(float(rate.removeprefix("lin_")), 0.0, 1.0)
    if isinstance(policy := entry["policy"], str) and "." in policy:
        arguments["policy"] = class_by_name("policy", policy, BasePolicy)
    return arguments


def _same_pace(entry: Entry, planned: int, n_envs: int) -> Entry:
    """``train_freq`` counts steps of all environments together, so its meaning depends on their number."""
    every, updates = entry.get("train_freq", 4), entry.get("gradient_steps", 1)
    if not isinstance(every, int) or updates < 0:  # counted in episodes, or one update for each environment step
        return {}
    if entry.get("replay_ratio") is not None:
        return {"train_freq": math.ceil(every * planned / n_envs)}
    common = math.gcd(every * planned, n_envs)
    return {"train_freq": every * planned // common, "gradient_steps": updates * n_envs // common}
