"""A real Udacity player behind ``UnityEnvironment``."""

from dataclasses import replace

from sb3_banana.envs.banana import CAMERA_RELAUNCH_EPISODES, DEFAULT_TIMEOUT
from sb3_banana.unity import api4_messages as messages
from sb3_banana.unity.api4 import Api4Player
from sb3_banana.unity.builds import Build
from sb3_banana.unity.player import Launch, OtherBananaError, PlayerError
from sb3_banana.unity.process import can_show_window
from sb3_banana.unityagents.brain import BrainInfo, banana_brain, brain_info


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
        self._launch = Launch(build.executable, camera, graphics and can_show_window(build.executable), DEFAULT_TIMEOUT)
        self._next_seed = seed
        self._player: Api4Player | None = None
        try:
            player = self._start()
        except OtherBananaError:
            self._launch = replace(self._launch, camera=not camera)
            player = self._start()
        self.brain = banana_brain(player.brain, self._launch.camera)

    def _start(self) -> Api4Player:
        self._player = Api4Player(self._launch, self._next_seed)
        self._next_seed += 1  # the same seed again would repeat the same layouts
        self._episodes = 0
        return self._player

    def reset(self, train_mode: bool) -> BrainInfo:
        if self._launch.camera and self._episodes == CAMERA_RELAUNCH_EPISODES:
            self.close()
        if self._player is None:
            self._start()
        self._episodes += 1
        return self._exchange(messages.reset_reply(training=train_mode or not self._launch.watch))

    def step(self, action: float, memory: list[float], text: str) -> BrainInfo:
        return self._exchange(messages.step_reply(self.brain.brain_name, action, memories=memory, text_actions=text))

    def close(self) -> None:
        player, self._player = self._player, None
        if player is not None:
            player.close()

    def _exchange(self, reply: bytes) -> BrainInfo:
        if self._player is None:
            raise PlayerError("The player was stopped in the middle of an episode. Call reset() to launch it again.")
        try:
            agent, _ = self._player.exchange(reply)
            observation = self._player.observation(agent)
        except BaseException:  # Ctrl-C too: it leaves a message unanswered
            self.close()
            raise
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
