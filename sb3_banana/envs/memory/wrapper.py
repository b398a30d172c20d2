"""The wrapper behind ``BananaMemory-v0``."""

from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from sb3_banana.envs.banana import BananaEnv, ray_space
from sb3_banana.envs.memory import banana_map, features, odometry
from sb3_banana.envs.memory.banana_map import COLOUR, MARK_X, MARK_Z
from sb3_banana.jit import compiled
from sb3_banana.sim import scene

TURNS = (scene.Action.LEFT, scene.Action.RIGHT)


@compiled
def remember_step(
    marks: np.ndarray,
    pose: np.ndarray,
    arena: np.ndarray,
    action: int,
    turns: int,
    reward: float,
    observation: np.ndarray,
    values: np.ndarray,
) -> None:
    odometry.track(pose, action, observation)
    odometry.locate_arena(arena, pose, observation)
    banana_map.forget_eaten(marks, pose, reward)
    banana_map.forget_seen_through(marks, pose, observation)
    banana_map.mark_hits(marks, pose, observation)
    features.describe(marks, pose, arena, observation, values)
    values[features.PREVIOUS_ACTION + action] = 1.0
    values[features.TURNS_IN_A_ROW] = min(turns, features.MOST_TURNS) * features.TURN_SCALE


class BananaMemory(gym.Wrapper[np.ndarray, Any, np.ndarray, Any], gym.utils.RecordConstructorArgs):
    """Appends to the rays what the agent has seen before. docs/environments.md lists the values.

    It reads only observations, actions and rewards, so it works on the real player as on the simulator.
    """

    def __init__(self, env: gym.Env) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        super().__init__(env)
        if env.observation_space != ray_space():
            raise ValueError(
                f"The memory needs Banana's 37 values, but this environment gives {env.observation_space}."
            )
        self.observation_space = features.feature_space(ray_space())
        self.mirror_symmetry = features.feature_symmetry()
        self._viewer = getattr(env.unwrapped, "viewer", None)
        self._forget()

    def _forget(self) -> None:
        self.marks = np.zeros((banana_map.CAPACITY, 4))
        self.turns_in_a_row = 0
        self.arena = np.full(4, np.nan)
        self.pose = np.zeros(scene.BODY_SIZE)
        self.pose[scene.Y], self.pose[scene.COS] = scene.AGENT_START_HEIGHT, 1.0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        # No banana is marked yet: the real player's first observation also shows those of the previous episode.
        self._forget()
        values = np.zeros(features.SIZE, np.float32)
        features.describe(self.marks, self.pose, self.arena, observation, values)
        self._show()
        return values, info

    def step(self, action: Any) -> tuple[np.ndarray, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        values = np.zeros(features.SIZE, np.float32)
        action = int(action)
        self.turns_in_a_row = self.turns_in_a_row + 1 if action in TURNS else 0
        remember_step(
            self.marks, self.pose, self.arena, action, self.turns_in_a_row, float(reward), observation, values
        )
        self._show()
        return values, reward, terminated, truncated, info

    def remembered(self) -> np.ndarray:
        """A row for each banana on the map: its distance to the right, its distance ahead, and +1 or -1."""
        marks = self.marks[self.marks[:, COLOUR] != 0]
        sin, cos = self.pose[scene.SIN], self.pose[scene.COS]
        dx, dz = marks[:, MARK_X] - self.pose[scene.X], marks[:, MARK_Z] - self.pose[scene.Z]
        return np.column_stack([dx * cos - dz * sin, dx * sin + dz * cos, marks[:, COLOUR]])

    def _show(self) -> None:
        if self._viewer is not None:
            self._viewer.remember(self.remembered())


def make_memory_env(render_mode: str | None = None, **options: Any) -> BananaMemory:
    """Takes the options of ``Banana-v0``."""
    return BananaMemory(BananaEnv(render_mode, **options))


make_memory_env.metadata = BananaEnv.metadata  # type: ignore[attr-defined]
