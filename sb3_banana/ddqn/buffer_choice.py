"""Which replay buffer a model gets, and whether it fits in memory."""

import math
from typing import Any

import numpy as np
import psutil
from gymnasium import spaces
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.preprocessing import get_obs_shape, is_image_space, is_image_space_channels_first
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack, VecTransposeImage, unwrap_vec_wrapper

from sb3_banana.ddqn.frames import FrameStackReplayBuffer
from sb3_banana.ddqn.replay import NStepDictReplayBuffer


def stacked_images(space: Any, n_stack: int) -> int:
    """How many images an observation of ``n_stack`` frames holds along its first axis. 1 for any other observation."""
    stacks_channels = is_image_space(space) and is_image_space_channels_first(space) and space.shape[0] % n_stack == 0
    return n_stack if stacks_channels else 1


def stacked_frames(env: VecEnv) -> int:
    """The depth of the env's ``VecFrameStack``, or 1."""
    stack = unwrap_vec_wrapper(env, VecFrameStack)
    if not isinstance(stack, VecFrameStack):
        return 1
    space: Any = env.observation_space
    read_as_first = is_image_space(space) and is_image_space_channels_first(space)
    if read_as_first and not stack.stacked_obs.channels_first and unwrap_vec_wrapper(env, VecTransposeImage) is None:
        raise ValueError(
            f"SB3 takes an image's shortest axis for its channels, and so misreads stacked frames of shape "
            f"{space.shape}: stack fewer or use larger ones."
        )
    return stack.stacked_obs.n_stack


def default_buffer(
    space: spaces.Space, n_steps: int, gamma: float, n_stack: int
) -> tuple[type[ReplayBuffer], dict[str, Any]]:
    """A buffer class and its keywords: SB3's own, wherever it has one for the job."""
    is_dict = isinstance(space, spaces.Dict)
    if n_stack > 1:
        return FrameStackReplayBuffer, {"n_steps": n_steps, "gamma": gamma, "n_stack": n_stack}
    if n_steps > 1:
        return NStepDictReplayBuffer if is_dict else NStepReplayBuffer, {"n_steps": n_steps, "gamma": gamma}
    return DictReplayBuffer if is_dict else ReplayBuffer, {}


def observation_bytes(space: spaces.Space) -> int:
    if isinstance(space, spaces.Dict):
        return sum(map(observation_bytes, space.values()))
    shape: Any = get_obs_shape(space)
    return math.prod(shape) * np.dtype(space.dtype).itemsize


def check_fits_in_memory(buffer_size: int, bytes_per_transition: float) -> None:
    """The system hands out memory as the buffer fills, so a run that is too large would otherwise die hours later."""
    needed, memory = buffer_size * bytes_per_transition, psutil.virtual_memory().total
    if needed > memory:
        raise ValueError(
            f"buffer_size={buffer_size:,} needs {needed / 1e9:,.1f} GB, and this machine has {memory / 1e9:.1f} GB. "
            f"Choose a buffer_size well below {int(memory / bytes_per_transition):,}."
        )
