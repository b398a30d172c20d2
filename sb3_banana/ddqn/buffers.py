"""Which replay buffer a model gets, whether it fits in memory, and whether a saved one fits the model."""

import math
import pickle
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import psutil
from gymnasium import spaces
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.preprocessing import get_obs_shape, is_image_space, is_image_space_channels_first
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack, VecTransposeImage, unwrap_vec_wrapper
from stable_baselines3.her import HerReplayBuffer

from sb3_banana.checks import refuse
from sb3_banana.ddqn.env_record import describe_space
from sb3_banana.ddqn.frames import FrameStackReplayBuffer
from sb3_banana.ddqn.replay import NStepDictReplayBuffer, end_episodes


class BufferTooLargeError(ValueError):
    """The buffer would not fit in this machine's memory."""


def first_buffer(model: Any) -> Any:
    """A trained model may have been loaded only to play, so it gets no buffer where a new model would get an error."""
    try:
        return make_buffer(model)
    except BufferTooLargeError:
        if not hasattr(model, "format_version"):  # it has never been saved
            raise
        return None


def ensure_buffer(model: Any) -> None:
    if model.replay_buffer is None:
        model.replay_buffer = make_buffer(model)


def make_buffer(model: Any) -> ReplayBuffer:
    buffer_class, keywords = model.replay_buffer_class, dict(model.replay_buffer_kwargs)
    for name in ("gamma", "n_steps") if buffer_class is None else ("gamma",):
        if keywords.get(name, getattr(model, name)) != getattr(model, name):
            refuse(f"{name} in replay_buffer_kwargs", keywords[name], f"the model's own, {getattr(model, name)}")
    if buffer_class is None:
        buffer_class, own_keywords = _default_buffer(model)
        keywords |= own_keywords
    elif model.n_steps not in (1, keywords.get("n_steps")):
        raise ValueError(
            f"n_steps={model.n_steps} would not reach your replay_buffer_class, {buffer_class.__name__}. "
            "Give n_steps and gamma in replay_buffer_kwargs if it takes them, or else set n_steps=1."
        )
    if issubclass(buffer_class, HerReplayBuffer):
        keywords["env"] = model.env
    keywords |= {name: getattr(model, name) for name in ("device", "n_envs", "optimize_memory_usage")}
    buffer = buffer_class(model.buffer_size, model.observation_space, model.action_space, **keywords)
    if hasattr(buffer, "gamma"):  # else an n-step buffer that is given none would use a default of its own
        buffer.gamma = model.gamma
    return buffer


def _default_buffer(model: Any) -> tuple[type[ReplayBuffer], dict[str, Any]]:
    """A buffer class and its keywords: SB3's own, wherever it has one for the job."""
    space, returns = model.observation_space, {"n_steps": model.n_steps, "gamma": model.gamma}
    if model.optimize_memory_usage and model.n_steps > 1:
        refuse("n_steps", model.n_steps, "1 when optimize_memory_usage is True")
    frames = (model.frame_stack or 1) if model.env is None else stacked_frames(model.env)
    n_stack = 1 if model.optimize_memory_usage else stacked_images(space, frames)
    copies = 1 if model.optimize_memory_usage or n_stack > 1 else 2
    check_fits_in_memory(model.buffer_size, copies * observation_bytes(space) / n_stack)
    is_dict = isinstance(space, spaces.Dict)
    if n_stack > 1:
        return FrameStackReplayBuffer, returns | {"n_stack": n_stack}
    if model.n_steps > 1:
        return NStepDictReplayBuffer if is_dict else NStepReplayBuffer, returns
    return DictReplayBuffer if is_dict else ReplayBuffer, {}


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


@contextmanager
def replacing_buffer(model: Any, path: object, truncate_last_traj: bool) -> Iterator[None]:
    """Around SB3's ``load_replay_buffer``: fits the loaded buffer to the model, or else puts the old one back."""
    ensure_buffer(model)
    own = model.replay_buffer
    try:
        yield
        _check_buffer(path, model.replay_buffer, own)
    except BaseException as error:
        model.replay_buffer = own
        if isinstance(error, EOFError | pickle.UnpicklingError | AssertionError):
            raise ValueError(f"{path} is truncated, or is not a replay buffer ({error}).") from error
        raise
    loaded = model.replay_buffer
    # An n-step buffer sums rewards when it is sampled, so the same transitions serve any discount and length.
    for name, value in (("gamma", model.gamma), ("n_steps", getattr(own, "n_steps", 1))):
        if hasattr(loaded, name):
            setattr(loaded, name, value)
    if truncate_last_traj:
        end_episodes(loaded)
    if loaded.buffer_size != own.buffer_size:
        size = loaded.buffer_size * model.n_envs
        warnings.warn(f"{path} keeps its size: buffer_size is {size:,}, not {model.buffer_size:,}.", stacklevel=4)
        model.buffer_size = size


def _check_buffer(path: object, loaded: ReplayBuffer, own: ReplayBuffer) -> None:
    if loaded.n_envs != own.n_envs:
        problem = f"it was filled with n_envs={loaded.n_envs}, and the model has n_envs={own.n_envs}"
    elif (loaded.observation_space, loaded.action_space) != (own.observation_space, own.action_space):
        saved, needed = (f"{describe_space(b.observation_space)} and {b.action_space}" for b in (loaded, own))
        problem = f"its spaces are {saved}, and the model's are {needed}"
    elif getattr(own, "n_steps", 1) > 1 and not hasattr(loaded, "n_steps"):
        problem = "it gives one-step returns only, and the model has n_steps above 1"
    else:
        return
    raise ValueError(f"The replay buffer {path} does not fit: {problem}. Match the settings, or move that file away.")
