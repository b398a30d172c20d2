"""What both kinds of player have in common."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

FRAME_SHAPE = (84, 84, 3)

Step = tuple[np.ndarray, float, bool, bool]  # observation, reward, terminated, truncated


class PlayerError(OSError):
    """A player cannot be found, started or understood, or has stopped.

    It is no ``ValueError``, because Zoo's search would take that for a bad trial and carry on.
    """


class NoPlayerError(PlayerError):
    """There is no player at the path, not even a broken one."""


class NoAnswerError(PlayerError):
    """The player never connected, or has stopped answering."""


class OtherBananaError(PlayerError):
    """The player is VisualBanana where Banana was expected, or the reverse."""


@dataclass(frozen=True)
class Launch:
    """How to start a player.

    :param executable: The program itself, as an absolute path.
    :param camera: Whether the observation is the camera's frame, rather than a vector.
    :param watch: Whether to show the player's window, at real speed.
    :param timeout: The longest wait for any one message from the player, in seconds.
    :param il2cpp: Whether it was built with Unity's IL2CPP scripting back end, a likely reason for not connecting.
    """

    executable: Path
    camera: bool
    watch: bool
    timeout: float
    il2cpp: bool = False

    @property
    def graphics(self) -> bool:
        return self.camera or self.watch


class Player(Protocol):
    """One run of a player's process. It is made from a ``Launch`` and closes itself on any failure."""

    observation_shape: tuple[int, ...]
    branches: tuple[int, ...]  # the number of choices in each
    legal: np.ndarray | None  # a flag for each choice of each branch, from a player that has action masks

    def try_seed(self, seed: int) -> bool:
        """A process takes one seed only. Return whether its next episode will be the first one of ``seed``."""

    def reset(self) -> np.ndarray: ...

    def step(self, action: Any) -> Step: ...

    def close(self) -> None: ...


def as_int32(seed: int) -> int:
    """The signed number with the same low 32 bits, which is all of a seed that a player takes."""
    return (seed + 2**31) % 2**32 - 2**31
