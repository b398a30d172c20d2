"""Which replay buffer a model gets, whether it fits in memory, and whether a saved one fits the model."""

import math
from typing import Any, NamedTuple

import numpy as np
import psutil
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.preprocessing import get_obs_shape, is_image_space, is_image_space_channels_first
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack, VecTransposeImage, unwrap_vec_wrapper
from stable_baselines3.her import HerReplayBuffer

from sb3_banana.checks import refuse
from sb3_banana.ddqn.frames import FrameStackReplayBuffer
from sb3_banana.ddqn.replay import NStepDictReplayBuffer
from sb3_banana.storage.env_record import check_spaces

# Each pair stores the same arrays, since returns are summed when they are sampled.
WITH_N_STEPS: dict[type, type] = {ReplayBuffer: NStepReplayBuffer, DictReplayBuffer: NStepDictReplayBuffer}


class BufferTooLargeError(ValueError):
    """The buffer would not fit in this machine's memory."""


class BufferSpec(NamedTuple):
    """The model's attributes that decide its replay buffer, under their own names."""

    buffer_size: int
    observation_space: spaces.Space
    action_space: spaces.Space
    device: th.device
    n_envs: int
    optimize_memory_usage: bool
    replay_buffer_class: type[ReplayBuffer] | None
    replay_buffer_kwargs: dict[str, Any]
    n_steps: int
    gamma: float
    env: VecEnv | None
    frame_stack: int | None


def make_buffer(spec: BufferSpec) -> ReplayBuffer:
    buffer_class, keywords = spec.replay_buffer_class, dict(spec.replay_buffer_kwargs)
    for name, own in (("gamma", spec.gamma), ("n_steps", _n_steps(spec))):
        if keywords.get(name, own) != own:
            refuse(f"{name} in replay_buffer_kwargs", keywords[name], f"the model's own, {own}")
    if buffer_class is None:
        buffer_class, own_keywords = _default_buffer(spec)
        keywords = {name: value for name, value in keywords.items() if name not in ("gamma", "n_steps")} | own_keywords
    elif issubclass(buffer_class, HerReplayBuffer):
        keywords["env"] = spec.env
    keywords |= {"device": spec.device, "n_envs": spec.n_envs, "optimize_memory_usage": spec.optimize_memory_usage}
    buffer = buffer_class(spec.buffer_size, spec.observation_space, spec.action_space, **keywords)
    set_returns(buffer, spec)
    return buffer


def _n_steps(spec: BufferSpec) -> int:
    """As in SB3, a buffer class of the user's may get its ``n_steps`` through ``replay_buffer_kwargs`` alone."""
    leaves_it_to_the_class = spec.replay_buffer_class is not None and spec.n_steps == 1
    return spec.replay_buffer_kwargs.get("n_steps", 1) if leaves_it_to_the_class else spec.n_steps


def set_returns(buffer: ReplayBuffer, spec: BufferSpec) -> None:
    """Make the returns that ``buffer`` gives follow the model's ``n_steps`` and ``gamma``."""
    n_steps = _n_steps(spec)
    if n_steps > 1 and buffer.optimize_memory_usage:
        refuse("n_steps", n_steps, "1 when optimize_memory_usage is True")
    if n_steps > 1 and type(buffer) in WITH_N_STEPS:
        buffer.__class__ = WITH_N_STEPS[type(buffer)]
        vars(buffer).update(n_steps=n_steps, gamma=spec.gamma)
    if not hasattr(buffer, "n_steps") and n_steps != spec.replay_buffer_kwargs.get("n_steps", 1):
        raise ValueError(
            f"n_steps={n_steps} would not reach your replay_buffer_class, {type(buffer).__name__}. "
            "Give n_steps and gamma in replay_buffer_kwargs if it takes them, or else set n_steps=1."
        )
    has_own_length = spec.replay_buffer_class is not None and n_steps == 1 and buffer.size() == 0  # its class's default
    for name, value in {"gamma": spec.gamma, **({} if has_own_length else {"n_steps": n_steps})}.items():
        if hasattr(buffer, name):
            setattr(buffer, name, value)


def _default_buffer(spec: BufferSpec) -> tuple[type[ReplayBuffer], dict[str, Any]]:
    """A buffer class and its keywords: SB3's own, wherever it has one for the job."""
    space = spec.observation_space
    frames = (spec.frame_stack or 1) if spec.env is None else stacked_frames(spec.env)
    n_stack = 1 if spec.optimize_memory_usage else stacked_images(space, frames)
    copies = 1 if spec.optimize_memory_usage or n_stack > 1 else 2
    check_fits_in_memory(spec.buffer_size, copies * observation_bytes(space) / n_stack)
    if n_stack > 1:
        return FrameStackReplayBuffer, {"n_stack": n_stack}
    return DictReplayBuffer if isinstance(space, spaces.Dict) else ReplayBuffer, {}


def stacked_images(space: Any, n_stack: int) -> int:
    """How many images an observation of ``n_stack`` frames holds along its first axis. 1 for any other observation."""
    stacks_channels = is_image_space(space) and is_image_space_channels_first(space) and space.shape[0] % n_stack == 0
    return n_stack if stacks_channels else 1


def stacked_frames(env: VecEnv) -> int:
    """The depth of the env's ``VecFrameStack``, or 1."""
    stack = unwrap_vec_wrapper(env, VecFrameStack)
    return stack.stacked_obs.n_stack if isinstance(stack, VecFrameStack) and not is_read_sideways(env) else 1


def is_read_sideways(env: VecEnv) -> bool:
    """Whether SB3 takes the rows of stacked images for their channels."""
    stack: Any = unwrap_vec_wrapper(env, VecFrameStack)
    space: Any = env.observation_space
    read_as_first = is_image_space(space) and is_image_space_channels_first(space)
    stacked_last = read_as_first and stack is not None and not stack.stacked_obs.channels_first
    return bool(stacked_last and unwrap_vec_wrapper(env, VecTransposeImage) is None)


def check_frames_upright(env: VecEnv) -> None:
    if is_read_sideways(env):
        raise ValueError(
            f"SB3 takes an image's shortest axis for its channels, and so misreads stacked frames of shape "
            f"{env.observation_space.shape}: stack fewer or use larger ones."
        )


def observation_bytes(space: spaces.Space) -> int:
    if isinstance(space, spaces.Dict):
        return sum(map(observation_bytes, space.values()))
    shape: Any = get_obs_shape(space)
    return math.prod(shape) * np.dtype(space.dtype).itemsize


def check_fits_in_memory(buffer_size: int, bytes_per_transition: float) -> None:
    """The system hands out memory as the buffer fills, so a run that is too large would otherwise die hours later."""
    needed, memory = buffer_size * bytes_per_transition, psutil.virtual_memory().total
    if needed > memory:
        raise BufferTooLargeError(
            f"buffer_size={buffer_size:,} needs {needed / 1e9:,.1f} GB, and this machine has {memory / 1e9:.1f} GB. "
            f"Choose a buffer_size well below {int(memory / bytes_per_transition):,}."
        )


def adopt_buffer(loaded: ReplayBuffer, spec: BufferSpec, path: object) -> None:
    """Fit a saved buffer to the model, or refuse it if it was filled in a way that the model's settings rule out."""
    mismatch = f"The replay buffer {path} does not fit"
    check_spaces((loaded.observation_space, loaded.action_space), (spec.observation_space, spec.action_space), mismatch)
    wanted = {"n_envs": spec.n_envs, "optimize_memory_usage": spec.optimize_memory_usage, **spec.replay_buffer_kwargs}
    for name, value in wanted.items():
        saved = getattr(loaded, name, value)
        if name not in ("gamma", "n_steps") and isinstance(saved, int | float | str) and saved != value:
            raise ValueError(
                f"{mismatch}: it was filled with {name}={saved}, and the model has {name}={value}. Match the settings, "
                "or move that file away."
            )
    set_returns(loaded, spec)
