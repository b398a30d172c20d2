"""What a picture shows of an episode, beyond the scene itself."""

from dataclasses import dataclass, field

import numpy as np


@dataclass
class Snapshot:
    """An episode so far. The lists have an entry for the reset and one for each step.

    :param observation: The latest observation. Kept up to date only on a real player.
    :param scores: The sum of the rewards.
    :param trail: The agent's x and z. Empty on a real player, which does not tell them.
    :param remembered: Rows of distance to the agent's right, distance ahead, and +1 for yellow or -1 for blue.
    """

    observation: np.ndarray
    scores: list[float] = field(default_factory=lambda: [0.0])
    trail: list[tuple[float, float]] = field(default_factory=list)
    remembered: np.ndarray | None = None

    @property
    def steps(self) -> int:
        return len(self.scores) - 1
