"""Makes any small observation one that SB3 can store and read: a flat Dict, with any action mask and memory in it."""

from collections.abc import Iterator
from functools import partial, reduce
from itertools import repeat
from operator import getitem
from typing import Any, Literal

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv
from torch.nn import ModuleDict

from sb3_banana.spaces.actions import Actions, branch_sizes
from sb3_banana.spaces.mask_sources import BRANCH_MASK, MASK, MaskSource, check_same_actions, find_mask, mask_to_fetch
from sb3_banana.spaces.memory import MEMORY, Memory, batch_shape, has_memory
from sb3_banana.spaces.vec_env import LeanVecEnv

# For each key of the flat Dict: the keys and indices that lead to its value, the number from which that counts, and
# its shape. These are plain lists, since they are saved with the model.
Fields = dict[str, list[Any]]
# By the state's number, or under "" for states that have none. A list is empty if there have been different masks.
KnownMasks = dict[str, list[int]]


def readable(
    env: Any, mask_source: MaskSource | None = "observation", memory: bool = False, stackable: bool = False
) -> Any:
    """``env`` itself if SB3 can read its observations and they hold all that is asked for, or else ``env`` wrapped."""
    if env is None:
        return None
    whole, mask_source = env.observation_space, find_mask(env, mask_source)
    parts = whole.items() if isinstance(whole, spaces.Dict) else [("observation", whole)]
    is_readable = all(_readable_part(key, part, env, mask_source) == (key, part) for key, part in parts)
    memory = memory and not has_memory(whole)
    is_readable &= not stackable or isinstance(dict(parts).get(MASK), spaces.Box | None)
    if is_readable and mask_to_fetch(env, mask_source) is None and not memory:
        return env
    if not isinstance(env, VecEnv):
        return ReadableObservation(env, mask_source, memory, stackable)
    if type(env) in (DummyVecEnv, LeanVecEnv):
        return LeanVecEnv([partial(ReadableObservation, part, mask_source, memory) for part in vars(env)["envs"]])
    raise ValueError(
        f"This {type(env).__name__} hides what the model needs to read. Wrap each of its environments in "
        f"sb3_banana.ReadableObservation(env, {mask_source!r}{', memory=True' * memory})."
    )


class ReadableObservation(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Gives a flat Dict of the numbers in each observation. Text is left out.

    :param mask_source: ``"info"`` adds the mask in ``info["action_mask"]``, ``"nested"`` that of an inner Dict, and
        ``"auto"`` that of the environment's ``action_masks()``, if it has that method.
    :param memory: Add a summary of the episode so far.
    :param stackable: Make any mask a ``Box``, since ``VecFrameStack`` takes nothing else.
    """

    only_relays_masks = True  # its code names the mask, but it puts none into the info

    def __init__(
        self,
        env: gym.Env,
        mask_source: MaskSource | Literal["nested"] | None = "observation",
        memory: bool = False,
        stackable: bool = False,
    ) -> None:
        self.readable_arguments: dict[str, Any] = {"mask_source": mask_source, "memory": memory, "stackable": stackable}
        gym.utils.RecordConstructorArgs.__init__(self, **self.readable_arguments)
        super().__init__(env)
        self._actions = actions = Actions(env.action_space)
        self.observation_fields: Fields = {}
        self.left_out: list[str] = []
        parts: dict[str, spaces.Space] = {}
        for path, space in _leaves(env.observation_space, []):
            is_mask = mask_source == "nested" and path[-1:] == [MASK]
            if is_mask and parts.keys() & {MASK, BRANCH_MASK}:
                raise ValueError(f"The observation holds more than one {MASK}. Keep one, or set mask_source=None.")
            name = MASK if is_mask else "/".join(map(str, path)) or "observation"
            key, part = _readable_part(name, space, env, mask_source)
            while key in parts:  # as "pos.x" and "pos_x" would be
                key = f"_{key}"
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
            parts[BRANCH_MASK if len(actions.sizes) > 1 else MASK] = spaces.MultiBinary(sum(actions.sizes))
        if BRANCH_MASK in parts:
            parts[MASK] = spaces.MultiBinary(int(actions.joint.n))
        for key in parts.keys() & {MASK, BRANCH_MASK} if stackable else ():
            parts[key] = spaces.flatten_space(parts[key])
        self._memory: Any = Memory(parts, self.observation_fields, actions) if memory else None
        if self._memory is not None:
            parts[MEMORY] = spaces.Box(-np.inf, np.inf, (self._memory.size,))
        self.observation_space = spaces.Dict(parts)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        flat = self._converted(observation, info)
        return flat if self._memory is None else self._remember(flat, self._memory.start(1)), info

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        flat = self._converted(observation, info, terminated)
        if self._memory is not None:
            flat = self._remember(flat, self._memory.state_after(self._remembered, self._actions.to_joint(action)))
        return flat, reward, terminated, truncated, info

    def _remember(self, flat: dict[str, np.ndarray], state: np.ndarray) -> dict[str, np.ndarray]:
        self._remembered: np.ndarray = self._memory.advance(state, flat)[0]
        return flat | {MEMORY: self._remembered}

    def _converted(self, observation: Any, info: dict[str, Any], terminated: bool = False) -> dict[str, np.ndarray]:
        flat = flatten(observation, self.observation_fields, is_single=True)
        if self.fetches is None:
            return _with_mask(flat, flat[BRANCH_MASK], self._actions) if BRANCH_MASK in flat else flat
        shape = (sum(self._actions.sizes),)
        if terminated:  # no action follows, and many environments cannot say what would be legal
            mask: Any = np.ones(shape)
        else:
            mask = info.get(MASK) if self.fetches == "info" else self.env.get_wrapper_attr("action_masks")
            mask = mask() if callable(mask) else mask
        if np.shape(mask) != shape:
            source = f"info[{MASK!r}]" if self.fetches == "info" else "action_masks()"
            raise ValueError(
                f"The environment's {source} must hold a flag for each of its {shape[0]} choices, but is {mask!r}. "
                "If it is no such mask, set mask_source=None."
            )
        return _with_mask(flat, mask, self._actions)


def _with_mask(observation: dict[str, np.ndarray], mask: Any, actions: Actions) -> dict[str, np.ndarray]:
    flags = (np.asarray(mask) > 0).astype(np.int8)
    if len(actions.sizes) == 1:
        return observation | {MASK: flags}
    return observation | {BRANCH_MASK: flags, MASK: actions.joint_mask(flags)}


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
    observation: Any, mask: Any, space: Any, fields: Any, uses_masks: bool, known_masks: Any, actions: Actions
) -> Any:
    """An observation for ``predict`` in the model's ``space``, whether it comes from the wrapper or from below it."""
    if fields and isinstance(observation, list | np.ndarray) and _is_table_of_tuples(observation, fields):
        raise ValueError("Give a batch of Tuple observations as a tuple of their parts: tuple(zip(*observations)).")
    if fields and not (isinstance(observation, dict) and observation.keys() >= fields.keys()):
        observation = flatten(observation, fields)
    elif fields:  # the keys fit, but there may be text, lone numbers and tables among the parts
        rows = {key: [[key], 0, space[key].shape] for key in fields if len(space[key].shape) == 1}
        observation = {key: observation[key] for key in space if key in observation} | flatten(observation, rows)
    if mask is not None and not uses_masks:
        raise ValueError("This model was trained without action masks. Train it with mask_source='auto' or 'info'.")
    if mask is None and uses_masks and MASK not in observation:
        mask = observation[BRANCH_MASK] if BRANCH_MASK in observation else _look_up(known_masks, observation, space)
    return observation if mask is None else _with_mask(observation, mask, actions)


def _is_table_of_tuples(observation: Any, fields: Fields) -> bool:
    """For a Tuple of lone numbers, the rows of a table could be either the observations or their parts."""
    return all(len(path) == 1 and not shape for path, _, shape in fields.values()) and np.ndim(observation) > 1


def note_masks(known_masks: KnownMasks, observations: dict[str, np.ndarray]) -> None:
    """Keep a batch's masks, so that ``predict`` needs none if the state's number tells it, or if it never changes."""
    if known_masks.get("") != []:
        is_alone = observations.keys() - {MASK, BRANCH_MASK, MEMORY} == {"observation"}
        states = observations["observation"] if is_alone and observations["observation"].ndim == 1 else repeat("")
        for state, mask in zip(states, observations.get(BRANCH_MASK, observations[MASK]).tolist(), strict=False):
            if known_masks.setdefault(str(state), mask) != mask:
                known_masks[str(state)] = []


def _look_up(known_masks: KnownMasks | None, observation: dict[str, Any], space: Any) -> np.ndarray:
    if not known_masks or not all(known_masks.values()):
        raise ValueError(
            "This model was trained with action masks, and cannot play without one. Call predict(observation, "
            "action_masks=...), or play in sb3_banana.make_env(model), whose observations hold the mask."
        )
    key, part = next(iter(observation.items()))
    if "" in known_masks:
        return np.tile(known_masks[""], (*batch_shape(part, space[key].shape), 1))
    unknown = np.ones_like(next(iter(known_masks.values())))  # in a state that training never reached
    return np.reshape([known_masks.get(str(state), unknown) for state in np.ravel(part)], (*np.shape(part), -1))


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
    sizes = branch_sizes(env.action_space)
    if key == MASK and mask_source is not None and np.prod(space.shape) == sum(sizes):
        if len(sizes) > 1 and BRANCH_MASK not in getattr(env.observation_space, "spaces", ()):
            return BRANCH_MASK, spaces.MultiBinary(sum(sizes))
        is_row = len(space.shape) == 1 and not isinstance(space, spaces.MultiDiscrete)
        return name, space if is_row else spaces.Box(0, 1, (sum(sizes),))
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete) and (space.start.any() or space.start.ndim > 1):
        name += "_from_0" * bool(space.start.any())  # another name, so that no value is ever shifted twice
        return name, spaces.MultiDiscrete(space.nvec.ravel()) if space.shape else spaces.Discrete(space.n)  # type: ignore[union-attr]
    is_lone_number = isinstance(space, spaces.Box) and not space.shape
    return name, spaces.Box(space.low[None], space.high[None], dtype=space.dtype) if is_lone_number else space
