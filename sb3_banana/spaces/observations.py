"""Makes any small observation one that SB3 can store and read: a flat Dict, with the action mask as one of its keys."""

from collections.abc import Iterator
from functools import partial, reduce
from operator import getitem
from typing import Any, Literal

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv
from torch.nn import ModuleDict

from sb3_banana.spaces.mask_sources import MASK, MaskSource, check_same_actions, find_mask, mask_to_fetch
from sb3_banana.spaces.vec_env import LeanVecEnv

# For each key of the flat Dict: the keys and indices that lead to its value, the number from which that counts, and
# its shape. These are plain lists, since they are saved with the model.
Fields = dict[str, list[Any]]
KnownMasks = dict[str, list[int]]  # by the state's number. The list is empty if that state has had different masks.


def readable(env: Any, mask_source: MaskSource | None = "observation") -> Any:
    """``env`` itself if SB3 can read its observations and they hold any mask already, or else ``env`` wrapped."""
    if env is None:
        return None
    whole, mask_source = env.observation_space, find_mask(env, mask_source)
    parts = whole.items() if isinstance(whole, spaces.Dict) else [("observation", whole)]
    is_readable = all(_readable_part(key, part, env, mask_source) == (key, part) for key, part in parts)
    if is_readable and mask_to_fetch(env, mask_source) is None:
        return env
    if not isinstance(env, VecEnv):
        return ReadableObservation(env, mask_source)
    if type(env) in (DummyVecEnv, LeanVecEnv):
        return LeanVecEnv([partial(ReadableObservation, part, mask_source) for part in vars(env)["envs"]])
    raise ValueError(
        f"The {'action masks' if is_readable else 'observations'} of this {type(env).__name__} "
        f"cannot be read. Wrap each of its environments in sb3_banana.ReadableObservation(env, {mask_source!r})."
    )


class ReadableObservation(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Gives a flat Dict of the numbers in each observation. Text is left out.

    :param mask_source: ``"info"`` adds the mask in ``info["action_mask"]``, ``"nested"`` that of an inner Dict, and
        ``"auto"`` that of the environment's ``action_masks()``, if it has that method.
    """

    def __init__(self, env: gym.Env, mask_source: MaskSource | Literal["nested"] | None = "observation") -> None:
        gym.utils.RecordConstructorArgs.__init__(self, mask_source=mask_source)
        super().__init__(env)
        self.readable_arguments = {"mask_source": mask_source}
        self.observation_fields: Fields = {}
        self.left_out: list[str] = []
        parts: dict[str, spaces.Space] = {}
        for path, space in _leaves(env.observation_space, []):
            is_mask = mask_source == "nested" and path[-1:] == [MASK]
            if is_mask and MASK in parts:
                raise ValueError(f"The observation holds more than one {MASK}. Keep one, or set mask_source=None.")
            name = MASK if is_mask else "/".join(map(str, path)) or "observation"
            key, part = _readable_part(name, space, env, mask_source)
            if part is not None:
                start = np.ravel(getattr(space, "start", 0))
                parts[key] = part
                self.observation_fields[key] = [path, start.tolist() if space.shape else start.item(), part.shape]
            else:
                self.left_out.append(key)
        if not parts:
            raise ValueError(f"A DQN needs numbers to observe, but this environment gives {env.observation_space}.")
        self.fetches = mask_to_fetch(env, mask_source)
        if self.fetches is not None:
            check_same_actions(env)
            parts[MASK] = spaces.MultiBinary(int(env.action_space.n))  # type: ignore[attr-defined]
        self.observation_space = spaces.Dict(parts)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        return self._converted(observation, info), info

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return self._converted(observation, info, terminated), reward, terminated, truncated, info

    def _converted(self, observation: Any, info: dict[str, Any], terminated: bool = False) -> dict[str, np.ndarray]:
        flat = flatten(observation, self.observation_fields, is_single=True)
        if self.fetches is None:
            return flat
        shape = (int(self.action_space.n),)  # type: ignore[attr-defined]
        if terminated:  # no action follows, and many environments cannot say what would be legal
            mask: Any = np.ones(shape)
        else:
            mask = info.get(MASK) if self.fetches == "info" else self.env.get_wrapper_attr("action_masks")
            mask = mask() if callable(mask) else mask
        if np.shape(mask) != shape:
            source = f"info[{MASK!r}]" if self.fetches == "info" else "action_masks()"
            raise ValueError(
                f"The environment's {source} must hold a flag for each action, but is {mask!r}. If it is no such "
                "mask, set mask_source=None."
            )
        return flat | {MASK: (np.asarray(mask) > 0).astype(np.int8)}


def flatten(observation: Any, fields: Fields, is_single: bool = False) -> dict[str, np.ndarray]:
    """The flat Dict for an observation as its environment gives it, or for a batch of them."""
    flat = {}
    for key, (path, start, shape) in fields.items():
        value = np.asarray(reduce(getitem, path, observation))
        if is_single or tuple(shape) != value.shape[value.ndim - len(shape) :]:  # a lone number, or a table
            value = value.reshape(shape if is_single or value.size == shape[0] else (-1, *shape))
        flat[key] = value - np.asarray(start) if key.endswith("_from_0") else value
    return flat


def as_model_sees(
    observation: Any,
    mask: Any,
    space: Any,
    fields: Fields | None,
    uses_masks: bool,
    known_masks: KnownMasks | None = None,
) -> Any:
    """An observation for ``predict`` in the model's ``space``, whether it comes from the wrapper or from below it."""
    if fields and not (isinstance(observation, dict) and observation.keys() >= fields.keys()):
        observation = flatten(observation, fields)
    elif fields:  # the keys fit, but there may be text, lone numbers and tables among the parts
        rows = {key: [[key], 0, space[key].shape] for key in fields if len(space[key].shape) == 1}
        observation = {key: observation[key] for key in space if key in observation} | flatten(observation, rows)
    if mask is not None and not uses_masks:
        raise ValueError("This model was trained without action masks. Train it with mask_source='auto' or 'info'.")
    if mask is not None:
        return {**observation, MASK: np.asarray(mask)}
    if uses_masks and isinstance(observation, dict) and MASK not in observation:
        if known_masks and all(known_masks.values()):
            return {**observation, MASK: _look_up(known_masks, observation["observation"], space[MASK].shape[0])}
        raise ValueError(
            "This model was trained with action masks, and cannot play without one. Call predict(observation, "
            "action_masks=...), or play in sb3_banana.make_env(model), whose observations hold the mask."
        )
    return observation


def note_masks(known_masks: KnownMasks, observations: dict[str, np.ndarray]) -> None:
    """Keep the masks of a batch of numbered states, such as Taxi's, so that ``predict`` needs only the state."""
    if observations.keys() == {"observation", MASK} and observations["observation"].ndim == 1:
        for state, mask in zip(observations["observation"].tolist(), observations[MASK].tolist(), strict=True):
            if known_masks.setdefault(str(state), mask) != mask:
                known_masks[str(state)] = []


def _look_up(known_masks: KnownMasks, states: np.ndarray, n_actions: int) -> np.ndarray:
    """In a state that training never reached, nothing is known to be illegal."""
    masks = [known_masks.get(str(state), [1] * n_actions) for state in states.ravel().tolist()]
    return np.array(masks, np.int8).reshape(*states.shape, n_actions)


def _leaves(space: spaces.Space, path: list[Any]) -> Iterator[tuple[list[Any], spaces.Space]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _leaves(part, [*path, key])
    elif _holds_numbers(space) or (space.dtype is not None and space.dtype.kind == "U"):
        yield path, space
    else:
        raise ValueError(f"A DQN needs observations of a fixed size, so it cannot read {space}. Wrap the environment.")


def _holds_numbers(space: spaces.Space) -> bool:
    return isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary)


def _readable_part(key: Any, space: Any, env: Any, mask_source: str | None) -> tuple[str, Any]:
    """A part's name and space as SB3 needs them. The space is None for anything but numbers."""
    name = str(key).replace(".", "_")
    name += "_" * hasattr(ModuleDict(), name)  # the name of a layer, which cannot be "items" or "type", say
    if not _holds_numbers(space):
        return name, None
    if key == MASK and mask_source is not None and np.prod(space.shape) == env.action_space.n:
        is_row = len(space.shape) == 1 and not isinstance(space, spaces.MultiDiscrete)
        return name, space if is_row else spaces.Box(0, 1, (int(env.action_space.n),))
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete) and (space.start.any() or space.start.ndim > 1):
        name += "_from_0" * bool(space.start.any())  # another name, so that no value is ever shifted twice
        return name, spaces.MultiDiscrete(space.nvec.ravel()) if space.shape else spaces.Discrete(space.n)  # type: ignore[union-attr]
    is_lone_number = isinstance(space, spaces.Box) and not space.shape
    return name, spaces.Box(space.low[None], space.high[None], dtype=space.dtype) if is_lone_number else space
