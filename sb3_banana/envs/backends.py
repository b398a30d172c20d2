"""What stands behind an environment: the simulator, or a real player."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from sb3_banana.sim.scene import EPISODE_STEPS
from sb3_banana.sim.world import World


class Backend(Protocol):
    """Plays episodes. The environment has already checked the action, and that an episode is under way."""

    name: str

    def reset(self, seed: int | None) -> np.ndarray:
        """Start an episode and return its first observation. The first call always brings a seed."""

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        """Return what Gymnasium's ``step`` returns."""

    def close(self) -> None:
        """Free everything. May be called again, and a later ``reset`` starts afresh."""


class Simulator:
    """The built-in back end.

    :param world: The scene to play.
    :param sense: Turns the scene into an observation.
    """

    name = "simulator"

    def __init__(self, world: World, sense: Callable[[World], np.ndarray] = World.observe) -> None:
        self.world = world
        self.sense = sense

    def reset(self, seed: int | None) -> np.ndarray:
        if self.world.steps == EPISODE_STEPS:
            self.world.reset()  # the player spends a layout on resetting itself at the time limit
        self.world.reset(seed)
        return self.sense(self.world)

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        world = self.world
        reward = world.step(action)
        truncated = world.steps == EPISODE_STEPS
        info = {"yellow": world.yellow_eaten, "blue": world.blue_eaten} if truncated else {}
        return self.sense(world), reward, False, truncated, info

    def close(self) -> None:
        pass
