"""What stands behind an environment: the simulator, or a real player. Both have ``reset``, ``step`` and ``close``.

The environment brings a seed to the first reset, and checks each action. After ``close``, a reset starts afresh.
"""

import os
from collections.abc import Callable
from typing import Any

import numpy as np

from sb3_banana import checks
from sb3_banana.sim.scene import EPISODE_STEPS
from sb3_banana.sim.world import World
from sb3_banana.unity.builds import Build, find_build
from sb3_banana.unity.player import Launch, Player, PlayerError
from sb3_banana.unity.relaunching import Relauncher

BACKENDS = ("simulator", "api4", "mlagents")
# The environment variable that holds the default of each environment's ``executable``.
VARIABLES = {
    "Banana-v0": "SB3_BANANA_EXECUTABLE",
    "BananaMemory-v0": "SB3_BANANA_EXECUTABLE",
    "VisualBanana-v0": "SB3_BANANA_VISUAL_EXECUTABLE",
}


class Simulator:
    """The built-in back end.

    :param world: The scene to play.
    :param observe: Turns the scene into an observation.
    """

    name = "simulator"

    def __init__(self, world: World, observe: Callable[[World], np.ndarray] = World.observe) -> None:
        self.world = world
        self.sense = observe  # pickled environments hold this name

    def reset(self, seed: int | None) -> np.ndarray:
        if self.world.steps == EPISODE_STEPS:
            self.world.reset()  # the real player draws an extra layout at the time limit, so skip one to match it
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


class RealPlayer:
    """A Unity player. The first launch happens at once, so that ``gym.make`` already refuses a wrong player.

    :param name: ``"api4"`` or ``"mlagents"``.
    :param launch: How to start the player.
    :param relaunch_every: Episodes that one process plays, or 0 for no limit.
    :param convert: Turns what the player sends into an observation.
    """

    def __init__(
        self, name: str, launch: Launch, relaunch_every: int, convert: Callable[[np.ndarray], np.ndarray]
    ) -> None:
        self.name = name
        self.launch = launch
        self.convert = convert
        self._relauncher = Relauncher(self._start, None, relaunch_every)
        with self._relauncher.player() as player:
            self.observation_shape, self.branches = player.observation_shape, player.branches
        self._later_seeds = np.random.default_rng()
        self._yellow = self._blue = 0

    def _start(self, seed: int | None) -> Player:
        if self.name == "api4":
            from sb3_banana.unity.api4 import Api4Player

            return Api4Player(self.launch, seed)
        from sb3_banana.unity.mlagents import MlAgentsPlayer

        return MlAgentsPlayer(self.launch, seed)

    def reset(self, seed: int | None) -> np.ndarray:
        if seed is not None:
            self._later_seeds = np.random.default_rng(seed)
        self._relauncher.prepare_episode(seed, lambda: int(self._later_seeds.integers(2**31)))
        with self._relauncher.player() as player:
            observation = player.reset()
        self._yellow = self._blue = 0
        return self.convert(observation)

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        with self._relauncher.player() as player:
            observation, reward, terminated, truncated = player.step(action)
        # A player reports only a step's sum, so a yellow and a blue banana eaten in the same step go uncounted.
        self._yellow += max(round(reward), 0)
        self._blue += max(-round(reward), 0)
        info = {"yellow": self._yellow, "blue": self._blue} if terminated or truncated else {}
        return self.convert(observation), reward, terminated, truncated, info

    def action_masks(self) -> np.ndarray | None:
        """True for each choice that is legal now, branch after branch, as MaskablePPO takes them."""
        with self._relauncher.player() as player:
            return player.legal

    def close(self) -> None:
        self._relauncher.close()


def choose_backend(
    executable: str | os.PathLike[str] | None, backend: str | None, variable: str
) -> tuple[str, Build | None]:
    """The name of the back end that these options ask for, and its player if it has one.

    :param variable: The environment variable that holds the default of ``executable``.
    """
    if backend is not None:
        checks.choice("backend", backend, BACKENDS)
    if executable is not None:
        if not isinstance(executable, str | os.PathLike):
            checks.refuse("executable", executable, "the path of a player")
        if backend == "simulator":
            raise ValueError("backend='simulator' runs no player. Leave out either it or executable.")
        build = find_build(executable)
    elif backend != "simulator" and os.environ.get(variable):
        try:
            build = find_build(os.environ[variable])
        except PlayerError as error:
            raise PlayerError(f"{error} (The path comes from {variable}; unset that for the simulator.)") from None
    elif backend in (None, "simulator"):
        return "simulator", None
    else:
        raise ValueError(f"backend={backend!r} needs a player: give executable= or set {variable}.")
    return backend or build.backend(), build
