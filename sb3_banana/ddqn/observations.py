"""Makes any small observation one that SB3 can store and read: a flat Dict, with the action mask as one of its keys."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial, reduce
from operator import getitem
from typing import Any, Literal

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from sb3_banana.ddqn.vec_env import LeanVecEnv

MASK = "action_mask"
MaskSource = Literal["observation", "auto", "info"]
# For each key of the flat Dict: the keys and indices that lead to its value, the number from which that counts, and
# its shape. These are plain lists, since they are saved with the model.
Fields = dict[str, list[Any]]
NUMERIC = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def readable(env: Any, mask_source: MaskSource | None = "observation") -> Any:
    """``env`` itself if SB3 can read its observations and they hold any mask already, or else ``env`` wrapped."""
    if env is None:
        return None
    whole = env.observation_space
    parts = whole.values() if isinstance(whole, spaces.Dict) else [whole]
    if all(map(_is_readable, parts)) and _mask_to_fetch(env, mask_source) is None:
        return env
    if not isinstance(env, VecEnv):
        return ReadableObservation(env, mask_source)
    if type(env) in (DummyVecEnv, LeanVecEnv):
        return type(env)([partial(ReadableObservation, part, mask_source) for part in env.envs])
    raise ValueError(
        f"The {'action masks' if all(map(_is_readable, parts)) else 'observations'} of this {type(env).__name__} "
        f"cannot be read. Wrap each of its environments in sb3_banana.ReadableObservation(env, {mask_source!r})."
    )


class ReadableObservation(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Gives a flat Dict of the numbers in each observation. Text is left out.

    :param mask_source: ``"info"`` adds the mask in ``info["action_mask"]``, and ``"auto"`` that of the environment's
        ``action_masks()``, if it has that method.
    """

    def __init__(self, env: gym.Env, mask_source: MaskSource | None = "observation") -> None:
        gym.utils.RecordConstructorArgs.__init__(self, mask_source=mask_source)
        super().__init__(env)
        self.observation_fields: Fields = {}
        self.left_out: list[str] = []
        parts: dict[str, spaces.Space] = {}
        for path, space in _leaves(env.observation_space, []):
            key = "/".join(map(str, path)).replace(".", "_") or "observation"
            if isinstance(space, NUMERIC):
                start = np.ravel(getattr(space, "start", 0))
                key += "_from_0" * bool(start.any())  # another name, so that no value is ever shifted twice
                parts[key] = part = _readable_space(space)
                self.observation_fields[key] = [path, start.tolist() if space.shape else start.item(), part.shape]
            else:
                self.left_out.append(key)
        if not parts:
            raise ValueError(f"A DQN needs numbers to observe, but this environment gives {env.observation_space}.")
        self.fetches = _mask_to_fetch(env, mask_source)
        if self.fetches is not None:
            parts[MASK] = spaces.MultiBinary(int(env.action_space.n))  # type: ignore[attr-defined]
        self.observation_space: spaces.Dict = spaces.Dict(parts)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        return self._converted(observation, info), info

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return self._converted(observation, info, terminated), reward, terminated, truncated, info

    def _converted(self, observation: Any, info: dict[str, Any], terminated: bool = False) -> dict[str, np.ndarray]:
        flat = flatten(observation, self.observation_fields)
        if self.fetches is None:
            return flat
        shape = self.observation_space[MASK].shape
        if terminated:  # no action follows, and many environments cannot say what would be legal
            mask = np.ones(shape)  # type: ignore[arg-type]
        else:
            mask = info.get(MASK) if self.fetches == "info" else self.env.get_wrapper_attr("action_masks")()
        if np.shape(mask) != shape:
            source = f"info[{MASK!r}]" if self.fetches == "info" else "action_masks()"
            raise ValueError(f"The environment's {source} must hold a flag for each action, but is {mask!r}.")
        return flat | {MASK: (np.asarray(mask) > 0).astype(np.int8)}


def flatten(observation: Any, fields: Fields) -> dict[str, np.ndarray]:
    """The flat Dict for an observation as its environment gives it, or for a batch of them."""
    flat = {}
    for key, (path, start, shape) in fields.items():
        value = np.asarray(reduce(getitem, path, observation))
        if tuple(shape) != value.shape[value.ndim - len(shape) :]:  # a lone number, or a table of discrete values
            value = value.reshape(shape if value.size == shape[0] else (-1, *shape))
        flat[key] = value - np.asarray(start) if key.endswith("_from_0") else value
    return flat


def as_model_sees(observation: Any, mask: Any, fields: Fields | None, uses_masks: bool) -> Any:
    """An observation for ``predict`` in the model's own space, whether it comes from the wrapper or from below it."""
    if fields and not (isinstance(observation, dict) and observation.keys() >= fields.keys()):
        observation = flatten(observation, fields)
    elif fields:
        observation = {key: part for key, part in observation.items() if key in fields or key == MASK}  # but no text
    if mask is not None and not uses_masks:
        raise ValueError("This model was trained without action masks. Train it with mask_source='auto' or 'info'.")
    if mask is not None:
        return {**observation, MASK: np.asarray(mask)}
    if uses_masks and isinstance(observation, dict) and MASK not in observation:
        raise ValueError(
            "This model was trained with action masks, and cannot play without one. Call predict(observation, "
            "action_masks=...), or play in sb3_banana.make_env(model), whose observations hold the mask."
        )
    return observation


def _leaves(space: spaces.Space, path: list[Any]) -> Iterator[tuple[list[Any], spaces.Space]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _leaves(part, [*path, key])
    elif isinstance(space, NUMERIC) or (space.dtype is not None and space.dtype.kind == "U"):
        yield path, space
    else:
        raise ValueError(f"A DQN needs observations of a fixed size, so it cannot read {space}. Wrap the environment.")


def _readable_space(space: Any) -> spaces.Space:
    if isinstance(space, spaces.Discrete):
        return spaces.Discrete(space.n)
    if isinstance(space, spaces.MultiDiscrete):
        return spaces.MultiDiscrete(space.nvec.ravel())
    return space if space.shape else spaces.Box(space.low[None], space.high[None], dtype=space.dtype)


def _is_readable(space: Any) -> bool:
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return not space.start.any() and len(space.shape) <= 1
    return isinstance(space, NUMERIC) and space.shape != ()


def _mask_to_fetch(env: gym.Env | VecEnv, mask_source: MaskSource | None) -> str | None:
    """Where a mask that is not in the observation yet has to come from."""
    if isinstance(env.observation_space, spaces.Dict) and MASK in env.observation_space.keys():  # noqa: SIM118
        return None
    with suppress(Exception):  # a VecEnv of one's own need not answer
        if mask_source == "auto" and (env.has_attr if isinstance(env, VecEnv) else env.has_wrapper_attr)(
            "action_masks"
        ):
            return "method"
    return "info" if mask_source == "info" else None
