"""The loop that plays episodes, for scores, videos and comparisons alike."""

from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np


class Episode:
    """An episode in play. Making one resets the environment."""

    def __init__(self, env: gym.Env, seed: int | None = None) -> None:
        self.env = env
        self.observation, self.info = env.reset(seed=seed)
        self.rewards: list[float] = []
        self.score, self.over = 0.0, False

    def step(self, action: Any) -> None:
        self.observation, reward, terminated, truncated, self.info = self.env.step(action)
        self.rewards.append(float(reward))
        self.score, self.over = self.score + float(reward), terminated or truncated


def play_together(
    model: Any, episodes: list[Episode], epsilon: float = 0.0, coins: Any = (), batch: int = 0
) -> Iterator[np.ndarray]:
    """Play the episodes to their ends, side by side. After each step, yield the actions that the model chose.

    :param coins: If ``epsilon`` is above 0, a random generator for each episode.
    :param batch: Fill each forward pass up to this many rows. Rounding in a matrix product depends on its shape, and
        one flipped action changes an episode, so without this a score would depend on the number of episodes.
    """
    rows = episodes + episodes[:1] * (batch - len(episodes))
    while not all(episode.over for episode in episodes):
        actions, _ = model.predict(_stack([row.observation for row in rows]), deterministic=True)
        for index, (episode, action) in enumerate(zip(episodes, actions.tolist(), strict=False)):
            if not episode.over:
                explores = epsilon and coins[index].random() < epsilon
                episode.step(int(coins[index].integers(model.action_space.n)) if explores else action)
        yield actions


def _stack(observations: list[Any]) -> Any:
    if isinstance(observations[0], dict):
        return {key: np.array([observation[key] for observation in observations]) for key in observations[0]}
    return np.array(observations)
