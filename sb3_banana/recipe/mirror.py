"""Mirror augmentation: where a task is symmetric, the mirror image of a transition is a true transition too.

The symmetry is the three arrays of a ``Symmetry``. They come from the setting ``mirror`` or, if that is just True, from
the environment's attribute ``mirror_symmetry``.
"""

from typing import Any, NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from gymnasium.wrappers import NormalizeObservation
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack, unwrap_vec_normalize, unwrap_vec_wrapper

from sb3_banana.storage.vector import env_attribute, is_wrapped


class Symmetry(NamedTuple):
    """In the mirror, an observation reads ``observation[..., order] * signs``, and action ``a`` is ``actions[a]``."""

    order: np.ndarray
    signs: np.ndarray
    actions: np.ndarray


def find_mirror(env: VecEnv, setting: Any = True) -> Symmetry:
    """The task's symmetry, for the observations that the network sees."""
    space = env.observation_space
    is_given = isinstance(setting, list | tuple)
    symmetry = setting if is_given else getattr(env, "mirror_symmetry", None)  # of a VecEnv wrapper
    if symmetry is None:
        symmetry = env_attribute(env, "mirror_symmetry", is_needed=True)
    if not isinstance(space, spaces.Box):
        raise ValueError("Only Box observations have a mirror_symmetry. Set mirror=False.")
    if not isinstance(env.action_space, spaces.Discrete):
        raise ValueError("Only Discrete actions have a mirror_symmetry. Set mirror=False.")
    if symmetry is None:
        raise ValueError(
            "mirror=True needs an environment with a mirror_symmetry attribute, the arrays (order, signs, actions). "
            "Add that attribute, give the three as lists in place of True, or set mirror=False."
        )
    normalizer = unwrap_vec_normalize(env)
    if (normalizer is not None and normalizer.norm_obs) or is_wrapped(env, NormalizeObservation):
        raise ValueError("Running means are not symmetric, so mirror cannot go with normalized observations.")
    order, signs, actions = map(np.asarray, symmetry)
    if len(space.shape) == 1 and unwrap_vec_wrapper(env, VecFrameStack) is not None:  # vectors are stacked end to end
        frames = space.shape[0] // max(len(order), 1)
        order, signs = (order + len(order) * np.arange(frames)[:, None]).ravel(), np.tile(signs, frames)
    n_values, n_actions = space.shape[-1], int(env.action_space.n)
    source = "The setting mirror" if is_given else "The mirror_symmetry"
    if (sorted(order), len(signs), sorted(actions)) != (list(range(n_values)), n_values, list(range(n_actions))):
        raise ValueError(
            f"{source} does not rearrange the environment's {n_values} values and {n_actions} actions. It must be "
            "(order, signs, actions), for what the agent sees after all wrappers. Or set mirror=False."
        )
    if is_given and not np.isin(signs, (-1, 1)).all():  # an env's own symmetry may also rescale
        raise ValueError(f"{source} has signs other than 1 and -1. It must be (order, signs, actions).")
    return Symmetry(order.astype(np.int64), signs.astype(np.float32), actions.astype(np.int64))


def mirror_half(samples: Any, mirror: Symmetry) -> Any:
    """Mirror the second half of a batch of SB3's samples. A batch comes in random order, so any half will do."""
    half = len(samples.actions) // 2
    order, signs, actions = (th.as_tensor(part, device=samples.actions.device) for part in mirror)

    def reflect(observations: th.Tensor) -> th.Tensor:
        rest = observations[half:]
        return th.cat([observations[:half], rest.gather(-1, order.expand(rest.shape)) * signs.to(rest.dtype)])

    return samples._replace(
        observations=reflect(samples.observations),
        next_observations=reflect(samples.next_observations),
        actions=th.cat([samples.actions[:half].long(), actions[samples.actions[half:].long()]]),
    )
