"""Action masks. An observation's key ``action_mask`` holds a flag for each action, which is above 0 if that is legal.

The networks themselves give an illegal action the lowest value there is. So acting, the target, ``gap_penalty``, a loss
of your own and an exported network all leave it out.
"""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecNormalize

from sb3_banana.fused.layout import ILLEGAL
from sb3_banana.spaces.mask_sources import MASK


def has_mask(space: spaces.Space, actions: spaces.Discrete) -> bool:
    """Stacked frames hold several masks end to end, of which the last one counts."""
    if not (isinstance(space, spaces.Dict) and MASK in space.spaces):
        return False
    shape: Any = space[MASK].shape
    if len(shape) != 1 or shape[0] % actions.n or isinstance(space[MASK], spaces.MultiDiscrete):
        raise ValueError(
            f"The observation's {MASK} must hold a flag for each of the {actions.n} actions, but is {space[MASK]}. "
            "If it is no such mask, set mask_source=None."
        )
    return True


def check_not_normalized(normalizer: VecNormalize | None) -> None:
    if normalizer is not None and normalizer.norm_obs and MASK in (normalizer.norm_obs_keys or ()):
        raise ValueError(
            f"VecNormalize would change the {MASK}. Leave that key out of its norm_obs_keys, or use scaling=True."
        )


def legal_actions(observation: Any, n_actions: Any) -> Any:
    """True for each legal action, for one observation or a batch, of arrays or of tensors. None without a mask."""
    return observation[MASK][..., -n_actions:] > 0 if isinstance(observation, dict) and MASK in observation else None


def legal_only(q_values: th.Tensor, observations: Any) -> th.Tensor:
    """``(batch, actions)``, with the illegal ones lowered. A last state, in which none is legal, keeps its values."""
    legal = legal_actions(observations, q_values.shape[1])
    return q_values.masked_fill(~legal & legal.any(dim=1, keepdim=True), ILLEGAL)


def mask_values(network: th.nn.Module, inputs: tuple[Any, ...], q_values: th.Tensor) -> th.Tensor:
    """A forward hook, so that it serves a network of any class."""
    return legal_only(q_values, inputs[0])


def check_step(observations: Any, ended: list[dict[str, Any]], n_actions: Any, step: int) -> None:
    """Refuse a state with no legal action, unless it ends an episode. Nothing follows that, so it has no value."""
    if not legal_actions(observations, n_actions).any(axis=1).all():
        raise ValueError(
            f"At step {step:,} the environment's action mask allows no action, although its episode goes on. End the "
            "episode there, or add an action that is always legal, such as waiting."
        )
    for info in ended:
        if "terminal_observation" in info and max(info["terminal_observation"][MASK][-n_actions:]) <= 0:
            info["TimeLimit.truncated"] = False


def check_actions(observations: Any, actions: np.ndarray, n_actions: Any, step: int) -> None:
    if not legal_actions(observations, n_actions)[np.arange(len(actions)), np.ravel(actions)].all():
        raise ValueError(
            f"At step {step:,} your predict or _sample_action has chosen an action that the mask rules out. Choose "
            "among the legal ones, or set mask_source=None."
        )
