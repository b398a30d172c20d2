"""Rebuilding the environment that a model was trained on, as a plain Gymnasium environment."""

import warnings
from copy import deepcopy
from functools import partial
from importlib import import_module
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import StackedObservations, VecTransposeImage

from sb3_banana.agents.adapters import FunctionAgent, NetworkAgent
from sb3_banana.agents.models import ModelSource, load_model
from sb3_banana.checks import IMPORT_ADVICE
from sb3_banana.ddqn import DoubleDQN
from sb3_banana.ddqn.env_record import describe_env, describe_normalization, describe_space
from sb3_banana.envs.banana import SIMULATOR_OPTIONS, SimulatorOnlyError

_HARMLESS_WRAPPERS = {"RecordEpisodeStatistics", "RecordVideo", "HumanRendering", "RenderCollection"}


def make_env(model: ModelSource, env_id: str | None = None, **kwargs: Any) -> gym.Env:
    """Make the environment, with its preprocessing, whose observations ``model.predict`` takes.

    :param model: A model, a zip, a Zoo run folder, a course checkpoint or the name of a shipped agent.
    :param env_id: The environment, for a model that does not name it.
    :param kwargs: Options for ``gym.make``, such as ``render_mode`` or ``executable``. They override recorded ones.
    """
    agent = load_model(model)
    record = _record_of(agent)
    env_id = env_id or record.get("env_id")
    if env_id is None:
        raise ValueError("The model does not name its environment. Give it with --env, or env_id= in Python.")
    if env_id not in gym.registry:
        import_module("rl_zoo3.import_envs")  # registers Atari and the other suites that Zoo knows
    try:
        env = _make(env_id, record.get("env_kwargs") or {}, kwargs)
    except (gym.error.Error, ModuleNotFoundError, TypeError) as error:
        lacks_atari = ("NoFrameskip" in env_id or env_id.startswith("ALE/")) and "ALE/Pong-v5" not in gym.registry
        advice = ' Atari needs an extra: pip install ".[atari]" (in a checkout)' if lacks_atari else ""
        raise ValueError(f"Cannot make {env_id}: {error}{advice}") from error
    try:
        env = _preprocess(env, record)
        _check_fit(env, env_id, agent)
    except BaseException:
        env.close()
        raise
    return env


def _make(env_id: str, recorded: dict[str, Any], given: dict[str, Any]) -> gym.Env:
    """Recorded options for the simulator's physics are dropped if the environment turns out to run a real player."""
    try:
        return gym.make(env_id, **(recorded | given))
    except SimulatorOnlyError:
        kept = {name: value for name, value in recorded.items() if name not in SIMULATOR_OPTIONS}
    return gym.make(env_id, **(kept | given))


def _record_of(model: Any) -> dict[str, Any]:
    """What the model says of its environment. If it still has that environment, the facts are read from there."""
    if not isinstance(model, BaseAlgorithm):
        return {"env_id": "Banana-v0"}  # a function or a module records nothing
    record = dict(vars(model))
    if model.env is not None and not isinstance(model, DoubleDQN):
        record |= describe_env(model.env)
    if (normalizer := model.get_vec_normalize_env()) is not None:
        record["normalization"] = describe_normalization(normalizer)
    return record


def _preprocess(env: gym.Env, record: dict[str, Any]) -> gym.Env:
    if hasattr(env.unwrapped, "ale"):
        env = Monitor(env)  # as in Zoo, it keeps the game's own score from under Atari's wrappers
    if record.get("env_wrapper"):
        from rl_zoo3.utils import get_wrapper_class  # slow to import, and seldom needed

        try:
            env = get_wrapper_class(record)(env)  # type: ignore[misc]
        except (ImportError, AttributeError) as error:
            raise ValueError(
                f"Cannot rebuild the model's env_wrapper {record['env_wrapper']}: {error}. {IMPORT_ADVICE}"
            ) from error
    normalization = record.get("normalization")
    if normalization and _statistics_fit(env, normalization):  # Zoo normalizes first, and a script may stack first
        env, normalization = _normalized(env, normalization), None
    if record.get("frame_stack"):
        env = FrameStack(env, record["frame_stack"])
    return _normalized(env, normalization) if normalization else env


class FrameStack(gym.Wrapper):
    """SB3's ``VecFrameStack`` for one environment. Gymnasium's own stack adds an axis, so a model cannot take it."""

    def __init__(self, env: gym.Env, n_stack: int) -> None:
        super().__init__(env)
        self._stack: Any = StackedObservations(1, n_stack, env.observation_space)  # type: ignore[arg-type]
        self.observation_space = self._stack.stacked_observation_space

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        return _only_row(self._stack.reset(_as_batch(observation))), info

    def step(self, action: Any) -> Any:
        observation, *rest = self.env.step(action)
        stacked, _ = self._stack.update(_as_batch(observation), np.array([False]), [{}])
        return _only_row(stacked), *rest


def _as_batch(observation: Any) -> Any:
    return (
        {key: part[None] for key, part in observation.items()} if isinstance(observation, dict) else observation[None]
    )


def _only_row(batch: Any) -> Any:
    return {key: part[0].copy() for key, part in batch.items()} if isinstance(batch, dict) else batch[0].copy()


def _parts(space: gym.Space) -> dict[str, Any]:
    return dict(space.spaces) if isinstance(space, spaces.Dict) else {"": space}


def _statistics_fit(env: gym.Env, normalization: dict[str, Any]) -> bool:
    shapes = {key: part.shape for key, part in _parts(env.observation_space).items()}
    return all(shapes.get(key) == np.shape(saved["mean"]) for key, saved in normalization["statistics"].items())


def _normalized(env: gym.Env, normalization: dict[str, Any]) -> gym.Env:
    """SB3's ``VecNormalize`` with its statistics frozen. Rewards stay raw, so that scores keep their meaning."""
    if not _statistics_fit(env, normalization):
        raise ValueError("The model's normalization statistics do not fit this environment's observations.")
    clip = normalization["clip_obs"]
    moments = {
        key: (np.array(saved["mean"]), np.sqrt(np.array(saved["var"]) + normalization["epsilon"]))
        for key, saved in normalization["statistics"].items()
    }
    parts = deepcopy(_parts(env.observation_space))
    for key in moments:
        if is_image_space(parts[key]):  # VecNormalize leaves the bounds of other spaces as they were
            parts[key] = spaces.Box(-clip, clip, parts[key].shape, np.float32)
    space = parts.get("", None) or spaces.Dict(parts)
    return gym.wrappers.TransformObservation(env, partial(_standardize, moments, clip), space)


def _standardize(moments: dict[str, tuple[np.ndarray, np.ndarray]], clip: float, observation: Any) -> Any:
    parts = dict(observation) if isinstance(observation, dict) else {"": observation}
    for key, (mean, deviation) in moments.items():
        parts[key] = np.clip((parts[key] - mean) / deviation, -clip, clip).astype(np.float32)
    return parts.get("", parts)


def _check_fit(env: gym.Env, env_id: str, model: Any) -> None:
    if isinstance(model, NetworkAgent):
        model.check_fit(env)
    if isinstance(model, FunctionAgent | NetworkAgent):
        return  # these have no spaces to compare
    given, needed = _parts(env.observation_space), _parts(model.observation_space)
    fits = given.keys() == needed.keys() and all(_same_shape(given[key], needed[key]) for key in given)
    if not fits or env.action_space != model.action_space:
        raise ValueError(
            f"The model does not fit {env_id}: it has observations {describe_space(model.observation_space)} and "
            f"actions {model.action_space}, where the environment has {describe_space(env.observation_space)} and "
            f"{env.action_space}."
        )
    rebuilt = {wrapper.name for wrapper in env.spec.additional_wrappers} if env.spec else set()
    if missing := sorted(set(getattr(model, "wrapper_names", None) or ()) - rebuilt - _HARMLESS_WRAPPERS):
        message = f"The model was trained behind {', '.join(missing)}, which this environment lacks."
        cures = "Set model.env_wrapper, in Zoo's notation, to have it rebuilt. For a VecEnv wrapper, use Zoo's `enjoy`."
        warnings.warn(f"{message} {cures}", stacklevel=3)


def _same_shape(given: Any, needed: Any) -> bool:
    if given.shape == needed.shape:
        return True
    return is_image_space(given) and VecTransposeImage.transpose_space(given).shape == needed.shape  # as predict does
