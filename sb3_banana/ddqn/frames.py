"""Replay for stacked frames that stores each frame once.

With a stack of four, SB3 stores every frame eight times: in four observations, and again in four next observations.
Here a frame is one ``bytes`` object, a stack is a few references, and Python frees a frame with its last reference.
A frame is shared only where it is equal, so episode ends, resets and wrap-around need no rules of their own.
"""

from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_banana.ddqn.replay import NStepSampling


class FrameSharing:
    """Splits stacks into frames, and reuses the frames of the stacks that it split last."""

    def __init__(self, n_stack: int) -> None:
        self.n_stack = n_stack
        self.recent: dict[bytes, bytes] = {}

    def split(self, stacks: np.ndarray) -> list[list[bytes]]:
        """The frames of each stack in an array of shape (n_envs, channels, height, width)."""
        known, self.recent = self.recent, {}

        def shared(frame: bytes) -> bytes:
            return self.recent.setdefault(frame, known.get(frame, frame))

        return [[shared(frame.tobytes()) for frame in stack] for stack in stacks.reshape(len(stacks), self.n_stack, -1)]


class Stacks:
    """Stands in for an array of shape (n_rows, n_envs, *space.shape): written by row, read by [rows, columns]."""

    def __init__(self, n_rows: int, n_envs: int, space: spaces.Box, sharing: FrameSharing) -> None:
        self.frames = np.empty((n_rows, n_envs, sharing.n_stack), dtype=object)
        self.space = space
        self.sharing = sharing

    def __setitem__(self, row: int, stacks: np.ndarray) -> None:
        # Without dtype=object, NumPy would copy the frames into strings of its own.
        self.frames[row] = np.array(self.sharing.split(np.ascontiguousarray(stacks, self.space.dtype)), dtype=object)

    def __getitem__(self, rows_and_columns: Any) -> np.ndarray:
        frames = self.frames[rows_and_columns]
        joined = bytearray().join(frames.flat)  # torch wants memory that it may write to
        return np.frombuffer(joined, self.space.dtype).reshape(*frames.shape[:-1], *self.space.shape)


class FrameStackReplayBuffer(NStepSampling):
    """A replay buffer for images from ``VecFrameStack``, with their channels first, as SB3's algorithms get them.

    The other arguments are those of SB3's ``ReplayBuffer``.

    :param n_stack: Frames in an observation.
    :param n_steps: Steps in a return.
    :param gamma: The discount within a return.
    """

    observations: Any
    next_observations: Any

    def __init__(
        self,
        buffer_size: int,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        *args: Any,
        n_stack: int,
        n_steps: int = 1,
        gamma: float = 0.99,
        **kwargs: Any,
    ) -> None:
        if not isinstance(observation_space, spaces.Box) or len(observation_space.shape) != 3:
            raise ValueError(f"FrameStackReplayBuffer stores images, not {observation_space}.")
        if n_stack < 1 or observation_space.shape[0] % n_stack:
            raise ValueError(
                f"Images of shape {observation_space.shape} are not stacks of {n_stack} frames with the channels "
                "first. SB3 takes an image's shortest axis for its channels, so stack fewer frames or use larger ones."
            )
        # Given the true space, SB3 would allocate the very arrays that this class does without.
        super().__init__(buffer_size, spaces.Discrete(1), action_space, *args, **kwargs)
        if self.optimize_memory_usage:
            raise ValueError("Each frame is stored once already. Set optimize_memory_usage=False.")
        self.observation_space, self.obs_shape = observation_space, observation_space.shape
        self.n_stack, self.n_steps, self.gamma = n_stack, n_steps, gamma
        sharing = FrameSharing(n_stack)
        self.observations = Stacks(self.buffer_size, self.n_envs, observation_space, sharing)
        self.next_observations = Stacks(self.buffer_size, self.n_envs, observation_space, sharing)
