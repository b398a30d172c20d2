"""A real Udacity player behind ``UnityEnvironment``."""

from functools import partial
from itertools import count

from sb3_banana.envs.banana import CAMERA_RELAUNCH_EPISODES, DEFAULT_TIMEOUT
from sb3_banana.unity import api4_messages as messages
from sb3_banana.unity.api4 import Api4Player
from sb3_banana.unity.builds import Build
from sb3_banana.unity.player import Launch, OtherBananaError, PlayerError
from sb3_banana.unity.process import can_show_window
from sb3_banana.unity.relaunching import Relauncher
from sb3_banana.unityagents.brain import BrainInfo, BrainParameters, brain_info


class RealBanana:
    """Passes on what the player reports, as the original client does: so step 300 already shows the next layout.

    :param camera: Whether the player is expected to be VisualBanana. The player itself has the last word.
    :param graphics: Whether the player may show its window.
    """

    def __init__(self, build: Build, camera: bool, seed: int, graphics: bool) -> None:
        if build.backend() != "api4":
            raise PlayerError(
                f"{build.executable} was built with ML-Agents 1.x, and unityagents speaks only to Udacity's players. "
                "Open it with gymnasium.make('sb3_banana:Banana-v0', executable=...)."
            )
        self._is_watched = graphics and can_show_window(build.executable)
        self._later_seeds = count(seed + 1)
        try:
            self._open(build, camera, seed)
        except OtherBananaError:
            self._open(build, not camera, seed)

    def _open(self, build: Build, camera: bool, seed: int) -> None:
        launch = Launch(build.executable, camera, self._is_watched, DEFAULT_TIMEOUT)
        self._relauncher = Relauncher(partial(Api4Player, launch), seed, CAMERA_RELAUNCH_EPISODES if camera else 0)
        with self._relauncher.player() as player:
            self.brain = BrainParameters(player.brain, camera)

    def reset(self, train_mode: bool) -> BrainInfo:
        self._relauncher.prepare_episode(None, lambda: next(self._later_seeds))
        return self._exchange(messages.reset_reply(training=train_mode or not self._is_watched))

    def step(self, action: float, memory: list[float], text: str) -> BrainInfo:
        return self._exchange(messages.step_reply(self.brain.brain_name, action, memories=memory, text_actions=text))

    def close(self) -> None:
        self._relauncher.close()

    def _exchange(self, reply: bytes) -> BrainInfo:
        with self._relauncher.player() as player:
            agent, _ = player.exchange(reply)
            observation = player.observation(agent)
        return brain_info(
            observation,
            agent.reward,
            agent.done,
            agent.max_step_reached,
            agent.id,
            list(agent.stored_vector_actions),
            list(agent.memories),
            agent.stored_text_actions,
        )
