"""The simulator behind ``UnityEnvironment``."""

import logging

import numpy as np

from sb3_banana.envs.backends import Simulator
from sb3_banana.envs.visual import through_jpeg
from sb3_banana.rendering.viewer import Viewer
from sb3_banana.sim.camera import photograph
from sb3_banana.sim.scene import Action
from sb3_banana.sim.world import World
from sb3_banana.unityagents.brain import BrainInfo, BrainParameters, brain_info

PLAYER_JPEG_QUALITY = 75
DO_NOTHING = len(Action)  # as in the player, any number that is no action neither moves nor turns the agent


class SimulatedBanana:
    """Plays as a Udacity player launched with ``seed`` would.

    :param graphics: Whether ``train_mode=False`` may open a window.
    """

    def __init__(self, camera: bool, seed: int, graphics: bool) -> None:
        self.brain = BrainParameters("BananaBrain", camera)
        self._simulator = Simulator(World(), _player_frame if camera else World.observe)
        self._first_seed: int | None = seed
        self._graphics = graphics
        self._viewer: Viewer | None = None

    def reset(self, train_mode: bool) -> BrainInfo:
        observation = self._simulator.reset(self._first_seed)
        self._first_seed = None
        if train_mode:
            self.close()
        elif self._viewer is None and self._can_open_window():
            self._viewer = Viewer("human", self._simulator.world)
        if self._viewer is not None:
            self._viewer.start(observation)
        return brain_info(observation)

    def step(self, action: float, memory: list[float], text: str) -> BrainInfo:
        observation, reward, _, done, _ = self._simulator.step(int(action) if 0 <= action < DO_NOTHING else DO_NOTHING)
        if self._viewer is not None:
            self._viewer.advance(observation, reward)
        return brain_info(observation, reward, done, done, action=[action], memory=memory, text=text)

    def close(self) -> None:
        if self._viewer is not None:
            self._viewer.close()
            self._viewer = None

    def _can_open_window(self) -> bool:
        if self._graphics:
            from sb3_banana.rendering.window import NoDisplayError, require_display  # training needs no pygame

            try:
                require_display()
            except NoDisplayError:
                self._graphics = False
                logging.getLogger("unityagents").warning("There is no display, so train_mode=False shows no window.")
        return self._graphics


def _player_frame(world: World) -> np.ndarray:
    return through_jpeg(photograph(world), PLAYER_JPEG_QUALITY)
