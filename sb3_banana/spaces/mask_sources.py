"""Finds out where an environment keeps its action mask."""

import marshal
import random
from contextlib import suppress
from copy import deepcopy
from types import CodeType, FunctionType
from typing import Any, Literal

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv

from sb3_banana.storage.vector import ask, wrappers_of

MASK = "action_mask"
BRANCH_MASK = "mask_by_branch"  # as an environment with branches gives it. MASK then flags the joint actions.
MaskSource = Literal["observation", "auto", "info"]
GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)


def find_mask(env: gym.Env | VecEnv, mask_source: MaskSource | None) -> Any:
    """The ``mask_source`` for ``ReadableObservation``, which looks in one place only and tries nothing out."""
    if mask_source not in ("auto", "observation") or mask_to_fetch(env, mask_source):
        return mask_source
    if depth := _mask_depth(env.observation_space):
        return mask_source if depth == 1 else "nested"
    if mask_source == "observation":
        return mask_source
    answers = ask(env, _info_has_mask) if isinstance(env, VecEnv) else [_info_has_mask(env)]
    return "info" if any(answers or ()) else mask_source


def mask_to_fetch(env: gym.Env | VecEnv, mask_source: str | None) -> str | None:
    """Where a mask that is not in the observation yet has to come from."""
    if _mask_depth(env.observation_space) == 1:
        return None
    with suppress(Exception):  # a VecEnv of one's own need not answer
        has_attribute = env.has_attr if isinstance(env, VecEnv) else env.has_wrapper_attr
        if mask_source == "auto" and has_attribute("action_masks"):
            return "method"
    return "info" if mask_source == "info" else None


def check_same_actions(env: Any) -> None:
    """Refuse a mask from below a wrapper that changes the actions."""
    while isinstance(env, gym.Wrapper) and not (hasattr(env, "action_masks") or _names_mask(type(env))):
        if isinstance(env, gym.ActionWrapper):
            raise ValueError(
                f"{type(env).__name__} changes the actions, so the action mask below it would rule out the wrong "
                "ones. Give that wrapper an action_masks() of its own, or set mask_source=None."
            )
        env = env.env


def check_none_missed(env: VecEnv) -> None:
    """For a new model under ``"auto"`` that has found no mask, after the first reset."""
    if any(MASK in info for info in getattr(env.unwrapped, "reset_infos", ())):
        raise ValueError(
            f"The environment gives info[{MASK!r}], which was not found when the model was made. Set "
            "mask_source='info' to obey it, or mask_source=None to ignore it."
        )


def _mask_depth(space: spaces.Space) -> int:
    """1 if the mask is a key of this very space, more if it lies further in, and 0 if there is none."""
    if isinstance(space, spaces.Dict) and MASK in space.spaces:
        return 1
    parts = space.values() if isinstance(space, spaces.Dict) else space if isinstance(space, spaces.Tuple) else ()
    return next((depth + 1 for depth in map(_mask_depth, parts) if depth), 0)


def _info_has_mask(env: gym.Env) -> bool:
    """Only a reset can tell. That is spared an environment whose code never names a mask, and uses up no chance."""
    classes = {cls for layer in (*wrappers_of(env), env.unwrapped) for cls in type(layer).__mro__}
    if not any(map(_names_mask, classes)):
        return False
    task: Any = env.unwrapped
    chance = {name: deepcopy(value) for name, value in vars(task).items() if isinstance(value, GENERATORS)}
    shared = random.getstate(), np.random.get_state()
    has_mask = MASK in env.reset()[1]
    vars(task).update(chance)
    random.setstate(shared[0])
    np.random.set_state(shared[1])
    return has_mask


def _names_mask(cls: type) -> bool:
    """Whether the methods of a class, or the constants and functions that they use, hold the mask's name."""
    if vars(cls).get("only_relays_masks"):
        return False
    methods = [member for member in vars(cls).values() if isinstance(member, FunctionType)]
    used = [method.__globals__.get(name) for method in methods for name in method.__code__.co_names]
    parts = [getattr(x, "__code__", x) for x in methods + used if isinstance(x, str | FunctionType)]
    code = marshal.dumps([part for part in parts if type(part) in (str, CodeType)])
    return MASK.encode() in code.replace(b"action_masks", b"")  # that method is looked for directly
