"""What an environment holds in order to be seen."""

from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np

from sb3_banana.rendering.snapshot import Snapshot
from sb3_banana.sim.scene import X, Z
from sb3_banana.sim.world import World

if TYPE_CHECKING:
    from sb3_banana.rendering.window import Window


class Viewer:
    """Follows an episode, and draws it on request or, in ``"human"`` mode, in a window at real speed.

    SB3 trains in ``"rgb_array"`` mode, so following costs next to nothing and the drawing code loads on first use.

    :param render_mode: ``"rgb_array"`` or ``"human"``.
    :param world: The simulator's scene. None on a real player, of which only the observation can be drawn.
    """

    def __init__(self, render_mode: str, world: World | None) -> None:
        self.world = world
        self._human = render_mode == "human"
        self._snapshot: Snapshot | None = None
        self._remembers = False
        self._window: Window | None = None

    def start(self, observation: np.ndarray) -> None:
        self._snapshot = Snapshot(observation)
        self._follow(self._snapshot, observation)

    def advance(self, observation: np.ndarray, reward: float) -> None:
        snapshot = self._current()
        snapshot.scores.append(snapshot.scores[-1] + reward)
        self._follow(snapshot, observation)

    def _follow(self, snapshot: Snapshot, observation: np.ndarray) -> None:
        if self.world is None:
            snapshot.observation = observation.copy()  # the caller may change its own
        else:
            snapshot.trail.append((self.world.agent.item(X), self.world.agent.item(Z)))
        if self._human and not self._remembers:
            self._show()

    def remember(self, points: np.ndarray) -> None:
        """Show what a wrapper remembers. Once called, it must be called after every reset and step.

        :param points: Rows of distance to the agent's right, distance ahead, and +1 for yellow or -1 for blue.
        """
        self._current().remembered = points
        self._remembers = True  # from now on the window waits for this call, so that it shows the map of this step
        if self._human:
            self._show()

    def draw(self, q_values: np.ndarray | None = None, notice: str = "") -> np.ndarray:
        """The present moment as an RGB frame, with the actions' values beside it and a line of text, if given."""
        from sb3_banana.rendering import picture

        return picture.draw(self.world, self._current(), q_values, notice)

    def render(self) -> np.ndarray | None:
        if not self._human:
            return self.draw()
        if self._window is not None:
            self._window.poll()  # the step has drawn and waited already
        return None

    def _show(self) -> None:
        from sb3_banana.rendering.window import NoDisplayError, Window

        if self._window is None:
            try:
                self._window = Window()
            except NoDisplayError:
                if self._current().steps == 0:
                    return  # Gymnasium's checker resets in every mode, also on servers. The first step will complain.
                raise
        if not self._window.closed:
            self._window.show(self.draw())

    def _current(self) -> Snapshot:
        if self._snapshot is None:
            raise gym.error.ResetNeeded("There is nothing to draw yet: call reset() before render().")
        return self._snapshot

    def close(self) -> None:
        if self._window is not None:
            self._window.close()
            self._window = None

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_window": None}  # a copy opens a window of its own
