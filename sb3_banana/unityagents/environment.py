"""``UnityEnvironment``."""

import logging
import operator
import os
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from sb3_banana import checks
from sb3_banana.sim.scene import Action
from sb3_banana.unity.player import NoAnswerError, PlayerError
from sb3_banana.unityagents.brain import AllBrainInfo, BrainInfo
from sb3_banana.unityagents.exception import UnityActionException, UnityEnvironmentException, UnityTimeOutException
from sb3_banana.unityagents.file_name import find_player, names_camera
from sb3_banana.unityagents.simulated import SimulatedBanana

if TYPE_CHECKING:
    from sb3_banana.unityagents.real import RealBanana

SIMULATOR_VARIABLE = "SB3_BANANA_COURSE_SIMULATOR"
N_ACTIONS = len(Action)
ACTIONS = ", ".join(f"{action.value} {action.name.lower()}" for action in Action)

Result = TypeVar("Result")


class UnityEnvironment:
    """Banana or VisualBanana, with the interface of unityagents 0.4.0.

    :param file_name: If a player is at this path, it runs. Otherwise the simulator runs, with the camera if the path
        names VisualBanana. ``SB3_BANANA_COURSE_SIMULATOR=1`` chooses the simulator in any case.
    :param worker_id: Has no effect, since each player gets a free port.
    :param base_port: Has no effect either.
    :param curriculum: Must be ``None``: Banana has no parameters for a curriculum to change.
    :param seed: Chooses the layouts of all episodes.
    :param docker_training: The same as ``no_graphics``.
    :param no_graphics: Show no window and never slow down. Only a real VisualBanana player still needs its window.
    """

    def __init__(
        self,
        file_name: str | os.PathLike[str] | None = None,
        worker_id: int = 0,
        base_port: int = 5005,
        curriculum: None = None,
        seed: int | None = 0,
        docker_training: bool = False,
        no_graphics: bool = False,
    ) -> None:
        if curriculum is not None:
            raise UnityEnvironmentException("Banana has no parameters for a curriculum to change. Leave it out.")
        seed = checks.whole_number("seed", operator.index(seed or 0), -(2**31), 2**31 - 1)
        path = "" if file_name is None else os.fspath(file_name)
        self._banana = _translating_errors(_open_banana, path, seed, not (no_graphics or docker_training))
        self._brain_name = self._banana.brain.brain_name
        self._closed = False

        self.global_done: bool | None = None  # None until the first reset
        self.brains = {self._brain_name: self._banana.brain}
        self.brain_names, self.external_brain_names = [self._brain_name], [self._brain_name]
        self.number_brains = self.number_external_brains = 1
        self.academy_name, self.logfile_path, self.curriculum = "Academy", "", None
        self.port = base_port + worker_id

    def reset(
        self, train_mode: bool = True, config: dict[str, float] | None = None, lesson: int | None = None
    ) -> AllBrainInfo:
        """Start an episode, and return ``{brain name: BrainInfo}``.

        :param train_mode: ``False`` shows the episode at real speed, where there is a display.
        :param config: Must be empty: Banana has no reset parameters.
        :param lesson: Has no effect without a curriculum.
        """
        self._check_open()
        if config:
            raise UnityEnvironmentException(f"Banana has no reset parameters, but config is {config!r}.")
        return self._result(_translating_errors(self._banana.reset, bool(train_mode)))

    def step(self, vector_action: Any = None, memory: Any = None, text_action: Any = None) -> AllBrainInfo:
        """Play one action, and return ``{brain name: BrainInfo}``. Each argument may also be a dict by brain name.

        :param vector_action: 0 forward, 1 backward, 2 left or 3 right, as a number or as a list or array of one.
        :param memory: Numbers that come back as ``BrainInfo.memories``.
        :param text_action: A string that comes back as ``BrainInfo.previous_text_actions``.
        """
        self._check_open()
        if self.global_done is not False:
            state = "The episode is over" if self.global_done else "No episode has started"
            raise UnityActionException(f"{state}: call reset() before step().")
        action = _one_action(self._for_our_brain(vector_action))
        memories, text = _memories(self._for_our_brain(memory)), _one_text(self._for_our_brain(text_action))
        return self._result(_translating_errors(self._banana.step, action, memories, text))

    def close(self) -> None:
        """End the player or close the window. It may be called again."""
        self._closed = True
        self._banana.close()

    def __str__(self) -> str:
        return f"academy_name: {self.academy_name}\n{self._banana.brain}"

    def _check_open(self) -> None:
        if self._closed:
            raise UnityEnvironmentException("This environment has been closed. Make a new UnityEnvironment.")

    def _for_our_brain(self, argument: Any) -> Any:
        if not isinstance(argument, dict):
            return argument
        if set(argument) - {self._brain_name}:
            raise UnityActionException(f"The only brain is {self._brain_name!r}, but step() was given {argument!r}.")
        return argument.get(self._brain_name)

    def _result(self, info: BrainInfo) -> AllBrainInfo:
        self.global_done = info.max_reached[0]
        return {self._brain_name: info}


def _open_banana(file_name: str, seed: int, graphics: bool) -> "SimulatedBanana | RealBanana":
    camera = names_camera(file_name)
    if os.environ.get(SIMULATOR_VARIABLE, "0") not in ("", "0"):
        reason = f"{SIMULATOR_VARIABLE} is set"
    elif build := find_player(file_name):
        from sb3_banana.unityagents.real import RealBanana  # the simulator needs no gRPC

        return RealBanana(build, camera, seed, graphics)
    else:
        reason = f"there is no Unity player at {file_name!r}" if file_name else "no file_name was given"
    task = "VisualBanana" if camera else "Banana"
    logging.getLogger("unityagents").warning("Running sb3-banana's simulator of %s, because %s.", task, reason)
    return SimulatedBanana(camera, seed, graphics)


def _translating_errors(function: Callable[..., Result], *arguments: Any) -> Result:
    """Call it, and report a player's failure with the exception that the course's code expects."""
    try:
        return function(*arguments)
    except PlayerError as error:
        error_type = UnityTimeOutException if isinstance(error, NoAnswerError) else UnityEnvironmentException
        way_out = f"To run the simulator instead of this player, set the environment variable {SIMULATOR_VARIABLE}=1."
        raise error_type(f"{error}\n{way_out}") from None


def _one_action(action: Any) -> float:
    values = np.ravel(0 if action is None else action)
    if len(values) != 1 or values.dtype.kind not in "biuf":
        raise UnityActionException(f"The action must be one number ({ACTIONS}), not {action!r}.")
    number = float(values[0])
    if not 0 <= number < N_ACTIONS:  # the player accepts it, so course code that sends one has always run
        warnings.warn(f"An action other than {ACTIONS} does nothing.", stacklevel=3)
    return number


def _memories(memory: Any) -> list[float]:
    return [] if memory is None else np.asarray(memory, np.float32).ravel().tolist()


def _one_text(text: Any) -> str:
    texts = [""] if text is None else np.ravel(text).tolist()
    if len(texts) != 1:
        raise UnityActionException(f"Banana has one agent, so text_action must be one string, not {text!r}.")
    return texts[0]
