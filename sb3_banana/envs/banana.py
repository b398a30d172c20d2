"""``Banana-v0``."""

import operator
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_banana.envs.backends import Backend, Simulator
from sb3_banana.envs.symmetry import ray_symmetry
from sb3_banana.sim import scene
from sb3_banana.sim.scene import Action
from sb3_banana.sim.world import World

if TYPE_CHECKING:
    from sb3_banana.envs.viewer import Viewer


def ray_space() -> spaces.Box:
    low, high = np.zeros(scene.OBSERVATION_SIZE, np.float32), np.ones(scene.OBSERVATION_SIZE, np.float32)
    low[scene.RIGHT_SPEED_INDEX :], high[scene.RIGHT_SPEED_INDEX :] = -scene.SPEED_LIMIT, scene.SPEED_LIMIT
    return spaces.Box(low, high, dtype=np.float32)


class BananaEnv(gym.Env[np.ndarray, Any]):
    """Collect yellow bananas (+1) and avoid blue ones (-1) in a square arena, for 300 steps.

    Actions: 0 forward, 1 backward, 2 turn left, 3 turn right.

    Observation: for each of seven rays (70 degrees right, ahead, 70 left, 45 right, 45 left, 20 right, 20 left), four
    flags for a yellow banana, a wall, a blue banana or nothing, and the distance over 50. Then the velocity to the
    right and forward.

    :param render_mode: ``"rgb_array"``, or ``"human"`` for a window at real speed.
    :param bite_slowdown: Simulator only. Whether eating a banana costs speed.
    :param wall_friction: Simulator only. Whether walls brake an agent that slides along them.
    """

    metadata = {"render_modes": ["human", "rgb_array"], "render_fps": round(1 / scene.STEP_SECONDS)}  # noqa: RUF012

    def __init__(
        self, render_mode: str | None = None, *, bite_slowdown: bool = True, wall_friction: bool = True, **unknown: Any
    ) -> None:
        if unknown:
            raise ValueError(f"Unknown options {unknown}. The options are render_mode, bite_slowdown, wall_friction.")
        if render_mode not in (None, *self.metadata["render_modes"]):
            raise ValueError(f"render_mode must be 'human', 'rgb_array' or None, not {render_mode!r}.")
        for name, value in (("bite_slowdown", bite_slowdown), ("wall_friction", wall_friction)):
            if not isinstance(value, bool):
                raise ValueError(f"{name} must be True or False, not {value!r}.")
        self.render_mode = render_mode
        self.observation_space = ray_space()
        self.action_space = spaces.Discrete(len(Action))
        self.mirror_symmetry = ray_symmetry()
        self.world: World | None = World(bite_slowdown, wall_friction)  # None on a real player
        self._backend: Backend = Simulator(self.world)
        self._n_actions = len(Action)
        self._seeded = self._playing = False
        self.viewer: Viewer | None = None
        if render_mode is not None:
            from sb3_banana.envs import viewer  # training without pictures need not load what draws them

            self.viewer = viewer.Viewer(render_mode, self.world)

    @property
    def backend(self) -> str:
        """``"simulator"``, ``"api4"`` or ``"mlagents"``."""
        return self._backend.name

    def get_action_meanings(self) -> list[str]:
        return [action.name for action in Action]

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        if options:
            raise ValueError(f"reset takes no options, but was given {options}.")
        seed = None if seed is None else operator.index(seed)
        super().reset(seed=seed)
        if seed is None and not self._seeded:
            seed = int(self.np_random.integers(2**31))
        observation = self._backend.reset(seed)
        self._seeded = self._playing = True
        if self.viewer is not None:
            self.viewer.start(observation)
        return observation, {"backend": self.backend}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if not self._playing:
            raise gym.error.ResetNeeded("No episode is under way: call reset() before step().")
        result = observation, reward, terminated, truncated, _ = self._backend.step(self._checked(action))
        self._playing = not (terminated or truncated)
        if self.viewer is not None:
            self.viewer.advance(observation, reward)
        return result

    def _checked(self, action: Any) -> int:
        try:
            index = operator.index(action)
        except TypeError:
            index = -1
        if not 0 <= index < self._n_actions:
            names = ", ".join(f"{i} {name.lower()}" for i, name in enumerate(self.get_action_meanings()))
            raise ValueError(f"The action must be an integer from 0 to {self._n_actions - 1} ({names}), not {action!r}.")
        return index

    def render(self) -> Any:
        return None if self.viewer is None else self.viewer.render()

    def close(self) -> None:
        self._seeded = self._playing = False
        self._backend.close()
        if self.viewer is not None:
            self.viewer.close()
