"""``Banana-v0``."""

import operator
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from sb3_banana import checks
from sb3_banana.envs.backends import VARIABLES, RealPlayer, Simulator, choose_backend
from sb3_banana.envs.symmetry import Symmetry, ray_symmetry
from sb3_banana.sim import scene
from sb3_banana.sim.scene import Action
from sb3_banana.sim.world import World
from sb3_banana.unity.player import Launch, PlayerError

if TYPE_CHECKING:
    from sb3_banana.rendering.viewer import Viewer

DEFAULT_TIMEOUT, MAX_TIMEOUT = 60.0, 1e9  # seconds
CAMERA_RELAUNCH_EPISODES = 25  # VisualBanana never frees a frame's texture, so its memory grows with every step
SIMULATOR_OPTIONS = ("bite_slowdown", "wall_friction")


class SimulatorOnlyError(ValueError):
    """One of ``SIMULATOR_OPTIONS`` was given, and a player was chosen."""


def ray_space() -> spaces.Box:
    low, high = np.zeros(scene.OBSERVATION_SIZE, np.float32), np.ones(scene.OBSERVATION_SIZE, np.float32)
    low[scene.RIGHT_SPEED_INDEX :], high[scene.RIGHT_SPEED_INDEX :] = -scene.SPEED_LIMIT, scene.SPEED_LIMIT
    return spaces.Box(low, high, dtype=np.float32)


@dataclass(frozen=True)
class ObservationSpec:
    """What an environment observes. A subclass of ``BananaEnv`` returns its own from ``_observation_spec``.

    :param space: The observation space.
    :param from_world: Makes the observation from a simulated scene.
    :param from_frame: Makes it from a real player's camera frame, 84 x 84 x 3 uint8. ``None`` for rays.
    :param symmetry: Becomes the environment's ``mirror_symmetry``.
    :param player_variable: The environment variable that holds the default of ``executable``.
    """

    space: spaces.Box
    from_world: Callable[[World], np.ndarray]
    from_frame: Callable[[np.ndarray], np.ndarray] | None
    symmetry: Symmetry
    player_variable: str


class BananaEnv(gym.Env[np.ndarray, Any]):
    """Collect yellow bananas (+1) and avoid blue ones (-1) in a square arena, for 300 steps.

    Actions: 0 forward, 1 backward, 2 turn left, 3 turn right.

    Observation: for each of seven rays (70 degrees right, ahead, 70 left, 45 right, 45 left, 20 right, 20 left), four
    flags for a yellow banana, a wall, a blue banana or nothing, and the distance over 50. Then the velocity to the
    right and forward.

    :param render_mode: ``"rgb_array"``, or ``"human"`` for a window at real speed.
    :param executable: A real player to run in place of the simulator: its executable, its folder or its ``.app``. The
        default is the environment variable ``SB3_BANANA_EXECUTABLE``.
    :param backend: ``"api4"`` or ``"mlagents"`` says which kind of player it is, which is otherwise read from its
        files. ``"simulator"`` ignores the environment variable.
    :param timeout: Seconds to wait for a player to connect, and for each of its answers.
    :param relaunch_every: Episodes after which a player is launched afresh, or 0 for never. The default is never for
        rays, and 25 for the camera, whose player leaks memory.
    :param bite_slowdown: Simulator only. Whether eating a banana costs speed, as it does by default.
    :param wall_friction: Simulator only. Whether walls brake an agent that slides along them, as they do by default.
    """

    metadata = {"render_modes": ["human", "rgb_array"], "render_fps": round(1 / scene.STEP_SECONDS)}  # noqa: RUF012
    # These say how and where the task runs, which belongs to the machine. So a saved model leaves them out.
    machine_options = ("executable", "backend", "timeout", "relaunch_every")

    def __init__(
        self,
        render_mode: str | None = None,
        *,
        executable: str | os.PathLike[str] | None = None,
        backend: str | None = None,
        timeout: float = DEFAULT_TIMEOUT,
        relaunch_every: int | None = None,
        bite_slowdown: bool | None = None,
        wall_friction: bool | None = None,
        **unknown: Any,
    ) -> None:
        for option in unknown:
            checks.refuse_unknown(option, checks.arguments_of(type(self)), "This environment")
        physics = {"bite_slowdown": bite_slowdown, "wall_friction": wall_friction}
        switches = {name: checks.switch(name, value) for name, value in physics.items() if value is not None}
        if render_mode is not None:
            checks.choice("render_mode", render_mode, self.metadata["render_modes"])
        timeout = checks.number("timeout", timeout, 0, MAX_TIMEOUT, above=True)
        if relaunch_every is not None:
            relaunch_every = checks.whole_number("relaunch_every", relaunch_every, 0)
        observed = self._observation_spec()
        self.render_mode = render_mode
        self.observation_space = observed.space
        self.mirror_symmetry: Symmetry | None = observed.symmetry
        self.world: World | None = None  # stays None on a real player
        self.viewer: Viewer | None = None
        self.action_space, self._n_actions = spaces.Discrete(len(Action)), len(Action)
        self.is_banana = True  # an ML-Agents 1.x player may hold another task
        self._seeded = self._playing = False

        name, build = choose_backend(executable, backend, observed.player_variable)
        self._backend: Simulator | RealPlayer
        if build is None:
            self.world = World(**switches)
            self._backend = Simulator(self.world, observed.from_world)
        elif switches:
            raise SimulatorOnlyError(
                f"Only the simulator takes {' and '.join(switches)}, but the player {build.executable} was chosen. "
                "Leave out the option, or pass backend='simulator' and no executable."
            )
        else:
            camera = observed.from_frame is not None
            if relaunch_every is None:
                relaunch_every = CAMERA_RELAUNCH_EPISODES if camera else 0
            launch = Launch(
                build.executable, camera, watch=render_mode == "human", timeout=timeout, il2cpp=build.il2cpp
            )
            self._backend = player = RealPlayer(name, launch, relaunch_every, observed.from_frame or np.asarray)
            if not camera and (player.observation_shape, player.branches) != (observed.space.shape, (len(Action),)):
                self._take_spaces_from(player)

        has_own_window = build is not None and render_mode == "human"
        if render_mode is not None and self.is_banana and not has_own_window:
            from sb3_banana.rendering import viewer  # imported late, because most runs draw nothing

            self.viewer = viewer.Viewer(render_mode, self.world)

    def _observation_spec(self) -> ObservationSpec:
        return ObservationSpec(ray_space(), World.observe, None, ray_symmetry(), VARIABLES["Banana-v0"])

    def _take_spaces_from(self, player: RealPlayer) -> None:
        """For a player with another task, where only the numbers of observed values and of actions are known."""
        self.observation_space = spaces.Box(-np.inf, np.inf, player.observation_shape, np.float32)
        sizes = list(player.branches)
        self._n_actions = sizes[0] if len(sizes) == 1 else 0  # 0 stands for several branches
        self.action_space = spaces.Discrete(self._n_actions) if self._n_actions else spaces.MultiDiscrete(sizes)
        self.action_masks = player.action_masks
        self.mirror_symmetry = None
        self.is_banana = False

    @property
    def spec(self) -> EnvSpec | None:
        """Set by ``gym.make``. Banana's ``reward_threshold`` means nothing in another task, so it is dropped."""
        return vars(self).get("spec")

    @spec.setter
    def spec(self, spec: EnvSpec | None) -> None:
        vars(self)["spec"] = spec if spec is None or self.is_banana else replace(spec, reward_threshold=None)

    @property
    def episode_limit(self) -> int | None:
        """The step at which the scene ends an episode, whatever ``max_episode_steps`` says. None in another task."""
        return scene.EPISODE_STEPS if self.is_banana else None

    @property
    def backend(self) -> str:
        """``"simulator"``, ``"api4"`` or ``"mlagents"``."""
        return self._backend.name

    def get_action_meanings(self) -> list[str]:
        if not self.is_banana:
            return [f"ACTION_{index}" for index in range(self._n_actions)]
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
        observation, reward, terminated, truncated, info = self._backend.step(self._check_action(action))
        self._playing = not (terminated or truncated)
        if self.viewer is not None:
            self.viewer.advance(observation, reward)
        return observation, reward, terminated, truncated, info if self.is_banana else {}

    def _check_action(self, action: Any) -> Any:
        if not self._n_actions:
            if action not in self.action_space:
                raise ValueError(
                    f"The action must hold a choice for each branch of {self.action_space}, not {action!r}."
                )
            return action
        try:
            index = operator.index(action)
        except TypeError:
            index = -1
        if not 0 <= index < self._n_actions:
            names = ", ".join(f"{i} {name.lower()}" for i, name in enumerate(self.get_action_meanings()))
            raise ValueError(
                f"The action must be an integer from 0 to {self._n_actions - 1} ({names}), not {action!r}."
            )
        return index

    def render(self) -> Any:
        if self.render_mode == "rgb_array" and not self.is_banana:
            raise PlayerError("Only Banana's rays can be drawn. To see this player, use render_mode='human'.")
        return None if self.viewer is None else self.viewer.render()

    def close(self) -> None:
        self._seeded = self._playing = False
        self._backend.close()
        if self.viewer is not None:
            self.viewer.close()
