"""Players built with ML-Agents 1.x, driven through Unity's own mlagents-envs package."""

import atexit
import math
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from sb3_banana.sim.scene import Action
from sb3_banana.unity.connection import CARRY_ON, Connection
from sb3_banana.unity.mlagents_import import import_mlagents_envs
from sb3_banana.unity.player import FRAME_SHAPE, Launch, PlayerError, Step, as_int32

import_mlagents_envs()

from mlagents_envs.base_env import ActionTuple  # noqa: E402
from mlagents_envs.communicator_objects.unity_message_pb2 import UnityMessageProto  # noqa: E402
from mlagents_envs.environment import UnityEnvironment  # noqa: E402
from mlagents_envs.side_channel.engine_configuration_channel import EngineConfigurationChannel  # noqa: E402

# The default engine settings of Unity's own trainer, mlagents-learn. The size is the window's, not a camera's.
TRAINING_SPEED = {
    "width": 84,
    "height": 84,
    "quality_level": 5,
    "time_scale": 20.0,
    "target_frame_rate": -1,
    "capture_frame_rate": 60,
}
REAL_SPEED = {"time_scale": 1.0, "target_frame_rate": 60, "capture_frame_rate": 0}
ONE_AGENT = "Only one agent can be trained. In Unity, keep one training area with one agent, and build it again."
NO_CAMERAS = (
    "Of the players with a camera or a grid sensor, only VisualBanana can be used. In Unity, give the agent vector or "
    "ray sensors in their place, and build it again."
)


class _Communicator:
    """Replaces the package's own, which listens on every interface and can keep Python from exiting."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def initialize(self, inputs: Any, poll_callback: object = None) -> Any:
        greeting = self._connection.receive()
        version = greeting.rl_initialization_output.communication_version
        if not version.startswith("1."):
            raise self._connection.failure(f"speaks version {version!r}", "Build it with ML-Agents Release 1 or later.")
        self.exchange(inputs)
        return greeting

    def exchange(self, inputs: Any, poll_callback: object = None) -> Any:
        self._connection.send(UnityMessageProto(header={"status": CARRY_ON}, unity_input=inputs).SerializeToString())
        return self._connection.receive()

    def close(self) -> None:
        self._connection.close()


class _Environment(UnityEnvironment):
    """Given no file name, the package launches nothing, and talks to the player that we have launched."""

    def __init__(self, connection: Connection, seed: int) -> None:
        self._connection = connection
        engine = EngineConfigurationChannel()
        engine.set_configuration_parameters(**(REAL_SPEED if connection.launch.watch else TRAINING_SPEED))
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "distutils Version", DeprecationWarning)
                super().__init__(seed=as_int32(seed), side_channels=[engine])
        finally:
            atexit.unregister(self._close)  # it would keep an abandoned player alive until Python exits

    def _get_communicator(self, worker_id: int, base_port: int, timeout_wait: int) -> _Communicator:
        return _Communicator(self._connection)

    def _update_behavior_specs(self, output: Any) -> None:
        """Refuse a camera that the package cannot decode, before it tries to and reports malformed data."""
        super()._update_behavior_specs(output)
        for shape in (sensor.shape for spec in self.behavior_specs.values() for sensor in spec.observation_specs):
            if len(shape) == 3 and shape[0] < min(shape[1:]):
                raise self._connection.failure(
                    f"has a camera of shape {shape}, with its channels first as in ML-Agents Release 21 and later",
                    "mlagents-envs 0.28.0 cannot read that. Use vector observations, or build it with Release 20.",
                )


class MlAgentsPlayer:
    """One run of a player. Its agent is described only with its first observation, so an episode starts at once."""

    def __init__(self, launch: Launch, seed: int | None) -> None:
        self._launch = launch
        self._seed = seed or 0
        self._behavior: str | None = None
        self.legal: np.ndarray | None = None
        self._connection = Connection(launch, "mlagents", UnityMessageProto)
        try:
            with self._as_player_errors():
                self._unity = _Environment(self._connection, self._seed)
            self._first_observation: np.ndarray | None = self._start_episode()
        except BaseException:
            self.close()
            raise

    def try_seed(self, seed: int) -> bool:
        return self._first_observation is not None and seed == self._seed

    def reset(self) -> np.ndarray:
        first, self._first_observation = self._first_observation, None
        return self._start_episode() if first is None else first

    def step(self, action: Any) -> Step:
        with self._as_player_errors():
            self._unity.set_actions(self._behavior, ActionTuple(discrete=np.array(action, np.int32).reshape(1, -1)))
            self._unity.step()
            deciding, ended = self._wait_for_agent(accept_end=True)
            if (ended or deciding).agent_id[0] != self._agent_id:
                raise self._connection.failure("has several agents, which take turns", ONE_AGENT)
            if not ended:
                return self._observation(deciding), float(deciding.reward[0]), False, False
            # Any decision in the same message belongs to the next episode.
            self.legal = np.ones(sum(self.branches), bool)
            truncated = bool(ended.interrupted[0])
            return self._observation(ended), float(ended.reward[0]), not truncated, truncated

    def close(self) -> None:
        self._connection.close()

    def _start_episode(self) -> np.ndarray:
        with self._as_player_errors():
            self._unity.reset()
            deciding, _ = self._wait_for_agent(accept_end=False)
            self._agent_id = deciding.agent_id[0]  # an agent gets a new one with each episode
            return self._observation(deciding)

    def _wait_for_agent(self, accept_end: bool) -> tuple[Any, Any]:
        """A player also sends messages in which the agent has nothing to decide."""
        deadline = time.monotonic() + self._launch.timeout
        while True:
            behaviors = list(self._unity.behavior_specs)
            if len(behaviors) > 1:
                raise self._connection.failure(f"has several behaviors ({', '.join(behaviors)})", ONE_AGENT)
            if behaviors:
                if self._behavior is None:
                    self._check_behavior(behaviors[0])
                deciding, ended = self._unity.get_steps(self._behavior)
                if len(deciding) > 1:
                    raise self._connection.failure(f"has {len(deciding)} agents", ONE_AGENT)
                if deciding:  # in Unity's masks, True means forbidden
                    self.legal = ~np.concatenate(deciding.action_mask, axis=1)[0]
                if deciding or (ended and accept_end):
                    return deciding, ended
            if time.monotonic() > deadline:
                raise self._connection.failure(
                    f"asked for no decision within {self._launch.timeout:g} s",
                    "Check that its agent has the Behavior Type Default and requests decisions, or raise the timeout.",
                )
            self._unity.step()

    def _check_behavior(self, behavior: str) -> None:
        failure = self._connection.failure
        spec = self._unity.behavior_specs[behavior]
        continuous, branches = spec.action_spec.continuous_size, spec.action_spec.discrete_branches
        if continuous or not branches:
            raise failure(f"has {continuous} continuous actions", "A DQN needs discrete actions, and no others.")
        shapes = [sensor.shape for sensor in spec.observation_specs]
        self.branches: tuple[int, ...] = tuple(map(int, branches))
        is_visual_banana = (shapes, self.branches) == ([FRAME_SHAPE], (len(Action),))
        has_vectors = bool(shapes) and all(len(shape) <= 2 for shape in shapes)
        if not (is_visual_banana if self._launch.camera else has_vectors):
            cure = "Use VisualBanana-v0." if is_visual_banana else "Use Banana-v0." if has_vectors else NO_CAMERAS
            raise failure(f"has observations of shapes {shapes} and actions of sizes {list(self.branches)}", cure)
        self._behavior = behavior
        self.observation_shape: tuple[int, ...] = FRAME_SHAPE if self._launch.camera else (sum(map(math.prod, shapes)),)

    def _observation(self, steps: Any) -> np.ndarray:
        if self._launch.camera:
            return np.rint(steps.obs[0][0] * 255).astype(np.uint8)
        return np.concatenate([sensor[0].ravel() for sensor in steps.obs])

    @contextmanager
    def _as_player_errors(self) -> Iterator[None]:
        """The package checks what a player sends, but raises errors of many types, and none names the player."""
        try:
            yield
        except PlayerError:
            raise
        except Exception as error:
            raise self._connection.malformed(str(error).rstrip(".")) from error
