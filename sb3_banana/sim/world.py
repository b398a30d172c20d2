"""The whole state of a simulated scene."""

import numpy as np

from sb3_banana.sim import physics, rays, scene
from sb3_banana.sim.unity_random import seeded_generator


class World:
    """The agent, the bananas and the player's random numbers. Plain arrays, so it can be pickled and copied.

    :param bite_slowdown: Whether eating a banana is also a collision that costs speed.
    :param wall_friction: Whether walls brake an agent that slides along them.
    """

    def __init__(self, bite_slowdown: bool = True, wall_friction: bool = True) -> None:
        self.bite_slowdown = bite_slowdown
        self.wall_friction = wall_friction
        self.agent = np.zeros(scene.BODY_SIZE)
        self.bananas = np.zeros((scene.N_BANANAS, scene.BODY_SIZE))
        self.generator = seeded_generator(0)
        self.steps = self.yellow_eaten = self.blue_eaten = 0

    def reset(self, seed: int | None = None) -> None:
        """Draw a layout: the player's first one for ``seed``, or else the next one."""
        if seed is not None:
            self.generator = seeded_generator(seed)
        physics.lay_out(self.agent, self.bananas, self.generator)
        self.steps = self.yellow_eaten = self.blue_eaten = 0

    def step(self, action: int) -> float:
        """Play one decision and return its reward."""
        yellow, blue = physics.advance(
            self.agent, self.bananas, self.generator, action, self.bite_slowdown, self.wall_friction
        )
        self.steps += 1
        self.yellow_eaten += yellow
        self.blue_eaten += blue
        return float(yellow - blue)

    def observe(self) -> np.ndarray:
        observation = np.zeros(scene.OBSERVATION_SIZE, np.float32)
        rays.observe(self.agent, self.bananas, observation)
        return observation
