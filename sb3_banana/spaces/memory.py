"""The setting ``memory``: a summary of the episode so far, which the network gets beside the newest observation.

Nothing in it is learned, so a transition can be stored and replayed by itself, as in any DQN.
"""

import math
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack, VecNormalize

from sb3_banana.spaces.actions import Actions
from sb3_banana.spaces.mask_sources import BRANCH_MASK, MASK
from sb3_banana.storage.vector import wrappers_of

MEMORY = "episode_memory"  # its key in the observation
MOST_NUMBERS = 2048  # so that a stored step takes at most 16 KiB more
MOST_TALLIES = 512
SUM_UNIT = 16  # a sum is kept as asinh(sum / SUM_UNIT), which is nearly linear up to there and then grows slowly
# A network can hardly tell 13 from 14 by their size. So each count is also given as the hand of a clock with four
# hours. This is where the hand points at each of them.
HANDS = np.array([[0, 1], [1, 0], [0, -1], [-1, 0]], np.float32)
# An event is an observation with the action that led to it. Each row of the memory is as wide as an event, and is a
# weighted sum of the rows one step before and of the new event. For wide events, the last rows are left out.
ROWS: dict[str, dict[str, float]] = {
    "newest": {"event": 1},
    "1 ago": {"newest": 1},
    "short trace": {"short trace": 0.75, "event": 0.25},  # a running mean (Eberhard et al. 2025)
    "first": {"first": 1},
    "long trace": {"long trace": 0.97, "event": 0.03},
    "change": {"event": 1, "newest": -1},
    "2 ago": {"1 ago": 1},
    "3 ago": {"2 ago": 1},
}


class Memory:
    """The arithmetic, for the wrapper, for ``predict`` and for an exported network alike.

    A state is a row of numbers: the memory, and then 1 + the joint action that was taken. Zeros start an episode.

    :param space: That of the flat observations, whose masks are not remembered.
    :param fields: Those of ``ReadableObservation``, for the shapes that the parts have before SB3 turns any image.
    """

    def __init__(self, space: Any, fields: Any, actions: Actions) -> None:
        parts = {key: space[key] for key in sorted(fields.keys() - {MASK, BRANCH_MASK} or fields)}
        self.shapes = {key: tuple(fields[key][-1]) for key in parts}
        self._codes = {key: _one_hot_code(part) for key, part in parts.items()}
        n_seen, n_actions = sum(map(spaces.flatdim, parts.values())), int(actions.joint.n)
        self._width = n_seen + sum(actions.sizes)
        self._has_tallies = n_actions * n_seen <= MOST_TALLIES
        n_sums = self._width + n_actions * n_seen * self._has_tallies
        names = list(ROWS)[: max(MOST_NUMBERS - n_sums, 0) // self._width]
        if len(names) < 2:
            raise ValueError(
                f"memory=True takes observations and actions of at most {MOST_NUMBERS // 3} numbers together, and "
                f"these have {self._width:,}. Stack a few frames instead, with frame_stack=4 or VecFrameStack."
            )
        self._weights = np.array([[ROWS[row].get(x, 0) for x in (*names, "event")] for row in names], np.float32)
        self._n_in_rows = len(names) * self._width
        self._action_flags = np.pad(actions.one_hots(), ((1, 0), (0, 0))).astype(np.float32)
        self._action_numbers = np.arange(1, n_actions + 1, dtype=np.float32)
        self._sum_weights = np.where(np.arange(n_sums) < self._width, 1 / SUM_UNIT, 1).astype(np.float32)
        self._sums = slice(self._n_in_rows, self._n_in_rows + n_sums)
        is_count = [self._codes[key] is not None for key, part in parts.items() for _ in range(spaces.flatdim(part))]
        has_room = self._sums.stop + 2 * sum(is_count) <= MOST_NUMBERS
        self._counts = np.flatnonzero(is_count if has_room else [])
        self.size = self._sums.stop + 2 * len(self._counts)

    def start(self, count: int) -> np.ndarray:
        return np.zeros((count, self.size + 1), np.float32)

    def advance(self, state: Any, observations: dict[str, Any], xp: Any = np) -> Any:
        """The memories, ``(batch, size)``, once these observations have followed. ``xp`` is numpy or torch."""
        seen = xp.concatenate([self._encode(key, observations[key], xp) for key in self.shapes], axis=1)
        action = state[:, -1:]
        flags = xp.asarray(self._action_flags)[xp.asarray(action[:, 0], dtype=xp.int64)]
        event = xp.concatenate([seen, flags], axis=1)
        rows = state[:, : self._n_in_rows].reshape(-1, len(self._weights), self._width)
        rows = xp.where(action[:, None] == 0, event[:, None], rows)  # as if the first event had always been seen
        rows = xp.asarray(self._weights) @ xp.concatenate([rows, event[:, None]], axis=1)
        if self._has_tallies:  # what was seen after each action, such as the squares of a board that were opened
            tallies = (action == xp.asarray(self._action_numbers))[:, :, None] * seen[:, None]
            event = xp.concatenate([event, tallies.reshape(-1, len(self._sum_weights) - self._width)], axis=1)
        sums = xp.sinh(state[:, self._sums]) + event * xp.asarray(self._sum_weights)
        hours = xp.asarray(xp.round(sums[:, xp.asarray(self._counts)] * SUM_UNIT), dtype=xp.int64) % len(HANDS)
        hands = [xp.asarray(axis)[hours] for axis in HANDS.T] if len(self._counts) else []
        return xp.concatenate([rows.reshape(-1, self._n_in_rows), xp.arcsinh(sums), *hands], axis=1)

    def recall(self, observation: dict[str, Any], state: Any, episode_start: Any) -> dict[str, Any]:
        """An observation or a batch with its memory added, given the arguments of ``predict``."""
        if state is None and (episode_start is None or not np.all(episode_start)):
            raise ValueError(
                "This model has memory, so predict needs the state that it returned last: action, state = "
                "model.predict(observation, state, episode_start). At an episode's first step, pass episode_start=True."
            )
        key, shape = next(iter(self.shapes.items()))
        batch = batch_shape(observation[key], shape)
        start = self.start(math.prod(batch))
        before = start if state is None else state[0]
        if np.shape(before) != start.shape:
            raise ValueError(f"The state must be what this model's predict returned for {len(start)} observations.")
        before = np.where(np.reshape(episode_start, (-1, 1)), start, before)  # None counts as False
        return {**observation, MEMORY: self.advance(before, observation).reshape(*batch, self.size)}

    def state_after(self, memory: Any, joint_actions: Any, xp: Any = np) -> Any:
        taken = xp.asarray(joint_actions, dtype=xp.float32).reshape(-1, 1) + 1
        return xp.concatenate([memory.reshape(-1, self.size), taken], axis=1)

    def _encode(self, key: str, part: Any, xp: Any) -> Any:
        part, shape = xp.asarray(part, dtype=xp.float32), self.shapes[key]
        if len(shape) == 3 and tuple(part.shape[-3:]) != shape:  # SB3 has put an image's channels first
            part = xp.moveaxis(part, -3, -1)
        values = part.reshape(-1, math.prod(shape))
        if (code := self._codes[key]) is None:
            return values
        return xp.asarray(values[:, xp.asarray(code[0])] == xp.asarray(code[1]), dtype=xp.float32)


def _one_hot_code(part: Any) -> tuple[np.ndarray, np.ndarray] | None:
    """For each flag: which of the part's values it watches, and the value that sets it. None for plain numbers."""
    if not isinstance(part, spaces.Discrete | spaces.MultiDiscrete):
        return None
    sizes = np.ravel(getattr(part, "nvec" if part.shape else "n"))
    return np.repeat(np.arange(len(sizes)), sizes), np.concatenate([np.arange(n, dtype=np.float32) for n in sizes])


def batch_shape(part: Any, shape: tuple[int, ...]) -> tuple[int, ...]:
    """``()`` for one observation of this shape, and ``(count,)`` for a batch."""
    return np.shape(part)[: np.ndim(part) - len(shape)]


def has_memory(space: spaces.Space) -> bool:
    return isinstance(space, spaces.Dict) and MEMORY in space.spaces


def check_memory_unchanged(env: VecEnv) -> None:
    """``predict`` sees observations only as they leave these wrappers, so it could not work out the same memory."""
    changes = (isinstance(x, VecFrameStack) or (isinstance(x, VecNormalize) and x.norm_obs) for x in wrappers_of(env))
    if has_memory(env.observation_space) and any(changes):
        raise ValueError(
            "memory=True does not go with frame_stack or with normalized observations. The memory holds the last "
            "frames already, and scaling=True does the job of normalizing."
        )
