"""Between SB3's ``VecEnv`` and single environments: reading what is inside one, and using its wrappers without one."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import deepcopy
from typing import Any, TypeVar

import cloudpickle
import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecEnvWrapper

T = TypeVar("T")


def wrappers_of(env: gym.Env | VecEnv) -> Iterator[Any]:
    """The wrappers of an environment, or the ``VecEnvWrapper`` objects of a ``VecEnv``, from the outside in."""
    while isinstance(env, gym.Wrapper | VecEnvWrapper):
        yield from wrappers_of(env.vector) if isinstance(env, VectorWrapped) else [env]
        env = env.env if isinstance(env, gym.Wrapper) else env.venv


def ask(env: VecEnv, question: Callable[[gym.Env], T]) -> list[T] | None:
    """``question(single)`` for each single environment inside ``env``, or None where they cannot be reached.

    It never raises, and never harms a worker: what we want to know must not stop a run.
    """
    with suppress(Exception):
        inner = env.unwrapped
        if isinstance(inner, DummyVecEnv):
            return [question(single) for single in inner.envs]
        if isinstance(inner, SubprocVecEnv) and not inner.waiting:
            inner.set_attr("_sb3_banana_prepare", _prepare_worker)
            inner.env_method("_sb3_banana_prepare")
            return list(map(cloudpickle.loads, inner.env_method("_sb3_banana_answer", cloudpickle.dumps(question))))
    return None


def _prepare_worker() -> None:
    """Gives the environments in a worker process the method through which ``ask`` reaches them.

    ``get_attr`` will not do: a worker dies of any value that ``pickle`` cannot send, such as a lambda in a ``spec``.
    """

    def answer(env: gym.Env, question: bytes) -> bytes:
        with suppress(Exception):
            return cloudpickle.dumps(cloudpickle.loads(question)(env))
        return b""

    gym.Env._sb3_banana_answer = answer  # type: ignore[attr-defined]


def env_attribute(env: VecEnv, name: str, is_needed: bool = False) -> Any:
    """An attribute of the first environment inside ``env``, or None if that cannot be had safely.

    :param is_needed: Also ask a hand-written ``VecEnv``, which may answer in any way or lose its workers.
    """
    with suppress(Exception):
        if answers := ask(env, lambda one: one.get_wrapper_attr(name) if one.has_wrapper_attr(name) else None):
            return answers[0]
        return env.get_attr(name, [0])[0] if is_needed and env.has_attr(name) else None
    return None


def is_wrapped(env: VecEnv, wrapper_class: type[gym.Wrapper]) -> bool:
    """Whether the environments inside ``env`` are known to have such a wrapper."""
    with suppress(Exception):  # a hand-written VecEnv may not say
        return bool(env.env_is_wrapped(wrapper_class)[0])
    return False


class VectorWrapped(gym.Wrapper):
    """Applies a ``VecEnvWrapper``, such as ``VecFrameStack`` or ``VecNormalize``, to a single environment.

    :param wrap: Puts that wrapper around a ``VecEnv``. The result is kept as ``vector``.
    """

    def __init__(self, env: gym.Env, wrap: Callable[[VecEnv], VecEnvWrapper]) -> None:
        super().__init__(env)
        self._single = _WithoutAutoreset(self)
        self.vector = wrap(self._single)
        self.observation_space, self.action_space = self.vector.observation_space, self.vector.action_space

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self._single.start = {"seed": seed, "options": options}
        return _only_row(self.vector.reset()), self._single.reset_infos[0]

    def step(self, action: Any) -> Any:
        observations, rewards, dones, infos = self.vector.step(np.array([action]))
        terminated, truncated = self._single.ending
        return _only_row(observations), float(rewards[0]), bool(terminated or dones[0]), truncated, infos[0]


class _WithoutAutoreset(DummyVecEnv):
    """Keeps an episode's end to itself, so that the last observation passes through the wrapper like any other."""

    def __init__(self, owner: gym.Wrapper) -> None:
        super().__init__([lambda: owner.env])
        self.observation_space = deepcopy(self.observation_space)  # VecNormalize edits a Dict space in place
        self.owner, self.ending = owner, (False, False)
        self.start: dict[str, Any] = {}

    def reset(self) -> Any:
        observation, self.reset_infos[0] = self.owner.env.reset(**self.start)
        self.start = {}
        self._save_obs(0, observation)
        return self._obs_from_buf()

    def step_wait(self) -> Any:
        observation, reward, terminated, truncated, info = self.owner.env.step(self.actions[0])
        self.ending = terminated, truncated
        self._save_obs(0, observation)
        return self._obs_from_buf(), np.array([reward], float), np.array([False]), [info]


def _only_row(batch: Any) -> Any:
    return {key: part[0].copy() for key, part in batch.items()} if isinstance(batch, dict) else batch[0].copy()
