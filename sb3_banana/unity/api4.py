"""The Udacity Banana and VisualBanana players, which speak API-4."""

import io
import math
from typing import Any

import numpy as np
from PIL import Image

from sb3_banana.sim.scene import OBSERVATION_SIZE, Action
from sb3_banana.unity import api4_messages as messages
from sb3_banana.unity.connection import Connection
from sb3_banana.unity.player import FRAME_SHAPE, Launch, OtherBananaError, Step, as_int32


class Api4Player:
    """One run of a player.

    The player first describes itself, and the reply to that carries the seed. With ``seed=None`` the reply is held
    back until ``try_seed``, so one launch serves both to check the player and to play the first seed.
    """

    branches: tuple[int, ...] = (len(Action),)
    legal: np.ndarray | None = None

    def __init__(self, launch: Launch, seed: int | None) -> None:
        self.observation_shape: tuple[int, ...] = FRAME_SHAPE if launch.camera else (OBSERVATION_SIZE,)
        self._launch = launch
        self._seeded = False
        self._last_observation = np.empty(0)
        self._connection = Connection(launch, "api4", messages.UnityMessage)
        try:
            self.brain = self._banana_brain(self._connection.receive().rl_initialization_output)
            self._step_replies = [messages.step_reply(self.brain, action) for action in range(len(Action))]
            if seed is not None:
                self.try_seed(seed)
        except BaseException:
            self.close()
            raise

    def try_seed(self, seed: int) -> bool:
        if self._seeded:
            return False
        self._seeded = True
        self._connection.send(messages.seed_reply(as_int32(seed)))
        self._connection.receive()  # an empty call, whose reply is the first command
        return True

    def reset(self) -> np.ndarray:
        agent, _ = self.exchange(messages.reset_reply(training=not self._launch.watch))
        self._last_observation = self.observation(agent)  # any reward here was earned in the episode before
        return self._last_observation.copy()

    def step(self, action: int) -> Step:
        agent, scene_over = self.exchange(self._step_replies[action])
        if not math.isfinite(agent.reward):
            raise self._connection.malformed(f"a reward that is not finite ({agent.reward})")
        truncated = scene_over or agent.max_step_reached
        terminated = agent.done and not truncated
        # The player resets itself before it observes a last step. A learner would bootstrap from that unrelated
        # scene, so the observation before it stands in.
        if not (terminated or truncated):
            self._last_observation = self.observation(agent)
        return self._last_observation.copy(), agent.reward, terminated, truncated

    def close(self) -> None:
        self._connection.close()

    def exchange(self, reply: bytes) -> tuple[Any, bool]:
        """Send a command. Return the agent's report, and whether the whole scene has ended its episode."""
        self._connection.send(reply)
        output = self._connection.receive().rl_output
        agents = [agent for entry in output.agent_infos if entry.key == self.brain for agent in entry.value.value]
        if not agents:
            raise self._connection.malformed("a step without its agent")
        if len(agents) > 1:
            raise self._connection.failure(f"has {len(agents)} agents, not one", "Use Udacity's Banana player.")
        return agents[0], output.global_done

    def observation(self, agent: Any) -> np.ndarray:
        if self._launch.camera:
            return self._frame(agent.visual_observations)
        values = np.array(agent.stacked_vector_observation[:], np.float32)
        if values.shape != self.observation_shape:
            raise self._connection.malformed(f"an observation of {len(values)} values, not {OBSERVATION_SIZE}")
        if not np.isfinite(values).all():
            raise self._connection.malformed("an observation that is not finite")
        return values

    def _frame(self, pictures: list[bytes]) -> np.ndarray:
        if len(pictures) != 1:
            raise self._connection.malformed(f"{len(pictures)} camera frames, not one")
        try:
            picture = Image.open(io.BytesIO(pictures[0]), formats=["JPEG"])  # reads only the header
            if picture.size == FRAME_SHAPE[:2]:
                return np.asarray(picture.convert("RGB"))
        except (OSError, ValueError, Image.DecompressionBombError):
            raise self._connection.malformed("a camera frame that is no whole JPEG") from None
        raise self._connection.malformed(f"a camera frame of {picture.width} x {picture.height}, not 84 x 84")

    def _banana_brain(self, greeting: Any) -> str:
        """The name of the brain to drive, once it is certain that this is the player that the environment needs."""
        failure = self._connection.failure
        wanted = "VisualBanana" if self._launch.camera else "Banana"
        fix = f"Give the path of Udacity's {wanted} player."
        if greeting.version != messages.VERSION:
            raise failure(f"speaks {greeting.version!r}, not {messages.VERSION!r}", fix)
        brains = [brain for brain in greeting.brain_parameters if brain.brain_type == messages.EXTERNAL]
        found = _scene_name(brains[0]) if len(brains) == 1 else None
        if found is None:
            contents = "; ".join(map(_describe, brains)) or "no brain that Python can drive"
            raise failure(f"is not {wanted}: it has {contents}", fix)
        if found != wanted:
            raise failure(f"is {found}, not {wanted}", f"{fix} This one is for {found}-v0.", OtherBananaError)
        return brains[0].brain_name


def _scene_name(brain: Any) -> str | None:
    if (brain.vector_action_space_type, brain.vector_action_size) != (messages.DISCRETE, len(Action)):
        return None
    cameras = [(camera.height, camera.width) for camera in brain.camera_resolutions]
    if not cameras and _vector_size(brain) == OBSERVATION_SIZE:
        return "Banana"
    return "VisualBanana" if cameras == [FRAME_SHAPE[:2]] else None


def _vector_size(brain: Any) -> int:
    return brain.vector_observation_size * brain.num_stacked_vector_observations


def _describe(brain: Any) -> str:
    kind = "discrete" if brain.vector_action_space_type == messages.DISCRETE else "continuous"
    return (
        f"{brain.brain_name}, with {_vector_size(brain)} observed values, {len(brain.camera_resolutions)} cameras "
        f"and {brain.vector_action_size} {kind} actions"
    )
